"""The Ray actor: it runs many attempts at once, and reports on them in one ordered stream."""

import asyncio
import gc
import importlib.metadata
import os
import time
from collections import defaultdict
from collections.abc import Collection

import ray

from ...runner.cells.cell import Cell, Images
from ...runner.gateway.server import Gateway
from ...runner.gateway.session import Trouble
from ...runner.trials.attempt import Attempt
from ...runner.trials.ending import Ending, Outage
from ...runner.trials.trial import explain, grade_stored, run_trial
from ...runner.trials.work import TRANSCRIPT, TURNS, Work
from ...sandboxes import Refused, SandboxError
from ...sandboxes.pacer import Pacer
from ...scoring import transcript
from ...scoring.outcomes import Status
from ..ownership import ATTEMPT, sweep
from .block import Block
from .messages import Order, Report, Terms
from .node import Node
from .outbox import Outbox
from .parcels import Mailbox

BRIEF_SECONDS = 3
"""Attempts this short are reported a few at a time, since a report is a large part of their cost."""


class TrialActor:
    async def begin(self, terms: Terms) -> str:
        """Returns its node's id."""
        if (version := importlib.metadata.version("quadrat")) != terms.version:
            raise RuntimeError(f"a node has Quadrat {version}, and the launcher has {terms.version}")
        if home := os.environ.pop("QUADRAT_HOME", None):
            os.environ["HOME"] = home
        os.environ.update(terms.variables)
        gc.freeze()  # with thousands of trials alive, default collections take a third of the time
        gc.set_threshold(50_000, 20, 20)
        self.terms, self.outbox, self.node = terms, Outbox(), Node(Mailbox(self._want))
        self.gateway = Gateway(terms.credentials, self._on_refusal)
        self.cells: dict[str, tuple[Cell, Images]] = {}
        self.running: dict[str, tuple[asyncio.Task[None], Block]] = {}
        self.received: dict[str, Work] = defaultdict(Work)
        self.pacers = {name: Pacer() for name in terms.backends}
        await self.gateway.start()
        return ray.get_runtime_context().get_node_id()

    async def sweep(self, dead_attempts: Collection[str], earlier_runs: bool) -> None:
        """End the sandboxes, as seen from this node, of attempts that were lost and of the folder's earlier runs."""
        for name in self.terms.backends:
            await sweep(self.node.backends[name], self.terms.labels, dead_attempts, earlier_runs)

    async def receive_work(self, attempt_id: str, name: str, data: bytes) -> None:
        """Take the next part of a stored archive, or a whole transcript."""
        if name == TRANSCRIPT:
            self.received[attempt_id].transcript = transcript.load(data)
        elif name == TURNS:
            self.received[attempt_id].turns += data
        else:
            self.received[attempt_id].add(name, data)

    async def receive_parcel(self, name: str, data: bytes) -> None:
        self.node.mailbox.receive(name, data)

    async def start(self, orders: list[Order], new_cells: dict[str, tuple[Cell, Images]]) -> None:
        self.cells |= new_cells
        for order in orders:
            self._start(order)

    async def report(self) -> Report:
        report = await self.outbox.take()
        report.outages = dict(self.node.outages)
        return report

    async def answer(self, ceilings: dict[str, float | None]) -> None:
        for attempt_id in ceilings.keys() & self.running.keys():
            self.running[attempt_id][1].answer(ceilings[attempt_id])

    async def slow_down(self, refusals: dict[str, float]) -> None:
        for credential, wait in refusals.items():
            self.gateway.throttle(credential).slow_down(wait)

    async def share(self, actors: int) -> None:
        for pacer in self.pacers.values():
            pacer.share = 1 / actors

    async def stop(self) -> None:
        for task, _ in self.running.values():
            if not task.cancelling():
                task.cancel()

    def _want(self, parcel: str) -> None:
        self.outbox.report.wants.append(parcel)
        self.outbox.urgent.set()

    def _on_refusal(self, credential: str, wait: float) -> None:
        self.outbox.report.refusals[credential] = wait
        self.outbox.urgent.set()

    def _start(self, order: Order) -> None:
        name = order.attempt_id

        def ask(used: float, need: float) -> None:
            self.outbox.report.asks.append((name, used, need))
            self.outbox.urgent.set()

        def ended(task: asyncio.Task[None]) -> None:
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            self.outbox.report.ended[name] = explain(error) if error else None
            self.running.pop(name)[1].is_closed = True
            if time.monotonic() - began > BRIEF_SECONDS or len(self.outbox.report.ended) > len(self.running) / 2:
                self.outbox.urgent.set()

        block, began = Block(ask, self.terms.is_budgeted), time.monotonic()
        self.running[name] = asyncio.create_task(self._attempt(order, block)), block
        self.running[name][0].add_done_callback(ended)

    async def _attempt(self, order: Order, block: Block) -> None:
        terms, name, (cell, images) = self.terms, order.attempt_id, self.cells[order.cell_id]
        key = next((terms.credentials[own].strip() for agent in cell.agents if (own := agent.kind.own_key)), "")
        backend, labels = self.node.backends[cell.backend], {**terms.labels, ATTEMPT: name}
        try:
            if terms.is_remote:
                images = await self.node.furnish(cell, images, for_grading=bool(order.stored))
            attempt = Attempt(
                name,
                terms.run_id,
                cell,
                backend,
                images,
                labels,
                self.gateway,
                block,
                self.outbox,
                self.pacers[cell.backend],
                key,
            )
            if order.stored:
                work = self.received.pop(name, None) or Work()
                work.outside = order.stored.outside_archive
                await grade_stored(attempt, work, order.stored.grades, order.stored.replay)
            else:
                await run_trial(attempt)
        except Refused as error:
            raise Ending.of(Trouble("credential", str(error)), f"the {cell.backend} account") from None
        except SandboxError as error:
            is_out = await self.node.is_out(cell.backend)
            raise (Outage if is_out else Ending)(Status.FAILED, str(error)) from None
