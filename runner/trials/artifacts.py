"""A task's collect commands and artifacts. The artifacts are all of the work that a separate verifier gets."""

import asyncio
import functools
import posixpath
import tarfile
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import IO

from ...sandboxes import Completed, Sandbox, SandboxError
from ...sandboxes.backend import MAIN, Sink
from ...sandboxes.sandbox import ARTIFACT_LOGS
from ..tasks.task import Task
from ..tasks.task_file import Artifact, Collect
from .attempt import Attempt
from .work import ARTIFACTS, CHUNK, MAX_BYTES, Unarchived, Work


async def collect(attempt: Attempt, sandbox: Sandbox, step: Task, work: Work) -> None:
    """The sandbox's own first, and then its side services'. A command that fails is only logged."""
    hooks, listed, is_apart = step.file.verifier.collect, _listed(step), bool(step.verifier_environment)
    if not (hooks or step.file.artifacts or is_apart) and await sandbox.kind(ARTIFACT_LOGS) != "folder":
        return

    async def source(sink: Sink) -> Completed:
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                copier = _Copier(archive)
                for is_main in (True, False):
                    if not is_main and _may_stop_main(attempt, step):  # so that it cannot change the evidence
                        await sandbox.run("kill -9 -1", user="0")
                    for hook in (each for each in hooks if (each.service == MAIN) == is_main):
                        work.add("collect.log", await _run(sandbox, hook))
                    for artifact in (each for each in listed if (each.service == MAIN) == is_main):
                        await _fetch(sandbox, artifact, copier)
            file.seek(0)
            while (copier.names or is_apart) and (data := file.read(CHUNK)):
                await sink(data)
        return Completed(0, "", False)

    await work.add_archive(attempt, ARTIFACTS, source)


def _may_stop_main(attempt: Attempt, step: Task) -> bool:
    has_evidence = any(each.service != MAIN for each in (*step.file.verifier.collect, *step.file.artifacts))
    is_needed = step is not attempt.cell.task.stages[-1] or any(
        each.run or each.browser for each in attempt.cell.checks
    )
    return has_evidence and bool(step.verifier_environment) and not is_needed


async def deliver(work: Work, prefix: str, step: Task, sandbox: Sandbox) -> None:
    """Put the artifacts at the paths that they came from. A folder replaces what the image has there."""
    if prefix + ARTIFACTS not in work.archives:
        raise SandboxError(f"the stored work lacks {work.outside or prefix + ARTIFACTS}")
    homes = {
        _stored_name(each): posixpath.join(sandbox.workdir, each.source).lstrip("/") for each in reversed(_listed(step))
    }

    def at_home(name: str) -> str:
        place = next(
            (str(each) for each in (PurePosixPath(name), *PurePosixPath(name).parents) if str(each) in homes), ""
        )
        return homes.get(place, "") + name.removeprefix(place)

    def move(file: IO[bytes]) -> list[str]:
        folders = []
        with tarfile.open(fileobj=work.tar(prefix + ARTIFACTS), mode="r|") as old, tarfile.open(None, "w", file) as new:
            for member in old:
                folders += ["/" + homes[member.name]] if member.isdir() and member.name in homes else []
                content = old.extractfile(member) if member.isfile() else None
                link = at_home(member.linkname) if member.islnk() else member.linkname
                new.addfile(_entry(member, at_home(member.name), link), content)
        file.seek(0)
        return folders

    with tempfile.TemporaryFile() as file:
        await sandbox.reset(*await asyncio.to_thread(move, file))
        await sandbox.put(file, "/")
    if step.file.verifier.user or sandbox.image.user:  # who may write beside a file, as in Harbor
        above = {"/" + posixpath.dirname(home) for home in homes.values()} - {"/", "/tmp", "/logs"}
        await sandbox.run(["chmod", "-f", "777", *above], user="0")


def _listed(step: Task) -> Sequence[Artifact]:
    has_it = any((each.source, each.service) == (ARTIFACT_LOGS, MAIN) for each in step.file.artifacts)
    return step.file.artifacts if has_it else (_always(), *step.file.artifacts)


@functools.cache
def _always() -> Artifact:
    return Artifact(source=ARTIFACT_LOGS)


def _stored_name(artifact: Artifact) -> str:
    return (artifact.destination or artifact.source).lstrip("/")


async def _run(sandbox: Sandbox, hook: Collect) -> bytes:
    if hook.service == MAIN:
        done = await sandbox.run(hook.command, user=hook.user, timeout=hook.timeout_sec)
        code, output = done.exit_code, done.output
    else:
        try:
            run = sandbox.lease.run_in(hook.service, hook.command, hook.user)
            code, output = await asyncio.wait_for(run, hook.timeout_sec)
        except (SandboxError, TimeoutError) as error:
            code, output = 1, str(error) or "it timed out"
    return f"{hook.service}$ {hook.command}\n{output}[exit {code}]\n".encode()


async def _fetch(sandbox: Sandbox, artifact: Artifact, copier: "_Copier") -> None:
    with tempfile.TemporaryFile() as file:

        async def keep(data: bytes) -> None:
            file.write(data)
            if file.tell() > MAX_BYTES:
                raise Unarchived(f"over the limit of {MAX_BYTES >> 30} GB")

        if artifact.service != MAIN:
            await sandbox.lease.get_from(artifact.service, artifact.source, keep)
        elif await sandbox.kind(path := posixpath.join(sandbox.workdir, artifact.source)):
            await sandbox.get_one(path, keep, artifact.exclude)
        if file.tell():
            file.seek(0)
            await asyncio.to_thread(copier.copy, file, artifact)


def _entry(member: tarfile.TarInfo, name: str, link: str) -> tarfile.TarInfo:
    """With no owner, set-id bit or extended header."""
    entry = tarfile.TarInfo(name)
    entry.type, entry.size = (tarfile.REGTYPE, member.size) if member.isfile() else (member.type, 0)
    entry.mode, entry.mtime, entry.linkname = member.mode & 0o755 | 0o600, member.mtime, link
    return entry


class _Copier:
    """The worker may have written the archives that it reads, so it copies only what stays inside an artifact."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive, self._size = archive, 0
        self.names: dict[str, bytes] = {}

    def copy(self, file: IO[bytes], artifact: Artifact) -> None:
        root = _stored_name(artifact)
        try:
            with tarfile.open(fileobj=file, mode="r:") as found:
                for member in found:
                    inner, link = PurePosixPath(member.name).parts[1:], member.linkname
                    name = posixpath.join(root, *inner)
                    link = posixpath.join(root, *PurePosixPath(link).parts[1:]) if member.islnk() else link
                    if self._is_safe(member, name, inner, link) and not _is_excluded(inner, artifact.exclude):
                        self._add(_entry(member, name, link), found.extractfile(member) if member.isfile() else None)
        except tarfile.TarError as error:
            raise Unarchived(f"{artifact.source}: {error}") from None

    def _add(self, entry: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        self.names[entry.name], self._size = entry.type, self._size + entry.size
        if self._size > MAX_BYTES:
            raise Unarchived(f"over the limit of {MAX_BYTES >> 30} GB")
        self._archive.addfile(entry, content)

    def _is_safe(self, member: tarfile.TarInfo, name: str, inner: Sequence[str], link: str) -> bool:
        above = [self.names.get(str(each)) for each in PurePosixPath(name).parents]
        if name in self.names or ".." in inner or tarfile.SYMTYPE in above or (inner and above[0] != tarfile.DIRTYPE):
            return False
        if member.issym():
            parts = PurePosixPath(link).parts
            ups = parts.count("..")
            return not link.startswith("/") and ups < len(inner) and ".." not in parts[ups:]
        return self.names.get(link) == tarfile.REGTYPE if member.islnk() else member.isfile() or member.isdir()


def _is_excluded(inner: Sequence[str], patterns: Sequence[str]) -> bool:
    """As by tar's --exclude."""
    tails = ["/".join(inner[start:]) for start in range(len(inner))]
    return any(fnmatchcase(tail, pattern.removeprefix("./").rstrip("/")) for tail in tails for pattern in patterns)
