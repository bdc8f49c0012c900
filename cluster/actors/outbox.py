"""An actor's next report, which is its attempts' Outlet."""

import asyncio
import contextlib

from ...scoring.tables import Row
from .messages import Report

REPORT_BYTES = 4 * 2**20
REPORT_SECONDS = 0.5


class Outbox:
    def __init__(self) -> None:
        self.report, self._size = Report(), 0
        self.urgent, self._taken = asyncio.Event(), asyncio.Event()

    def row(self, table: str, row: Row) -> None:
        self.report.records.append((table, row))

    def file(self, attempt_id: str, name: str, data: bytes, last: bool) -> None:
        self.report.parts.append((attempt_id, name, data, last))
        self._size += len(data)

    async def drain(self) -> None:
        while self._size > REPORT_BYTES:
            self.urgent.set()
            self._taken.clear()
            await self._taken.wait()

    async def take(self) -> Report:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.urgent.wait(), REPORT_SECONDS)
        report, self.report, self._size = self.report, Report(), 0
        self.urgent.clear()
        self._taken.set()
        return report
