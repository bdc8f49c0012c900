"""Harbor's task.toml. Unknown keys are kept, since other tools write there too."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, model_validator

from ...sandboxes.backend import MAIN
from ...sandboxes.network import Network, as_range
from ...scoring.errors import InputError
from ..reading.documents import read_text, validate
from ..reading.units import megabytes

Positive = Annotated[float, Field(gt=0)]


class Table(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    def unknown_keys(self) -> Iterator[str]:
        yield from self.model_extra or ()
        for name in sorted(self.model_fields_set):
            for table in value if isinstance(value := getattr(self, name), tuple) else [value]:
                if isinstance(table, Table):
                    yield from (f"{name}.{key}" for key in table.unknown_keys())


def _host(entry: str) -> str:
    host = entry.strip().lower().rstrip(".")
    if not (as_range(host) or re.fullmatch(r"(\*\.)?([a-z0-9_-]+\.)*[a-z0-9_-]*[a-z][a-z0-9_-]*", host[:254])):
        raise ValueError(f"{entry!r} is not a name, `*.suffix`, address or range; leave out any scheme, port or path")
    return host


def _inside(path: str) -> str:
    if ".." in PurePosixPath(path).parts or not path.strip("/."):
        raise ValueError(f"{path!r} must name a file or folder, without `..`")
    return str(PurePosixPath(path))


class Networked(Table):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()

    @property
    def network(self) -> Network | None:
        mode = self.network_mode
        return mode and Network("none" if mode == "no-network" else mode, self.allowed_hosts)

    @model_validator(mode="after")
    def _has_a_list_only_for_an_allowlist(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts needs `network_mode = "allowlist"` in the same table')
        return self


class Phase(Networked):
    timeout_sec: Positive | None = None
    user: str | None = None

    def inherit(self, base: "Phase") -> Self:
        """A step's, with what it does not say from the task's."""
        own = self.model_fields_set | ({"allowed_hosts"} if self.network_mode else set())
        return self.model_copy(update={name: value for name, value in base if name not in own})


class Healthcheck(Table):
    command: str
    interval_sec: float = 5
    timeout_sec: Positive = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class TaskServer(Table):
    name: str
    transport: Literal["sse", "stdio", "streamable-http", "http"] = "sse"
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not getattr(self, key := "command" if self.transport == "stdio" else "url"):
            raise ValueError(f"the MCP server {self.name!r} needs a `{key}`, since its transport is {self.transport}")
        return self


class Artifact(Table):
    source: Annotated[str, AfterValidator(_inside)]
    destination: Annotated[str, AfterValidator(_inside)] | None = None
    exclude: tuple[str, ...] = ()
    service: str = MAIN

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"source": data} if isinstance(data, str) else data


class Collect(Table):
    command: str
    service: str = MAIN
    timeout_sec: Positive = 60
    user: str | None = None


class EnvironmentTable(Networked):
    build_timeout_sec: Positive = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: Positive | None = None
    memory_mb: PositiveInt | None = None
    storage_mb: PositiveInt | None = None
    gpus: int | None = None
    gpu_types: list[str] | None = None
    tpu: dict[str, Any] | None = None
    env: dict[str, str] = Field(default_factory=dict)
    workdir: str | None = None
    skills_dir: str | None = None
    mcp_servers: tuple[TaskServer, ...] = ()
    healthcheck: Healthcheck | None = None

    @model_validator(mode="before")
    @classmethod
    def _old_spellings(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for old in ("memory", "storage"):
            size = data.pop(old, None)
            if isinstance(size, str) and data.setdefault(f"{old}_mb", megabytes(size)) != megabytes(size):
                raise ValueError(f"{old} and {old}_mb disagree; keep one")
        if (allowed := data.pop("allow_internet", None)) is not None and "allowed_hosts" not in data:
            data.setdefault("network_mode", "public" if TypeAdapter(bool).validate_python(allowed) else "no-network")
        return data


class Verifier(Phase):
    env: dict[str, str] = Field(default_factory=dict)
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None
    collect: tuple[Collect, ...] = ()

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" if self.environment_mode else bool(self.environment)

    def over(self, base: "Verifier") -> Self:
        mode = self.environment_mode or ("separate" if self.environment else base.environment_mode)
        added = {"env": base.env | self.env, "collect": base.collect + self.collect, "environment_mode": mode}
        return self.inherit(base).model_copy(update=added)

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if self.environment and self.environment_mode == "shared":
            raise ValueError("a shared verifier cannot have an environment of its own")
        return self


class Solution(Table):
    env: dict[str, str] = Field(default_factory=dict)


class StepTable(Table):
    name: Annotated[str, Field(pattern=r"^[^/\\.\x00][^/\\\x00]*$", max_length=100)]
    agent: Phase = Phase()
    verifier: Verifier = Verifier()
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: tuple[Artifact, ...] = ()


class TaskFile(Table):
    schema_version: str | None = None
    version: str | None = None
    source: str | None = None
    task: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: Phase = Phase()
    verifier: Verifier = Field(default_factory=Verifier)
    solution: Solution = Field(default_factory=Solution)
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable)
    artifacts: tuple[Artifact, ...] = ()
    steps: tuple[StepTable, ...] = ()
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    def at(self, step: StepTable) -> Self:
        """The settings during a step."""
        own = {"agent": step.agent.inherit(self.agent), "verifier": step.verifier.over(self.verifier)}
        return self.model_copy(update=own | {"artifacts": self.artifacts + step.artifacts, "steps": ()})

    @model_validator(mode="after")
    def _has_distinct_steps(self) -> Self:
        if len({step.name.lower() for step in self.steps}) < len(self.steps):
            raise ValueError("two steps have the same name")
        return self


def read_task_file(path: Path) -> TaskFile:
    if not path.exists():
        return TaskFile()
    text = read_text(path)

    def locate(keys: tuple[int | str, ...]) -> str:
        position = 0
        for key in (re.escape(key) for key in keys if isinstance(key, str)):
            found = re.compile(rf"^[^#\n]*?\b{key}\b *[].=]", re.MULTILINE).search(text, position)
            position = found.start() if found else position
        return f"{path}:{text.count(chr(10), 0, position) + 1}"

    try:
        return validate(TaskFile, tomllib.loads(text), locate=locate)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        raise InputError(f"{path}{f':{line[1]}' if line else ''}: not valid TOML: {error}") from None
