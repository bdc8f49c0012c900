"""The throttle against modelled providers, on a clock that skips every wait."""

import asyncio
import random

import pytest
from quadrat.runner.gateway.throttle import Throttle

AGENTS, CALLS = 100, 20


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self.now, self._selector.select = 0.0, self.skip

    def skip(self, seconds):
        self.now += seconds + 1e-7
        return []

    def time(self):
        return self.now


def on_skipping_clock(work):
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        return runner.run(work), runner.get_loop().time()


def work_against(refuses, latency):
    """The share of tries that were refused, and the time taken in units of one agent's time with no limit."""
    throttle, chance, busy, tries = Throttle(lambda wait: None), random.Random(1), set(), []

    async def try_once(agent):
        await throttle.enter()
        await asyncio.sleep(latency / 50)
        tries.append(is_refused := refuses(len(busy), asyncio.get_running_loop().time() / latency, chance))
        if is_refused:
            throttle.refused(0)
        else:
            busy.add(agent)
            await asyncio.sleep(latency * chance.uniform(0.5, 1.5))
            busy.remove(agent)
        throttle.leave(succeeded=not is_refused)
        return not is_refused

    async def work(agent):
        for _ in range(CALLS):
            while not await try_once(agent):
                await asyncio.sleep(latency / 2)

    async def everyone():
        await asyncio.gather(*map(work, range(AGENTS)))

    _, seconds = on_skipping_clock(everyone())
    return sum(tries) / len(tries), seconds / latency / CALLS


@pytest.mark.parametrize("latency", [0.1, 10])
@pytest.mark.parametrize("capacity", [3, 25])
def test_a_limit_is_used_fully_and_seldom_met(capacity, latency):
    refused, time = work_against(lambda busy, *_: busy >= capacity, latency)
    assert 0 < refused < 0.2
    assert time < 1.3 * AGENTS / capacity


@pytest.mark.parametrize("share", [0.05, 0.15, 0.25])
def test_refusals_at_random_cost_little_time(share):
    refused, time = work_against(lambda busy, now, chance: chance.random() < share, latency=10)
    assert refused == pytest.approx(share, abs=0.03)
    assert time < 1.45 + share  # each refusal has a pause of its own


def test_the_window_opens_again_after_an_outage():
    refused, time = work_against(lambda busy, now, chance: 2 < now < 4, latency=10)
    assert refused > 0
    assert time < 2.5


def test_a_refusal_elsewhere_holds_calls_for_its_wait_and_stops_their_growth():
    async def third_and_fourth_call():
        throttle, loop = Throttle(lambda wait: None), asyncio.get_running_loop()
        await asyncio.gather(throttle.enter(), throttle.enter())
        throttle.slow_down(30)
        throttle.leave(succeeded=False)
        await throttle.enter()
        third = loop.time()
        loop.call_later(5, throttle.leave, False)
        await throttle.enter()
        return third, loop.time()

    assert on_skipping_clock(third_and_fourth_call())[0] == pytest.approx((30, 35), abs=0.1)
