"""A race between arms that may be looked at after every trial. docs/statistics.md states the test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..outcomes import Status
from ..results import Results
from ..storage.catalog import fingerprint
from .intervals import ALPHA, Interval
from .samples import arm_name

_STAKE, _DECAY, _RAMP = 0.5, 6.0, 0.1  # the share of wealth staked, and its caps: over √trials, and times trials
_SPREAD = 0.7  # how much more is staked on several rivals, whose mean varies less than one
_NEAR = 0.75  # a rival is backed if its lead is at least this share of the largest


def shuffled(tasks: Iterable[str]) -> list[str]:
    """A fixed order that has nothing to do with the kind of task. A race should launch its tasks in it."""
    return sorted(tasks, key=fingerprint)


def always_valid(values: Sequence[float] | np.ndarray, alpha: float = ALPHA) -> Interval:
    """An interval for the mean of values in 0..1 that holds whenever they were cut off."""
    seen, counts = np.unique(values, return_counts=True)
    stakes = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])[:, None]

    def floor(seen: np.ndarray) -> float:
        """The largest mean against which betting on more has made 2 / alpha."""
        low, high = 0.0, float(seen @ counts / counts.sum())
        while high - low > 1e-6:
            middle = (low + high) / 2
            wealth = np.logaddexp.reduce(np.log1p(stakes * (seen / middle - 1)) @ counts) - np.log(len(stakes))
            low, high = (middle, high) if wealth >= np.log(2 / alpha) else (low, middle)
        return low

    return floor(seen), 1 - floor(1 - seen)


class Race:
    """Finds the arms that are not the best. The chance of ever naming a best arm is at most `alpha`.

    Results count in launch order, by trial number and then in the order of `tasks`, so that quick trials get no
    more say than slow ones. A step waits for every arm that is not beaten: give None where an arm has no such trial.
    """

    def __init__(self, arms: Sequence[str], tasks: Sequence[str], alpha: float = ALPHA) -> None:
        self.arms, self.tasks, self.alpha = list(arms), list(tasks), alpha
        self.beaten: dict[str, str] = {}
        """For each beaten arm, a sentence with its always-valid interval."""
        self.void: str | None = None
        """Why the race decides nothing. Its earlier decisions are withdrawn."""
        self._waiting: dict[tuple[int, str], dict[str, float | None]] = {}
        self._step = 0
        self._rewards: dict[str, list[float]] = {arm: [] for arm in self.arms}
        self._totals, self._counts = np.zeros(len(self.arms)), np.zeros(len(self.arms))
        self._wealth = np.ones(len(self.arms))

    @property
    def winner(self) -> str | None:
        """The last arm standing."""
        standing = [arm for arm in self.arms if arm not in self.beaten]
        return standing[0] if self.beaten and len(standing) == 1 else None

    def add(self, arm: str, task: str, trial: int, reward: float | None) -> None:
        """Take a result, in any order. None gives the trial up. Trials are numbered from 1."""
        if reward is not None and not 0 <= reward <= 1:
            self.void = f"no arm is stopped early: the test needs rewards from 0 to 1, and {task} gave {reward:g}"
            self.beaten = {}
        if self.void:
            return
        self._waiting.setdefault((trial, task), {})[arm] = reward
        while True:
            number, at = divmod(self._step, len(self.tasks))
            step = self._waiting.get(key := (number + 1, self.tasks[at]), {})
            if any(each not in step and each not in self.beaten for each in self.arms):
                return
            self._bet([None if each in self.beaten else step[each] for each in self.arms])
            del self._waiting[key]
            self._step += 1

    def _bet(self, step: list[float | None]) -> None:
        """Against each arm, back the rivals that led it before this step."""
        present = np.array([at for at, reward in enumerate(step) if reward is not None], int)
        rewards = np.array([step[at] for at in present], float)
        means = (self._totals[present] + 0.5) / (self._counts[present] + 1)
        if len(present) > 1:
            leads = means[None, :] - means[:, None] + 0.7 / np.sqrt(self._counts[present] + 1)
            np.fill_diagonal(leads, 0)
            backing = np.maximum(leads - _NEAR * leads.max(axis=1, keepdims=True), 0)
            backing /= np.maximum(backing.sum(axis=1, keepdims=True), 1e-12)
            gains = backing @ rewards - backing.sum(axis=1) * rewards
            trials = self._counts[present] + 1
            stakes = np.minimum(np.minimum(_STAKE, _RAMP * trials), _DECAY / np.sqrt(trials))
            self._wealth[present] *= 1 + gains * stakes * (1 + _SPREAD * (1 - (backing**2).sum(axis=1)))
        self._totals[present] += rewards
        self._counts[present] += 1
        for at, reward in zip(present, rewards, strict=True):
            self._rewards[self.arms[at]].append(reward)
        self._decide()

    def _decide(self) -> None:
        """An arm is beaten once every set of standing arms that holds it has a mean wealth of 1 / alpha."""
        standing = [at for at, arm in enumerate(self.arms) if arm not in self.beaten]
        surplus = self._wealth[standing] - 1 / self.alpha
        for at in np.array(standing)[surplus + np.minimum(surplus, 0).sum() >= 0]:
            if not self.winner:
                self.beaten[self.arms[at]] = self._sentence(self._rewards[self.arms[at]])

    def _sentence(self, rewards: list[float]) -> str:
        low, high = always_valid(rewards, self.alpha)
        return (
            f"beaten after {len(rewards)} trials, with a mean reward of {np.mean(rewards):.2f} "
            f"({1 - self.alpha:.0%} always-valid interval {low:.2f} to {high:.2f})"
        )


@dataclass(frozen=True)
class Standing:
    stopped: dict[str, str] = field(default_factory=dict)
    """Why each arm needs no more trials, by `arm_name`."""
    notes: list[str] = field(default_factory=list)


def standing(results: Results) -> Standing:
    """Replay the race from the stored trials, if the latest run was one."""
    run, cells = results.catalog.runs[-1], results.catalog.current
    if not run.get("until_decided"):
        return Standing()
    seats = {(arm_name(cell["labels"]), cell["task"]): cell for cell in cells.values()}
    arms, tasks = (list(dict.fromkeys(names)) for names in zip(*seats, strict=True))
    race = Race(arms, run.get("task_order") or tasks)
    attempts = results.rows("attempts", ["cell_id", "trial", "status"])
    last = {(row["cell_id"], row["trial"]): row["status"] for row in attempts}
    ended: dict[tuple[str, int], float | None] = {
        seat: None for seat, status in last.items() if status in (Status.FAILED, Status.LOST)
    }
    for row in results.rows("trials", ["cell_id", "trial", "reward"]):
        ended[row["cell_id"], row["trial"]] = row["reward"]
    for trial in range(1, max(cell["trials"] for cell in cells.values()) + 1):
        for task in race.tasks:
            for arm in arms:
                cell = seats.get((arm, task))
                if not cell or trial > cell["trials"]:
                    race.add(arm, task, trial, None)
                elif (cell["cell_id"], trial) in ended:
                    race.add(arm, task, trial, ended[cell["cell_id"], trial])
    stopped = race.beaten | ({race.winner: "it beat every other arm"} if race.winner else {})
    notes = [f"{arm} was stopped: {why}" for arm, why in stopped.items()]
    return Standing(stopped, [race.void] if race.void else notes)
