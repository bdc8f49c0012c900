"""An attempt's share of the budget, on its actor."""

import asyncio
from collections.abc import Callable

IDLE_SECONDS = 2


class Block:
    """An Allowance that reserves under a journalled ceiling, and goes to the ledger only to have that raised."""

    def __init__(self, ask: Callable[[float, float], None], is_hard: bool) -> None:
        self.is_hard = is_hard
        self._ask = ask
        self._ceiling = self._used = 0.0
        self._open = self._settled = 0
        self.is_closed = False
        self._asking = self._refused = False
        self._changed = asyncio.Event()

    async def reserve(self, usd: float) -> bool:
        while self._used + usd > self._ceiling + 1e-12:
            if self._refused and not self._open:
                return False
            if not (self._asking or self._refused):
                self._asking, self._ceiling = True, self._used
                self._ask(self._used, usd)
            self._changed.clear()
            await self._changed.wait()
        self._used += usd
        self._open += 1
        return True

    def settle(self, reserved: float, spent: float) -> None:
        self._used += spent - reserved
        self._open -= 1
        self._refused = False  # money has come back, so it is worth asking again
        self._changed.set()
        self._settled += 1
        asyncio.get_running_loop().call_later(IDLE_SECONDS, self._hand_back, self._settled)

    def _hand_back(self, settled: int) -> None:
        """While no call is made, the ceiling comes down, so that a crash leaves little unsettled."""
        if (
            settled == self._settled
            and not (self._open or self._asking or self.is_closed)
            and self._ceiling > self._used
        ):
            self._asking, self._ceiling = True, self._used
            self._ask(self._used, 0)

    def refund(self, usd: float) -> None:
        self._used -= usd

    def answer(self, ceiling: float | None) -> None:
        self._asking, self._refused = False, ceiling is None
        self._ceiling = self._ceiling if ceiling is None else ceiling
        self._changed.set()
