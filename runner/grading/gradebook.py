"""An attempt's grades so far, and the records that grading leaves."""

import secrets
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import quote

from ...scoring.checks import REWARD, Grade, score
from ..checks.check import Check
from ..trials.attempt import Attempt, now
from .verdict import Verdict

TRIES = 2
"""How often a grader may break in one run before its check is left for the next."""


class Gradebook:
    def __init__(self, attempt: Attempt, earlier: Sequence[Grade]) -> None:
        self.attempt, self.grades = attempt, list(earlier)
        self.checks = {check.id: check for check in attempt.cell.checks}
        self.rules = {rule.id: rule for rule in attempt.cell.rules}
        self._due = score(attempt.cell.rules, self.grades).due
        self._tries: Counter[tuple[str, int]] = Counter()
        self._ids: dict[int, str] = {}
        self._costs: dict[int, float | None] = {}

    def due(self, kinds: Collection[str]) -> list[tuple[Check, int]]:
        """The checks of these kinds that can be graded now, each with the number of its repeat."""
        due = self._due
        return [(self.checks[rule.id], n) for rule, n in due if rule.kind in kinds and self._tries[rule.id, n] < TRIES]

    def latest(self, check: Check) -> Grade | None:
        """Its last grade, of whichever version."""
        return next((each for each in reversed(self.grades) if each["check"] == check.id and each["metrics"]), None)

    def value(self, check: Check, metrics: Mapping[str, float]) -> float | None:
        return metrics.get(REWARD, metrics.get(self.rules[check.id].main or next(iter(metrics), "")))

    def is_setback(self, check: Check, verdict: Verdict) -> bool:
        """Whether a verdict fails where the check's earlier version, if it had one, gave something else."""
        value, before = self.value(check, verdict.metrics), self.latest(check)
        failed = value is not None and not self.rules[check.id].passes(value)
        return failed and (not before or self.value(check, before["metrics"]) != value)

    def grading_id(self, repeat: int) -> str:
        """Each repeat is a pass of its own in `gradings`."""
        if repeat not in self._ids:
            self._ids[repeat] = secrets.token_hex(6)
            row = {"run_id": self.attempt.run_id, "repeat": repeat, "sandbox_cost_usd": 0.0, "started_at": now()}
            self.attempt.record("gradings", grading_id=self._ids[repeat], **row, in_place=False, complete=False)
        return self._ids[repeat]

    def bill(self, repeat: int, usd: float | None) -> None:
        before = self._costs.get(repeat, 0.0)
        self._costs[repeat] = None if usd is None or before is None else before + usd
        self.attempt.record("gradings", grading_id=self.grading_id(repeat), sandbox_cost_usd=self._costs[repeat])

    def file_name(self, check: Check) -> str:
        return quote(check.id, safe="")[:100]

    def add(self, check: Check, repeat: int, verdict: Verdict) -> None:
        self._tries[check.id, repeat] += 1
        grade = Grade(
            check=check.id,
            check_hash=self.rules[check.id].hash,
            repeat=repeat,
            state=verdict.state,
            metrics=verdict.metrics,
            evidence=" ".join(verdict.evidence.split())[:1000],
            grading_id=self.grading_id(repeat),
        )
        self.grades.append(grade)
        self._due = score(self.attempt.cell.rules, self.grades).due
        self.attempt.record("grades", grade_id=(grade_id := secrets.token_hex(6)), **grade)
        if verdict.log.strip():
            self.attempt.save(f"grading/{self.file_name(check)}-{grade_id}.log", verdict.log.encode(errors="replace"))

    def close(self) -> None:
        for grading_id in list(self._ids.values()) or [self.grading_id(0)]:
            self.attempt.record("gradings", grading_id=grading_id, complete=True, ended_at=now())
