"""The check model: how the grades of a trial's checks become its metrics and its reward."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

REWARD = "reward"
TESTS = "tests"
DERIVED = "derived"
GROUP = "group"
ROUNDING = 1e-9  # the mean of 0.7, 0.7 and 0.7 is a hair under 0.7
Severity = Literal["advisory", "blocking", "forbidden"]


@dataclass(frozen=True)
class Rule:
    """How one check counts. Only `hash` says what it does, so changing the rest costs no grading."""

    id: str
    hash: str
    kind: str
    weight: float = 1
    severity: Severity = "advisory"
    needs: Sequence[str] = ()
    repeats: int = 1
    main: str | None = None
    """The key of reward.json that is the check's value."""
    title: str | None = None
    group: str | None = None
    fatal: bool = False
    """If it fails, the reward is 0."""
    floor: float | None = None
    """It passes from this value, and earns nothing below it. A forbidden behaviour counts as seen from here."""
    combine: Literal["mean", "median"] = "mean"
    all_of: Sequence[str] = ()
    """For a derived check: checks that must all pass, or sub-metrics that must all reach 1."""
    metric: str | None = None
    """For a derived check: the metric that `at_least` and `at_most` bound. With neither, it is the value."""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def inputs(self) -> list[str]:
        """The metrics that a derived check reads."""
        return [*self.all_of, *([self.metric] if self.metric else [])]

    @property
    def weighs(self) -> bool:
        return self.weight > 0 and self.severity != "forbidden"

    def passes(self, value: float) -> bool:
        if self.severity == "forbidden":
            return value < self.floor - ROUNDING if self.floor else value == 0
        return value >= (1 if self.floor is None else self.floor) - ROUNDING

    def credit(self, value: float) -> float:
        if self.floor is not None and not self.passes(value):
            return 0
        return value if self.kind == TESTS else min(max(value, 0), 1)


class Grade(TypedDict):
    """What running a check once gave."""

    check: str
    check_hash: str
    repeat: int
    state: Literal["graded", "timed_out", "broken", "not_applicable"]
    metrics: dict[str, float]
    """The check's own value is under `reward`."""
    evidence: str
    grading_id: NotRequired[str]


@dataclass(frozen=True)
class Score:
    value: float
    evidence: str


@dataclass
class Sheet:
    """A trial's scores so far."""

    scores: dict[str, Score] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """Why a check has no value."""
    passed: dict[str, str] = field(default_factory=dict)
    """The evidence for each check that passed."""
    failed: dict[str, str] = field(default_factory=dict)
    """The evidence against each check that did not pass."""
    skipped: set[str] = field(default_factory=set)
    """The failed checks that measured nothing: a prerequisite failed, or time ran out."""
    not_applicable: dict[str, str] = field(default_factory=dict)
    due: list[tuple[Rule, int]] = field(default_factory=list)
    """The checks, and which repeat of each, that have no grade and whose prerequisites have passed."""
    timed_out: bool = False
    lacks_metric: bool = False

    @property
    def is_whole(self) -> bool:
        """Nothing is due, and no check lacks the metric that it should give or read."""
        return not (self.due or self.lacks_metric)

    def is_open(self, check: str) -> bool:
        """Whether it is still unknown if the check passes."""
        return check in self.absent and check not in self.failed


def owner(metric: str, checks: Iterable[str]) -> str | None:
    """The check that gives a metric: `unit` for `unit.test_x`."""
    return max((check for check in checks if f"{metric}.".startswith(f"{check}.")), key=len, default=None)


def standing(rules: Sequence[Rule], grades: Iterable[Grade]) -> dict[tuple[str, int], Grade]:
    """For each check and repeat, the latest grade of its present version. A broken one displaces no other kind."""
    wanted = {(rule.id, rule.hash, repeat) for rule in rules if rule.kind != DERIVED for repeat in range(rule.repeats)}
    latest: dict[tuple[str, int], Grade] = {}
    for grade in grades:
        key = grade["check"], grade["repeat"]
        may_replace = grade["state"] != "broken" or key not in latest or latest[key]["state"] == "broken"
        if may_replace and (grade["check"], grade["check_hash"], grade["repeat"]) in wanted:
            latest[key] = grade
    return latest


def score(rules: Sequence[Rule], grades: Iterable[Grade]) -> Sheet:
    """Apply rules to a trial's grades, oldest first."""
    latest, sheet, ids = standing(rules, grades), Sheet(), [rule.id for rule in rules]
    for rule in _in_order(rules):
        if failed := [need for need in rule.needs if need in sheet.failed]:
            _skip(rule, f"skipped, since {failed[0]} failed", sheet)
        elif waiting := [need for need in rule.needs if need in sheet.absent]:
            sheet.absent[rule.id] = f"{waiting[0]} has not passed"
        elif rule.kind == DERIVED:
            _derive(rule, ids, sheet)
        else:
            _combine(rule, [latest.get((rule.id, repeat)) for repeat in range(rule.repeats)], sheet)
    if len(rules) == 1 and _is_plain(rules[0]) and not sheet.not_applicable:
        sheet.scores = {
            REWARD if name == TESTS else name.removeprefix(f"{TESTS}."): each for name, each in sheet.scores.items()
        }
        return sheet
    for group in {rule.group: None for rule in rules if rule.group}:
        if mean := _weighted_mean([rule for rule in rules if rule.group == group], sheet):
            sheet.scores[f"{GROUP}.{group}"] = mean
    is_broken = any(latest[key]["state"] == "broken" for rule, n in sheet.due if (key := (rule.id, n)) in latest)
    if not is_broken:
        _add_reward(rules, sheet)
    return sheet


def _in_order(rules: Sequence[Rule]) -> list[Rule]:
    """As listed, but each after the checks that it needs or reads."""
    ids, waiting, ordered = [rule.id for rule in rules], {rule.id: rule for rule in rules}, []

    def place(name: str | None) -> None:
        if name and (rule := waiting.pop(name, None)):
            for before in (*rule.needs, *(owner(metric, ids) for metric in rule.inputs)):
                place(before)
            ordered.append(rule)

    for name in ids:
        place(name)
    return ordered


def _is_plain(rule: Rule) -> bool:
    """Whether a task with only this rule is a plain Harbor task, whose metrics keep Harbor's names."""
    return rule.kind == TESTS and rule.weighs and rule.floor is None and not rule.fatal and not rule.group


def _enter(rule: Rule, found: Score, sheet: Sheet) -> None:
    sheet.scores[rule.id] = found
    (sheet.passed if rule.passes(found.value) else sheet.failed)[rule.id] = found.evidence


def _skip(rule: Rule, why: str, sheet: Sheet) -> None:
    sheet.failed[rule.id] = why
    sheet.skipped.add(rule.id)
    if rule.severity == "forbidden":  # a behaviour that nobody looked for is neither seen nor unseen
        sheet.absent[rule.id] = why
    else:
        sheet.scores[rule.id] = Score(0, why)


def _derive(rule: Rule, ids: Sequence[str], sheet: Sheet) -> None:
    owners = {name: check for name in rule.inputs if (check := owner(name, ids)) not in sheet.not_applicable}
    unknown = [name for name, check in owners.items() if name not in sheet.scores and check not in sheet.skipped]
    if not owners:
        sheet.not_applicable[rule.id] = "none of its inputs applies"
    elif unknown:
        sheet.absent[rule.id], sheet.lacks_metric = f"{unknown[0]} has no value", True
    elif skipped := [check for check in owners.values() if check in sheet.skipped]:
        _skip(rule, f"skipped, since {skipped[0]} failed", sheet)
    elif rule.metric:
        _enter(rule, _threshold(rule, sheet.scores[rule.metric].value), sheet)
    else:
        short = [
            name
            for name, check in owners.items()
            if (name in sheet.failed if name == check else sheet.scores[name].value < 1 - ROUNDING)
        ]
        evidence = f"short on {', '.join(short)}" if short else f"{', '.join(owners)} passed"
        _enter(rule, Score(float(not short), evidence), sheet)


def _threshold(rule: Rule, value: float) -> Score:
    low, high, seen = rule.at_least, rule.at_most, f"{rule.metric} is {value:g}"
    if low is not None and value < low - ROUNDING:
        return Score(0, f"{seen}, below {low:g}")
    if high is not None and value > high + ROUNDING:
        return Score(0, f"{seen}, above {high:g}")
    return Score(value if low is None and high is None else 1, seen)


def _combine(rule: Rule, repeats: list[Grade | None], sheet: Sheet) -> None:
    if missing := [index for index, grade in enumerate(repeats) if not grade or grade["state"] == "broken"]:
        sheet.due += [(rule, index) for index in missing]
        broken = repeats[missing[0]]
        sheet.absent[rule.id] = broken["evidence"] if broken else "not graded yet"
        return
    grades = [grade for grade in repeats if grade and grade["state"] != "not_applicable"]
    if not grades:
        sheet.not_applicable[rule.id] = next(grade["evidence"] for grade in repeats if grade)
        return
    for name in {name: None for grade in grades for name in grade["metrics"] if name != REWARD}:
        sheet.scores[f"{rule.id}.{name}"] = _middle(
            rule, [Score(grade["metrics"][name], grade["evidence"]) for grade in grades if name in grade["metrics"]]
        )
    late = [grade for grade in grades if grade["state"] == "timed_out"]
    sheet.timed_out |= bool(late)
    if late and (late == grades or rule.severity == "forbidden"):
        _skip(rule, late[0]["evidence"], sheet)
        return
    values = []
    for grade in grades:
        main = _main_key(rule, grade["metrics"])
        if grade["state"] == "timed_out":
            values.append(Score(0, grade["evidence"]))
        elif main in grade["metrics"]:
            values.append(Score(grade["metrics"][main], grade["evidence"]))
        else:
            names = ", ".join(grade["metrics"])
            hint = f"set `main_metric` in the matrix to one of {names}"
            sheet.absent[rule.id], sheet.lacks_metric = hint if names else "it gave no metric", True
            return
    _enter(rule, _middle(rule, values), sheet)


def _middle(rule: Rule, scores: list[Score]) -> Score:
    """The mean or median, with the evidence of the most typical repeat that agrees on pass or fail."""
    value = (statistics.median if rule.combine == "median" else statistics.fmean)([each.value for each in scores])
    typical = min(scores, key=lambda each: (rule.passes(each.value) != rule.passes(value), abs(each.value - value)))
    return Score(value, typical.evidence)


def _main_key(rule: Rule, metrics: Mapping[str, float]) -> str:
    if len(metrics) == 1:
        return next(iter(metrics))
    return rule.main if rule.main and REWARD not in metrics else REWARD


def _weighted_mean(rules: Sequence[Rule], sheet: Sheet) -> Score | None:
    weighted = [rule for rule in rules if rule.weighs and rule.id not in sheet.not_applicable]
    if not weighted or any(rule.id in sheet.absent for rule in weighted):
        return None
    earned = math.fsum(rule.weight * rule.credit(sheet.scores[rule.id].value) for rule in weighted)
    total = math.fsum(rule.weight for rule in weighted)
    short = [rule.id for rule in weighted if rule.id in sheet.failed]
    return Score(earned / total, f"{earned:g} of {total:g} points" + f"; short on {', '.join(short)}" * bool(short))


def _add_reward(rules: Sequence[Rule], sheet: Sheet) -> None:
    if any(sheet.is_open(rule.id) for rule in rules if rule.weighs or rule.fatal):
        return
    if fatal := [rule.id for rule in rules if rule.fatal and rule.id in sheet.failed]:
        sheet.scores[REWARD] = Score(0, f"{fatal[0]} failed, which is fatal")
    elif mean := _weighted_mean(rules, sheet):
        sheet.scores[REWARD] = mean
    else:
        sheet.absent[REWARD] = "no check with a weight applies"
