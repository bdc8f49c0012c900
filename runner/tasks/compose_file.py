"""The parts of the Compose format that Quadrat reads, in their short and long forms."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..reading.units import Many, listed, megabytes, seconds


def _pairs(separator: str) -> BeforeValidator:
    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return value
        return {(parts := re.split(separator, str(each), maxsplit=1))[0]: [*parts, None][1] for each in listed(value)}

    return BeforeValidator(read)


def _megabytes(value: Any) -> int:
    return round(int(str(value).rstrip("bB")) / 2**20) if re.fullmatch(r"\d+[bB]?", str(value)) else megabytes(value)


Words = Annotated[tuple[str, ...] | None, BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)]
Variables = Annotated[dict[str, str | None], _pairs("=")]
_BY_NAME = BeforeValidator(lambda value: value if isinstance(value, dict) else dict.fromkeys(listed(value)))
Named = Annotated[dict[str, dict[str, Any] | None], _BY_NAME]
Seconds = Annotated[float, BeforeValidator(seconds)]
Size = Annotated[int, BeforeValidator(_megabytes)]


class Part(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class Build(Part):
    context: str = "."
    dockerfile: str = "Dockerfile"
    target: str = ""
    args: Variables = {}


class Probe(Part):
    test: str | list[str] = []
    interval: Seconds = 30
    timeout: Seconds = 30
    start_period: Seconds = 0
    retries: int = 3
    disable: bool = False

    @property
    def engine_test(self) -> list[str]:
        return ["NONE"] if self.disable else ["CMD-SHELL", self.test] if isinstance(self.test, str) else self.test


class Volume(Part):
    type: str = ""
    source: str = ""
    target: str
    read_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value | {"tmpfs": {}} if isinstance(value, dict) and value.get("type") == "tmpfs" else value
        source, target, *modes = value.split(":") if ":" in value else ("", value)
        return {"source": source, "target": target, "read_only": "ro" in ",".join(modes).split(",")}


class Limits(Part):
    cpus: float = 0
    memory: Size = 0
    pids: int = 0


class Resources(Part):
    limits: Limits = Limits()
    reservations: Limits = Limits()


class Deploy(Part):
    replicas: int = 1
    resources: Resources = Resources()


class Dependency(Part):
    condition: Literal["service_started", "service_healthy", "service_completed_successfully"] = "service_started"


class EnvFile(Part):
    path: str
    required: bool = True


class ComposeService(Part):
    image: str = ""
    build: Annotated[Build | None, BeforeValidator(lambda v: {"context": v} if isinstance(v, str) else v)] = None
    command: Words = None
    entrypoint: Words = None
    environment: Variables = {}
    env_file: Many[Annotated[EnvFile, BeforeValidator(lambda v: {"path": v} if isinstance(v, str) else v)]] = ()
    user: str | None = None
    working_dir: str | None = None
    healthcheck: Probe | None = None
    depends_on: Annotated[dict[str, Dependency | None], _BY_NAME] = {}
    links: Many[str] = ()
    profiles: Many[str] = ()
    volumes: Many[Volume] = ()
    tmpfs: Annotated[dict[str, str | None], _pairs(":")] = {}
    networks: Named = {}
    network_mode: str = ""
    hostname: str = ""
    container_name: str = ""
    extra_hosts: Annotated[dict[str, str], _pairs("[=:]")] = {}
    ports: Many[Any] = ()
    cpus: float = 0
    mem_limit: Size = 0
    shm_size: Size = 0
    pids_limit: int = 0
    deploy: Deploy = Deploy()
    platform: str = ""
    ulimits: dict[str, int | dict[Literal["soft", "hard"], int]] = {}
    cap_add: Many[str] = ()
    cap_drop: Many[str] = ()
    security_opt: Many[str] = ()
    read_only: bool = False
    restart: Annotated[str, Field(pattern=r"^(no|always|unless-stopped|on-failure(:\d+)?)$")] = "no"
    tty: bool = False
    stdin_open: bool = False
    # These change nothing that a trial can see.
    expose: Any = None
    init: Any = None
    labels: Any = None
    logging: Any = None
    pull_policy: Any = None
    stop_grace_period: Any = None
    stop_signal: Any = None

    @property
    def conditions(self) -> dict[str, str]:
        waits = dict.fromkeys(link.partition(":")[0] for link in self.links) | self.depends_on
        return {name: (each or Dependency()).condition for name, each in waits.items()}

    def limit(self, name: Literal["cpus", "memory"]) -> Any:
        return getattr(self.deploy.resources.limits, name) or (self.cpus if name == "cpus" else self.mem_limit) or None

    def config(self, env: Mapping[str, str]) -> dict[str, Any]:
        """In the Engine API's terms."""
        given = {"Cmd": self.command, "User": self.user, "WorkingDir": self.working_dir}
        given |= {"Entrypoint": [""] if self.entrypoint == () else self.entrypoint}
        given |= {
            "Env": [f"{name}={value}" for name, value in env.items()],
            "Tty": self.tty,
            "OpenStdin": self.stdin_open,
        }
        if probe := self.healthcheck:
            times = {"Interval": "interval", "Timeout": "timeout", "StartPeriod": "start_period"}
            own = {
                key: int(getattr(probe, name) * 1e9) for key, name in times.items() if name in probe.model_fields_set
            }
            own |= {"Retries": probe.retries} if "retries" in probe.model_fields_set else {}  # or else the image's
            given["Healthcheck"] = own | ({"Test": test} if (test := probe.engine_test) else {})
        return {key: value for key, value in given.items() if value}

    def host_config(self, is_main: bool) -> dict[str, Any]:
        restart, _, tries = self.restart.partition(":")
        bounds = {
            name: each if isinstance(each, dict) else {"soft": each, "hard": each}
            for name, each in self.ulimits.items()
        }
        given = {
            "Tmpfs": {path: options or "" for path, options in self.tmpfs.items()},
            "ShmSize": self.shm_size * 2**20,
            "PidsLimit": self.pids_limit or self.deploy.resources.limits.pids,
            "Ulimits": [
                {"Name": name, "Soft": each.get("soft"), "Hard": each.get("hard")} for name, each in bounds.items()
            ],
            "CapAdd": self.cap_add and [*self.cap_add, *["LEASE"] * is_main],
            "CapDrop": self.cap_drop,
            "SecurityOpt": self.security_opt,
            "ReadonlyRootfs": self.read_only,
            "RestartPolicy": restart != "no"
            and not is_main
            and {"Name": restart, "MaximumRetryCount": int(tries or 0)},
        }
        return {key: value for key, value in given.items() if value}


class ComposeFile(Part):
    services: dict[str, Annotated[ComposeService, BeforeValidator(lambda value: value or {})]]
    networks: Named = {}
    volumes: Named = {}
    name: Any = None
    version: Any = None

    def is_internal(self, network: str) -> bool:
        return str((self.networks.get(network) or {}).get("internal")).lower() == "true"

    def lacks(self) -> Iterator[str]:
        for name, given in (*self.networks.items(), *self.volumes.items()):
            yield from (f"`{key}` for {name}" for key in given or () if key in ("external", "driver_opts"))
