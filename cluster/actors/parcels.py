"""Files that nodes get from the launcher's cache: a folder's snapshot or a toolbox, named by its hash."""

import asyncio
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from filelock import AsyncFileLock, FileLock

from ...sandboxes.folder import cache_folder
from ...sandboxes.tar import tarfile


def name_of(cached: Path) -> str:
    return f"{cached.parent.name}/{cached.name}"


def _path(name: str) -> Path:
    kind, _, rest = name.partition("/")
    return cache_folder(kind) / rest


def packed(name: str) -> Path | None:
    """On the launcher: a parcel as one file, or None if it has no such thing."""
    if not (path := _path(name)).is_dir():
        return path if path.exists() else None
    archive = Path(f"{path}.tar")
    with FileLock(f"{archive}.lock"):
        if not archive.exists():
            with tarfile.open(draft := Path(f"{archive}.draft"), "w") as tar:
                tar.add(path, ".")
            draft.rename(archive)
    return archive


class Mailbox:
    """On a node. The first actor that needs a parcel asks for it, while the others wait."""

    def __init__(self, ask: Callable[[str], None]) -> None:
        self._ask = ask
        self._arriving: dict[str, tuple[IO[bytes], asyncio.Future[None]]] = {}

    async def fetch(self, cached: Path) -> None:
        async with AsyncFileLock(f"{cached}.lock", run_in_executor=False):
            if cached.exists():
                return
            with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
                with (draft := Path(scratch, "parcel")).open("wb") as file:
                    self._arriving[name_of(cached)] = file, (arrived := asyncio.Future[None]())
                    self._ask(name_of(cached))
                    await arrived
                if draft.stat().st_size:
                    (draft if cached.suffix == ".tar" else await asyncio.to_thread(_unpack, draft)).rename(cached)

    def receive(self, name: str, data: bytes) -> None:
        """The next part of a parcel; nothing at its end."""
        file, arrived = self._arriving[name]
        if not arrived.done():
            try:
                file.write(data) if data else arrived.set_result(None)
            except OSError as error:
                arrived.set_exception(error)


def _unpack(archive: Path) -> Path:
    with tarfile.open(archive) as tar:
        tar.extractall(folder := archive.with_name("folder"), filter="tar")
    return folder
