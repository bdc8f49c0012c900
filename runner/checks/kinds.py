"""Kinds of check that other packages add, under the entry point `quadrat.checks`."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...sandboxes import Sandbox
from ...scoring.errors import suggest
from ...scoring.transcript import Event
from ..reading.documents import Model


class CheckKind(Model):
    """Its fields are the check's `options`."""

    async def grade(self, sandbox: Sandbox, transcript: Sequence[Event]) -> tuple[float, str]:
        """A value from 0 to 1, and a line of evidence. The sandbox holds a restored copy of the work."""
        raise NotImplementedError


@functools.cache
def _kinds() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="quadrat.checks")}


def kind_of(name: str, options: Mapping[str, Any]) -> CheckKind:
    if name not in _kinds():
        raise ValueError(f"no installed package has the kind of check {name!r}; {suggest(name, _kinds())}")
    try:
        return _kinds()[name].load().model_validate(options)
    except ValidationError as failure:
        raise ValueError(
            "; ".join(f"options.{each['loc'][0]}: {each['msg']}" for each in failure.errors() if each["loc"])
            or str(failure)
        ) from None


@functools.cache
def source_of(name: str) -> str:
    """Its file's text, so that a change grades stored work again."""
    return Path(inspect.getfile(_kinds()[name].load())).read_text("utf-8")
