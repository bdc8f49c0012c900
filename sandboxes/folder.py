"""A folder of the user's, known by its content and snapshotted in the cache."""

import errno
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from pathspec import GitIgnoreSpec

from .tar import tarfile

LITTER = {"__pycache__", ".DS_Store", ".pytest_cache"}  # comes and goes without the user's doing
MAX_BYTES, MAX_FILES = 20 * 2**30, 1_000_000
Members = list[tuple[str, int, int, bytes | None]]
"""Each with its name, mode and time, and its content unless it is a folder."""
Ignore = Callable[[str], bool]


def cache_home() -> Path:
    return platformdirs.user_cache_path("quadrat")


def cache_folder(name: str) -> Path:
    path = cache_home() / name
    path.mkdir(parents=True, exist_ok=True)
    return path


@dataclass(frozen=True)
class Folder:
    path: Path
    digest: str
    """A hash of the names, contents, link targets and run bits."""
    names: tuple[str, ...]
    script: str | None = None
    """A file that can be run in the sandbox even if it has no run bit here."""
    renamed: str | None = None
    """For a single file, the name that it gets."""
    links: tuple[str, ...] = ()

    @classmethod
    def scan(cls, path: Path, ignore: Ignore = lambda _: False, script: str | None = None) -> "Folder":
        """Hash a folder. `ignore` gets relative paths, those of folders with a final slash."""
        names, links, size = [], [], 0
        for name, entry in _entries(path, "", ignore):
            names.append(name)
            links += [name] * entry.is_symlink()
            if (size := size + entry.stat(follow_symlinks=False).st_size) > MAX_BYTES or len(names) > MAX_FILES:
                reason = f"more than the limit of {MAX_BYTES >> 30} GB or {MAX_FILES:,} files for one folder"
                raise OSError(errno.EFBIG, reason, str(path))
        return cls(path.resolve(), _digest(path, names, script), tuple(names), script, links=tuple(links))

    @classmethod
    def of_file(cls, path: Path, name: str) -> "Folder":
        return cls(path.parent, _digest(path.parent, (path.name,), None, name), (path.name,), renamed=name)

    @property
    def tar(self) -> Path:
        """Where `snapshot` puts the content. Trials read only this, so an edit cannot reach a running matrix."""
        return cache_folder("folders") / f"{self.digest}.tar"

    def starts(self) -> dict[str, bytes]:
        """The start of each file, to search in."""
        found = {}
        for name in (name for name in self.names if (self.path / name).is_file()):
            with (self.path / name).open("rb") as file:
                found[name] = file.read(2**20)
        return found

    def members(self) -> Members | None:
        """The snapshot's content, if it is small and has only files and folders."""
        return _members(self.digest)

    def snapshot(self) -> Path:
        if self.tar.exists():
            return self.tar
        with tempfile.TemporaryDirectory(dir=self.tar.parent) as scratch:
            with tarfile.open(Path(scratch, "tar"), "w") as archive:
                for name in self.names:
                    archive.add(self.path / name, self.renamed or name, recursive=False, filter=self._normalise)
            if _digest(self.path, self.names, self.script, self.renamed) != self.digest:
                raise OSError(f"{self.path} changed while it was being read; run the command again")
            Path(scratch, "tar").replace(self.tar)
        return self.tar

    def _normalise(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        mode = 0o755 if member.isdir() or member.mode & 0o100 or member.name == self.script else 0o644
        return member.replace(mode=mode, mtime=int(member.mtime), uid=0, gid=0, uname="root", gname="root", deep=False)


@functools.lru_cache(256)
def _members(digest: str) -> Members | None:
    if (path := cache_folder("folders") / f"{digest}.tar").stat().st_size > 2**17:
        return None
    with tarfile.open(path) as tar:
        if not all(each.isfile() or each.isdir() for each in tar):
            return None
        return [
            (each.name, each.mode, int(each.mtime), (file := tar.extractfile(each)) and file.read()) for each in tar
        ]


def _entries(root: Path, prefix: str, ignore: Ignore) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in sorted(os.scandir(root / prefix), key=lambda entry: entry.name):
        name = prefix + entry.name + ("/" if entry.is_dir(follow_symlinks=False) else "")
        if entry.name not in LITTER and not ignore(name):
            yield name, entry
            if name.endswith("/"):
                yield from _entries(root, name, ignore)


def _digest(root: Path, names: Sequence[str], script: str | None, renamed: str | None = None) -> str:
    digest = hashlib.sha256()
    for name in names:
        path, content = root / name, ""
        if path.is_symlink():
            content = f"link {path.readlink()}"
        elif path.is_file():
            with path.open("rb") as file:
                runnable = name == script or bool(os.fstat(file.fileno()).st_mode & 0o100)
                content = f"{runnable} {hashlib.file_digest(file, 'sha256').hexdigest()}"
        digest.update(os.fsencode(f"{renamed or name}\0{content}\0"))
    return digest.hexdigest()[:32]


def build_context(context: Folder, dockerfile: str = "Dockerfile") -> Folder:
    """What .dockerignore leaves of a folder. Its patterns are gitignore's, anchored at the top."""
    if ".dockerignore" not in context.names:
        return context
    lines = [line.strip() for line in (context.path / ".dockerignore").read_text("utf-8-sig").splitlines()]
    ignored = GitIgnoreSpec.from_lines(
        "!" * line.startswith("!") + os.path.normpath("/" + line.lstrip("!/"))
        for line in lines
        if line and not line.startswith("#")
    )
    kept = {name for name in context.names if name == os.path.normpath(dockerfile) or not ignored.match_file(name)}
    above = {name[: index + 1] for name in kept for index, letter in enumerate(name) if letter == "/"}
    return Folder.scan(context.path, lambda name: name not in kept and name not in above)
