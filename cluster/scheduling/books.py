"""The coordinator's dealings with the results folder. Every method blocks, and they run in one thread."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from ...runner.cells.cell import Cell
from ...runner.cells.site import WORKER
from ...runner.checks.check import COMMANDS
from ...runner.trials.attempt import now
from ...runner.trials.ending import Ending
from ...runner.trials.work import PROCESS
from ...scoring.checks import TESTS, Grade, Rule, score
from ...scoring.outcomes import KEPT, Status
from ...scoring.results import Results
from ...scoring.storage.shard import Record, charged
from ...scoring.storage.store import Store
from ..actors.messages import Order, Report, Stored
from .backlog import Job, in_rounds


@dataclass(frozen=True)
class Closed:
    """An attempt that is no longer running."""

    ending: Ending | None
    charged: float
    """What it counts against the budget, this time round."""
    is_stored: bool
    """Its worker has finished and need not run again."""


class Books:
    def __init__(self, store: Store, run_id: str, is_race: bool) -> None:
        self.store, self.run_id, self._is_race = store, run_id, is_race
        self._open: dict[str, tuple[Cell, float]] = {}  # each running attempt's cell, and what it had cost before

    def jobs(self, cells: list[Cell], grading_only: bool) -> list[Job]:
        """What the folder lacks: grades first, then trials."""
        results, by_id = Results(self.store.files.location, repair=False), {cell.id: cell for cell in cells}
        due = {row["attempt_id"]: row["grading_due"] for row in results.rows("trials", ["attempt_id", "grading_due"])}
        to_grade, taken = [], set()
        for row in results.rows("attempts", ["attempt_id", "cell_id", "trial", "status", "excluded"]):
            name, cell = row["attempt_id"], by_id.get(row["cell_id"])
            if not cell or row["status"] not in KEPT or row["excluded"]:
                continue
            if name not in due and not self._is_stored(name, cell):
                self.store.append([self._discard(name, Ending(Status.LOST, "the launcher died"))])
                continue
            taken.add((cell.id, row["trial"]))
            to_grade += [Job(cell, row["trial"], name)] if due.get(name, True) else []
        return [*self._after_replay(to_grade), *(() if grading_only else in_rounds(cells, taken))]

    def _after_replay(self, jobs: list[Job]) -> Iterator[Job]:
        """Have each task's stored work wait until one unchanged check has given the same result on a copy."""
        by_task = defaultdict(list)
        for job in jobs:
            by_task[job.cell.task.name].append(job)
        for own in by_task.values():
            witnesses = ((*each, job) for job in own for each in self._replayable(job))
            if best := max(witnesses, key=lambda each: each[0], default=None):
                _, best[2].replay, first = best
                first.then = tuple(job for job in own if job is not first)
            yield from [best[2]] if best else own

    def _replayable(self, job: Job) -> Iterator[tuple[tuple[bool, ...], str]]:
        """Its unchanged commands. The best witness passed, on work that left something outside its archives."""
        name, rules = job.stored or "", {rule.hash: rule for rule in job.cell.rules if rule.kind in COMMANDS}
        if job.cell.judges:  # which costs money, and need not agree with itself
            return
        rules = {key: rule for key, rule in rules.items() if not _is_apart(rule, job.cell)}
        left_something = bool(self.store.rows(name)["attempts"][name].get("outside_archive"))
        for grade in self._grades(name):
            if (rule := rules.get(grade["check_hash"])) and rule.id == grade["check"] and grade["state"] == "graded":
                yield (any(grade["metrics"].values()), left_something, rule.kind == TESTS), rule.id

    def decided(self) -> set[str]:
        """In a run until decided, the cells whose arm needs no more trials, going by the published tables."""
        if not self._is_race:
            return set()
        from ...scoring.stats.samples import arm_name  # these load NumPy and SciPy
        from ...scoring.stats.sequential import standing

        stopped = standing(Results(self.store.files.location, repair=False)).stopped
        return {key for key, cell in self.store.catalog.current.items() if arm_name(cell["labels"]) in stopped}

    def begin(self, jobs: Iterable[Job]) -> list[Order]:
        orders, records = [], []
        for job in jobs:
            name, stored = job.stored or self.store.new_attempt_id(), None
            if job.stored:
                rows = self.store.rows(name)
                stored = Stored(self._grades(name), rows["attempts"][name].get("outside_archive"), job.replay)
            else:
                records.append(self._first_row(name, job))
            self._open[name] = job.cell, self._charged(name) if stored else 0.0
            orders.append(Order(name, job.cell.id, stored))
        self.store.append(records)
        return orders

    def fail(self, jobs: Iterable[Job], cause: str) -> None:
        """Record attempts that could not even start."""
        failed = {"status": Status.FAILED, "cause": cause, "sandbox_cost_usd": 0.0}
        rows = (self._first_row(self.store.new_attempt_id(), job)[1] for job in jobs)
        self.store.append([("attempts", row | failed) for row in rows])

    def allow(self, ceilings: dict[str, float | None]) -> None:
        """Journal what attempts may spend, before they hear of it."""
        self.store.append(
            ("attempts", {"attempt_id": name, "allowance_usd": self._open[name][1] + ceiling})
            for name, ceiling in ceilings.items()
            if ceiling is not None and name in self._open
        )

    def enter(self, report: Report) -> dict[str, Closed]:
        for part in report.parts:
            self.store.add_to_file(*part)
        settled = [("attempts", {"attempt_id": name, "allowance_usd": None}) for name in report.ended]
        self.store.append([*report.records, *settled])
        return self._close(report.ended)

    def write_off(self, names: Iterable[str], ending: Ending) -> dict[str, Closed]:
        """Close the attempts of an actor that is gone."""
        endings = {name: ending for name in names if name in self._open}
        for name in endings:
            self.store.write_off(name, ending.cause or "")
        return self._close(endings)

    def _close(self, endings: "dict[str, Ending | None] | dict[str, Ending]") -> dict[str, Closed]:
        closed, records = {}, []
        for name, ending in endings.items():
            cell, before = self._open.pop(name)
            closed[name] = Closed(ending, self._charged(name) - before, not ending or self._is_stored(name, cell))
            records += [self._discard(name, ending)] if ending and not closed[name].is_stored else []
        self.store.append(records)
        return closed

    def _first_row(self, name: str, job: Job) -> Record:
        row = {"attempt_id": name, "cell_id": job.cell.id, "trial": job.trial, "run_id": self.run_id}
        row |= {"sandbox_cost_usd": 0.0} if job.cell.rate == 0 else {}
        return "attempts", row | {"status": Status.RUNNING, "image_id": job.cell.image_ids[WORKER], "started_at": now()}

    def _discard(self, name: str, ending: Ending) -> Record:
        attempt, cause = self.store.rows(name)["attempts"][name], ending.cause
        if attempt["status"] in KEPT:
            cause = f"{cause}, before grading, and the archive lacks {attempt.get('outside_archive')}"
        return "attempts", {"attempt_id": name, "status": ending.status, "cause": cause, "ended_at": now()}

    def _is_stored(self, name: str, cell: Cell) -> bool:
        """Whether what is left of the grading can be done from the archive."""
        rows = self.store.rows(name)
        attempt = rows["attempts"][name]
        if attempt["status"] not in KEPT:
            return False
        if not attempt.get("outside_archive") or any(row.get("complete") for row in rows["gradings"].values()):
            return True
        if attempt["outside_archive"] != PROCESS:  # an archive or the transcript is missing
            return not score(cell.rules, self._grades(name)).due
        return all(
            rule.kind not in COMMANDS or _is_apart(rule, cell) for rule, _ in score(cell.rules, self._grades(name)).due
        )

    def _grades(self, name: str) -> list[Grade]:
        return cast(list[Grade], list(self.store.rows(name)["grades"].values()))

    def _charged(self, name: str) -> float:
        return charged(self.store.rows(name))


def _is_apart(rule: Rule, cell: Cell) -> bool:
    return rule.kind == TESTS and all(step.verifier_environment for step in cell.task.stages)
