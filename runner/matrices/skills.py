"""Skills: folders with a SKILL.md, checked so that every harness will load them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from ...sandboxes import Folder
from ...scoring.errors import InputError
from ..reading.documents import FRONT_MATTER, error_at, read_text

MAX_DESCRIPTION = 1024


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: Folder
    text: str
    """Its SKILL.md, without the byte-order mark and the CRLF that some harnesses trip on."""


def find_skills(source: str, root: Path) -> list[Skill]:
    """The skill at `root`, or those below it."""
    if found := list(_skill_folders(root.parent if root.name == "SKILL.md" else root)):
        return [_load(folder) for folder in found]
    problem = "holds no SKILL.md" if root.exists() else "does not exist"
    raise error_at(source, f"{root} {problem}; a skill is a folder with a SKILL.md")


def _skill_folders(root: Path) -> Iterator[Path]:
    names = {path.name: path for path in sorted(root.iterdir())} if root.is_dir() else {}
    if "SKILL.md" in names:
        yield root
    elif misspelt := [path for name, path in names.items() if name.lower() == "skill.md"]:
        raise InputError(f"{misspelt[0]}: rename it to SKILL.md, or no harness will find it")
    else:
        for name, child in names.items():
            if name != ".git" and not (child.is_symlink() and root.resolve().is_relative_to(child.resolve())):
                yield from _skill_folders(child)


def _load(folder: Path) -> Skill:
    path = folder / "SKILL.md"
    text = read_text(path)
    if not (front := FRONT_MATTER.match(text)):
        raise InputError(
            f"{path}:1: it must start with front matter between `---` lines, with a name and a description"
        )
    try:
        fields = yaml.load(front[1], yaml.CBaseLoader)
    except yaml.YAMLError as error:
        line = error.problem_mark.line + 2 if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark else 2
        problem = getattr(error, "problem", error)
        raise InputError(
            f"{path}:{line}: the front matter is not valid YAML: {problem}; quote a value with a colon"
        ) from None
    name, description = (fields.get(key) if isinstance(fields, dict) else None for key in ("name", "description"))
    if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) or len(name) > 64:
        raise InputError(f"{path}:2: the front matter needs a `name` of up to 64 small letters, digits and hyphens")
    if not isinstance(description, str) or not 0 < len(description.strip()) <= MAX_DESCRIPTION:
        raise InputError(f"{path}:2: the front matter needs a `description` of up to {MAX_DESCRIPTION} characters")
    return Skill(name, description.strip(), Folder.scan(folder, lambda each: each in (".git/", "SKILL.md")), text)


def description_in(text: str) -> str:
    """Of a SKILL.md that has not been checked."""
    try:
        return str(yaml.load(FRONT_MATTER.findall(text)[0], yaml.CBaseLoader)["description"])[:MAX_DESCRIPTION].strip()
    except (yaml.YAMLError, LookupError, TypeError):
        return ""
