"""A matrix and the files that it names, as one archive that keeps their places, links and modes."""

import dataclasses
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...runner.checks.check import Script
from ...runner.planning import Plan, plan
from ...runner.reading.documents import error_at, read_yaml
from ...runner.reading.sources import is_git
from ...runner.reading.units import listed
from ...runner.tasks.finding import PARTS, find_tasks
from ...sandboxes.folder import LITTER
from ...sandboxes.tar import tarfile
from ...scoring.errors import InputError

MAX_BYTES = 500 * 2**20
FILE_KEYS, FOLDER_KEYS = {"instructions", "script", "checks", "prompts", "workflow"}, {"skills", "files", "examples"}
"""Below these keys, a value that is the path of a file, or also of a folder, means it."""


def pack(planned: Plan) -> bytes:
    """Raises InputError unless a copy gives the same cells and checks. The matrix's own path must be absolute."""
    named = set(_named(planned))
    members = {path: path for root in named for path in _below(root)} | {path: path.resolve() for path in named}
    links = {path for path, source in members.items() if source.is_symlink()}
    if sum(source.lstat().st_size for source in members.values()) > MAX_BYTES:
        raise InputError(f"the matrix names more than the {MAX_BYTES >> 20} MB that a job takes; run it on the head")
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=3) as archive:
        for path, source in sorted(members.items()):
            if not _stays(path) and links.isdisjoint(path.parents):
                archive.inodes.clear()  # pyright: ignore  # or a second name for a file would become a hard link
                archive.add(source, str(path), recursive=False)
    _compare(planned, buffer.getvalue(), [str(path) for path in members if _stays(path)])
    return buffer.getvalue()


def _named(planned: Plan) -> Iterator[Path]:
    matrix, base = planned.matrix, planned.matrix.path.parent
    yield matrix.path
    yield from _in_document(matrix.source, base, ())
    here = [_relative(pattern) for pattern in listed(matrix.source["tasks"]) if not is_git(pattern)]
    for task in find_tasks(here, base)[0]:
        yield from (task.path / part for part in PARTS if (task.path / part).exists())
        if (task.path / "checks.yaml").exists():
            yield from _in_document(read_yaml(task.path / "checks.yaml"), task.path, ())


def _in_document(node: Any, base: Path, keys: tuple[str, ...]) -> Iterator[Path]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _in_document(value, base, (*keys, key)) if key not in ("by", "run", "id") else ()
    elif isinstance(node, list):
        for item in node:
            yield from _in_document(item, base, keys)
    elif isinstance(node, str) and node:
        yield from _in_value(node, base, set(keys))


def _in_value(text: str, base: Path, keys: set[str]) -> Iterator[Path]:
    if "mcp" in keys:
        paths = (Path(os.path.abspath(base / word)) for word in (text, *text.split()) if word.startswith(("./", "../")))
        yield from filter(os.path.exists, paths)
    name = text.partition(".py:")[0] + ".py" if ".py:" in text else text
    path = Path(os.path.abspath(base / os.path.expanduser(name)))
    if not ((keys & FOLDER_KEYS and os.path.exists(path)) or (keys & FILE_KEYS and os.path.isfile(path))):
        return
    _relative(text)
    yield path
    if "skills" in keys and path.is_dir() and not (path / "SKILL.md").exists():
        yield from (child for child in path.iterdir() if (child / "SKILL.md").exists())  # each may be a link
    elif "checks" in keys and path.suffix == ".py":
        yield from map(path.with_name, Script.model_validate(name, context=base).modules)
    elif "checks" in keys and path.suffix in (".yaml", ".yml"):
        yield from _in_document(read_yaml(path), path.parent, ())


def _relative(text: str) -> str:
    if os.path.isabs(os.path.expanduser(text)):
        raise error_at(text, f"{text} would mean another file on the cluster; write it relative to this file")
    return text


def _below(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not _is_clutter(Path(folder, name), root)]
        yield from (Path(folder, name) for name in (*folders, *files) if name not in LITTER)


def _is_clutter(folder: Path, root: Path) -> bool:
    is_results = (folder / "runs").is_dir() and (folder / "journal").is_dir()
    is_history = folder == root / ".git" and root.name not in PARTS
    return is_results or is_history or folder.name in LITTER


def _stays(path: Path) -> bool:
    return path.name == ".env"


def _compare(planned: Plan, packed: bytes, left_out: list[str]) -> None:
    def identity(each: Plan) -> list[tuple[str, list[str]]]:
        return [(cell.id, [rule.hash for rule in cell.rules]) for cell in each.cells]

    with tempfile.TemporaryDirectory() as root, tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(root, filter="tar")
        try:
            copy = plan(f"{root}{planned.matrix.path}", dataclasses.replace(planned.options, out=f"{root}/.results"))
        except InputError as error:
            raise InputError(f"the job would lack a file: {str(error).replace(root, '')}") from None
    if identity(copy) != identity(planned):
        cause = f"{left_out[0]} never leaves this machine; move it" if left_out else "replace links with copies"
        raise InputError(f"the job would run other cells than this machine does: {cause}")
