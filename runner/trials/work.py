"""What a worker left behind: archives of its workspace and of what it changed elsewhere, and its transcript."""

import asyncio
import functools
import os
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from typing import IO

import zstandard

from ...sandboxes import Completed, Sandbox
from ...sandboxes.backend import MAIN
from ...sandboxes.sandbox import VERIFIER_LOGS, Sink
from ...scoring.transcript import Event, dump
from .attempt import Attempt
from .scrub import Scrubber

WORKSPACE, ELSEWHERE, TRANSCRIPT = "workspace.tar.zst", "elsewhere.tar.zst", "transcript.jsonl"
ARTIFACTS, TURNS, HALT = "artifacts.tar.zst", "turns.jsonl", "steps/halt.txt"
MAX_BYTES = 20 * 2**30
MAX_COMPRESSED_BYTES = 4 * 2**30
CHUNK = 2**20
NOT_STATE = (
    "/solution",
    "/tests",
    VERIFIER_LOGS,
    "/run",
    "/runtime",
    "__pycache__",
    ".cache",
    ".npm",
    "node-compile-cache",
)
PROCESS, SECRET = "a running process", "a secret that was blanked out"


def is_work(name: str) -> bool:
    """Whether grading needs this stored file."""
    return name in (WORKSPACE, ELSEWHERE, ARTIFACTS, TRANSCRIPT, TURNS) or name.startswith("steps/")


class Unarchived(Exception): ...


class Work:
    def __init__(self) -> None:
        self.archives: dict[str, IO[bytes]] = {}
        self.transcript: list[Event] = []
        self.turns = b""
        """The files after each turn, as JSON Lines."""
        self.outside: str | None = None
        """Something that the worker left and the archives lack, so that a restored copy may grade differently."""

    @property
    def step(self) -> int:
        """The number of the latest step, from 0. Its archives are at the top, and earlier ones' in `steps/`."""
        return max((int(name.split("/")[1]) for name in self.archives if name.count("/") == 2), default=0)

    def prefix(self, step: int) -> str:
        return "" if step == self.step else f"steps/{step + 1}/"

    def shelve(self) -> None:
        """Make room for the next step."""
        prefix = f"steps/{self.step + 1}/"
        self.archives = {name if "/" in name else prefix + name: each for name, each in self.archives.items()}
        self.add(f"{prefix}done", b"\n")  # even where no archive could be made

    @property
    def halt(self) -> str | None:
        """Why the next step could not start."""
        return _Cursor(self.archives[HALT]).read(CHUNK).decode(errors="replace") if HALT in self.archives else None

    def add(self, name: str, data: bytes) -> None:
        if name not in self.archives:
            self.archives[name] = tempfile.SpooledTemporaryFile(CHUNK // 4)  # noqa: SIM115
        self.archives[name].write(data)

    def close(self) -> None:
        for archive in self.archives.values():
            archive.close()

    def keep_record(self, attempt: Attempt, turns: bytes) -> None:
        self.turns = turns
        for name, data in ((TRANSCRIPT, dump(self.transcript)), (TURNS, turns)):
            if data:
                attempt.save(name, data)

    async def pack(self, attempt: Attempt, sandbox: Sandbox, since: float, without: Sequence[str]) -> None:
        """Archive the workspace, and what else has changed after `since` on the sandbox's clock."""
        settled = sandbox.settle(attempt.step.file.agent.user)  # a workdir that was deleted is graded as empty
        _, has_processes = await asyncio.gather(settled, sandbox.has_processes(besides_services=True))
        if attempt.cell.spec.services or has_processes:
            self.outside = self.outside or PROCESS
        mounts = (mount for service in attempt.cell.spec.services if service.name == MAIN for mount in service.mounts)
        without = [*without, *(mount.target for mount in mounts if mount.is_read_only and mount.volume)]
        await asyncio.gather(
            self.add_archive(attempt, WORKSPACE, functools.partial(sandbox.get, sandbox.workdir, without=without)),
            self.add_archive(
                attempt, ELSEWHERE, functools.partial(sandbox.get_changes, since, skip=[*NOT_STATE, *without])
            ),
        )

    async def add_archive(self, attempt: Attempt, name: str, source: Callable[[Sink], Awaitable[Completed]]) -> None:
        try:
            await self._pack(name, source, scrubber := Scrubber(attempt.secrets))
        except Unarchived as reason:
            self.outside = f"{name} ({reason})"
            self.archives.pop(name, None)
        else:
            self.outside = SECRET if scrubber.has_found and self.outside in (None, PROCESS) else self.outside

    async def store(self, attempt: Attempt) -> None:
        for name, archive in self.archives.items():
            size = archive.seek(0, os.SEEK_END)
            archive.seek(0)
            while data := archive.read(CHUNK):
                attempt.save(name, data, last=archive.tell() == size)
                await attempt.outlet.drain()

    async def _pack(self, name: str, source: Callable[[Sink], Awaitable[Completed]], scrubber: Scrubber) -> None:
        compressor, waiting, size = None, bytearray(), 0

        async def compress(data: bytes) -> None:
            nonlocal compressor, size
            size += len(data)
            waiting.extend(scrubber.feed(data))
            if len(waiting) < CHUNK:
                return
            compressor = compressor or zstandard.ZstdCompressor(threads=1).compressobj()  # works while more arrives
            self.add(name, await asyncio.to_thread(compressor.compress, bytes(waiting)))
            waiting.clear()
            if size > MAX_BYTES or self.archives[name].tell() > MAX_COMPRESSED_BYTES:
                raise Unarchived(
                    f"over the limit of {MAX_BYTES >> 30} GB, or {MAX_COMPRESSED_BYTES >> 30} GB compressed"
                )

        done = await source(compress)
        if done.exit_code > 1:  # GNU tar exits with 1 when a server wrote to a file that it was reading
            raise Unarchived(done.last_line)
        rest = bytes(waiting) + scrubber.feed(b"", last=True)
        if compressor:
            self.add(name, await asyncio.to_thread(lambda last=compressor: last.compress(rest) + last.flush()))
        elif size:
            self.add(name, zstandard.compress(rest))

    async def restore(self, sandbox: Sandbox, workspace_only: bool = False, prefix: str = "") -> None:
        """Put the work into a fresh sandbox. Several can be filled at once."""
        if prefix + ELSEWHERE in self.archives and not workspace_only:
            await sandbox.put_changes(self.tar(prefix + ELSEWHERE))
        if sandbox.workdir != "/":
            await sandbox.reset(sandbox.workdir)
        await sandbox.put(self.tar(prefix + WORKSPACE), sandbox.workdir, owner=None)

    def tar(self, name: str) -> IO[bytes]:
        return zstandard.ZstdDecompressor().stream_reader(_Cursor(self.archives[name]), CHUNK)  # pyright: ignore


class _Cursor:
    """A position of its own in a shared file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def read(self, size: int) -> bytes:
        self._file.seek(self._position)
        data = self._file.read(size)
        self._position += len(data)
        return data
