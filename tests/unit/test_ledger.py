"""The ledger and the attempts' blocks, together."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st
from quadrat.cluster.actors.block import Block
from quadrat.cluster.scheduling.ledger import Ledger

CALL = st.tuples(st.floats(0.01, 2), st.floats(0, 1), st.integers(0, 5))  # worst case, share used, time taken
ATTEMPT = st.lists(st.lists(CALL, max_size=4), min_size=1, max_size=3)  # sessions that run side by side


@given(st.floats(0, 30), st.lists(ATTEMPT, max_size=6))
def test_spend_stays_under_the_budget_and_nobody_waits_for_ever(budget, attempts):
    ledger, blocks, exposure, refused = Ledger(budget, 0), {}, [], []

    async def session(block, calls, own):
        for worst, share, ticks in calls:
            if not await block.reserve(worst):
                return refused.append(worst + sum(exposure))
            exposure.append(worst)
            assert sum(exposure) <= budget + 1e-9
            for _ in range(ticks):
                await asyncio.sleep(0)
            exposure.append(worst * share - worst)
            own.append(worst * share)
            block.settle(worst, worst * share)
        return None

    async def attempt(name, sessions):
        own = []
        await asyncio.gather(*(session(blocks[name], calls, own) for calls in sessions))
        ledger.close(name, sum(own))

    async def simulate():
        for name in range(len(attempts)):
            ledger.open(name, 0.5)
            blocks[name] = Block(lambda used, need, name=name: ledger.ask(name, used, need), True)
        everything = asyncio.gather(*(attempt(name, sessions) for name, sessions in enumerate(attempts)))
        for _ in range(2000):
            await asyncio.sleep(0)
            for name, ceiling in ledger.answers().items():
                blocks[name].answer(ceiling)
            if everything.done():
                return everything.result()
        raise AssertionError("someone still waits")

    asyncio.run(simulate())
    assert abs(ledger.spent - sum(exposure)) < 1e-9
    if sum(worst for sessions in attempts for calls in sessions for worst, _, _ in calls) < budget:
        assert not refused


def test_a_trial_starts_only_if_those_in_flight_can_finish_too():
    ledger = Ledger(10, spent=3)
    ledger.open("first", 4)
    assert (ledger.affords(3, False), ledger.affords(3.5, False), ledger.affords(50, True)) == (True, False, False)
    ledger.close("first", 6)
    assert (ledger.affords(2, False), ledger.affords(50, True), ledger.affords(0, False)) == (False, True, True)
