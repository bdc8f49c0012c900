"""The budget: who may spend how much, and whether one more trial can be afforded."""

from collections.abc import Hashable
from dataclasses import dataclass

LEAD = 4
"""When money is short, a trial with no forecast is assumed to need this many times what it has used."""


@dataclass
class _Account:
    expected: float
    is_guess: bool
    ceiling: float = 0.0
    """The most that it may have spent."""
    used: float = 0.0

    @property
    def forecast(self) -> float:
        return max(self.expected, self.used)


class Ledger:
    """Each attempt has a ceiling, and the ceilings and what is spent never add up to more than the budget.

    An attempt that needs more first hands back what it has not used, so those that wait hold nothing idle.
    """

    def __init__(self, budget: float | None, spent: float) -> None:
        self.budget = float("inf") if budget is None else budget
        self.spent = spent
        """By attempts that have ended, with what is unsettled counted in full."""
        self._accounts: dict[Hashable, _Account] = {}
        self._waiting: dict[Hashable, float] = {}
        self._ceilings = self._forecast = 0.0

    def affords(self, expected: float, is_guess: bool, headroom: float = 0) -> bool:
        """Whether a trial of this cost can finish beside those in flight. With none, a guess is worth a try.

        `headroom` is what its last call will have to reserve.
        """
        left = self.budget - self.spent - headroom
        return not expected or left - self._forecast >= expected or (is_guess and not self._accounts and left > 0)

    def open(self, name: Hashable, expected: float, is_guess: bool = False) -> None:
        self._accounts[name] = _Account(expected, is_guess)
        self._forecast += expected

    def ask(self, name: Hashable, used: float, need: float) -> None:
        account = self._accounts[name]
        self._forecast -= account.forecast
        account.used = used
        self._forecast += account.forecast
        self._set_ceiling(account, used)
        self._waiting[name] = need

    def answers(self) -> dict[Hashable, float | None]:
        """New ceilings for those that wait, the furthest along first. None refuses one when no money can come back."""
        answers: dict[Hashable, float | None] = {}
        is_tight = self._waiting and self.budget - self.exposure < LEAD * self._forecast
        kept = self._kept_for_those_ahead() if is_tight else {}
        for name in sorted(self._waiting, key=lambda name: -self._accounts[name].used):
            account, need, free = self._accounts[name], self._waiting[name], self.budget - self.spent - self._ceilings
            if not need or need <= free - kept.get(name, 0):
                spare = min(
                    need / 4, max(0, free - need) / (4 * len(self._accounts))
                )  # saves asking again for the next call
                self._set_ceiling(account, account.ceiling + need + spare)
                answers[name] = account.ceiling
        if not answers and self._waiting and len(self._waiting) == len(self._accounts):
            answers = dict.fromkeys(self._waiting)
        for name in answers:
            del self._waiting[name]
        return answers

    @property
    def exposure(self) -> float:
        """The most that can have been spent."""
        return self.spent + self._ceilings

    def _kept_for_those_ahead(self) -> dict[Hashable, float]:
        """Trials with no forecast to go by may need much more. Were all to advance in step, none might finish."""
        kept, total = {}, 0.0
        for name, account in sorted(self._accounts.items(), key=lambda each: -each[1].used):
            kept[name] = total
            total += LEAD * account.used if account.is_guess else max(0, LEAD * (account.used - account.expected))
        return kept

    def close(self, name: Hashable, charged: float) -> None:
        account = self._accounts.pop(name)
        self._waiting.pop(name, None)
        self._set_ceiling(account, 0)
        self._forecast -= account.forecast
        self.spent += charged

    def _set_ceiling(self, account: _Account, ceiling: float) -> None:
        self._ceilings += ceiling - account.ceiling
        account.ceiling = ceiling
