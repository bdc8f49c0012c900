"""Where a metric's variance comes from: the tasks, the worker or the grader."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ..checks import REWARD, Grade, Rule, score
from ..results import Location, Results
from .samples import samples

Cell = Sequence[Sequence[float]]
"""For each trial, its value in each repeat of the grading."""


@dataclass(frozen=True)
class Noise:
    metric: str
    task: float | None
    """The variance between tasks in one arm. None with a single task, or a single trial of each."""
    worker: float | None
    """Between trials of one cell. Without repeated grades it includes the grader's."""
    grader: float | None
    """Between gradings of one trial. None without repeats."""
    agreement: dict[str, float]
    """For each repeated check, the share of pairs of gradings that agree on pass or fail."""
    repeats: float
    trial_usd: float | None
    """The models' cost of a trial without its grading."""
    grade_usd: float | None
    spend_on: str | None
    """`trials` or `grades`: where the next dollar removes more variance."""
    sentences: list[str]


def components(arms: Sequence[Sequence[Cell]]) -> tuple[float | None, float | None, float | None]:
    """The task, worker and grader variance, by the method of moments. A negative estimate becomes 0."""

    def pool(groups: Sequence[Sequence[float]], inherited: Sequence[float]) -> float | None:
        """The variance within groups, less what each inherits from the levels below."""
        free = np.array([len(group) - 1 for group in groups])
        parts = [
            np.var(group, ddof=1) - less if len(group) > 1 else 0 for group, less in zip(groups, inherited, strict=True)
        ]
        return float(free @ parts / free.sum()) if free.any() else None

    def blur(cell: Cell) -> float:
        return (grader or 0) * sum(1 / len(trial) for trial in cell if len(trial) > 1) / len(cell)

    def means(cell: Cell) -> list[float]:
        return [sum(trial) / len(trial) for trial in cell]

    cells = [cell for arm in arms for cell in arm]
    trials = [trial for cell in cells for trial in cell]
    grader = pool(trials, [0] * len(trials))
    worker, task = pool([means(cell) for cell in cells], [blur(cell) for cell in cells]), None
    if worker is not None:
        inherited = [sum((worker + blur(cell)) / len(cell) for cell in arm) / len(arm) for arm in arms]
        task = pool([[sum(means(cell)) / len(cell) for cell in arm] for arm in arms], inherited)
    return task and max(0, task), worker and max(0, worker), grader


def noise(location: Location, metric: str = REWARD) -> Noise:
    results = Results(location)
    values = {
        (cell.cell_id, trial): (cell.arm, value)
        for cell in samples(results, metric)
        for trial, value in zip(cell.trials.tolist(), cell.values.tolist(), strict=True)
    }
    rules = {cell_id: results.catalog.rules(cell_id) for cell_id in results.catalog.current}
    grades, arms, agreed = defaultdict(list), defaultdict(lambda: defaultdict(list)), defaultdict(list)
    if any(rule.repeats > 1 for own in rules.values() for rule in own):
        for grade in results.rows("grades"):
            grades[grade["attempt_id"]].append(grade | {"metrics": dict(grade["metrics"] or ())})
    columns = ["cell_id", "trial", "attempt_id", "cost_usd", "user_cost_usd", "grader_cost_usd"]
    costs = []
    for trial in results.rows("trials", columns):
        if (trial["cell_id"], trial["trial"]) not in values:
            continue
        arm, value = values[trial["cell_id"], trial["trial"]]
        repeats, passes = _each_repeat(rules[trial["cell_id"]], grades[trial["attempt_id"]], metric)
        arms[arm][trial["cell_id"]].append(repeats or [value])
        costs.append([*(trial[column] for column in columns[3:]), len(repeats) or 1])
        for check, seen in passes.items():
            agreed[check] += [first == second for at, first in enumerate(seen) for second in seen[:at]]
    task, worker, grader = components([list(cells.values()) for cells in arms.values()])
    work, user, grading, count = np.array(costs or [[None, None, None, 1]], float).mean(axis=0).tolist()
    trial_usd, grade_usd = (None if np.isnan(usd) else usd for usd in (work + user, grading / count))
    agreement = {check: sum(pairs) / len(pairs) for check, pairs in agreed.items() if pairs}
    found = Noise(metric, task, worker, grader, agreement, count, trial_usd, grade_usd, None, [])
    found = replace(found, spend_on=_better_buy(found))
    return replace(found, sentences=_sentences(found))


def _each_repeat(rules: Sequence[Rule], grades: list[Grade], metric: str) -> tuple[list[float], dict[str, list[bool]]]:
    """The metric as each repeat alone would give it, and whether each repeated check passed in it."""
    repeated = {rule.id: rule.repeats for rule in rules if rule.repeats > 1}
    once, values, passes = [replace(rule, repeats=1) for rule in rules], [], defaultdict(list)
    for repeat in range(min(repeated.values(), default=0)):
        own = [grade for grade in grades if grade["repeat"] == (repeat if grade["check"] in repeated else 0)]
        sheet = score(once, [cast(Grade, {**grade, "repeat": 0}) for grade in own])
        if metric in sheet.scores:
            values.append(sheet.scores[metric].value)
        for check in repeated:
            if check in sheet.scores and check not in sheet.skipped:
                passes[check].append(check in sheet.passed)
    return values, passes


def _better_buy(found: Noise) -> str | None:
    """For a fixed budget, the variance of a mean goes with that of one trial times its cost."""
    worker, grader, trial_usd, grade_usd = found.worker, found.grader, found.trial_usd, found.grade_usd
    if worker is None or grader is None or trial_usd is None or grade_usd is None:
        return None
    if not worker + grader or not trial_usd + grade_usd:
        return None
    now, more = ((worker + grader / r) * (trial_usd + r * grade_usd) for r in (found.repeats, found.repeats + 1))
    return "grades" if more < now else "trials"


def _sentences(found: Noise) -> list[str]:
    parts = {"the tasks": found.task, "the worker": found.worker, "the grader": found.grader}
    known, lines = {name: part for name, part in parts.items() if part is not None}, []
    if total := sum(known.values()):
        shares = ", ".join(f"{part / total:.0%} from {name} ({part:.3g})" for name, part in known.items())
        lines.append(f"Of the measured variance in {found.metric}: {shares}.")
    elif known:
        lines.append(f"No variance in {found.metric} was measured within any arm.")
    if found.worker is None:
        lines.append("No cell has two trials, so the worker's noise cannot be told from the tasks'.")
    if found.grader is None:
        lines.append("No grading was repeated, so the grader's noise counts as the worker's; set `grader.repeats`.")
    lines += [f"Two gradings of {check} agree {share:.0%} of the time." for check, share in found.agreement.items()]
    if found.spend_on:
        lines.append(f"The next dollar is better spent on more {found.spend_on}.")
    return lines
