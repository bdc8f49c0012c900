"""Which of this machine's files a task may have read. Tasks are often other people's."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...scoring.errors import InputError


def within(root: Path, name: str | Path) -> Path:
    """For the files that make up a task, and the links among them."""
    if not f"{os.path.realpath(path := root / name)}/".startswith(f"{os.path.realpath(root)}/"):
        raise InputError(f"{path}: it leads out of the task; copy it in")
    return path


@dataclass(frozen=True)
class Reach(os.PathLike[str]):
    """The folder that a task's file of checks counts its paths from, and where they may lead."""

    folder: Path
    task: Path
    shared: tuple[Path, ...]
    """Folders from which tasks may share files, but no hidden ones such as `.env`."""

    def __fspath__(self) -> str:
        return str(self.folder)

    def check(self, path: Path) -> None:
        real, roots = path.resolve(), (root.resolve() for root in self.shared)
        ways = (real.relative_to(root).parts for root in roots if real.is_relative_to(root))
        is_shared = any(not any(part.startswith(".") for part in way) for way in ways)
        if not (is_shared or real.is_relative_to(self.task.resolve())):
            raise ValueError(f"a task may not read {real}, which is hidden or outside its set; copy it into the task")
