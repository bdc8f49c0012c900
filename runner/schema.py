"""JSON Schemas of matrix and checks files, for editors. `python -m quadrat.runner.schema` rewrites the starter's.

They describe what people type, as an editor reads it: `1.10` is a number there, and `yes` is text.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import EntryPoint
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, TypeAdapter
from pydantic.fields import FieldInfo

from ..sandboxes import backends
from .checks.check import Check, Script
from .checks.lists import ChecksFile
from .examples import BUNDLED
from .harnesses import harnesses
from .matrices.matrix import Launch
from .matrices.settings import SHORT_FORMS, HarnessSettings, SandboxSettings, Settings, WorkflowSettings
from .matrices.team import BUILD_LOOP, LoopOptions
from .reading.documents import typed
from .reading.units import Many

Schema = dict[str, Any]
FOLDER = BUNDLED / "starter/schemas"
NULL: Schema = {"type": "null"}
TEXT: Schema = {"type": ["string", "number", "boolean"]}
_LINK: Schema = {"type": "object", "required": ["by"]}
_AS_TYPED: dict[str, Schema] = {
    "string": TEXT,
    "number": {"type": ["number", "string"], "pattern": r"\d"},
    "integer": {"type": ["integer", "string"], "pattern": r"\d"},
    "boolean": {"type": ["boolean", "string", "integer"], "pattern": "^([01tTfFyYnN]|[oO][nNfF])"},
}
_READ_LATER: dict[tuple[type, str], Any] = {
    (Settings, "checks"): Many[Check | str],
    (ChecksFile, "checks"): Many[Check],
}
"""What the fields that a model leaves untyped hold."""


class _Shapes:
    """Turns types into schemas, and keeps each once under `$defs`."""

    def __init__(self, defs: dict[str, Schema], linked: bool) -> None:
        self.defs, self.linked = defs, linked
        self._names: dict[str, str] = {}

    def fields(self, model: type[BaseModel], whole: bool = False) -> Schema:
        """A model's mapping. Unless it is `whole`, another patch may bring the keys that it needs."""
        properties = {}
        for name, field in model.model_fields.items():
            shape = self.of(_READ_LATER.get((model, name)) or field.rebuild_annotation(), whole)
            if model is Settings and name in SHORT_FORMS:
                shape = self.define(name, shape, TEXT, NULL)
            properties[name] = shape | _notes(field)
        required = [name for name, field in model.model_fields.items() if whole and field.is_required()]
        return _mapping(False, properties) | ({"required": required} if required else {})

    def of(self, annotation: Any, whole: bool = False) -> Schema:
        kind, *extras = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
        origin, inner = get_origin(kind), get_args(kind)
        if kind is Any:
            return {}
        if origin in (Union, UnionType):
            return self.define("either", *(NULL if each is NoneType else self.of(each, whole) for each in inner))
        if origin in (tuple, list):
            return self.define("list", *_many(self.of(inner[0], whole=True)))
        if origin is dict:
            value = self.of(inner[1], whole)
            takes_list = any(isinstance(each, BeforeValidator) and each.func is not typed for each in extras)
            return self.define("mapping", _mapping(value), *(_many(value) if takes_list else ()))
        if kind in (Path, Script):
            return self.of(str)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return self.define(kind.__name__, *self._forms(kind, whole))
        leaf = TypeAdapter(annotation).json_schema()
        if "const" in leaf or "enum" in leaf:
            return self.define("choice", leaf)
        return self.define(leaf["type"], leaf | _AS_TYPED[leaf["type"]])

    def _forms(self, model: type[BaseModel], whole: bool) -> list[Schema]:
        own = self.fields(model, whole)
        if model is WorkflowSettings:
            own["properties"] |= self.fields(LoopOptions)["properties"]
            return [_closed_for([BUILD_LOOP], own, unnamed=False)]
        if model in (HarnessSettings, SandboxSettings):
            options = _built_in_options(harnesses() if model is HarnessSettings else backends())
            names = {"examples": [name for name in options if name != "example"]}  # which only `quadrat check` uses
            own["properties"] |= {key: {"description": f"For {name}."} for name in options for key in options[name]}
            own["properties"]["name"] |= names
            return [_closed_for(options, own, unnamed=True), TEXT | names]
        validators = model.__pydantic_decorators__.model_validators.values()
        return [own, TEXT] if any(each.info.mode == "before" for each in validators) else [own]  # it reads a short form

    def define(self, word: str, *forms: Schema) -> Schema:
        """A reference to any of the forms or, among settings, to a linked value that chooses between them."""
        if (key := json.dumps(forms)) not in self._names:
            taken = sum(each.partition("-")[0] == word for each in self.defs)
            name = self._names[key] = f"{word}-{taken + 1}" if taken else word
            self.defs[name] = self._or_linked(name, forms) if self.linked else _any_of(forms)
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _or_linked(self, name: str, forms: Sequence[Schema]) -> Schema:
        """With `anyOf`, an editor would call a typo a missing `by`. It offers no values from an `else`, though."""
        link = {"properties": {"by": {}}, "additionalProperties": {"$ref": f"#/$defs/{name}"}}
        shapes = (self.defs[form["$ref"].rpartition("/")[2]] if "$ref" in form else form for form in forms)
        values = [value for shape in shapes for value in shape.get("enum") or shape.get("examples", ())]
        return {"if": _LINK, "then": link, "else": _any_of(forms)} | ({"examples": values} if values else {})


def _any_of(forms: Sequence[Schema]) -> Schema:
    return {"anyOf": forms} if len(forms) > 1 else forms[0]


def _mapping(others: Schema | bool, properties: Schema | None = None) -> Schema:
    return {"type": "object", **({"properties": properties} if properties else {}), "additionalProperties": others}


def _many(item: Schema) -> tuple[Schema, ...]:
    return {"type": "array", "items": item}, item, NULL


def _notes(field: FieldInfo) -> Schema:
    notes: Schema = {"description": " ".join(field.description.split())} if field.description else {}
    return notes | ({"default": field.default} if isinstance(field.default, str | int | float) else {})


def _built_in_options(entries: Mapping[str, EntryPoint]) -> dict[str, tuple[str, ...]]:
    return {
        name: entries[name].load().options for name in sorted(entries) if entries[name].module.startswith("quadrat.")
    }


def _closed_for(names: Iterable[str], mapping: Schema, unnamed: bool) -> Schema:
    """Refuse unknown keys only beside these names, since a plug-in or a user's own workflow has its own options."""
    named = {"properties": {"name": {"type": "string", "pattern": f"^({'|'.join(names)})(@|$)"}}}
    return mapping | {
        "additionalProperties": True,
        "if": named if unnamed else named | {"required": ["name"]},
        "then": _mapping(False, {key: {} for key in mapping["properties"]}),
    }


def matrix_schema() -> Schema:
    defs: dict[str, Schema] = {}
    launch, linked = _Shapes(defs, linked=False).fields(Launch, whole=True), _Shapes(defs, linked=True)
    settings = linked.fields(Settings)
    patch = linked.define("patch", settings, NULL)

    def axis(listed: Schema, labelled: Schema) -> Schema:
        return {"anyOf": [{"type": "array", "items": listed}, TEXT, _mapping(labelled)]}

    # On an axis that is named after a setting, a label can also stand for a value of it.
    values = {name: {"$ref": each["$ref"]} for name, each in settings["properties"].items()}
    named = {name: axis(TEXT | {"allOf": [value]}, {"anyOf": [patch, value]}) for name, value in values.items()}
    launch["properties"]["axes"] = _mapping(axis(TEXT, patch), named) | _notes(Launch.model_fields["axes"])
    launch["properties"] |= settings["properties"]
    return launch | {"$defs": defs}


def checks_schema() -> Schema:
    shapes = _Shapes({}, linked=False)
    return shapes.fields(ChecksFile, whole=True) | {"$defs": shapes.defs}


def schema_files() -> dict[str, str]:
    """The text of each file, by its name."""
    head = {"$schema": "http://json-schema.org/draft-07/schema#"}
    schemas = {"matrix": matrix_schema(), "checks": checks_schema()}
    return {f"{name}.json": _lines(head | schema) + "\n" for name, schema in schemas.items()}


def _lines(node: Any, depth: int = 2) -> str:
    """Compact JSON, with a line for each top-level key and each definition."""
    if not (depth and isinstance(node, dict)):
        return json.dumps(node, separators=(",", ":"))
    return "{\n" + ",\n".join(f"{json.dumps(key)}:{_lines(each, depth - 1)}" for key, each in node.items()) + "\n}"


if __name__ == "__main__":
    for file, text in schema_files().items():
        (FOLDER / file).write_text(text, "utf-8")
