"""What `quadrat compare` prints, and `reduce` when it groups, weighs or splits the noise."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from ..scoring.figures import Figure, Figures
from ..scoring.stats.comparison import Comparison
from ..scoring.stats.composites import Composite
from ..scoring.stats.noise import Noise
from ..scoring.tables import Row
from ..scoring.wording import usd
from .grid import NOTHING, markdown_text
from .tabular import print_csv
from .text import aligned, figure, one_line, trouble


def print_comparison(found: Comparison, format: str) -> None:
    grid = [["arm", "baseline", "tasks", "n", "lift", "interval", "verdict"]]
    for each in found.lifts:
        lift = NOTHING if each.lift is None else f"{each.lift:+.3f}"
        span = NOTHING if each.low is None else f"{each.low:+.3f} to {each.high:+.3f}"
        verdict = each.verdict + " (stopped)" * bool(each.stopped)
        grid.append([each.arm, each.baseline, str(each.tasks), f"{each.n} vs {each.baseline_n}", lift, span, verdict])
    legend = f"The intervals hold together at 95%. Equivalent means within {found.margin:g}."
    lines = [*(each.sentence for each in found.lifts), legend]
    notes = [*(f"differs in {each}" for each in found.differences), *found.notes]
    _print(format, found.records(), found.question, grid, lines, notes)


def print_figures(found: Figures, format: str) -> None:
    k = next((row.k for row in found.rows if row.k), "k")
    header = [*found.by, "tasks", "n", found.metric, "min–max", "sd", "95% interval", f"pass@{k}", f"pass^{k}"]
    grid = [[*header, "failed", "cost/success", "worst–best"], *(_figure_row(row, found.by) for row in found.rows)]
    lines = [
        "Tasks weigh equally. A score of 1 is a success, and `failed` is the share of trials that score 0.",
        "There is no interval for one trial, or for scores that never vary.",
        "worst–best is the mean if every missing trial had the worst or the best value.",
    ]
    _print(format, found.records(), f"{found.metric} by {', '.join(found.by) or 'nothing'}", grid, lines, found.notes)


def _figure_row(row: Figure, by: Sequence[str]) -> list[str]:
    def span(low: float | None, high: float | None) -> str:
        return NOTHING if low is None else f"{figure(low)}–{figure(high)}"

    return [
        *(row.labels.get(axis, NOTHING) for axis in by),
        str(row.tasks),
        (f"{row.n}/{row.n + row.missing}" if row.missing else str(row.n)) + " stopped" * bool(row.stopped),
        _figure(row.mean),
        span(row.min, row.max),
        _figure(row.sd),
        span(row.low, row.high),
        *map(_figure, (row.pass_at_k, row.pass_all_k, row.failure_rate)),
        NOTHING if row.usd_per_success is None else usd(row.usd_per_success),
        span(row.worst, row.best),
    ]


def print_composite(found: Composite, format: str) -> None:
    grid = [["arm", "n", "composite", *found.weights, "over the next"]]
    for row in found.rows:
        points = (
            NOTHING if each is None else f"{each:.2f}" for each in (row.score, *map(row.parts.get, found.weights))
        )
        grid.append([row.arm, str(row.n), *points, row.over_next or NOTHING])
    scales = [
        f"{metric} weighs {found.weights[metric]:.3g}; {worst:g} is 0 points and {best:g} is 100."
        for metric, (worst, best) in found.anchors.items()
    ]
    _print(format, found.records(), "Composite, in points of 100", grid, [found.sentence, *scales], found.notes)


def print_noise(found: Noise, format: str) -> None:
    parts = {"task": found.task, "worker": found.worker, "grader": found.grader}
    grid = [
        ["source", "variance"],
        *([name, NOTHING if part is None else f"{part:.3g}"] for name, part in parts.items()),
    ]
    record = {key: value for key, value in asdict(found).items() if key not in ("agreement", "sentences")}
    record |= {f"agreement.{check}": share for check, share in found.agreement.items()}
    _print(format, [record], f"Where the noise in {found.metric} is", grid, found.sentences, [])


def _figure(value: float | None) -> str:
    return NOTHING if value is None else figure(value)


def _print(
    format: str, records: list[Row], title: str, grid: list[list[str]], lines: Sequence[str], notes: Sequence[str]
) -> None:
    """With `json` and `csv`, the records go to stdout and the notes to stderr."""
    notes = [f"Note: {one_line(note)}" for note in notes]
    if format == "table":
        print(one_line(title), "", *aligned(grid), "", *map(one_line, lines), *notes, sep="\n")
    elif format == "markdown":
        header, *rows = ([markdown_text(one_line(text)) for text in row] for row in grid)
        table = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        items = (f"- {markdown_text(one_line(line))}" for line in (*lines, *notes))
        print(f"**{markdown_text(one_line(title))}**", "", *table, "", *items, sep="\n")
    else:
        if format == "json":
            print(json.dumps(records, indent=2))
        else:
            print_csv([*records[:1], *(record.values() for record in records)], is_quoted=True)
        for note in notes:
            trouble(note)
