"""A metric's figures for each cell, arm or other group of cells."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from .checks import REWARD, ROUNDING
from .errors import InputError, suggest
from .results import Location, Results
from .stats.intervals import Interval, mean_interval
from .stats.samples import EFFORT, Sample, grouped, is_pass_fail, is_unit, lower_is_better, pooled, samples
from .stats.sequential import always_valid, standing
from .tables import Row


@dataclass(frozen=True)
class Figure:
    """Means and rates weigh tasks equally. What cannot be known is None."""

    labels: dict[str, str]
    cell_ids: list[str]
    tasks: int
    """How many tasks have a value."""
    n: int
    missing: int
    """Wanted trials with no value. Those that a stopped arm was spared are not missing."""
    stopped: str | None
    """Why `--until-decided` stopped it."""
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    sd: float | None = None
    low: float | None = None
    """With `high`, the 95% interval of the mean on these tasks."""
    high: float | None = None
    method: str | None = None
    """`wilson`, `t` or `always-valid`."""
    k: int | None = None
    pass_at_k: float | None = None
    """The chance that at least one of k trials reaches 1."""
    pass_all_k: float | None = None
    """pass^k: the chance that all do."""
    failure_rate: float | None = None
    """The share of trials that scored 0."""
    minutes: float | None = None
    """This and `usd` are the worker's, per trial."""
    usd: float | None = None
    usd_per_success: float | None = None
    worst: float | None = None
    """With `best`, the mean if every missing trial had the worst or the best value."""
    best: float | None = None


@dataclass(frozen=True)
class Figures:
    metric: str
    by: list[str]
    rows: list[Figure]
    notes: list[str]

    def records(self) -> list[Row]:
        """Flat rows. An axis that is named like a figure gets the prefix `axis.`."""
        names = {axis: f"axis.{axis}" if axis in Figure.__dataclass_fields__ else axis for axis in self.by}
        return [
            {name: row.labels.get(axis) for axis, name in names.items()}
            | {"metric": self.metric}
            | {name: value for name, value in asdict(row).items() if name not in ("labels", "cell_ids")}
            for row in self.rows
        ]

    def table(self) -> pa.Table:
        return pa.Table.from_pylist(self.records())


def figures(location: Location, by: Sequence[str] | None = None, metric: str = REWARD, k: int | None = None) -> Figures:
    """Group by axes, of which `task` may be one; by default by arm. `k` defaults to the fewest trials of any cell."""
    results = Results(location)
    axes = results.catalog.axes
    by = list(dict.fromkeys(axes if by is None else by))
    for axis in by:
        if axis not in ("task", *axes):
            raise InputError(f"there is no axis {axis!r}; {suggest(axis, ['task', *axes])}")
    if k is not None and k < 1:
        raise InputError("k must be at least 1")
    cells, race = samples(results, metric), standing(results)
    k = k or min((len(cell.values) for cell in cells if len(cell.values)), default=1)
    by_task = {labels["task"]: pooled(own) for labels, own in grouped(cells, ["task"])}
    scale = _Scale(
        pass_fail={task for task, values in by_task.items() if metric not in EFFORT and is_pass_fail(values)},
        unit={task for task, values in by_task.items() if metric not in EFFORT and is_unit(values)},
        inverted=lower_is_better(results, metric),
    )
    groups = grouped(cells, by)
    rows = [_figure(labels, own, scale, k, race.stopped) for labels, own in groups]
    warning = [results.warning] if results.warning else []
    return Figures(metric, by, rows, [*coverage(groups, by), *race.notes, *warning])


def coverage(groups: Sequence[tuple[dict[str, str], list[Sample]]], by: Sequence[str]) -> Iterable[str]:
    """Say so where groups are means over different things."""
    measured = [[cell for cell in own if len(cell.values)] for _, own in groups]
    tasks = {frozenset(cell.task for cell in own) for own in measured if own}
    others = {
        frozenset(pair for cell in own for pair in cell.labels.items() if pair[0] not in by) for own in measured if own
    }
    if "task" not in by and len(tasks) > 1:
        shared, every = frozenset.intersection(*tasks), frozenset.union(*tasks)
        yield (
            f"the rows cover different tasks ({len(shared)} of {len(every)} are in all), so their means are not "
            "comparable; `compare` uses only the tasks that two arms share"
        )
    if len(others) > 1:
        axes = sorted({axis for axis, _ in frozenset.union(*others) - frozenset.intersection(*others)})
        yield f"the rows also differ in {', '.join(axes)}"


@dataclass(frozen=True)
class _Scale:
    pass_fail: set[str]
    """The tasks whose values are all 0 or 1, in every arm."""
    unit: set[str]
    """Those whose values lie from 0 to 1."""
    inverted: bool


def _weights(cells: Sequence[Sample]) -> np.ndarray:
    """Equal for tasks, and within a task for its cells."""
    sizes = Counter(cell.task for cell in cells)
    return np.array([1 / (len(sizes) * sizes[cell.task]) for cell in cells])


def _average(cells: Sequence[Sample], values: Sequence[float | None]) -> float | None:
    if None in values:
        return None
    return values[0] if len(set(values)) == 1 else math.fsum(_weights(cells) * np.array(values))


def _figure(labels: dict[str, str], own: list[Sample], scale: _Scale, k: int, stopped: Mapping[str, str]) -> Figure:
    cells, tasks = [cell for cell in own if len(cell.values)], {cell.task for cell in own}
    gaps = [0 if cell.arm in stopped else max(0, cell.wanted - len(cell.values)) for cell in own]
    reasons = {stopped.get(cell.arm) for cell in own}
    why = next(iter(reasons)) if len(reasons) == 1 else "some of its arms were stopped"
    values, found = pooled(cells), {}
    if cells:
        found = {
            "mean": _average(cells, [float(cell.values.mean()) for cell in cells]),
            "min": float(values.min()),
            "max": float(values.max()),
            "sd": float(values.std(ddof=1)) if len(values) > 1 else None,
            "minutes": _average(cells, [cell.minutes for cell in cells]),
            "usd": _average(cells, [cell.usd for cell in cells]),
        }
        if why:
            interval, method = _after_stopping(cells, tasks <= scale.unit), "always-valid"
        else:
            pass_fail = tasks <= scale.pass_fail
            interval = mean_interval([cell.values for cell in cells], _weights(cells), pass_fail)
            if interval and tasks <= scale.unit:
                interval = max(0, interval[0]), min(1, interval[1])
            method = "wilson" if pass_fail else "t"
        if interval:
            found |= {"low": interval[0], "high": interval[1], "method": method}
        if tasks <= scale.unit and not scale.inverted:
            found |= _successes(cells, k, found["usd"])
    if any(gaps) and tasks <= scale.unit:
        counted = [(cell, gap) for cell, gap in zip(own, gaps, strict=True) if gap or len(cell.values)]
        for name, fill in (("worst", scale.inverted), ("best", not scale.inverted)):
            means = [float(cell.values.sum() + gap * fill) / (len(cell.values) + gap) for cell, gap in counted]
            found[name] = _average([cell for cell, _ in counted], means)
    measured = len({cell.task for cell in cells})
    return Figure(labels, [cell.cell_id for cell in own], measured, len(values), sum(gaps), why, **found)


def _after_stopping(cells: Sequence[Sample], unit: bool) -> Interval | None:
    """Only one arm's trials form a sequence. The interval is widened to hold the mean that weighs tasks equally."""
    values = pooled(cells)
    if not unit or len(values) < 2 or len({cell.arm for cell in cells}) > 1:
        return None
    mean = float(_weights(cells) @ [cell.values.mean() for cell in cells])
    low, high = always_valid(values)
    return min(low, mean), max(high, mean)


def _successes(cells: Sequence[Sample], k: int, usd: float | None) -> Row:
    counts = [(len(cell.values), int((cell.values >= 1 - ROUNDING).sum())) for cell in cells]
    rate = _average(cells, [passes / n for n, passes in counts])
    found = {
        "k": k,
        "failure_rate": _average(cells, [float((cell.values == 0).mean()) for cell in cells]),
        "usd_per_success": usd / rate if usd is not None and rate else None,
    }
    if all(n >= k for n, _ in counts):
        found["pass_at_k"] = _average(cells, [1 - math.comb(n - passes, k) / math.comb(n, k) for n, passes in counts])
        found["pass_all_k"] = _average(cells, [math.comb(passes, k) / math.comb(n, k) for n, passes in counts])
    return found
