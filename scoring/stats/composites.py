"""One score from several metrics, with the reader's weights."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa

from ..errors import InputError, suggest
from ..figures import coverage
from ..results import Location, Results
from ..tables import Row
from .comparison import Side, Test, judge
from .intervals import ALPHA, varies
from .samples import EFFORT, Sample, arm_name, grouped, is_pass_fail, is_unit, lower_is_better, pooled, samples
from .sequential import standing

SCALINGS = ("fixed", "minmax")
ANCHORS = {"minutes": (60.0, 0.0), "usd": (20.0, 0.0), "cost_usd": (20.0, 0.0)}
Anchor = tuple[float, float]
"""The values that are worth 0 and 100 points."""


@dataclass(frozen=True)
class Ranked:
    arm: str
    labels: dict[str, str]
    n: int
    """The trials that have every metric."""
    score: float | None
    """In points, of 100."""
    parts: dict[str, float]
    """Each metric's points, before its weight."""
    over_next: str | None = None
    """`better` if the data shows that it beats the next arm, and otherwise `undecided`."""


@dataclass(frozen=True)
class Composite:
    weights: dict[str, float]
    """They sum to 1."""
    scaling: str
    anchors: dict[str, Anchor]
    rows: list[Ranked]
    """The highest first."""
    sentence: str
    notes: list[str]

    def records(self) -> list[Row]:
        return [
            {key: value for key, value in asdict(row).items() if key not in ("labels", "parts")}
            | {f"points.{metric}": row.parts.get(metric) for metric in self.weights}
            for row in self.rows
        ]

    def table(self) -> pa.Table:
        return pa.Table.from_pylist(self.records())


def composite(
    location: Location,
    weights: Mapping[str, float],
    scaling: str = "fixed",
    anchors: Mapping[str, Anchor] | None = None,
) -> Composite:
    """Rank the arms. `weights` names metrics, `minutes` and `usd`; `minmax` anchors the last two on the arms."""
    _validate(weights, scaling, given := dict(anchors or {}))
    results = Results(location)
    shares = {metric: weight / sum(weights.values()) for metric, weight in weights.items() if weight}
    measured = _complete({metric: samples(results, metric) for metric in shares})
    everything = grouped(next(iter(measured.values())), results.catalog.axes)
    covered = [tasks for _, own in everything if (tasks := {cell.task for cell in own if len(cell.values)})]
    if shared := set.intersection(*covered) if covered else set():  # or an arm would gain by lacking a hard task
        measured = {metric: [cell for cell in cells if cell.task in shared] for metric, cells in measured.items()}
    arms = {metric: grouped(cells, results.catalog.axes) for metric, cells in measured.items()}
    means = {metric: [_mean(own) for _, own in groups] for metric, groups in arms.items()}
    ends = {
        metric: given.get(metric) or _anchor(results, metric, scaling, measured[metric], means[metric])
        for metric in shares
    }

    def points(metric: str, value: np.ndarray) -> np.ndarray:
        worst, best = ends[metric]
        return 100 * (value - worst) / (best - worst) if best != worst else value * 0 + 100

    def combined(cells: Sequence[Sample]) -> Sample:
        parts = [shares[metric] * points(metric, cell.values) for metric, cell in zip(shares, cells, strict=True)]
        return replace(cells[0], values=np.sum(parts, axis=0) / 100)

    groups = grouped(map(combined, zip(*measured.values(), strict=True)), results.catalog.axes)
    race, ranked = standing(results), []
    for at, (labels, own) in enumerate(groups):
        name, score = arm_name(labels), _mean(own)
        parts = {} if score is None else {each: float(points(each, np.array(means[each][at]))) for each in shares}
        row = Ranked(name, labels, len(pooled(own)), score and 100 * score, parts)
        ranked.append((row, Side(name, labels, own, race.stopped.get(name))))
    ranked.sort(key=lambda each: math.inf if each[0].score is None else -each[0].score)
    rows, scored = [row for row, _ in ranked], [side for row, side in ranked if row.n]
    is_coarse = any(
        is_pass_fail(pooled(cells)) or not varies([c.values for c in cells if len(c.values)])
        for metric, cells in measured.items()
        if metric not in EFFORT
    )
    # Any pair could have been neighbours.
    test = Test(alpha=ALPHA / max(1, math.comb(len(scored), 2)), margin=0, is_coarse=is_coarse)
    for at, pair in enumerate(itertools.pairwise(scored)):
        is_repeated = all(any(len(cell.values) > 1 for cell in side.cells) for side in pair)
        is_better = is_repeated and judge(*pair, test).verdict == "better"
        rows[at] = replace(rows[at], over_next="better" if is_better else "undecided")
    notes = [*coverage(groups, results.catalog.axes), *race.notes]
    if shared and any(tasks != shared for tasks in covered):
        notes.append(
            f"the arms are ranked on the {len(shared)} of {len(set.union(*covered))} tasks that all of them have"
        )
    notes += [f"{row.arm} has no trial with all of {', '.join(shares)}" for row in rows if not row.n]
    if scaling == "minmax":
        notes.append("with min–max scaling, adding or removing an arm can reverse the order of two others")
    return Composite(shares, scaling, ends, rows, _sentence(rows), notes)


def _validate(weights: Mapping[str, float], scaling: str, anchors: Mapping[str, Anchor]) -> None:
    if scaling not in SCALINGS:
        raise InputError(f"there is no scaling {scaling!r}; {suggest(scaling, SCALINGS)}")
    if not all(0 <= weight < math.inf for weight in weights.values()) or not any(weights.values()):
        raise InputError("weights must be numbers from 0, and not all 0")
    for metric, (worst, best) in anchors.items():
        if metric not in weights:
            raise InputError(f"{metric!r} has anchors but no weight; {suggest(metric, weights)}")
        if worst == best or not math.isfinite(best - worst):
            raise InputError(f"the anchors of {metric} must be two different numbers")


def _complete(measured: dict[str, list[Sample]]) -> dict[str, list[Sample]]:
    """Keep the trials that have every metric."""
    by_id = {metric: {cell.cell_id: cell for cell in cells} for metric, cells in measured.items()}
    kept: dict[str, list[Sample]] = {metric: [] for metric in measured}
    for cell_id in next(iter(by_id.values())):
        if all(cell_id in cells for cells in by_id.values()):
            trials = functools.reduce(np.intersect1d, [cells[cell_id].trials for cells in by_id.values()])
            for metric, cells in by_id.items():
                cell = cells[cell_id]
                kept[metric].append(replace(cell, trials=trials, values=cell.values[np.isin(cell.trials, trials)]))
    return kept


def _mean(cells: Sequence[Sample]) -> float | None:
    means = [float(cell.values.mean()) for cell in cells if len(cell.values)]
    return math.fsum(means) / len(means) if means else None


def _anchor(results: Results, metric: str, scaling: str, cells: list[Sample], means: list[float | None]) -> Anchor:
    if metric in EFFORT:
        known = [mean for mean in means if mean is not None]
        return (max(known), min(known)) if scaling == "minmax" and known else ANCHORS[metric]
    if not is_unit(pooled(cells)):
        raise InputError(f"{metric} has values outside 0 to 1; give its scale, as in --anchor {metric}=0:100")
    return (1, 0) if lower_is_better(results, metric) else (0, 1)


def _sentence(rows: Sequence[Ranked]) -> str:
    steps = [row.over_next for row in rows if row.over_next]
    if not steps:
        return "Fewer than two arms have a composite, so there is no order."
    if "better" not in steps:
        return f"{rows[0].arm} has the most points, but the order is undecided: no arm is shown to beat the next."
    if "undecided" in steps:
        return f"{rows[0].arm} has the most points; {steps.count('better')} of {len(steps)} steps are decided."
    return f"{rows[0].arm} has the most points, and every step in the order is decided."
