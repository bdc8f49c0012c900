"""Paying for a sandbox's time in advance, so that it counts against the budget like a model call."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from ...sandboxes.guest.frames import LEASE_SECONDS
from ...scoring.outcomes import Status
from ..gateway.session import Allowance, Trouble
from .ending import Ending

TERM_SECONDS = 60
DEPOSIT_SECONDS = LEASE_SECONDS + 30
"""For its release or, if its owner dies, the time until it ends by itself."""


@contextlib.asynccontextmanager
async def rented(allowance: Allowance, rate: float | None) -> AsyncIterator[None]:
    """The block is cut short if the next term cannot be paid. What was not used is given back at the end."""
    if not rate:
        yield
        return
    paid, reason = 0.0, "the budget cannot cover the sandbox's time"
    unpaid = Ending(Status.STOPPED, reason, trouble=Trouble("budget", reason))

    async def pay(seconds: float) -> bool:
        nonlocal paid
        if granted := await allowance.reserve(rate * seconds):
            allowance.settle(rate * seconds, rate * seconds)
            paid += seconds
        return granted

    async def keep_paying() -> None:
        while True:
            await asyncio.sleep(start + paid - DEPOSIT_SECONDS - TERM_SECONDS / 2 - time.monotonic())
            if not await pay(TERM_SECONDS / 2):
                return
            if allowance.is_hard and not term.expired():
                term.reschedule(start + paid - DEPOSIT_SECONDS)

    if not await pay(TERM_SECONDS + DEPOSIT_SECONDS):
        raise unpaid
    start, payer = time.monotonic(), asyncio.create_task(keep_paying())
    term = asyncio.timeout(TERM_SECONDS if allowance.is_hard else None)
    try:
        async with term:
            yield
    except TimeoutError:
        if term.expired():
            raise unpaid from None
        raise
    finally:
        payer.cancel()
        allowance.refund(rate * (paid - (time.monotonic() - start)))
