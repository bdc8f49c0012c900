"""An adaptive limit on one credential's calls."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

SHRINK, GROW = 2, 0.25
"""Calls in flight, for each sign of a limit and each success."""
STREAK = 3
"""So many refusals with no success between them are a sign of a limit, as is one that names a wait. Fewer may be
an overloaded provider's, which turns calls away at random however few are made."""


class Throttle:
    """No limit until the provider pushes back; then one that shrinks with refusals and grows with successes."""

    def __init__(self, announce: Callable[[float], None]) -> None:
        self.window, self._in_flight, self._streak = math.inf, 0, 0
        self._met_at = math.inf
        """Calls in flight when a limit last showed, until more than that prove to be allowed."""
        self._announce = announce
        self._held_until = -math.inf
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(succeeded=False)
            raise

    def leave(self, succeeded: bool) -> None:
        if succeeded:
            self.window, self._streak = self.window + GROW, 0
            self._met_at = self._met_at if self._in_flight <= self._met_at else math.inf
        self._in_flight -= 1
        self._admit()

    def refused(self, wait: float) -> None:
        """The provider refused one of this gateway's calls. The other gateways hear of a limit."""
        self._streak += 1
        if wait or self._streak >= STREAK or self._in_flight >= self._met_at:
            self._met_at = self._in_flight
            self._announce(wait)
            self.slow_down(wait)
            self.window = max(1, self.window - SHRINK)

    def slow_down(self, wait: float) -> None:
        """Let in no more calls than are in flight now, and none for `wait` seconds."""
        self.window, now = min(self.window, self._in_flight or math.inf), asyncio.get_running_loop().time()
        if now + wait > self._held_until:
            self._held_until = now + wait
            asyncio.get_running_loop().call_later(wait + 0.01, self._admit)

    def _admit(self) -> None:
        while self._waiting and self._in_flight < self.window and asyncio.get_running_loop().time() >= self._held_until:
            if not (turn := self._waiting.popleft()).done():
                self._in_flight += 1
                turn.set_result(None)
