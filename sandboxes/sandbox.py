"""What can be done in a leased sandbox, whatever its back end."""

import asyncio
import contextlib
import functools
import posixpath
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Protocol

from .backend import DEFAULT_PATH, Backend, Image, Sink, Spec
from .channel import Channel, Stream
from .errors import SandboxError
from .fence import rules
from .folder import Folder
from .guest.frames import CHUNK, EXIT
from .network import PUBLIC, Network

START_SECONDS = 600
RELEASE_SECONDS = 60
TRANSFER_SECONDS = 1800
LOGS = AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS = "/logs/agent", "/logs/verifier", "/logs/artifacts"
KEEP_BYTES = 2**20
MAX_LINE_BYTES = 32 * 2**20

_bytecode: dict[tuple[str, str, str], bytes] = {}
"""The guest, as each image's Python compiled it. It only ever goes back into that image."""


class Source(Protocol):
    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True)
class Completed:
    exit_code: int
    """128 plus the signal's number for a process that was killed."""
    output: str
    """Stdout and stderr. Invalid UTF-8 is replaced, and the middle of long output is left out and marked."""
    timed_out: bool

    @property
    def last_line(self) -> str:
        return self.output.rstrip().rpartition("\n")[2].strip()[-300:]


class Process:
    """A command that is talked to while it runs."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._buffer = stream, bytearray()
        self.write, self.kill = stream.write, stream.abort

    async def read_line(self, end: bytes = b"\n") -> bytes | None:
        """The next line of its stdout, or None once that has ended."""
        searched = 0
        while (length := self._buffer.find(end, searched)) < 0:
            searched, data = len(self._buffer), await self._stream.read()
            if searched > MAX_LINE_BYTES:
                self.kill()
            if not data:
                return None
            self._buffer += data
        line = bytes(self._buffer[:length])
        del self._buffer[: length + 1]
        return line

    async def wait(self) -> Completed:
        return _completed(await self._stream.result())


def _completed(result: bytes) -> Completed:
    if len(result) < EXIT.size:
        raise SandboxError("the guest sent a broken result")
    code, timed_out = EXIT.unpack_from(result)
    return Completed(code, result[EXIT.size :].decode(errors="replace"), timed_out)


class Sandbox:
    def __init__(
        self, channel: Channel, image: Image, workdir: str, env: Mapping[str, str], policy: Network | None = None
    ) -> None:
        self._baseline = self._policy = policy
        self._channel, self.lease = channel, channel.lease
        self.image, self.workdir, self._services, self._port, self._resolvers = image, workdir, 0, 0, ""
        self.env = {"PATH": DEFAULT_PATH, **image.env, **env}
        self.ready_at = 0.0
        """On its `clock`, when the lease was handed over."""

    async def run(
        self,
        command: str | Sequence[str],
        *,
        user: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        stdin: bytes = b"",
        stdout: Sink | None = None,
        keep: int = KEEP_BYTES,
        shield: tuple[str, str] | None = None,
    ) -> Completed:
        """Run an argument list, or a string through `bash -c`, by default as the image's user.

        The call ends when the process does; what it started in the background lives on. A timeout or a
        cancellation kills its process tree. With a `stdout` sink, `output` holds only stderr. `shield` is a path
        and a private folder: only this command can reach the folder through that path.
        """
        argv = ["bash", "-c", command] if isinstance(command, str) else list(command)
        arguments = argv, self.env | dict(env or {}), cwd or self.workdir, user or self.image.user, shield
        return await self._fork("execute", arguments, stdin, stdout, timeout, keep)

    def spawn(self, argv: Sequence[str], user: str | None = None, env: Mapping[str, str] | None = None) -> Process:
        arguments = list(argv), self.env | dict(env or {}), self.workdir, user or self.image.user
        return Process(self._channel.open("execute", *arguments, stream=True, timeout=None, keep=8000))

    async def put(self, content: Folder | Source | IO[bytes], path: str, owner: str | None = "0") -> None:
        """Unpack a snapshotted folder or a tar stream into `path`. With no `owner`, files keep theirs."""
        if isinstance(content, Folder) and owner in ("0", "root") and (members := content.members()) is not None:
            await self._ask("place", path, members)
            return
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(content.tar.open("rb")) if isinstance(content, Folder) else content
            done = await self._fork("unpack", (path, owner), source, None, TRANSFER_SECONDS)
        if done.exit_code:
            raise SandboxError(f"cannot unpack files into {path}: {done.output[-1000:]}")

    async def get(self, path: str, sink: Sink, without: Sequence[str] = ()) -> Completed:
        """Stream a folder as a tar archive, links as links, `without` some paths or, of `/`, the system's folders."""
        return await self._fork("pack", (path, list(without)), b"", sink, TRANSFER_SECONDS)

    async def get_one(self, path: str, sink: Sink, without: Sequence[str] = ()) -> Completed:
        """Stream a file or folder as a tar archive that has it under its own name, `without` some of tar's patterns."""
        return await self._fork("pack_one", (path, list(without)), b"", sink, TRANSFER_SECONDS)

    async def kind(self, path: str) -> str:
        """`file`, `folder`, `empty` for a folder with nothing in it, or else nothing."""
        return (await self._ask("kind", path)).decode(errors="replace")

    async def read(self, path: str, limit: int = KEEP_BYTES) -> bytes | None:
        """The start of a file, or None if there is no regular file."""
        data = await self._ask("read", path, limit)
        return data[1:] if data else None

    async def write(self, path: str, data: bytes, owner: str | None = None) -> None:
        """Write a small file, and make the folders above it."""
        await self._ask("write", path, data, owner)

    async def reset(self, *paths: str) -> None:
        """Make each path an empty folder that every user can write to, whatever was there."""
        await self._ask("reset", list(paths))

    async def home(self, user: str | None) -> str:
        return self.env.get("HOME") or (await self._ask("home", user or self.image.user)).decode(errors="replace")

    async def has_processes(self, besides_services: bool = False) -> bool:
        """Whether anything is still running, such as a server that a command or the image's ENTRYPOINT started."""
        return len(await self._process_states()) > self._services * besides_services

    async def ran_out_of_memory(self) -> bool:
        """Whether the kernel has killed a process for passing the sandbox's memory limit."""
        files = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
        files += ("/proc/vmstat",) if self.image.handle else ()  # in the cloud, the whole machine is the sandbox
        return any(re.search(rb"oom_kill [1-9]", text or b"") for text in await asyncio.gather(*map(self.read, files)))

    async def clock(self) -> float:
        return float(await self._ask("clock"))

    async def get_changes(self, since: float, sink: Sink, skip: Sequence[str]) -> Completed:
        """Stream an archive of what changed outside the workdir after `since` on the `clock`; nothing if nothing did.

        `skip` has paths, and names that are passed over wherever they are.
        """
        return await self._fork("pack_changes", (since, self.workdir, list(skip)), b"", sink, TRANSFER_SECONDS)

    async def put_changes(self, archive: Source) -> None:
        """Make the changes that `get_changes` found in another sandbox of the same image, deletions included."""
        await self.put(archive, "/", owner=None)
        await self._ask("apply_deletions")

    async def set_network(self, policy: Network | None) -> None:
        """Change to another of the spec's `policies`, or back to the first."""
        if self._baseline and (policy := policy or self._baseline) != self._policy:
            await self.lease.set_network(policy)
            self._policy = policy

    async def fence(self, rules_for: Callable[[str], bytes], is_final: bool) -> None:
        """`rules_for` takes the text of resolv.conf, which is read before any worker could change it."""
        self._resolvers = self._resolvers or (await self.read("/etc/resolv.conf") or b"#").decode(errors="replace")
        try:
            await self._ask("fence", rules_for(self._resolvers), is_final)
        except SandboxError as error:
            way_out = "use `no-network`, or accept the risk with `sandbox: {reach: 0.0.0.0/0}`"
            raise SandboxError(
                f"cannot fence off private addresses, which needs nftables: {error}; {way_out}"
            ) from None

    async def settle(self, user: str | None) -> None:
        """Make the workdir, and the system files that an image or a worker has left out."""
        await self._ask("settle", self.workdir, user or self.image.user)

    async def forward(self, host_port: int) -> int:
        """Open a loopback port in the sandbox that leads to one on the host. It needs no network."""

        self._channel.on_connection = lambda stream: stream.splice("127.0.0.1", host_port)
        self._port = self._port or int(await self._ask("listen"))
        return self._port

    async def start_entrypoint(self) -> None:
        """Run the image's ENTRYPOINT as Harbor does, and give the servers that it starts time to come up."""
        marker = "/dev/shm/.entrypoint"
        argv = [
            *self.image.entrypoint,
            *(self.image.command or ("sh", "-c", f"echo $$ > {marker}; exec sleep infinity")),
        ]
        arguments = argv, self.env, self.image.workdir or "/", self.image.user
        entrypoint = self._channel.open("execute", *arguments, stream=False, timeout=None, keep=2000)
        entrypoint.end_input()
        if not self.image.command:
            await self.run(f"until [ -s {marker} ]; do sleep 0.02; done", timeout=10)
        if await self.read(marker) and len(await self._process_states()) == 1:  # it started nothing
            return entrypoint.abort()
        quiet = 0
        for _ in range(600):  # up to 30 seconds, for one second in which nothing is busy
            quiet = 0 if re.search(b"[RD]", states := await self._process_states()) else quiet + 1
            self._services = len(states)
            if quiet == 20:
                break
            await asyncio.sleep(0.05)
        if entrypoint.has_ended and (done := _completed(await entrypoint.result())).exit_code and self.image.command:
            raise SandboxError(f"the service main exited with {done.exit_code}. {done.last_line}".strip())
        return None

    async def _process_states(self) -> bytes:
        return await self._ask("process_states")

    async def _ask(self, operation: str, *arguments: Any) -> bytes:
        return await self._channel.open(operation, *arguments).result()

    async def _fork(
        self,
        operation: str,
        arguments: tuple[Any, ...],
        stdin: bytes | Source | IO[bytes],
        stdout: Sink | None,
        timeout: float | None,
        keep: int = KEEP_BYTES,
    ) -> Completed:
        stream = self._channel.open(operation, *arguments, stream=bool(stdout), timeout=timeout, keep=keep)
        feeder = stream.end_input() if stdin == b"" else asyncio.create_task(_feed(stream, stdin))
        try:
            async with asyncio.timeout(timeout and timeout + RELEASE_SECONDS):
                while stdout and (data := await stream.read()):
                    await stdout(data)
                result = await stream.result()
        except TimeoutError:
            raise SandboxError("the guest did not end a command at its deadline") from None
        finally:
            stream.abort()
            if feeder and not feeder.cancel():
                feeder.result()
        return _completed(result)


async def _feed(stream: Stream, source: bytes | Source | IO[bytes]) -> None:
    try:
        if isinstance(source, bytes):
            await stream.write(source)
        else:
            while data := source.read(CHUNK):
                await stream.write(data)
    finally:
        stream.end_input()


@contextlib.asynccontextmanager
async def lease(
    backend: Backend,
    spec: Spec,
    image: Image,
    labels: Mapping[str, str],
    workdir: str | None = None,
    env: Mapping[str, str] | None = None,
) -> AsyncIterator[Sandbox]:
    """Hold a fresh sandbox for the length of the block. It is destroyed however the block ends."""
    starting = asyncio.ensure_future(asyncio.wait_for(backend.start(spec, image, labels), START_SECONDS))

    async def release() -> None:
        # A failure here must not undo finished work; the guest ends by itself, and reaping clears the rest.
        with contextlib.suppress(SandboxError, TimeoutError):
            await asyncio.wait_for((await starting).end(), RELEASE_SECONDS)

    try:
        try:
            channel = Channel(
                await asyncio.shield(starting), _bytecode.get(known := (image.id, image.handle, image.python))
            )
        except TimeoutError:
            raise SandboxError(f"the sandbox did not start within {START_SECONDS} seconds") from None
        with contextlib.closing(channel):
            sandbox = Sandbox(
                channel,
                image,
                posixpath.normpath(posixpath.join("/", workdir or image.workdir or spec.default_workdir)),
                env or {},
                spec.policies[0] if spec.policies else None,
            )
            if (reach := starting.result().reach) is not None:
                await sandbox.fence(functools.partial(rules, PUBLIC, reach, (), 0), is_final=True)
            settled = sandbox.settle(spec.users[0] if spec.users else None)
            _, _, sandbox.ready_at = await asyncio.gather(settled, sandbox.reset(*LOGS), sandbox.clock())
            if known not in _bytecode and len(_bytecode) < 1000:  # before anything but the image has run there
                _bytecode[known] = await channel.open("bytecode").result()
            if image.entrypoint or image.command:
                await sandbox.start_entrypoint()
            if spec.services:
                await asyncio.wait_for(sandbox.lease.finish_starting(), START_SECONDS)
            if image.entrypoint or image.command or spec.services:
                sandbox.ready_at = await sandbox.clock()
            yield sandbox
    finally:
        await asyncio.shield(release())
