"""One HTML file that says what a results folder shows."""

import functools
import os
from collections.abc import Mapping
from datetime import UTC, datetime

from ..errors import InputError
from ..gate import Gate, decide
from ..results import Location, Results
from ..stats.composites import Anchor, composite
from ..storage.files import Files
from ..summary import Summary, summarize
from ..wording import plural
from .answers import answer
from .cells import arm_name, cell_data, read_figures, varying_axes
from .detail import gather
from .page import render

__all__ = ["report"]


def report(
    location: Location,
    against: Location | None = None,
    conclusions: Location | None = None,
    weights: Mapping[str, float] | None = None,
    out: Location | None = None,
    scaling: str = "fixed",
    anchors: Mapping[str, Anchor] | None = None,
) -> str:
    """Write the report, by default to `report.html` in the results, and return its path.

    `against` is another run. `weights`, `scaling` and `anchors` are those of `composite`.
    """
    from .findings import read_conclusions  # here, since pydantic is slow to import

    results, other = Results(location), Results(against) if against else None
    summary, figures = summarize(location), read_figures(results)
    measured = {key: set(own) for key, own in figures.items()}
    written = read_conclusions(conclusions, summary, measured) if conclusions else None
    name = functools.partial(arm_name, axes=varying_axes(summary))
    answers = answer(results, other, composite(location, weights, scaling, anchors) if weights else None, name)
    page = render(
        summary=summary,
        facts=_facts(results, summary),
        answers=answers,
        conclusions=written,
        gate=_gate(results),
        missing=sum(len(each.trials) for each in summary.left_out),
        notes=list(dict.fromkeys([*summary.notes, *answers.notes])),
        cells={cell.cell_id: cell for cell in summary.cells},
        arm_name=name,
        data=cell_data(results, summary, figures, other) | answers.charts,
        detail=gather(results),
    )
    path = os.fspath(out or f"{results.files.location.rstrip('/')}/report.html")
    folder, file = os.path.split(path)
    try:
        Files(folder or ".").replace(file, page.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error}") from None
    return path


def _facts(results: Results, summary: Summary) -> list[str]:
    started = results.catalog.runs[-1].get("started_at")
    shared = {axis: summary.cells[0].labels.get(axis) for axis in summary.axes if axis not in varying_axes(summary)}
    axes = " × ".join(varying_axes(summary))
    return [
        *([f"{datetime.fromtimestamp(started / 1000, UTC):%Y-%m-%d}"] if started else []),
        *(f"{axis} {label}" for axis, label in shared.items()),
        plural(len({cell.task for cell in summary.cells}), "task"),
        plural(len({frozenset(cell.labels.items()) for cell in summary.cells}), "arm") + f" ({axes})" * bool(axes),
        plural(sum(cell.n for cell in summary.cells), "scored trial"),
    ]


def _gate(results: Results) -> Gate | None:
    """The gate by the stored rules, which needs no matrix file. None if nothing could fail it."""
    baseline = results.catalog.runs[-1].get("baseline")
    cells = [
        cell
        for cell in results.catalog.current.values()
        if not (baseline and baseline.items() <= cell["labels"].items())
        and any(rule["severity"] != "advisory" for rule in cell["rules"])
    ]
    return decide("", results, cells, triage=lambda cell, check: None) if cells else None
