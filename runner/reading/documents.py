"""YAML files that people type, read so that every error can name its file and line.

Scalars stay the text that was typed (`no`, `1.10`); the models that read them decide what is a number.
"""

import json
import re
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import pydantic
import yaml

from ...scoring.errors import InputError, suggest

MAX_FILE_BYTES = 10 * 2**20
MAX_DEPTH = 40
MAX_VALUES = 1_000_000  # with aliases expanded
FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)---[ \t]*(?:\n|\Z)", re.DOTALL)


class Placed:
    place = ""

    def at(self, place: str) -> Self:
        self.place = place
        return self


class Text(str, Placed):
    quoted = True


class Map(dict[str, Any], Placed): ...


class Seq(list[Any], Placed): ...


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


M = TypeVar("M", bound=pydantic.BaseModel)


def error_at(node: object, message: str) -> InputError:
    return InputError(f"{node.place}: {message}" if isinstance(node, Placed) else message)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MB for one file")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
    if (index := text.find("\0")) >= 0:
        line = text.count("\n", 0, index) + 1
        raise InputError(f"{path}:{line}: it holds a NUL character; save the file as UTF-8 text")
    return text


def read_yaml(path: Path) -> Map:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path) -> Map:
    try:
        events = (event for event in yaml.parse(text, yaml.CSafeLoader) if isinstance(event, _CONTENT))
        builder = _Builder(path, events)
        documents = [node for event in events if (node := builder.build(event, 0)) is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        near = text.split("\n")[max(line - 1, 0) : line + 1]
        hint = "; indent with spaces, not tabs" * ("\t" in near[-1]) if near else ""
        hint += "; retype the no-break spaces here or on the line above" * ("\xa0" in "".join(near))
        begun = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(f"{path}:{line + 1}: not valid YAML: {error.problem}{begun}{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: {error.reason}; save the file as UTF-8 text") from None
    if len(documents) > 1:
        raise error_at(documents[1], "a second YAML document starts here; remove the `---` above it")
    if not documents or not isinstance(documents[0], Map):
        raise InputError(f"{path}:1: expected lines of `key: value`" + ("" if documents else ", but it is empty"))
    return documents[0]


_CONTENT = yaml.NodeEvent, yaml.CollectionEndEvent


class _Builder:
    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path, self.events, self.size = path, events, 0
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.deepest = 0

    def build(self, event: Any, depth: int, is_key: bool = False) -> Any:
        place, before = f"{self.path}:{event.start_mark.line + 1}", self.size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(f"{place}: *{event.anchor} names no anchor above it; put a pattern in quotes")
            node, size, height = self.anchors[event.anchor]
            self._count(place, size, depth + height)
            return node
        outer, self.deepest = self.deepest, depth
        self._count(place, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            node = Text(event.value).at(place)
            node.quoted = not event.implicit[0]
            if not (node.quoted or is_key) and node in ("", "~", "null"):
                node = None
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Seq(self.build(child, depth + 1) for child in self._children()).at(place)
        else:
            node = self._mapping(place, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = node, self.size - before, self.deepest - depth
        self.deepest = max(outer, self.deepest)
        return node

    def _count(self, place: str, size: int, depth: int) -> None:
        self.size, self.deepest = self.size + size, max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise InputError(f"{place}: nested deeper than the limit of {MAX_DEPTH} levels")
        if self.size > MAX_VALUES:
            raise InputError(f"{place}: more than the limit of {MAX_VALUES:,} values, with aliases expanded")

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, place: str, depth: int) -> Map:
        node, inherited = Map().at(place), {}
        for event in self._children():
            key, value = self.build(event, depth, is_key=True), self.build(next(self.events), depth)
            if not isinstance(key, Text):
                raise InputError(f"{place}: a key must be text; put a value that starts with {{ or [ in quotes")
            if key in node:
                raise error_at(
                    key, f"{key!r} is given twice; the first is at {getattr(key_of(node, key), 'place', '')}"
                )
            if key != "<<":
                node[key] = value
                continue
            for parent in value if isinstance(value, Seq) else [value]:
                if not isinstance(parent, Map):
                    raise error_at(key, "`<<` takes a mapping or a list of mappings")
                inherited = parent | inherited
        node.update({key: value for key, value in inherited.items() if key not in node})
        return node


def key_of(mapping: dict[str, Any], name: object) -> str:
    """The mapping's own key for a name, which knows its line."""
    return next(key for key in mapping if key == name)


def typed(node: Any) -> Any:
    """Free-form data, with unquoted numbers and booleans as such."""
    if isinstance(node, dict):
        return {str(key): typed(value) for key, value in node.items()}
    if isinstance(node, list):
        return [typed(item) for item in node]
    if isinstance(node, Text) and not node.quoted:
        if node.lower() in ("true", "false"):
            return json.loads(node.lower())
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", node):
            return int(node) if node.lstrip("+-").isdigit() else float(node)
    return str(node) if isinstance(node, str) else node


def validate(
    model: type[M],
    data: dict[str, Any],
    context: Any = None,
    locate: Callable[[tuple[int | str, ...]], str] = lambda _: "",
) -> M:
    """Read data into a model, or raise an InputError for its first mistake. `locate` places one in plain data."""
    try:
        return model.model_validate(data, context=context)
    except pydantic.ValidationError as failure:
        error = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")  # a typo explains the rest
    node, place = data, getattr(data, "place", "")
    for step in error["loc"]:
        if isinstance(node, dict) and step in node:
            node, place = node[str(step)], getattr(key_of(node, step), "place", place)
        elif isinstance(node, list) and isinstance(step, int):
            node = list(node)[step]
            place = getattr(node, "place", place)
    name, given = ".".join(step for step in error["loc"] if isinstance(step, str)), error["input"]
    match error["type"]:
        case "extra_forbidden":
            message = f"unknown key {name!r}; {suggest(error['loc'][-1], _fields(model, error['loc'][:-1]))}"
            if given is None and " " in str(error["loc"][-1]):
                message = f"{error['loc'][-1]!r} is read as a key, since a comma ends a value in {{ }}; quote the text"
        case "missing":
            message = f"{name!r} is missing"
        case "value_error":
            message = f"{name}: " * bool(name) + error["msg"].removeprefix("Value error, ")
        case kind:
            wanted = "expected `key: value` pairs" if kind in ("model_type", "dict_type") else error["msg"]
            wanted += " or one name" if name in ("sandbox", "harness", "grader") else ""
            shown = "nothing" if given is None else "a list" if isinstance(given, list) else repr(given)[:80]
            message = f"{name}: {wanted.replace('Input should be', 'expected').partition(', unable')[0]}, not {shown}"
    raise InputError(f"{locate(error['loc']) or place}: {message}")


def _fields(annotation: Any, path: tuple[int | str, ...]) -> list[str]:
    """The keys that are valid at a path into a model."""
    if not (isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel)):
        inside = path[1:] if typing.get_origin(annotation) in (dict, list, tuple) else path
        return [name for argument in typing.get_args(annotation) for name in _fields(argument, inside)]
    fields = annotation.model_fields
    return _fields(fields[str(path[0])].annotation, path[1:]) if path else list(fields)
