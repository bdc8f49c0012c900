"""Reading checks, and putting those that apply to a cell in order."""

import graphlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...scoring.checks import TESTS, owner
from ...scoring.errors import InputError, suggest
from ..matrices.matrix import Labels, selects
from ..reading.documents import Map, Model, error_at, read_yaml, validate
from ..reading.reach import Reach
from ..reading.units import listed
from .check import Check, plain_tests

Placed = tuple[Check, Any]
"""A check, and the YAML that it came from."""


class ChecksFile(Model):
    checks: Any
    """A list of checks."""


def read_checks(entries: Any, folder: Path | Reach) -> list[Placed]:
    """Each entry is a check, or the path of a file of checks."""
    placed: list[Placed] = []
    for entry in listed(entries):
        if isinstance(entry, Map):
            placed.append((validate(Check, entry, context=folder), entry))
        elif isinstance(entry, str) and (path := Path(folder, entry)).is_file():
            placed += _read_file(path, path.parent)
        else:
            raise error_at(entry or entries, "expected a check, such as {id: builds, run: make}, or a file of checks")
    return placed


def _read_file(path: Path, folder: Path | Reach) -> list[Placed]:
    validate(ChecksFile, source := read_yaml(path))
    if inner := [each for each in listed(source["checks"]) if not isinstance(each, Map)]:
        raise error_at(inner[0] or source, "expected a check, such as {id: builds, run: make}")
    return read_checks(source["checks"], folder)


def task_checks(folder: Path, has_tests: bool, reach: Reach | None) -> tuple[Placed, ...]:
    """`tests/test.sh`, which is the one named `tests`, and with a `reach` those of `checks.yaml`."""
    placed: list[Placed] = []
    if reach and (folder / "checks.yml").exists():
        raise InputError(f"{folder / 'checks.yml'}: rename it to checks.yaml")
    if reach and (path := folder / "checks.yaml").exists():
        try:
            reach.check(path)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
        placed = _read_file(path, reach)
    listed_tests = [source for check, source in placed if check.kind == TESTS]
    if listed_tests and not has_tests:
        raise error_at(listed_tests[0], f"{TESTS!r} stands for tests/test.sh, which this task lacks")
    implied = [(plain_tests(), Map().at(str(folder / "tests/test.sh")))] if has_tests and not listed_tests else []
    return (*implied, *placed)


def applying(placed: Sequence[Placed], labels: Labels) -> tuple[Check, ...]:
    """The checks that apply to a cell, as they were listed, but each after those that it depends on."""
    if len(placed) == 1 and placed[0][0].model_fields_set == {"id"}:  # as in most tasks
        return (placed[0][0],)
    known, sources, checks = {check.id for check, _ in placed}, {}, {}
    for check, source in placed:
        for name in (*check.needs, *check.all_of):
            if name not in known:
                raise error_at(source, f"{check.id!r} needs {name!r}, which is no check; {suggest(name, known)}")
        if check.metric and not owner(check.metric, known):
            raise error_at(source, f"no check gives the metric {check.metric!r}; {suggest(check.metric, known)}")
        giver = next((each for each, _ in placed if each.id == owner(check.metric or "", known)), None)
        if giver and check.metric != giver.id and not (giver.junit or giver.kind == TESTS):
            raise error_at(source, f"{giver.id!r} gives only the metric {giver.id!r}, not {check.metric!r}")
        if selects(check.when, labels):
            if check.id in checks:
                raise error_at(source, f"there is already a check named {check.id!r}, at {sources[check.id].place}")
            checks[check.id], sources[check.id] = check, source
    inputs = {name: [*each.needs, *each.all_of, owner(each.metric or "", known)] for name, each in checks.items()}
    sorter = graphlib.TopologicalSorter({name: [each for each in inputs[name] if each in checks] for name in checks})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise error_at(sources[error.args[1][0]], f"checks need each other: {' > '.join(error.args[1])}") from None
    position, ready, ordered = {name: index for index, name in enumerate(checks)}, [], []
    while ready := sorted([*ready, *sorter.get_ready()], key=lambda name: -position[name]):
        ordered.append(checks[ready.pop()])
        sorter.done(ordered[-1].id)
    return pruned(ordered)


def pruned(checks: Sequence[Check]) -> tuple[Check, ...]:
    """Drop what ordered checks need of others that are not among them, and derived checks with nothing left."""
    kept: dict[str, Check] = {}
    for check in checks:
        needs, all_of = (tuple(name for name in names if name in kept) for names in (check.needs, check.all_of))
        if bool(all_of) == bool(check.all_of) and (not check.metric or owner(check.metric, set(kept))):
            unchanged = (needs, all_of) == (check.needs, check.all_of)
            kept[check.id] = check if unchanged else check.model_copy(update={"needs": needs, "all_of": all_of})
    return tuple(kept.values())
