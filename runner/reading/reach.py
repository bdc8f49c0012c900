"""Which of this machine's files a task may have read. Tasks are often other people's."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from ...sandboxes.folder import LITTER
from ...scoring.errors import InputError


def within(root: Path, name: str | Path) -> Path:
    """For the files that make up a task, and the links among them."""
    if not f"{os.path.realpath(path := root / name)}/".startswith(f"{os.path.realpath(root)}/"):
        raise InputError(f"{path}: it leads out of the task; copy it in")
    return path


@dataclass(frozen=True)
class Reach(os.PathLike[str]):
    """A task's folder, from which its checks count their paths, and where those may lead."""

    task: Path
    shared: tuple[Path, ...]
    """Folders from which tasks may share files, but no hidden ones. The matrix's, with its `.env`, comes first."""

    def __fspath__(self) -> str:
        return str(self.task)

    def check(self, path: Path) -> None:
        """A folder is read whole, so all that is in it counts."""
        real, task, roots = path.resolve(), self.task.resolve(), [root.resolve() for root in self.shared]
        for each in itertools.chain([real], real.rglob(".*")):
            ways = (each.relative_to(root).parts for root in roots if each.is_relative_to(root))
            is_shared = any(not any(part.startswith(".") for part in set(way) - LITTER) for way in ways)
            is_users_keys = each.name == ".env" and each.parent in (roots[0], Path.cwd())
            if is_users_keys or not (is_shared or each.is_relative_to(task)):
                raise ValueError(f"a task may not read {each}, which is hidden or outside its set; copy what it needs")
