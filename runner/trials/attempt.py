"""One try at a trial: its sandboxes, its sessions, and the records that it leaves."""

import asyncio
import contextlib
import dataclasses
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from ...sandboxes import Backend, Full, Sandbox, lease
from ...sandboxes.pacer import Pacer
from ...scoring.tables import Row
from ..cells.cell import Cell, Images
from ..cells.site import WORKER
from ..gateway.server import Gateway
from ..gateway.session import Allowance
from ..tasks.task import Task
from .rent import rented
from .scrub import Scrubber

FULL_SECONDS, SECOND_FULL_SECONDS = 6 * 3600, 300
"""How long an attempt waits for room in a full account, and how long if it holds a sandbox that others wait for."""


class Outlet(Protocol):
    """The way to the results folder. What goes in comes out in the same order."""

    def row(self, table: str, row: Row) -> None: ...

    def file(self, attempt_id: str, name: str, data: bytes, last: bool) -> None: ...

    async def drain(self) -> None:
        """Wait until there is room for more."""


def now() -> int:
    return time.time_ns() // 1_000_000


@dataclass
class Attempt:
    id: str
    run_id: str
    cell: Cell
    backend: Backend
    images: Images
    labels: Mapping[str, str]
    """For its sandboxes, so that they can be found if it dies."""
    gateway: Gateway
    allowance: Allowance
    outlet: Outlet
    pacer: Pacer
    handed_key: str = field(default="", repr=False)
    """A real key that the matrix hands to a harness."""
    step: Task = field(init=False)
    """What the worker is working on: the task, or one of its steps."""
    secrets: list[str] = field(init=False, repr=False)
    """They are taken out of all that is stored."""
    calls: dict[str, Row] | None = None
    """By id, while they are being kept."""
    _scrubbers: dict[str, Scrubber] = field(default_factory=dict)
    _held: int = 0
    _cost: float | None = 0.0

    def __post_init__(self) -> None:
        self.step, self.secrets = self.cell.task, list(filter(None, [self.handed_key, *self.cell.variables.secrets]))

    def bill(self, usd: float | None) -> None:
        """Add the cost of one of the worker's sandboxes."""
        self._cost = None if usd is None or self._cost is None else self._cost + usd
        self.record("attempts", sandbox_cost_usd=self._cost)

    def record(self, table: str, **columns: Any) -> None:
        for key in self.secrets:
            columns = {
                name: each.replace(key, "[key]") if isinstance(each, str) else each for name, each in columns.items()
            }
        if table == "calls" and self.calls is not None:
            self.calls[columns["call_id"]] = columns
        self.outlet.row(table, {"attempt_id": self.id, **columns})

    def save(self, name: str, data: bytes, last: bool = True) -> None:
        self.outlet.file(self.id, name, self._scrubbers.setdefault(name, Scrubber(self.secrets)).feed(data, last), last)

    @contextlib.asynccontextmanager
    async def sandbox(self, bill: Callable[[float | None], None], site: str = WORKER) -> AsyncIterator[Sandbox]:
        """A fresh sandbox at one of the cell's sites. `bill` gets its cost once it has been released."""
        per_second = self.cell.settings.sandbox.creations_per_second or self.backend.creations_per_second
        deadline, pause = time.monotonic() + (SECOND_FULL_SECONDS if self._held else FULL_SECONDS), 0.5
        while True:
            await self.pacer.wait(per_second)
            box = None
            try:
                async with self._lease(site, bill) as box:
                    yield box
                return
            except Full:
                if box or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(random.uniform(0.5, 1) * (pause := min(2 * pause, 30)))

    @contextlib.asynccontextmanager
    async def _lease(self, name: str, bill: Callable[[float | None], None]) -> AsyncIterator[Sandbox]:
        site = self.cell.sites[name]
        image = dataclasses.replace(self.images[name], **site.compose.overrides)
        async with rented(self.allowance, site.rate):
            rate, started, box = site.rate, time.monotonic(), None
            try:
                async with lease(self.backend, site.spec, image, self.labels, site.workdir, site.env) as box:
                    self._held += 1
                    yield box
            except Full:
                rate = rate if box else 0.0
                raise
            finally:
                self._held -= bool(box)
                bill(None if rate is None else rate * (time.monotonic() - started))
