"""The coordinator: it hands jobs to actors, enters their reports in the books, and decides what to try again."""

import asyncio
import contextlib
import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ...runner.trials.ending import Ending, Outage, Unfaithful
from ...scoring.errors import InputError
from ...scoring.outcomes import Status
from ..actors.messages import Report
from .backlog import Backlog, Job
from .books import Books, Closed
from .crew import CannotStart, Crew, Post
from .forecast import Forecast
from .ledger import Ledger
from .progress import Progress

PUBLISH_SECONDS = 1.5
STOP_SECONDS = 90
OUTAGE_SECONDS = 90
"""How long a run waits when no node's back end answers."""
QUOTA_PAUSE_SECONDS = 900
"""When a provider does not say when its usage limit resets."""
T = TypeVar("T")


class Coordinator:
    def __init__(
        self, books: Books, backlog: Backlog, ledger: Ledger, forecast: Forecast, crew: Crew, concurrency: int
    ) -> None:
        self.books, self.backlog, self.ledger, self.forecast, self.crew = books, backlog, ledger, forecast, crew
        self.concurrency = concurrency
        self._stopped: str | None = None
        self._shortfall: str | None = None
        self._thread, self._news = ThreadPoolExecutor(1, "quadrat-books"), asyncio.Event()
        self._running = self._failed = 0
        self._spent, self._cost_is_partial = 0.0, False
        self._began = self._last_healthy = time.monotonic()
        self._roomy_at = self._began
        self._pauses: dict[str, float] = {}

    async def run(self, on_progress: Callable[[Progress], None]) -> str | None:
        """Work until the backlog is empty, and return why not if the run had to end before. Cancelling stops it."""
        tasks = [asyncio.create_task(self._publish(on_progress)), asyncio.create_task(self._dispatch())]
        try:
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                self._stop("it was interrupted")
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED, timeout=STOP_SECONDS)
            for task in tasks:
                if task.done():
                    task.result()
        except (CannotStart, OSError, InputError) as error:
            self._stop(f"the results cannot be written: {error}" if isinstance(error, OSError) else str(error))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.crew.disband()
            self._thread.shutdown()
            on_progress(self._progress())
            self._post_status(self._stopped or self._shortfall or "", has_ended=True)
        return self._stopped or self._shortfall

    async def _dispatch(self) -> None:
        while self._running or (not self._stopped and self.backlog):
            self._news.clear()
            if self.crew.error:
                raise self.crew.error
            if self._stopped:
                self.crew.tell("stop")
            elif self.books.store.is_full:
                self._shortfall = "the disk with the results is full; make room"
                if not self._running:
                    return
            else:
                self.crew.staff(min(self.concurrency, self._running + self.backlog.ready), self._hear)
                await self._start_jobs()
            await self._answer_asks()
            self._watch_outages()
            if self._running or (not self._stopped and self.backlog):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), 1)

    async def _start_jobs(self) -> None:
        """Start as many as there is room for and the budget can see through."""
        seated: list[tuple[Job, Post]] = []
        is_cramped = False
        while self._running < self.concurrency and (job := self.backlog.peek()):
            expected, is_guess = self.forecast.of(job.cell)
            if not self.ledger.affords(expected, is_guess or bool(job.stored), self.forecast.headroom(job.cell)):
                if self._running:
                    break
                self.backlog.release(self.backlog.take())
                self._out_of_money(job, "the budget cannot cover another trial")
            elif post := self.crew.seat(job.cell):
                self.ledger.open(job, expected, is_guess)
                self._running += 1
                seated.append((self.backlog.take(), post))
            else:
                is_cramped = True
                break
        self._roomy_at = self._roomy_at if is_cramped else time.monotonic()
        by_post = defaultdict(list)
        orders = await self._in_books(self.books.begin, [job for job, _ in seated]) if seated else []
        for order, (job, post) in zip(orders, seated, strict=True):
            post.jobs[order.attempt_id] = job
            by_post[post].append(order)
        gone = [post for post in by_post if not post.is_ready]
        for post in by_post.keys() - gone:
            self.crew.start(post, by_post[post])
        for post in gone:
            await self._hear(post, None)

    async def _answer_asks(self) -> None:
        if answers := self.ledger.answers():
            by_post = {
                post: {name: answers[job] for name, job in post.jobs.items() if job in answers}
                for post in self.crew.posts
            }
            await self._in_books(self.books.allow, {name: usd for own in by_post.values() for name, usd in own.items()})
            for post, own in by_post.items():
                if own:
                    post.actor.answer.remote(own)

    def _watch_outages(self) -> None:
        ready = [post for post in self.crew.posts if post.is_ready]
        if self._running or not ready or not all(post.outages for post in ready):
            self._last_healthy = time.monotonic()
        elif time.monotonic() - self._last_healthy > OUTAGE_SECONDS:
            self._stop(next(iter(ready[0].outages.values())))

    async def _hear(self, post: Post, report: Report | None) -> None:
        if report is None:
            ending = (
                Ending(Status.STOPPED, "the run was stopped")
                if self._stopped
                else Ending(Status.LOST, "its actor died")
            )
            closed = await self._in_books(self.books.write_off, list(post.jobs), ending)
        else:
            has_news = report.parts or report.records or report.ended
            closed = await self._in_books(self.books.enter, report) if has_news else {}
            for table, row in report.records:
                cost = row.get("cost_usd" if table == "calls" else "sandbox_cost_usd", 0)
                self._spent, self._cost_is_partial = self._spent + (cost or 0), self._cost_is_partial or cost is None
            for name, used, need in report.asks:
                self.forecast.add_reservation(post.jobs[name].cell, need)
                self.ledger.ask(post.jobs[name], used, need)
        for name, each in closed.items():
            job = post.jobs.pop(name)
            self._running -= 1
            self.crew.resize(post, job.cell, -1)
            self.backlog.release(job)
            self.ledger.close(job, each.charged)
            self._decide(job, name, each)
        self._news.set()

    def _decide(self, job: Job, attempt_id: str, closed: Closed) -> None:
        """Apply the outcome table to an attempt that has ended."""
        ending, was_stored, job.stored = closed.ending, job.stored, attempt_id if closed.is_stored else None
        trouble = ending and ending.trouble
        if not ending:
            self.backlog.finished(job)
            if not was_stored:
                self.forecast.add(job.cell, closed.charged)
        elif isinstance(ending, Unfaithful):
            self.backlog.refused[job.cell.task.name] = str(ending)
        elif ending.status != Status.STOPPED:
            self._failed += 1
            self.crew.lost.add(attempt_id)
            (self.backlog.lost if ending.status == Status.LOST or isinstance(ending, Outage) else self.backlog.failed)(
                job
            )
        elif trouble and trouble.kind == "budget":
            self._out_of_money(job, trouble.message)
        elif trouble and trouble.kind == "quota":
            if ending.credential not in self.backlog.paused:
                # A reset time that has passed says nothing, so then the pause grows each time.
                self._pauses[ending.credential] = least = min(
                    QUOTA_PAUSE_SECONDS, 4 * self._pauses.get(ending.credential, 5)
                )
                until = trouble.resets_at or time.time() + QUOTA_PAUSE_SECONDS
                self.backlog.paused[ending.credential] = until + 1 if until > time.time() else time.time() + least
            self.backlog.put_back(job)
        elif trouble:
            self._stop(f"{ending.credential} was refused: {trouble.message}")

    def _stop(self, reason: str) -> None:
        self._stopped = self._stopped or reason
        self._news.set()

    def _out_of_money(self, job: Job, reason: str) -> None:
        self.backlog.unaffordable(job)
        self._shortfall = f"{reason}; raise it from ${self.ledger.budget:,.2f} with --budget"

    async def _in_books(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def _publish(self, on_progress: Callable[[Progress], None]) -> None:
        judged = 0
        while True:
            await self._in_books(self._post_status, "", False, self._progress())
            for _ in range(6):
                on_progress(self._progress())
                await asyncio.sleep(PUBLISH_SECONDS / 6)
            await self._in_books(self.books.store.publish)
            if judged != (judged := self.backlog.done):
                self.backlog.decided = await self._in_books(self.books.decided)

    def _post_status(self, stopped: str, has_ended: bool, progress: Progress | None = None) -> None:
        budget = self.ledger.budget if math.isfinite(self.ledger.budget) else None
        status = {"run_id": self.books.run_id, "at": time.time(), "has_ended": has_ended, "stopped": stopped}
        status |= {"exposure_usd": self.ledger.exposure, "budget_usd": budget}
        self.books.store.set_status(status | {"progress": dataclasses.asdict(progress or self._progress())})

    def _progress(self) -> Progress:
        backlog, seconds, size = self.backlog, time.monotonic() - self._began, self.crew.sizing.actor
        notes = [
            f"{key} is paused until {time.strftime('%a %H:%M', time.localtime(at))}"
            for key, at in backlog.paused.items()
        ]
        notes += {f"waiting: {reason}" for post in self.crew.posts for reason in post.outages.values()}
        if time.monotonic() - self._roomy_at > 20 and not notes:
            memory = f" and {size.memory / 2**30:.2g} GB" if size.memory else ""
            notes = [f"more would run with room for another {size.cpus:.2g} CPUs{memory}"]
        note = "stopping" if self._stopped and self._running else "; ".join(notes)
        return Progress(
            backlog.total, backlog.done, self._running, self._failed, self._spent, self._cost_is_partial, seconds, note
        )
