"""What is left to do in a run, in which order, and what has to wait."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...runner.cells.cell import Cell
from ...scoring.outcomes import MAX_ATTEMPTS

HOPELESS_FAILURES = 6
"""A cell with this many failed attempts, and no finished trial in this run, is not tried again until it has one."""
MAX_LOSSES = 10
"""How often a trial's actor or engine may die under it. That says nothing of its cell."""


@dataclass(eq=False, slots=True)
class Job:
    cell: Cell
    trial: int
    stored: str | None = None
    """The attempt whose work only has to be graded."""
    replay: str | None = None
    """An unchanged check that has to give its earlier result first."""
    then: tuple["Job", ...] = ()
    """The task's other stored work, which waits for that."""
    failures: int = 0
    losses: int = 0


def in_rounds(cells: list[Cell], taken: set[tuple[str, int]]) -> Iterator[Job]:
    """Every cell's first trial, then every cell's second, so that a run cut short is balanced."""
    for trial in range(1, max(cell.trials for cell in cells) + 1):
        yield from (Job(cell, trial) for cell in cells if trial <= cell.trials and (cell.id, trial) not in taken)


def _claims(job: Job) -> list[str]:
    """The back end counts once for each sandbox that the trial may hold."""
    return [*job.cell.claims, *[job.cell.backend] * (job.cell.sandboxes - 1)]


class Backlog:
    """A job claims its cell, its back end, and its providers and credentials. It waits while one of them is closed."""

    def __init__(self, jobs: Iterable[Job], limits: Mapping[str, int]) -> None:
        self._jobs, self._limits = deque(jobs), limits
        self.total, self.done = sum(1 + len(job.then) for job in self._jobs), 0
        self.refused: dict[str, str] = {}
        """For each task whose stored work cannot be graded again, why not."""
        self.paused: dict[str, float] = {}
        """For each credential that has hit a usage limit, when to try it again."""
        self.decided: set[str] = set()
        """Cells whose arm needs no more trials."""
        self._held: dict[str, deque[Job]] = defaultdict(deque)
        self._claimed: Counter[str] = Counter()
        self._failures: dict[str, float] = defaultdict(int)
        self._last_round, self._source = math.inf, self._jobs

    def __bool__(self) -> bool:
        """Whether anything can still start, now or after a pause."""
        return bool(self.peek()) or any(jobs and not self._is_given_up(claim) for claim, jobs in self._held.items())

    @property
    def ready(self) -> int:
        """About how many jobs could start now."""
        return len(self._jobs) + sum(len(jobs) for claim, jobs in self._held.items() if not self._is_closed(claim))

    def peek(self) -> Job | None:
        """The next job that may start now."""
        self.paused = self.paused and {name: until for name, until in self.paused.items() if until > time.time()}
        for claim, jobs in [*self._held.items(), ("", self._jobs)]:
            while jobs and not self._is_closed(claim):
                if jobs[0].trial > self._last_round:
                    jobs.popleft()
                elif closed := next(filter(self._is_closed, jobs[0].cell.claims), None):
                    self._held[closed].append(jobs.popleft())
                else:
                    self._source = jobs
                    return jobs[0]
        return None

    def take(self) -> Job:
        """The job that `peek` has just shown."""
        self._claimed.update(_claims(self._source[0]))
        return self._source.popleft()

    def release(self, job: Job) -> None:
        self._claimed.subtract(_claims(job))

    def finished(self, job: Job) -> None:
        self.done += 1
        self._failures[job.cell.id] = -math.inf
        self._jobs.extendleft(reversed(job.then))

    def failed(self, job: Job) -> None:
        job.failures += 1
        self._failures[job.cell.id] += 1
        if job.failures < MAX_ATTEMPTS:
            self.put_back(job)

    def lost(self, job: Job) -> None:
        job.losses += 1
        if job.losses < MAX_LOSSES:
            self.put_back(job)

    def unaffordable(self, job: Job) -> None:
        """The other cells may finish this round, and then the run ends balanced."""
        self._last_round = min(self._last_round, job.trial)
        for claim, jobs in self._held.items():
            self._held[claim] = deque(each for each in jobs if each.trial <= self._last_round)

    def put_back(self, job: Job) -> None:
        self._jobs.appendleft(job)

    def _is_given_up(self, claim: str) -> bool:
        return self._failures.get(claim, 0) >= HOPELESS_FAILURES or claim in self.decided

    def _is_closed(self, claim: str) -> bool:
        return (
            claim in self.paused
            or self._claimed[claim] >= self._limits.get(claim, math.inf)
            or self._is_given_up(claim)
        )
