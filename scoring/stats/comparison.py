"""Whether an arm is better than its baseline, and what it would take to know."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ..checks import REWARD, ROUNDING
from ..errors import InputError, suggest
from ..results import Location, Results
from ..tables import Row
from .intervals import ALPHA, Estimate, Interval, difference, quantile
from .samples import EFFORT, Sample, arm_name, grouped, is_pass_fail, is_unit, lower_is_better, pooled, samples
from .sequential import always_valid, standing

MARGIN = 0.05
POWER = 0.8
Verdict = Literal["better", "worse", "equivalent", "undecided"]


@dataclass(frozen=True)
class Lift:
    """One arm against its baseline, on the tasks that both have."""

    arm: str
    baseline: str
    labels: dict[str, str]
    baseline_labels: dict[str, str]
    verdict: Verdict
    sentence: str
    """The verdict in plain words."""
    tasks: int
    n: int
    baseline_n: int
    mean: float | None = None
    baseline_mean: float | None = None
    lift: float | None = None
    low: float | None = None
    """With `high`, an interval that holds for all of a comparison's lifts at once."""
    high: float | None = None
    more_trials: int | None = None
    """If undecided, about how many more trials the two arms need in all."""
    more_tasks: int | None = None
    """With `generalize`, the new tasks that those trials are on."""
    more_usd: float | None = None
    """What their models would cost."""
    stopped: str | None = None
    """Why `--until-decided` stopped either arm. The interval is then always valid."""


@dataclass(frozen=True)
class Comparison:
    metric: str
    question: str
    """What the verdicts answer, in plain words."""
    generalize: bool
    margin: float
    lifts: list[Lift]
    differences: list[str]
    """Between the configurations of two runs."""
    notes: list[str]

    def records(self) -> list[Row]:
        shared = {"metric": self.metric, "margin": self.margin, "question": self.question}
        return [
            {key: value for key, value in asdict(lift).items() if "labels" not in key} | shared for lift in self.lifts
        ]

    def table(self) -> pa.Table:
        return pa.Table.from_pylist(self.records())


@dataclass(frozen=True)
class Test:
    """How two arms are judged."""

    metric: str = REWARD
    alpha: float = ALPHA
    margin: float = MARGIN
    generalize: bool = False
    inverted: bool = False
    is_coarse: bool = False
    """The values are mostly made of passes and fails, whose spread a few trials may not show."""


@dataclass(frozen=True)
class Side:
    name: str
    labels: dict[str, str]
    cells: Sequence[Sample]
    stopped: str | None = None


def compare(
    location: Location,
    against: Location | None = None,
    baseline: Mapping[str, str] | None = None,
    metric: str = REWARD,
    margin: float = MARGIN,
    generalize: bool = False,
) -> Comparison:
    """Each arm against the baseline, which is the latest run's by default, or against itself in the run `against`."""
    if not 0 <= margin < math.inf:
        raise InputError("the margin must be a number from 0")
    if against is not None and baseline:
        raise InputError("give either a baseline or another run to compare with, not both")
    results, differences = Results(location), []
    sides, notes = _sides(results, metric)
    if against is None:
        pairs = _with_baseline(sides, baseline or results.catalog.runs[-1].get("baseline") or {})
    else:
        other = Results(against)
        earlier, remarks = _sides(other, metric, f" in {other.files.location}")
        pairs = _with_namesake(sides, earlier)
        differences = _differences(pairs, results.catalog.current, other.catalog.current)
        notes += remarks + _shared_trials(results, other)
        sides += earlier
    paired = {id(side) for pair in pairs for side in pair}
    notes += [f"{side.name} has no arm to be compared with" for side in sides if id(side) not in paired]
    notes += [note for pair in pairs for note in _gaps(*pair)]
    test = Test(metric, ALPHA / len(pairs), margin, generalize, lower_is_better(results, metric))
    scope = "on new tasks like these, of which these are a sample" if generalize else "on these tasks, and no others"
    question = f"Is the mean {metric} better than {'the baseline' if against is None else 'the other run'}'s {scope}?"
    lifts = [judge(*pair, test) for pair in pairs]
    return Comparison(metric, question, generalize, margin, lifts, differences, list(dict.fromkeys(notes)))


def _sides(results: Results, metric: str, suffix: str = "") -> tuple[list[Side], list[str]]:
    race, groups = standing(results), grouped(samples(results, metric), results.catalog.axes)
    sides = [Side(arm_name(labels) + suffix, labels, own, race.stopped.get(own[0].arm)) for labels, own in groups]
    return sides, [*race.notes, *filter(None, [results.warning])]


def _with_baseline(sides: Sequence[Side], baseline: Mapping[str, Any]) -> list[tuple[Side, Side]]:
    """Each arm with the one that has the baseline's labels, and otherwise its own."""
    if not baseline:
        raise InputError("there is no baseline; set `baseline` in the matrix, or give --baseline AXIS=VALUE")
    chosen = {}
    for axis, pattern in baseline.items():
        if not (labels := {side.labels[axis] for side in sides if axis in side.labels}):
            raise InputError(
                f"baseline: there is no axis {axis!r}; {suggest(axis, {a for s in sides for a in s.labels})}"
            )
        found = labels & {str(pattern)} or {label for label in labels if fnmatchcase(label, str(pattern))}
        if len(found) != 1:
            raise InputError(f"baseline: {pattern!r} is not one value of {axis}; {suggest(pattern, labels)}")
        chosen[axis] = found.pop()
    by_labels = {frozenset(side.labels.items()): side for side in sides}
    pairs = [(side, by_labels.get(frozenset((side.labels | chosen).items()))) for side in sides]
    if found := [(side, base) for side, base in pairs if base and base is not side]:
        return found
    raise InputError(f"no arm differs from another only in {', '.join(chosen)}, so there is nothing to compare")


def _with_namesake(sides: Sequence[Side], others: Sequence[Side]) -> list[tuple[Side, Side]]:
    if len(sides) == len(others) == 1:
        return [(sides[0], others[0])]
    if pairs := [(side, other) for side in sides for other in others if side.labels == other.labels]:
        return pairs
    raise InputError("the two runs have no arm with the same labels")


def _shared(arm: Side, baseline: Side) -> list[tuple[Sample, Sample]]:
    theirs = {cell.task: cell for cell in baseline.cells if len(cell.values)}
    return [(cell, theirs[cell.task]) for cell in arm.cells if len(cell.values) and cell.task in theirs]


def _gaps(arm: Side, baseline: Side) -> Iterator[str]:
    shared, every = len(_shared(arm, baseline)), len({cell.task for cell in (*arm.cells, *baseline.cells)})
    if shared < every:
        yield f"{arm.name} and {baseline.name} are compared on the {shared} of {every} tasks that both have"
    for side in (arm, baseline):
        if not side.stopped and (missing := sum(max(0, cell.wanted - len(cell.values)) for cell in side.cells)):
            yield f"{side.name} lacks {missing} of its trials; `reduce --by` gives its worst and best case"


def _shared_trials(results: Results, other: Results) -> list[str]:
    ours, theirs = (
        {tuple(row.values()) for row in each.rows("trials", ["cell_id", "started_at"]) if row["started_at"]}
        for each in (results, other)
    )
    return [f"{len(both)} trials are in both runs, which makes them look alike"] if (both := ours & theirs) else []


def _differences(pairs: Sequence[tuple[Side, Side]], now: Mapping[str, Row], then: Mapping[str, Row]) -> list[str]:
    def flat(value: Any, path: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            return {path: value}
        return {key: leaf for name in value for key, leaf in flat(value[name], f"{path}.{name}".lstrip(".")).items()}

    def settings(cell: Row) -> dict[str, Any]:
        return flat(cell.get("config", {}), "") | flat({rule["id"]: rule for rule in cell["rules"]}, "checks")

    changes: dict[str, list[tuple[str, str]]] = {}
    shared = [cells for pair in pairs for cells in _shared(*pair)]
    for ours, theirs in shared:
        new, old = settings(now[ours.cell_id]), settings(then[theirs.cell_id])
        for key in sorted(new.keys() | old.keys()):
            if new.get(key) != old.get(key):
                changes.setdefault(key, []).append((json.dumps(old.get(key)), json.dumps(new.get(key))))
    return [
        f"{key}: {'such as ' * (len(set(seen)) > 1)}{seen[0][0]} → {seen[0][1]} ({len(seen)} of {len(shared)} cells)"
        for key, seen in changes.items()
    ]


def judge(arm: Side, baseline: Side, test: Test) -> Lift:
    shared, stopped = _shared(arm, baseline), arm.stopped or baseline.stopped
    ours, theirs = ([pair[at].values for pair in shared] for at in (0, 1))
    names = arm.name, baseline.name, arm.labels, baseline.labels
    counts = len(shared), sum(map(len, ours)), sum(map(len, theirs))
    if not shared:
        return Lift(*names, "undecided", f"{arm.name} and {baseline.name} have no scored task in common.", *counts)
    mean, base = (math.fsum(cell.mean() for cell in side) / len(side) for side in (ours, theirs))
    every = pooled(cell for pair in shared for cell in pair)
    is_effort, is_coarse = test.metric in EFFORT, test.is_coarse or is_pass_fail(every)

    def estimate(times: int = 1) -> Estimate:
        """With `times` as many trials, if they came out as these have."""
        sides = ([np.tile(cell, times) for cell in side] for side in (ours, theirs))
        return difference(*sides, pass_fail=is_coarse, generalize=test.generalize, top=0 if is_effort else 1)

    if min(counts[1:]) < 2 or (test.generalize and len(shared) < 2):
        interval = None
    elif stopped:
        interval = _after_stopping(shared, test) if is_unit(every) and not is_effort else None
    else:
        interval = estimate().interval(test.alpha)
    found: Row = {"mean": mean, "baseline_mean": base, "lift": mean - base, "stopped": stopped}
    if interval:
        limit = 1 if is_unit(every) and not is_effort else math.inf
        interval = max(-limit, min(interval[0], mean - base)), min(limit, max(interval[1], mean - base))
        found |= {"low": interval[0], "high": interval[1]}
    verdict = _verdict(interval, test)
    if verdict == "undecided" and not stopped:
        found |= _still_needed(shared, mean - base, estimate, test)
    return Lift(*names, verdict, _sentence(arm, baseline, verdict, found, test), *counts, **found)


def _after_stopping(shared: Sequence[tuple[Sample, Sample]], test: Test) -> Interval | None:
    """From trials paired by task and number. New tasks are represented by the first pair of each task only."""
    leads = []
    for ours, theirs in shared:
        _, here, there = np.intersect1d(ours.trials, theirs.trials, return_indices=True)
        leads += list(ours.values[here] - theirs.values[there])[: 1 if test.generalize else None]
    if len(leads) < 2:
        return None
    low, high = always_valid((np.array(leads) + 1) / 2, test.alpha)
    return 2 * low - 1, 2 * high - 1


def _verdict(interval: Interval | None, test: Test) -> Verdict:
    if interval and -test.margin < interval[0] and interval[1] < test.margin:
        return "equivalent"
    if not interval or interval[0] <= 0 <= interval[1]:
        return "undecided"
    return "better" if (interval[0] > 0) != test.inverted else "worse"


def _still_needed(
    shared: Sequence[tuple[Sample, Sample]], lift: float, estimate: Callable[[int], Estimate], test: Test
) -> Row:
    """The trials after which a verdict is likely, if the lift and the spread stay as they are."""
    if (gap := max(abs(lift), test.margin - abs(lift))) < ROUNDING:
        return {}
    wanted, times = gap / (quantile(1 - test.alpha / 2) + quantile(POWER)), 1
    while not test.generalize and times < 256 and estimate(2 * times).se > wanted:  # the padding fades faster than 1/√n
        times *= 2
    growth = times * (estimate(times).se / wanted) ** 2
    growth = min(growth, 2 * times) if not test.generalize and times < 256 else growth
    cells, found = [cell for pair in shared for cell in pair], {}
    if test.generalize:
        if len(shared) < 2:  # nothing shows how much tasks differ
            return {}
        found["more_tasks"] = tasks = max(1, math.ceil(len(shared) * (growth - 1)))
        extra = [len(cell.values) * tasks / len(shared) for cell in cells]
    else:
        target = growth * len(cells) / sum(1 / len(cell.values) for cell in cells)
        target = max(math.ceil(target), min(len(cell.values) for cell in cells) + 1)
        extra = [max(0, target - len(cell.values)) for cell in cells]
    costs = [None if cell.spend is None else cell.spend * more for cell, more in zip(cells, extra, strict=True) if more]
    usd = None if None in costs else math.fsum(filter(None, costs))
    return found | {"more_trials": round(sum(extra)), "more_usd": usd}


def _sentence(arm: Side, baseline: Side, verdict: Verdict, found: Row, test: Test) -> str:
    text = {
        "better": f"{arm.name} is better than {baseline.name}",
        "worse": f"{arm.name} is worse than {baseline.name}",
        "equivalent": f"{arm.name} is equivalent to {baseline.name}, within {test.margin:g}",
        "undecided": f"The data cannot yet tell {arm.name} from {baseline.name}",
    }[verdict]
    text += f": {test.metric} {found['mean']:.3g} against {found['baseline_mean']:.3g}, a lift of {found['lift']:+.3f}"
    text += (
        f" ({found['low']:+.3f} to {found['high']:+.3f})."
        if "low" in found
        else ", with too little data for an interval."
    )
    if trials := found.get("more_trials"):
        tasks = f" on {found['more_tasks']:,} new tasks" if test.generalize else ""
        cost = "an unknown cost" if found["more_usd"] is None else f"about ${found['more_usd']:,.2f}"
        text += f" Deciding would take about {trials:,} more trials{tasks}, at {cost}."
    if stopped := [side.name for side in (arm, baseline) if side.stopped]:
        text += f" The run stopped {' and '.join(stopped)} early" + (
            ", which the interval allows for." if "low" in found else "."
        )
    return text
