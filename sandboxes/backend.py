"""The lease protocol: all that a back end has to do, and how one is found by name."""

import functools
import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, Protocol, Self

from .folder import Folder
from .network import NONE, PUBLIC, Network
from .toolbox import Toolbox

DEFAULT_IMAGE = "node:22-bookworm"  # has Python, Node and git
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MAIN = "main"
"""Among services, the sandbox itself."""
Sink = Callable[[bytes], Awaitable[None]]
Feature = Literal["network policies", "Compose"]
BUILT_IN = {
    "docker": "quadrat.sandboxes.docker:Docker",
    "local": "quadrat.sandboxes.local:Local",
    "modal": "quadrat.sandboxes.modal:Modal",
    "e2b": "quadrat.sandboxes.e2b:E2B",
}


@dataclass(frozen=True)
class Spec:
    """The sandbox that a trial asks for. With neither `image` nor `context`, it gets the default image."""

    image: str | None = None
    """The name of an image in a registry or the engine."""
    context: Folder | None = None
    """A folder with a Dockerfile."""
    build: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """From a Compose file: `dockerfile`, `buildargs` and `target`."""
    build_timeout: float = 600
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    network: Literal["none", "public"] | None = None
    """None when the task does not say; the back end's `default_network` then applies."""
    policies: tuple[Network, ...] = ()
    """Where `network` does not say it all: each policy that it will have, and first the one that it starts with."""
    services: tuple["Service", ...] = ()
    """From a Compose file, with `main`."""
    users: tuple[str, ...] = ()
    """The accounts that commands will run as, besides the image's own."""
    toolboxes: tuple[Toolbox, ...] = ()
    region: str | None = None
    lifetime: float = 3600
    """The longest that a trial can need it for, in seconds."""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The back end's own keys in the matrix's `sandbox`."""

    @property
    def default_workdir(self) -> str:
        """For an image that names none."""
        return "/" if self.image or self.context else "/app"

    @property
    def prepare_timeout(self) -> float:
        """An hour for pulls and downloads, on top of the task's own limit on its build."""
        return self.build_timeout + 3600

    @property
    def first_policy(self) -> Network:
        return self.policies[0] if self.policies else NONE if self.network == "none" else PUBLIC

    @property
    def features(self) -> list[Feature]:
        needs: dict[Feature, object] = {"network policies": self.policies, "Compose": self.services or self.build}
        return [feature for feature in needs if needs[feature]]

    @property
    def sources(self) -> dict[str, "Spec"]:
        """Its own image and those of its side services."""
        return {service.name: service.spec for service in self.services} | {MAIN: self}

    @property
    def source(self) -> str:
        """The name of its image, or a hash of what that is built from."""
        if not self.context:
            return self.image or DEFAULT_IMAGE
        return combined_id([self.context.digest, *(repr(each) for each in sorted(self.build.items()))])

    @property
    def built_id(self) -> str | None:
        """The id of its images if all are built from the task's files. A named image's is the back end's to say."""
        sources = self.sources.values()
        return combined_id([each.source for each in sources]) if all(each.context for each in sources) else None


def combined_id(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else hashlib.sha256(" ".join(ids).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Mount:
    target: str
    volume: str | None
    """The sandbox's own name for a volume that its services share. None for a file, which is copied in."""
    content: Folder | None = None
    is_read_only: bool = False


@dataclass(frozen=True)
class Service:
    name: str
    spec: Spec = Spec()
    """Its image and size."""
    config: Mapping[str, Any] = field(default_factory=dict, hash=False)
    host_config: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """With `config`, further settings in the terms of Docker's Engine API."""
    mounts: tuple[Mount, ...] = ()
    depends_on: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The services that it waits for, each with Compose's name for the condition."""
    networks: tuple[str, ...] = ()
    """It reaches the services that it shares one with."""
    is_internal: bool = False
    """It reaches nothing else."""
    shares: str | None = None
    """The service whose network it uses in place of its own."""
    hostname: str = ""
    aliases: tuple[str, ...] = ()
    extra_hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Image:
    """A prepared image, and what commands inherit from it."""

    id: str
    python: str
    """The interpreter that runs the guest."""
    toolboxes: Mapping[str, str] = field(default_factory=dict)
    """For each mount point, the back end's own name for what is mounted there."""
    user: str | None = None
    workdir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """What a Compose file has the entrypoint run."""
    healthcheck: Mapping[str, Any] = field(default_factory=dict)
    """In the terms of Docker's Engine API."""
    handle: str = ""
    """The provider's name for the image with its toolboxes, where that is not `id`."""
    services: Mapping[str, str] = field(default_factory=dict)
    """The back end's id for the image of each service, and of `main`."""


class Lease(Protocol):
    """A running sandbox, as one byte stream to its guest's stdin and stdout."""

    reach: Sequence[str] | None = None
    """If not None, the guest fences the sandbox off from private addresses, except these. That needs NET_ADMIN."""

    async def read(self) -> bytes:
        """The next bytes from the guest. Raises SandboxError, with the reason if known, once it has ended."""
        ...

    async def write(self, data: bytes) -> None: ...

    async def renew(self) -> None:
        """Extend the provider's lifetime for the sandbox, if it has one. Called every 20 seconds."""

    async def finish_starting(self) -> None:
        """With the feature `Compose`: start the services that wait for `main`, whose entrypoint has now run."""

    async def set_network(self, policy: Network) -> None:
        """With the feature `network policies`: change to another of the spec's."""

    async def run_in(self, service: str, command: str, user: str | None) -> tuple[int, str]:
        """With the feature `Compose`: the exit code and output of a shell command in a side service."""
        return 127, "there are no side services"

    async def get_from(self, service: str, path: str, sink: Sink) -> None:
        """With the feature `Compose`: a tar stream of a side service's file or folder, under its own name."""

    async def end(self) -> None:
        """Destroy the sandbox. Ending one that has gone is no error."""


class Backend(Protocol):
    """A provider of sandboxes. It is constructed without arguments, and connects when it is first used."""

    default_network: Literal["none", "public"] = "public"
    default_size: tuple[float, int] = (1, 2048)
    """The CPUs and megabytes that are billed for a task that gives none."""
    usd_per_hour: tuple[float, float] | None = None
    """For one CPU and for one GB of memory. None if that is not known."""
    creations_per_second: float | None = None
    options: tuple[str, ...] = ()
    """The keys of its own that the matrix's `sandbox` may have."""
    features: tuple[Feature, ...] = ()
    """A spec that needs any other is refused."""
    is_on_node: bool = False
    """Each node of a cluster has its own, and prepares images for itself."""
    images_have_size: bool = True
    """Sandboxes with other CPUs or memory need an image of their own."""

    @property
    def takes_room(self) -> bool:
        """Whether its sandboxes use the CPUs and memory of the machine that starts them."""
        return self.is_on_node

    async def probe(self) -> str:
        """Say what answers, such as an engine's version, or raise Unavailable with the way out.

        `plan` calls this and `find`, so neither may need a network.
        """
        ...

    def variables(self) -> dict[str, str]:
        """The environment that it needs on another machine, such as the user's login. It never enters a sandbox."""
        return {}

    def size(self, spec: Spec) -> tuple[float, int]:
        """The CPUs and megabytes that such a sandbox gets, and is billed for."""
        return spec.cpus or self.default_size[0], spec.memory_mb or self.default_size[1]

    def image_key(self, spec: Spec) -> tuple[object, ...]:
        """Specs with the same key share what `prepare` returns."""
        sources = tuple((name, each.source) for name, each in spec.sources.items())
        return sources, spec.toolboxes, self.images_have_size and (spec.cpus, spec.memory_mb)

    def refusals(self, spec: Spec) -> list[str]:
        """Why this back end cannot run such a sandbox; empty if it can."""
        return []

    def caveats(self, spec: Spec) -> list[str]:
        """What a user should know about how this back end runs such a sandbox."""
        return []

    async def find(self, spec: Spec) -> str | None:
        """The id of the image if it is ready. Builds and downloads nothing."""
        ...

    async def prepare(self, spec: Spec) -> Image:
        """Build or pull the image and fetch its toolboxes, unless that has been done."""
        ...

    async def start(self, spec: Spec, image: Image, labels: Mapping[str, str]) -> Lease:
        """Start a sandbox whose main process is `guest_command(image.python)`, as root.

        Raises Full if the account has no room just now.
        """
        ...

    async def leases(self, labels: Mapping[str, str]) -> dict[str, Mapping[str, str]]:
        """The id and labels of every sandbox that has all of these labels."""
        ...

    async def end(self, lease_id: str) -> None:
        """Destroy a sandbox that `leases` listed."""

    async def close(self) -> None:
        """Close this object's connections."""


@functools.cache
def backends() -> dict[str, EntryPoint]:
    """Quadrat's back ends, and those that other packages list under `quadrat.sandboxes`."""
    group = "quadrat.sandboxes"
    outside = {point.name: point for point in entry_points(group=group)}
    return outside | {name: EntryPoint(name, target, group) for name, target in BUILT_IN.items()}


def open_backend(name: str) -> Backend:
    return backends()[name].load()()


class Backends(dict[str, Backend]):
    """Back ends by name, opened when first used and closed together."""

    def __missing__(self, name: str) -> Backend:
        return self.setdefault(name, open_backend(name))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for backend in self.values():
            await backend.close()
