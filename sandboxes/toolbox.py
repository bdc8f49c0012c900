"""Toolboxes: programs that are downloaded once and mounted read-only into sandboxes."""

import asyncio
import hashlib
import platform
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import AsyncFileLock

from . import downloads
from .errors import Unavailable
from .folder import cache_folder, cache_home
from .tar import tarfile

Architecture = Literal["x64", "arm64"]


def architecture(machine: str = platform.machine()) -> Architecture:
    return "arm64" if machine in ("arm64", "aarch64") else "x64"


@dataclass(frozen=True)
class Toolbox:
    name: str
    version: str = "1"
    conda: tuple[str, ...] = ()
    """Packages from conda-forge, installed at the top."""
    npm: str | None = None
    """A package that is unpacked to `package/`, without its dependencies. `{arch}` is x64 or arm64."""
    url: str | None = None
    """A tar archive that is unpacked at the top. It can hold `{arch}` too."""

    @property
    def mount(self) -> str:
        return f"/opt/quadrat/{self.name}-{self.version}"

    def recipe(self) -> tuple[object, ...]:
        """What decides its contents, besides the name and version."""
        return self.conda, self.npm, self.url

    def folder(self, arch: Architecture) -> Path:
        """Its place in the cache, which exists only once it is complete."""
        digest = hashlib.sha256(repr(self.recipe()).encode()).hexdigest()[:8]
        return cache_folder("toolboxes") / f"{self.name}_{self.version}_{arch}_{digest}"

    async def fetch(self, arch: Architecture) -> Path:
        """Download it for the sandbox's architecture, whatever the host's, unless it is cached."""
        folder = self.folder(arch)
        async with AsyncFileLock(f"{folder}.lock"):
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    (draft := Path(scratch, "toolbox")).mkdir()
                    try:
                        await self.download(draft, arch)
                    except Exception as error:  # the installers' errors share no base class
                        raise Unavailable(f"cannot download {self.name} {self.version}: {error}") from error
                    draft.rename(folder)
        return folder

    async def download(self, folder: Path, arch: Architecture) -> None:
        """Fill an empty folder."""
        if self.conda:
            await downloads.install_conda(self.conda, folder, arch, self.mount)
        if self.npm:
            await asyncio.to_thread(downloads.unpack_npm, self.npm.replace("{arch}", arch), folder)
        if self.url:
            await asyncio.to_thread(downloads.unpack_url, self.url.replace("{arch}", arch), folder)


def add_to(archive: tarfile.TarFile, folder: Path, name: str) -> None:
    """Add a toolbox for every user to read. The bytes are the same on every launcher, for the clouds' caches."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        mtime = int(member.mtime) if member.name.endswith(".py") else 0  # compiled modules record their source's
        mode = 0o755 if member.mode & 0o100 else 0o644
        return member.replace(mode=mode, mtime=mtime, uid=0, gid=0, uname="", gname="", deep=False)

    archive.add(folder, name, filter=plain)


def cached_versions(name: str) -> list[str]:
    """The versions of a toolbox that this machine has, newest last."""
    folders = (path for path in (cache_home() / "toolboxes").glob(f"{name}_*") if path.is_dir())
    return sorted({path.name.split("_")[-3] for path in folders}, key=lambda v: [*map(int, re.findall(r"\d+", v))])


PYTHON = Toolbox("python", "3.12", conda=("python=3.12",))
PYTHON_PROBE = "import sys,_ctypes,select,zlib,_socket;assert sys.version_info>=(3,7);print(sys.executable)"
"""Prints the interpreter's own path if it can run the guest; a shim on PATH may not work for root."""
