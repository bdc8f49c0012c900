"""The statistics, in the report's words."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ..errors import InputError
from ..figures import Figure, figures
from ..results import Results
from ..stats.comparison import Comparison, Lift, compare
from ..stats.composites import Composite
from ..stats.noise import noise
from ..tables import Row
from ..wording import plural
from .detail import HIDDEN
from .page import number, usd

Namer = Callable[[Row], str]
"""An arm's name, from its labels."""
MAX_LIFTS_DRAWN = 40
_ORDER = ("better", "worse", "equivalent", "undecided")


@dataclass
class Answers:
    headline: str = ""
    method: str = ""
    verdicts: list[Row] = field(default_factory=list)
    against: Row | None = None
    arms: list[Row] = field(default_factory=list)
    """The table of arms, as text by heading."""
    blocks: list[Row] = field(default_factory=list)
    """What follows that table: each a title, lines and rows."""
    charts: Row = field(default_factory=dict)
    unplotted: int = 0
    notes: list[str] = field(default_factory=list)


def answer(results: Results, other: Results | None, ranking: Composite | None, name: Namer) -> Answers:
    location, found = results.files.location, Answers()
    arms = figures(location)
    rows = sorted(arms.rows, key=lambda row: math.inf if row.mean is None else -row.mean)
    most = max((row.tasks for row in rows), default=0)  # an arm that lacks tasks is not plotted against the others
    rows.sort(key=lambda row: row.tasks < most)
    points = [{"name": name(row.labels), "usd": row.usd, "mean": row.mean} for row in rows if row.tasks == most]
    points = [point for point in points if None not in point.values()]
    found.charts = {"arms": _with_front(points), "lifts": [], "margin": 0}
    found.arms, found.notes = [_arm_row(row, name) for row in rows], [*arms.notes]
    found.unplotted = len(rows) - len(points)
    try:
        comparison = compare(location)
    except InputError as error:  # a run need not have a baseline, or a second arm
        found.headline, found.method = _leader(rows, name), f"There are no verdicts: {error}."
    else:
        found.verdicts = _verdicts(comparison, name, name)
        found.headline, found.method = _headline(found.verdicts), _method(comparison)
        drawn = [each for each in found.verdicts if each["lift"] is not None][:MAX_LIFTS_DRAWN]
        found.charts |= {"lifts": sorted(drawn, key=lambda each: -each["lift"]), "margin": comparison.margin}
        found.notes += comparison.notes
    if other:
        found.against, notes = _against(results, other, name)
        found.notes += notes
    if ranking:
        found.blocks.append(_composite(ranking, name))
    if lines := [line.replace("`", "") for line in noise(location).sentences]:
        found.blocks.append({"title": "Where the noise is", "lines": lines, "rows": []})
    return found


def _against(results: Results, other: Results, name: Namer) -> tuple[Row, list[str]]:
    comparison = compare(results.files.location, against=other.files.location)
    notes = [note.replace(f" in {other.files.location}", " in the other run") for note in comparison.notes]
    return {
        "name": f"the other run, {other.catalog.runs[-1]['name']}",
        "verdicts": _verdicts(comparison, name, lambda _: "in the other run"),
        "differences": [*map(_masked, comparison.differences)] or ["Nothing in the configurations."],
    }, notes


def _masked(difference: str) -> str:
    setting = difference.partition(": ")[0]
    return f"{setting}: changed (the values are hidden)" if HIDDEN.intersection(setting.split(".")) else difference


def _verdicts(comparison: Comparison, name: Namer, baseline_name: Namer) -> list[Row]:
    """The decided first, and within each verdict the largest lift."""
    return [
        {key: getattr(lift, key) for key in ("verdict", "lift", "low", "high")}
        | {"name": name(lift.labels), "baseline": (base := baseline_name(lift.baseline_labels))}
        | {"words": _words(lift, base)}
        for lift in sorted(comparison.lifts, key=lambda lift: (_ORDER.index(lift.verdict), -abs(lift.lift or 0)))
    ]


def _words(lift: Lift, baseline: str) -> str:
    if lift.lift is None:
        return "has no scored task to be compared on."
    link = "" if baseline.startswith("in the other") else "for "
    reach = "too few trials for an interval" if lift.low is None else f"{lift.low:+.2f} to {lift.high:+.2f}"
    text = f"scores {number(lift.mean)} against {number(lift.baseline_mean)} {link}{baseline}, "
    text += f"over {plural(lift.tasks, 'task')}, a change of {lift.lift:+.2f} ({reach})."
    if lift.more_trials:
        cost = "an unknown cost" if lift.more_usd is None else f"about {usd(lift.more_usd)}"
        text += f" Deciding would take about {plural(lift.more_trials, 'more trial')}, at {cost}."
    return text + " Trials were stopped early, which the interval allows for." * bool(lift.stopped)


def _headline(verdicts: list[Row]) -> str:
    counts, first = Counter(each["verdict"] for each in verdicts), verdicts[0]
    if first["verdict"] == "undecided":
        return "The data does not yet show that any arm differs from the baseline."
    relation = {"better": "does better than", "worse": "does worse than", "equivalent": "is equivalent to"}
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER if counts[verdict])
    text = f"{first['name']} {relation[first['verdict']]} {first['baseline']}."
    return text + f" Of {len(verdicts)} arms compared: {tally}." * (len(verdicts) > 1)


def _leader(rows: list[Figure], name: Namer) -> str:
    if not rows or rows[0].mean is None:
        return "No trial has a reward yet."
    text = f"{name(rows[0].labels)} scores {number(rows[0].mean)}"
    return f"{text}." if len(rows) == 1 else f"{text}, and no arm scores more. Whether that is chance is not tested."


def _method(comparison: Comparison) -> str:
    return (
        f"The question answered: {comparison.question} The 95% intervals in parentheses hold for all arms at once. "
        f"Equivalent means within ±{comparison.margin:g}."
    )


def _with_front(points: list[Row]) -> list[Row]:
    """Mark the arms that no other beats on one of cost and score without losing on the other."""
    best: tuple[float, float] | None = None
    for point in sorted(points, key=lambda point: (point["usd"], -point["mean"])):
        place = point["mean"], point["usd"]
        point["front"] = best is None or place[0] > best[0] or place == best
        best = place if point["front"] else best
    return points


def _arm_row(row: Figure, name: Namer) -> Row:
    def share(value: float | None) -> str:
        return "–" if value is None else f"{value:.0%}"

    bounds = "" if row.worst is None else f" (could be {number(row.worst)}–{number(row.best)})"
    return {
        "Arm": name(row.labels) + " (stopped early)" * bool(row.stopped),
        "Reward": number(row.mean) + bounds,
        "95% interval": "–" if row.low is None else f"{number(row.low)} to {number(row.high)}",
        "Tasks": f"{row.tasks:,}",
        "Trials": f"{row.n:,}" + f" of {row.n + row.missing:,}" * bool(row.missing),
        "Scored 0": share(row.failure_rate),
        "Minutes": number(row.minutes),
        "Cost": usd(row.usd) if row.n else "–",
        "Cost per success": "–" if row.usd_per_success is None else usd(row.usd_per_success),
    }


def _composite(ranking: Composite, name: Namer) -> Row:
    rows = [
        {"Arm": name(row.labels), "Points": number(row.score)}
        | {f"{metric} ({share:.0%})": number(row.parts.get(metric)) for metric, share in ranking.weights.items()}
        | {"Against the next": row.over_next or "–"}
        for row in ranking.rows
    ]
    ends = "; ".join(f"{metric} from {worst:g} to {best:g}" for metric, (worst, best) in ranking.anchors.items())
    lines = [ranking.sentence, f"Points run from 0 to 100: {ends}.", *ranking.notes]
    return {"title": "Composite", "lines": lines, "rows": rows}
