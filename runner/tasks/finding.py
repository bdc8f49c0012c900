"""Finding a matrix's tasks. One whose files have not changed since the last time is not read again."""

import contextlib
import glob
import hashlib
import os
import pickle
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pydantic

from ...sandboxes import folder
from ...scoring.errors import InputError
from ..reading.documents import error_at
from ..reading.sources import checkout_of, is_git, locate
from .task import Task, load_task, with_own_files

SIGNS = {"instruction.md", "task.toml"}
CACHED = {
    "workspace",
    "instruction.md",
    "task.toml",
    "trajectory.json",
    ".harborignore",
    "environment",
    "tests",
    "solution",
    "steps",
}
OWN = {"checks.yaml", "checks.yml", "persona.md"}
"""These can name files elsewhere, so they are always read."""
PARTS = CACHED | OWN
SETTLED_SECONDS = 2
"""A file that is younger could change again and keep its times."""


def find_tasks(patterns: Sequence[str], base: Path, online: bool = False) -> tuple[list[Task], list[str]]:
    """The tasks in or below the folders that the patterns match, and the git sources that have yet to be fetched."""
    found: dict[str, tuple[list[os.DirEntry[str]], tuple[Path, ...]]] = {}
    unfetched = []
    for pattern in patterns:
        if not (literal := locate(pattern, base, online)):
            unfetched.append(str(pattern))
            continue
        root, rest = ("", str(literal)) if is_git(pattern) else (str(base), os.path.expanduser(pattern))
        matches = (
            [os.path.abspath(literal)] if literal.exists() else sorted(glob.glob(rest, root_dir=base, recursive=True))
        )
        paths = (os.path.abspath(os.path.join(root, match)) for match in matches)
        paths = (path for path in paths if literal.exists() or not _is_inside_a_task(path, os.path.abspath(literal)))
        if not (own := [each for path in paths for each in _task_folders(path)]):
            raise error_at(pattern, f"no task at {literal}; a task is a folder with an instruction.md")
        shared = (
            (checkout_of(literal),) if is_git(pattern) else (base, Path(_before_wildcards(os.path.abspath(literal))))
        )
        found.update((path, (entries, shared)) for path, entries in own)
    tasks: dict[str, Task] = {}
    with contextlib.closing(_Cache(os.path.abspath(base), *patterns)) as cache:
        for task in (cache.load(path, *rest) for path, rest in found.items()):
            if (first := tasks.setdefault(task.name, task)) is not task:
                raise InputError(f"{first.path} and {task.path} are both named {task.name!r}; rename one")
    return list(tasks.values()), unfetched


def _before_wildcards(pattern: str) -> str:
    return re.split(r"/[^/]*[*?[]", pattern)[0]


def _is_inside_a_task(path: str, pattern: str) -> bool:
    """A glob can match a step's folder, or a fixture that looks like a task."""
    while len(path := os.path.dirname(path)) >= len(_before_wildcards(pattern)) and path != "/":
        if any(os.path.exists(f"{path}/{name}") for name in SIGNS):
            return True
    return False


def _entries(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except (NotADirectoryError, FileNotFoundError):
        return []
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _task_folders(root: str) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    entries = _entries(root)
    if any(entry.name in SIGNS for entry in entries):
        yield root, entries
        return
    below = [
        task
        for entry in entries
        if not entry.name.startswith(".") and entry.is_dir()
        if not (entry.is_symlink() and Path(root).resolve().is_relative_to(Path(entry).resolve()))
        for task in _task_folders(entry.path)
    ]
    # With only what grades it, it is a task that lacks its instruction.
    yield from below or [(root, entries)] * any(
        os.path.exists(f"{root}/{name}") for name in ("tests/test.sh", "checks.yaml")
    )


def _stamps(entries: Sequence[os.DirEntry[str]], is_top: bool) -> Iterator[tuple[int, str, int, int, int]]:
    for entry in entries:
        if entry.is_symlink():  # what is behind a link to a folder is not followed, so it never counts as settled
            is_opaque = entry.is_dir() and not is_top
            yield 2**63 if is_opaque else entry.stat(follow_symlinks=False).st_ctime_ns, entry.name, 0, 0, 0
        if entry.is_dir(follow_symlinks=is_top):
            yield 0, entry.path, 0, 0, 0
            yield from _stamps([each for each in _entries(entry.path) if each.name not in folder.LITTER], False)
        elif entry.is_file():
            status = entry.stat()
            yield status.st_ctime_ns, entry.path, status.st_mtime_ns, status.st_size, status.st_ino


class _Pickler(pickle.Pickler):
    dispatch_table = {type(Path()): lambda path: (Path, (str(path),))}  # quicker to load than a path's parts


class _Cache:
    def __init__(self, *key: str) -> None:
        self._path = folder.cache_home() / "tasks" / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        code = (*Path(__file__).parents[1].glob("*/*.py"), *Path(folder.__file__).parent.glob("*.py"))
        self._version = pydantic.VERSION, max(path.stat().st_ctime_ns for path in code)
        self._settled, self._is_changed = time.time_ns() - SETTLED_SECONDS * 10**9, False
        self._known: dict[str, tuple[bytes, Task]] = {}
        with contextlib.suppress(OSError, EOFError, pickle.PickleError), self._path.open("rb") as file:
            self._known = pickle.load(file) if pickle.load(file) == self._version else {}

    def load(self, path: str, entries: list[os.DirEntry[str]], shared: tuple[Path, ...]) -> Task:
        stamps = list(_stamps([each for each in entries if each.name in CACHED], True))
        stamp = hashlib.sha256(repr(stamps).encode(errors="replace")).digest()
        before, task = self._known.get(path, (None, None))
        if before != stamp or not task:
            task = load_task(Path(path))
            if max(stamps)[0] < self._settled:
                self._known[path], self._is_changed = (stamp, task), True
        return with_own_files(task, shared) if any(entry.name in OWN for entry in entries) else task

    def close(self) -> None:
        if self._is_changed:
            with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder.cache_folder("tasks")) as scratch:
                with Path(scratch, "new").open("wb") as file:
                    pickle.dump(self._version, file)
                    _Pickler(file).dump(self._known)
                Path(scratch, "new").replace(self._path)
