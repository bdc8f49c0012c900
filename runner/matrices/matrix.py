"""The matrix file: its axes, and the arms that they multiply out to."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import Field

from ...scoring.errors import suggest
from ...scoring.tables import FIXED_NAMES
from ..reading.documents import Map, Model, Placed, error_at, key_of, read_yaml, validate
from ..reading.units import Count, Dollars, Many, listed
from .settings import SHORT_FORMS, Settings

MAX_ARMS = 10_000
Labels = dict[str, str]
Selector = Mapping[str, Sequence[str]]
"""For some axes, or `task`, the values or patterns that are meant."""


class Launch(Model):
    """What a matrix says besides the settings of its trials."""

    name: str | None = None
    """By default the file's name."""
    tasks: Many[str] = Field(min_length=1)
    """Folders or globs, relative to this file, or git URLs pinned to a commit."""
    axes: dict[str, Any]
    """For each axis, a list of values of the setting of that name, or labels with patches to the settings."""
    exclude: Many[dict[str, Many[str]]] = ()
    """Combinations to leave out. Values can be patterns, and `task` counts as an axis."""
    baseline: dict[str, str] = {}
    """The axis values that the others are compared with."""
    triage: Many[dict[str, str]] = ()
    """Notes on advisory failures, for the gate: `check`, `note`, and optionally `task` or any axis."""
    host_variables: Many[str] = ()
    """The variables of this machine that tasks may read through `${NAME}`."""
    trials: Count = 1
    concurrency: Count = 8
    """Trials at once."""
    concurrency_of: dict[str, Count] = {}
    """Trials at once on a back end, or with a provider or a key, by its name."""
    budget_usd: Dollars | None = None
    """The most that all runs into one results folder may spend."""


@dataclass(frozen=True)
class Arm:
    labels: Labels
    settings: Settings
    source: Map
    """The settings as typed, for the places of errors."""


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(
        axis in labels and any(labels[axis] == each or fnmatchcase(labels[axis], each) for each in patterns)
        for axis, patterns in selector.items()
    )


class Matrix:
    def __init__(self, path: Path) -> None:
        self.path, self.source = path, read_yaml(path)
        for key in self.source:
            if key not in (valid := [*Launch.model_fields, *Settings.model_fields]):
                raise error_at(key, f"unknown key {key!r}; {suggest(key, valid)}")
        own = Map({key: value for key, value in self.source.items() if key in Launch.model_fields})
        self.tasks: list[str] = []
        """Their names, once they have been found."""
        self.has_all_tasks = True
        self.launch = validate(Launch, own.at(self.source.place))
        self.name = self.launch.name or (path.resolve().parent.name if path.stem == "matrix" else path.stem)
        self.axes = {axis: _read_axis(axis, values) for axis, values in self.source["axes"].items()}
        self._base = Map({key: value for key, value in self.source.items() if key not in own}).at(self.source.place)
        if len({axis.lower() for axis in self.axes}) < len(self.axes):
            raise error_at(key_of(self.source, "axes"), "two axes differ only in case, so their columns would clash")
        if (arms := math.prod(map(len, self.axes.values()))) > MAX_ARMS:
            raise error_at(key_of(self.source, "axes"), f"{arms:,} arms are more than the limit of {MAX_ARMS:,}")
        for axis, values in self.source["axes"].items():
            if not isinstance(values, dict) and axis not in (*Settings.model_fields, *_linked_axes(self.source)):
                near = get_close_matches(axis.lower(), Settings.model_fields, n=1, cutoff=0.7)
                hint = f"did you mean {near[0]!r}?" if near else "write `label: {setting: value}` for each"
                raise error_at(axis, f"{axis!r} is no setting, so a list of its values would change nothing; {hint}")
        self.check(self.source.get("baseline") or {}, "baseline")

    def check(self, selector: Mapping[str, Any], what: str, strict: bool = True) -> None:
        """Refuse a selector with an axis or a value that the matrix lacks; if not `strict`, only a likely typo."""
        known = {**self.axes, "task": self.tasks} if self.tasks and what != "by" else self.axes

        def refuse(name: str, valid: Collection[str], message: str) -> None:
            if strict or get_close_matches(str(name).lower(), [each.lower() for each in valid], cutoff=0.8):
                raise error_at(name, f"{what}: {message}; {suggest(name, valid)}")

        for axis, patterns in selector.items():
            if axis == "task" and not self.has_all_tasks:
                continue
            if axis not in known:
                refuse(axis, known, f"there is no axis {axis!r}")
                continue
            for pattern in listed(patterns):
                if not isinstance(pattern, str) or not any(
                    selects({axis: [pattern]}, {axis: each}) for each in known[axis]
                ):
                    refuse(pattern, known[axis], f"{axis} has no value {pattern!r}")

    def check_limits(self, claims: set[str]) -> None:
        for name in self.source.get("concurrency_of") or ():
            if name not in claims and (near := get_close_matches(name, claims, n=1, cutoff=0.75)):
                raise error_at(name, f"concurrency_of: nothing here is named {name!r}; did you mean {near[0]!r}?")

    def excludes(self, labels: Labels) -> bool:
        return any(rule and selects(rule, labels) for rule in self.launch.exclude)

    def arms(self) -> Iterator[Arm]:
        for values in itertools.product(*self.axes.values()):
            labels = dict(zip(map(str, self.axes), map(str, values), strict=True))
            if not self.excludes(labels):
                source = self._patched(labels)
                yield Arm(labels, validate(Settings, source, context=self.path.parent), source)

    def _patched(self, labels: Labels) -> Map:
        settings, owners = self._expand(self._base, labels), {}
        for axis, label in labels.items():
            patch = self._expand(self.axes[axis][label], labels)
            if "checks" in patch:
                shared = [*listed(settings.get("checks")), *listed(patch.pop("checks"))]
                settings = Map(settings | {"checks": shared}).at(settings.place)
            for path in _leaves(patch):
                rival = next((other for other in owners if other[: len(path)] == path[: len(other)]), None)
                if rival and owners[rival] != axis:
                    first = f"{owners[rival]!r} ({getattr(rival[-1], 'place', '')})"
                    raise error_at(path[-1], f"the axes {first} and {axis!r} both set {'.'.join(path)}; keep one")
                owners[path] = axis
            settings = _merge(settings, patch)
        return settings

    def _expand(self, patch: Map, labels: Labels) -> Map:
        patch = self._follow_links(patch, labels)
        patch = Map() if patch is None else patch
        if not isinstance(patch, Map):
            raise error_at(patch, "expected settings, as `key: value` pairs")
        for key, value in patch.items():
            if key in SHORT_FORMS and isinstance(value, str | None):
                patch[key] = Map({_like(key, SHORT_FORMS[key]): value}).at(getattr(key, "place", ""))
        return patch

    def _follow_links(self, node: Any, labels: Labels) -> Any:
        """Replace each `{by: axis, value: choice, ...}` with the choice for this arm."""
        if isinstance(node, list):
            return [self._follow_links(item, labels) for item in node]
        if not isinstance(node, Map):
            return node
        if not isinstance(axis := node.get("by"), str):
            return Map({key: self._follow_links(value, labels) for key, value in node.items()}).at(node.place)
        choices = [key for key in node if key != "by"]
        self.check({axis: choices}, "by")
        matching = [key for key in choices if selects({axis: [key]}, labels)]
        if not matching:
            raise error_at(axis, f"nothing is given for {axis} {labels[axis]!r}; add it, or exclude that arm")
        return self._follow_links(node[labels[axis] if labels[axis] in choices else matching[0]], labels)


def _like(original: Any, text: str) -> Any:
    """New text with the place of the original."""
    return type(original)(text).at(original.place) if isinstance(original, Placed) else text  # pyright: ignore


def _read_axis(axis: str, values: Any) -> dict[str, Map]:
    is_setting = axis in Settings.model_fields
    if axis.lower() in FIXED_NAMES or not axis:
        valid = get_close_matches(axis, Settings.model_fields, n=1, cutoff=0.8) or [f"{axis}_variant"]
        raise error_at(axis, f"an axis cannot be named {axis!r}, like a column of the results; try {valid[0]!r}")
    if axis in Launch.model_fields and not isinstance(values, dict):
        raise error_at(axis, f"{axis!r} belongs at the top level, not under `axes`; check the indentation")
    if not values:
        raise error_at(axis, f"the axis {axis!r} has no values")
    if not isinstance(values, dict):
        items, values = listed(values), {}
        for item in items:
            if not isinstance(item, str):
                raise error_at(axis, f"the values of {axis!r} need labels: write `label: {{setting: value}}` for each")
            if item in values:
                raise error_at(item, f"the axis {axis!r} lists {item!r} twice")
            values[item] = item if is_setting else None
    patches = {}
    for label, value in values.items():
        if value is not None and not isinstance(value, dict) and not is_setting:
            raise error_at(label, f"{label!r} needs settings to patch, such as {{model: {value}}}, or {{}} for none")
        patch = value or {} if _is_patch(axis, value) else {_like(label, axis): value}
        patches[label] = Map(patch).at(label.place)
    return patches


def _linked_axes(node: Any) -> Iterator[str]:
    """The axes that a `by` or a `when` names."""
    if isinstance(node, dict):
        yield from [node["by"]] if isinstance(node.get("by"), str) else ()
        yield from node["when"] if isinstance(node.get("when"), dict) else ()
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _linked_axes(child)


def _is_patch(axis: str, value: Any) -> bool:
    """On an axis named after a setting, a label can stand for a patch or for a value of that setting."""
    if axis not in Settings.model_fields or value in (None, {}):
        return True
    own_keys = getattr(Settings.model_fields[axis].annotation, "model_fields", {})
    return isinstance(value, dict) and any(key in Settings.model_fields and key not in own_keys for key in value)


def _leaves(patch: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in patch.items():
        yield from ((key, *path) for path in _leaves(value)) if isinstance(value, dict) else [(key,)]


def _merge(base: Map, patch: Map) -> Map:
    merged = Map({key: value for key, value in base.items() if key not in patch}).at(base.place)
    for key, value in patch.items():
        both = isinstance(value, Map) and isinstance(base.get(key), Map)
        merged[key] = _merge(base[key], value) if both else value
    return merged
