"""The actors of a run: hiring and dismissing them, and the traffic to and from each."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError

from ...runner.cells.cell import Cell, Images
from ...runner.trials.work import TRANSCRIPT, is_work
from ...scoring.storage.files import Files
from ..actors import parcels
from ..actors.actor import TrialActor
from ..actors.messages import Order, Report, Terms
from ..actors.outbox import REPORT_BYTES
from .backlog import Job
from .sizing import Size, Sizing

SILENCE_SECONDS = 120
"""An actor that has not reported for this long counts as dead."""
MAX_FALSE_STARTS = 10


def nodes() -> list[Size]:
    alive = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Size(each.get("CPU", 0), each.get("memory", 0)) for each in alive]


class CannotStart(Exception):
    """Actors keep dying before their first report."""


@dataclass(eq=False)
class Post:
    """An actor, and what it has been given."""

    actor: Any
    free: Size
    node: str = ""
    is_ready: bool = False
    jobs: dict[str, Job] = field(default_factory=dict)
    taken: int = 0
    """Its jobs, with those that are still being entered in the books."""
    cells: set[str] = field(default_factory=set)
    outages: Mapping[str, str] = field(default_factory=dict)
    keeper: "asyncio.Task[None] | None" = None


class Crew:
    def __init__(self, terms: Terms, sizing: Sizing, images: Mapping[str, Images], files: Files) -> None:
        self.terms, self.sizing, self.images, self.files = terms, sizing, images, files
        self.posts: list[Post] = []
        self.lost: set[str] = set()
        """Attempts whose sandboxes may have been left behind."""
        self.error: BaseException | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._false_starts = self._size = 0

    def staff(self, trials: int, hear: Callable[[Post, Report | None], Awaitable[None]]) -> None:
        """Have enough actors for this many trials at once. Those that Ray cannot place yet tell its autoscaler.

        `hear` gets each report, and None when an actor is gone.
        """
        wanted, size = max(1, math.ceil(trials / self.sizing.per_actor - 1e-6)), self.sizing.actor
        out = [post.node for post in self.posts if post.outages and self.terms.is_remote]
        wanted, elsewhere = wanted + len(out), {"ray.io/node-id": f"!in({','.join(set(out))})"} if out else None
        for _ in range(wanted - len(self.posts)):
            cpus = math.ceil(size.cpus - 1e-6) if size.cpus > 1 else max(0.01, round(size.cpus, 4))
            actor = (
                ray.remote(TrialActor)
                .options(num_cpus=cpus, memory=int(size.memory), scheduling_strategy="SPREAD", label_selector=elsewhere)
                .remote()
            )
            self.posts.append(post := Post(actor, size))
            post.keeper = self._spawn(self._keep(post, hear))
        if self._size != len(self.posts):
            self._size = len(self.posts)
            self.tell("share", self._size)
        idle = sorted((post for post in self.posts if not post.taken), key=lambda post: post.is_ready)
        for post in idle[: max(0, len(self.posts) - wanted)]:
            self._spawn(self._dismiss(post))
            self.posts.remove(post)

    def seat(self, cell: Cell) -> Post | None:
        """Take room for a trial on the emptiest actor that has it."""
        need = self.sizing.trials[cell.id]
        fits = (
            post
            for post in self.posts
            if post.is_ready and cell.backend not in post.outages
            if post.free.cpus >= need.cpus - 1e-9 and post.free.memory >= need.memory - 1
        )
        if post := max(fits, key=lambda post: post.free, default=None):
            self.resize(post, cell, +1)
        return post

    def resize(self, post: Post, cell: Cell, trials: int) -> None:
        need = self.sizing.trials[cell.id]
        post.free = Size(post.free.cpus - trials * need.cpus, post.free.memory - trials * need.memory)
        post.taken += trials

    def start(self, post: Post, orders: list[Order]) -> None:
        cells = {
            cell.id: (cell, self.images[cell.id])
            for order in orders
            if (cell := post.jobs[order.attempt_id].cell).id not in post.cells
        }
        post.cells.update(cells)
        started = post.actor.start.remote([order for order in orders if not order.stored], cells)
        self._spawn(self._start_stored(post, started, [order for order in orders if order.stored]))

    def tell(self, method: str, *arguments: Any, but: Post | None = None) -> None:
        for post in self.posts:
            if post.is_ready and post is not but:
                getattr(post.actor, method).remote(*arguments)

    async def disband(self) -> None:
        posts, self.posts = self.posts, []
        await asyncio.gather(*map(self._dismiss, posts))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=SILENCE_SECONDS)

    async def _keep(self, post: Post, hear: Callable[[Post, Report | None], Awaitable[None]]) -> None:
        try:
            post.node = await post.actor.begin.remote(self.terms)
            post.actor.sweep.remote(self.lost, earlier_runs=not self.error and bool(self.posts))
            await post.actor.share.remote(len(self.posts) or 1)
            report, post.is_ready, self._false_starts = Report(), True, 0
            while True:
                post.outages = report.outages
                for name in report.wants:
                    self._spawn(self._send_parcel(post, name))
                if report.refusals:
                    self.tell("slow_down", report.refusals, but=post)
                await hear(post, report)
                report = await asyncio.wait_for(post.actor.report.remote(), SILENCE_SECONDS)
        except (RayError, TimeoutError) as error:
            self._false_starts += not post.is_ready
            if self._false_starts > MAX_FALSE_STARTS:
                raise CannotStart(f"actors cannot start; has every node got Quadrat? {str(error)[-500:]}") from None
        finally:
            post.is_ready = False
            self.lost.update(post.jobs)
            ray.kill(post.actor)
            try:
                await hear(post, None)
            finally:
                self.posts = [each for each in self.posts if each is not post]

    async def _dismiss(self, post: Post) -> None:
        with contextlib.suppress(RayError, TimeoutError):
            if post.is_ready and self.lost | set(post.jobs):
                await asyncio.wait_for(post.actor.sweep.remote(self.lost | set(post.jobs), False), SILENCE_SECONDS)
        ray.kill(post.actor)
        if post.keeper:
            post.keeper.cancel()

    async def _start_stored(self, post: Post, started: Awaitable[None], orders: list[Order]) -> None:
        with contextlib.suppress(RayError):  # its keeper finds out too
            await started
            for order in orders:
                home = f"artifacts/{order.attempt_id}/"
                names = [
                    path.removeprefix(home) for path in await asyncio.to_thread(self.files.sizes, home.rstrip("/"))
                ]
                for name in filter(is_work, names):
                    size = None if name == TRANSCRIPT else REPORT_BYTES
                    with await asyncio.to_thread(self.files.open, home + name) as file:
                        while data := await asyncio.to_thread(file.read, size):
                            await post.actor.receive_work.remote(order.attempt_id, name, data)
                await post.actor.start.remote([order], {})

    async def _send_parcel(self, post: Post, name: str) -> None:
        with contextlib.suppress(RayError):
            if path := await asyncio.to_thread(parcels.packed, name):
                with path.open("rb") as file:
                    while data := await asyncio.to_thread(file.read, REPORT_BYTES):
                        await post.actor.receive_parcel.remote(name, data)
            await post.actor.receive_parcel.remote(name, b"")

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self.error = self.error or (None if task.cancelled() else task.exception())

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task
