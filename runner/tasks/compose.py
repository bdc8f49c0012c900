"""A task's docker-compose.yaml, read into services. What Quadrat cannot honour is listed, never dropped."""

import graphlib
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from ...sandboxes import Folder, Spec
from ...sandboxes.backend import MAIN, Mount, Service
from ...sandboxes.folder import build_context
from ...sandboxes.sandbox import AGENT_LOGS, ARTIFACT_LOGS, VERIFIER_LOGS
from ...sandboxes.toolbox import architecture
from ...scoring.storage.catalog import fingerprint
from ..reading.documents import Map, Seq, Text, error_at, key_of, read_text, read_yaml, validate
from ..reading.reach import within
from .compose_file import ComposeFile, ComposeService, Volume
from .task import Environment, scan_within
from .variables import Variables, fill

VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{(\w+)(?:(:?[-+?])((?:[^{}]|\{[^{}]*\})*))?\})")
MAIN_IMAGE = "the image of main"
LOGS = {"VERIFIER_LOGS": VERIFIER_LOGS, "AGENT_LOGS": AGENT_LOGS, "ARTIFACTS": ARTIFACT_LOGS}
IDLE = re.compile(r"((\S*/)?(ba)?sh -l?c )?(sleep (infinity|\d{4,})|tail -f /dev/null)|(\S*/)?(ba)?sh")
HARMLESS_CAPABILITIES = (
    "CHOWN DAC_OVERRIDE FOWNER FSETID IPC_LOCK KILL NET_BIND_SERVICE SETGID SETUID SYS_CHROOT SYS_NICE SYS_RESOURCE"
)


@dataclass
class Compose:
    main: Spec = field(default_factory=Spec)
    """As far as the file says."""
    services: tuple[Service, ...] = ()
    """Empty if there is only `main`, with settings that any back end can give."""
    env: dict[str, str] = field(default_factory=dict, repr=False)
    overrides: dict[str, Any] = field(default_factory=dict)
    """Of the image's user, workdir, entrypoint and command."""
    healthcheck: dict[str, Any] = field(default_factory=dict)
    is_offline: bool = False
    identity: str = ""
    reads: dict[str, bool] = field(default_factory=dict)
    """Variables of this machine, each with whether it has a default."""
    required: set[str] = field(default_factory=set)
    lacks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_compose(path: Path, root: Path, environment: Environment, variables: Variables) -> Compose:
    """`root` is the task's folder, which no path may leave."""
    made, source, settings = Compose(), read_yaml(path), environment.settings
    offered = {f"{side}_{name}_PATH": place for name, place in LOGS.items() for side in ("HOST", "ENV")}
    offered |= {"CONTEXT_DIR": ".", "MAIN_IMAGE_NAME": MAIN_IMAGE, "PREBUILT_IMAGE_NAME": settings.docker_image or ""}
    offered |= {"CPUS": str(settings.cpus or 0), "MEMORY": f"{settings.memory_mb or 0}M"}
    defaults = _env_file(root, path.with_name(".env")) if path.with_name(".env").is_file() else {}

    def known(values: Mapping[str, str]) -> dict[str, str]:
        return defaults | dict(values) | fill(settings.env, values) | offered

    file = validate(ComposeFile, document := _interpolated(source, known(variables.values), made))
    started = {
        name: each
        for name, each in {MAIN: ComposeService(), **file.services}.items()
        if name == MAIN or not each.profiles
    }
    reader = _Reader(path.parent, root, file, known(variables.values), made)
    services = [reader.service(name, each, document["services"]) for name, each in started.items()]
    _check_references(services, document["services"])
    made.lacks += [*(key for key in file.model_extra or () if not key.startswith("x-")), *file.lacks()]
    made.reads = {name: has_default for name, has_default in made.reads.items() if name not in known({})}
    marks = {name: variables.marks[name] for name in made.reads if name in variables.marks}
    made.identity = fingerprint([source, defaults, marks, reader.digests])
    main, alone = services[0], Service(MAIN, services[0].spec, networks=services[0].networks)
    made.is_offline = main.is_internal and len(services) == 1
    is_plain = len(services) == 1 and vars(main) | {"is_internal": False, "aliases": ()} == vars(alone)
    made.main, made.services = main.spec, () if is_plain else tuple(services)
    return made


def _interpolated(node: Any, values: Mapping[str, str], made: Compose) -> Any:
    def value_of(match: re.Match[str]) -> str:
        dollar, bare, braced, operator, other = match.groups()
        if dollar:
            return dollar
        value = values.get(name := bare or braced)
        made.reads[name] = made.reads.get(name, True) and bool(operator)
        made.required.update([name] if operator and operator[-1] == "?" else ())
        is_set = bool(value) if operator and operator[0] == ":" else value is not None
        if operator and operator[-1] != "?" and is_set == (operator[-1] == "+"):
            return VARIABLE.sub(value_of, other)
        return value or ""

    if isinstance(node, Map):
        return Map({key: _interpolated(value, values, made) for key, value in node.items()}).at(node.place)
    if isinstance(node, Seq):
        return Seq(_interpolated(item, values, made) for item in node).at(node.place)
    return Text(VARIABLE.sub(value_of, node)).at(node.place) if isinstance(node, Text) else node


def _env_file(root: Path, path: Path) -> dict[str, str]:
    values = dotenv_values(stream=io.StringIO(read_text(within(root, path))), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def _check_references(services: list[Service], source: Map) -> None:
    names = {service.name: service for service in services}
    for service in services:
        for other in filter(None, (*service.depends_on, service.shares)):
            if other not in names or (other == service.shares and names[other].shares):
                raise error_at(key_of(source, service.name), f"{service.name} needs {other!r}, which is not started")
    try:
        graphlib.TopologicalSorter({each.name: each.depends_on for each in services}).prepare()
    except graphlib.CycleError as error:
        raise error_at(source, f"services wait for each other: {' > '.join(error.args[1])}") from None


class _Reader:
    def __init__(self, folder: Path, root: Path, file: ComposeFile, values: Mapping[str, str], made: Compose) -> None:
        self.folder, self.root, self.file, self.values, self.made = folder, root, file, values, made
        self.digests: list[object] = []

    def service(self, name: str, given: ComposeService, source: Map) -> Service:
        place, env = key_of(source, name) if name in source else source, self._env(given)
        self.made.lacks += (f"{lack} in the service {name}" for lack in _lacks(name, given))
        self.made.notes += [f"the ports of the service {name} are not published on this machine"] * bool(given.ports)
        if name == MAIN:
            self._main(given, env)
        elif not (given.build or given.image):
            raise error_at(place, f"the service {name} needs `image` or `build`")
        networks = () if given.network_mode == "none" else tuple(given.networks or ["default"])
        aliases = [alias for each in given.networks.values() for alias in (each or {}).get("aliases") or ()]
        links = (link.partition(":") for each in self.file.services.values() for link in each.links)
        aliases += [alias for target, _, alias in links if target == name]
        return Service(
            name=str(name),
            spec=self._spec(given),
            config={} if name == MAIN else given.config(env),
            host_config=given.host_config(is_main=name == MAIN),
            mounts=tuple(filter(None, (self._mount(name, volume) for volume in given.volumes))),
            depends_on=given.conditions,
            networks=networks,
            is_internal=all(self.file.is_internal(network) for network in networks),
            shares=given.network_mode.removeprefix("service:") if given.network_mode.startswith("service:") else None,
            hostname=given.hostname,
            aliases=tuple(filter(None, (*aliases, given.container_name, given.hostname))),
            extra_hosts=tuple(f"{host}:{address}" for host, address in given.extra_hosts.items()),
        )

    def _main(self, given: ComposeService, env: dict[str, str]) -> None:
        made = self.made
        made.env, made.healthcheck = env, given.config({}).get("Healthcheck", {})
        command = given.command if given.command and not IDLE.fullmatch(" ".join(given.command)) else None
        own = {"user": given.user, "workdir": given.working_dir, "entrypoint": given.entrypoint, "command": command}
        made.overrides = {key: value for key, value in own.items() if value is not None}

    def _env(self, given: ComposeService) -> dict[str, str]:
        paths = (
            self.folder / each.path for each in given.env_file if each.required or (self.folder / each.path).exists()
        )
        files = {name: value for path in paths for name, value in _env_file(self.root, path).items()}
        self.digests.append(files)
        return files | self._passed(given.environment)

    def _passed(self, pairs: Mapping[str, str | None]) -> dict[str, str]:
        """A name with no value stands for the variable of that name, if it is set."""
        for name in (name for name, value in pairs.items() if value is None):
            self.made.reads[name] = False
        filled = {name: self.values.get(name) if value is None else value for name, value in pairs.items()}
        return {name: value for name, value in filled.items() if value is not None}

    def _spec(self, given: ComposeService) -> Spec:
        size = {"cpus": given.limit("cpus"), "memory_mb": given.limit("memory")}
        if not (build := given.build):
            return Spec(image=given.image or None, **size)
        if not (path := within(self.root, self.folder / build.context / build.dockerfile)).is_file():
            raise error_at(None, f"{path}: No such file, and the Compose file builds from it")
        context = build_context(scan_within(self.root, self.folder / build.context), build.dockerfile)
        own = {"dockerfile": build.dockerfile, "target": build.target, "buildargs": self._passed(build.args)}
        return Spec(
            context=context, build={key: each for key, each in own.items() if each and each != "Dockerfile"}, **size
        )

    def _mount(self, service: str, volume: Volume) -> Mount | None:
        source, target = volume.source, volume.target
        if service == MAIN and source == target and target in LOGS.values():  # every sandbox has these
            return None
        if volume.type != "bind" and not re.match(r"[./~]", source):
            name = fingerprint(source or [service, target])
            return Mount(target, name, None, volume.read_only)
        path = (self.folder / source).resolve()
        if source.startswith("~") or not path.is_relative_to(self.root.resolve()):
            self.made.lacks.append(f"a mount of this machine's {source} in the service {service}")
            return None
        if not path.exists():
            self.made.notes.append(f"the service {service} gets an empty folder for {source}, which does not exist")
        if path.is_file():
            self.made.notes.append(f"the service {service} gets a writable copy of {source}, not a mount")
        content = (
            Folder.of_file(path, target.lstrip("/"))
            if path.is_file()
            else scan_within(self.root, path)
            if path.is_dir()
            else None
        )
        self.digests.append(content and content.digest)
        return Mount(target, None if path.is_file() else fingerprint(str(path)), content, volume.read_only)


def _lacks(name: str, given: ComposeService) -> Iterator[str]:
    extra = {**(given.model_extra or {}), **((given.build and given.build.model_extra) or {})}
    yield from (f"`{key}`" for key, value in extra.items() if not key.startswith("x-") and value not in (None, "false"))
    harmless = HARMLESS_CAPABILITIES.split()
    yield from (f"the capability {each}" for each in given.cap_add if each.upper().removeprefix("CAP_") not in harmless)
    yield from (f"`{each}`" for each in given.security_opt if not each.startswith("no-new-privileges"))
    if given.network_mode not in ("", "none", "bridge") and not given.network_mode.startswith("service:"):
        yield f"`network_mode: {given.network_mode}`"
    if any(set(each or ()) - {"aliases"} for each in given.networks.values()):
        yield "a fixed address"
    if "host-gateway" in given.extra_hosts.values():
        yield "a way to this machine"
    deploy = given.deploy
    for part in (deploy, deploy.resources, deploy.resources.limits, deploy.resources.reservations, *given.volumes):
        yield from (f"`{key}`" for key in part.model_extra or ())
    if deploy.replicas != 1:
        yield "replicas"
    if given.platform.partition("/")[2].partition("/")[0] not in (
        "",
        {"x64": "amd64", "arm64": "arm64"}[architecture()],
    ):
        yield f"`platform: {given.platform}`"
    if given.conditions.get(MAIN, "service_started") != "service_started":
        yield "a wait for main"
    if name == MAIN and (given.read_only or given.cap_drop):
        yield "`read_only` or `cap_drop`"
