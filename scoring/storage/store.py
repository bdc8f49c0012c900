"""The one writer of a results folder: a journal that is the truth, and the Parquet derived from it.

Attempts are dealt into shards in order of launch, and an attempt's id starts with its shard. A shard has a
folder of immutable journal files and one file in each table, which is replaced whole.
"""

import contextlib
import json
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from ..errors import InputError
from ..outcomes import Status
from ..tables import FORMAT, KEYS, Row, schema
from . import journal
from .artifacts import Artifacts
from .catalog import Catalog
from .files import Files
from .journal import encode
from .lock import Busy, Usurped, acquire, has_writer
from .publisher import FIRST_SHARD, Publisher
from .reserve import Reserve, is_no_space
from .shard import Record, Shard

__all__ = ["Busy", "Store", "Usurped", "has_writer", "shard_of"]

ATTEMPTS_PER_SHARD = 250
SHARDS_IN_MEMORY = 16  # besides those with work in flight
MAX_FILES_OPEN, MAX_FILES_CLOSED = 256, 8  # in a shard's journal, before it is compacted
_ROW_TYPES = {table: pa.struct(schema(table)) for table in KEYS}


def shard_of(attempt_id: str) -> str:
    return attempt_id.partition("-")[0]


def _by_shard(records: Iterable[Record]) -> dict[str, list[Record]]:
    batches = defaultdict(list)
    for record in records:
        batches[shard_of(record[1]["attempt_id"])].append(record)
    return batches


class Store:
    """Opening takes the folder's lock, writes off what a dead launcher left open and repairs the tables.

    Apart from `is_full` and `set_status`, it is not safe for use from two threads at once.
    """

    def __init__(self, location: str | os.PathLike[str], wait: float = 3, repairing: bool = False) -> None:
        self.files = Files(location)
        self._lock = acquire(self.files, wait, repairing)
        self._reserve = Reserve(self.files)
        self._artifacts = Artifacts(self.files, self._reserve)
        self._sweeper = ThreadPoolExecutor(1 if self.files.is_local else 16, "quadrat-sweep")
        try:
            with self._needing_room():
                self._reserve.release()  # a dead launcher's
                self._repair()
            last = max(self._publisher.manifest, default=FIRST_SHARD)
            taken = min(len(self._shard(last).attempts), ATTEMPTS_PER_SHARD)
        except BaseException:
            self._lock.release()
            raise
        self._launched = int(last) * ATTEMPTS_PER_SHARD + taken

    @property
    def is_full(self) -> bool:
        """The disk has filled up. Trials in flight are still journalled, but no more should start."""
        return self._reserve.is_full

    def begin_run(self, run: Row, cells: list[Row], current: list[str]) -> None:
        """Record a launch. Cells that are not `current` move to history."""
        changed = [cell for cell in json.loads(encode(cells)) if self.catalog.cells.get(cell["cell_id"]) != cell]
        run = {"format": FORMAT, **run, "current": current, "cells": changed}
        self._lock.check()
        with self._needing_room():
            self.files.replace(f"runs/{len(self.catalog.runs):05d}-{run['run_id']}.json", encode(run), durable=True)
            self.catalog.add(run)
            manifest = self._publisher.manifest
            self._dirty |= {name for name, entry in manifest.items() if entry["stamp"] != self.catalog.stamp}
            if not manifest:
                self._dirty.add(FIRST_SHARD)  # so that every table can be queried from the start
            self._publish()
            self._reserve.fill()

    def new_attempt_id(self) -> str:
        self._launched += 1
        return f"{(self._launched - 1) // ATTEMPTS_PER_SHARD:05d}-{secrets.token_hex(5)}"

    def append(self, records: Iterable[Record]) -> None:
        """Store records for good, after their attempts' whole files. If one does not fit its table, write none.

        A launcher that was taken over journals only what it spent, and raises Usurped.
        """
        if not (clean := json.loads(encode(list(records)))):
            return
        for table in {table for table, _ in clean}:  # in the journal, a misfit would break every later repair
            rows = [row for home, row in clean if home == table]
            if not all(row.get(KEYS[table]) and row.get("attempt_id") for row in rows):
                raise ValueError(f"a record for {table} lacks its key")
            pa.array(rows, _ROW_TYPES[table])
        for attempt_id, lack in self._artifacts.settle({row["attempt_id"] for _, row in clean}).items():
            clean.append(("attempts", {"attempt_id": attempt_id, "outside_archive": lack}))
        try:
            self._lock.check()
            with self._needing_room():
                self._journal(_by_shard(clean))
            self._lock.check()
        except Usurped:
            for name, batch in _by_shard(journal.spending(clean)).items():
                self.files.replace(f"{journal.FOLDER}/{name}/{journal.late_name()}", journal.content(batch))
            raise

    def rows(self, attempt_id: str) -> dict[str, dict[str, Row]]:
        """An attempt's rows in each journalled table, by key."""
        return self._shard(shard_of(attempt_id)).rows(attempt_id)

    def write_off(self, attempt_id: str, cause: str) -> None:
        self._artifacts.cut(attempt_id)
        self.append(self._shard(shard_of(attempt_id)).write_off(attempt_id, cause))

    def add_to_file(self, attempt_id: str, name: str, data: bytes, last: bool) -> None:
        """Write the next part of a transcript, archive or log. One that does not fit on the disk is dropped."""
        self._artifacts.add(attempt_id, name, data, last)

    def set_status(self, status: Row) -> None:
        """Replace `status.json`, if that can be done."""
        with contextlib.suppress(Exception):
            self._lock.check()
            self.files.replace("status.json", encode(status))

    def publish(self) -> None:
        """Bring the tables up to date. On a full disk they wait until there is room."""
        try:
            self._publish()
        except OSError as error:
            if not is_no_space(error):
                raise
            self._reserve.is_full = True

    def close(self) -> None:
        try:
            self._artifacts.close()
            self._reserve.release()
            self.publish()
            if self._lock.took_over:  # the launcher before may have woken up and written
                self._repair()
        finally:
            self._sweeper.shutdown()
            self._lock.release()

    @contextlib.contextmanager
    def _needing_room(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not is_no_space(error):
                raise
            self._reserve.is_full = True
            raise InputError(f"{self.files.location}: the disk is full; make room and run again") from error

    def _repair(self) -> None:
        self._shards: dict[str, Shard] = {}
        self.catalog = Catalog.read(self.files)
        self._publisher = Publisher(self.files, self.catalog)
        self._dirty = self._publisher.survey()
        for name in sorted(self._dirty):
            shard = self._shard(name)
            self._publisher.require_journal(name, shard)
            self.append([each for key in shard.attempts for each in shard.write_off(key, "the launcher died")])
            if len(self._shards) > 4 * SHARDS_IN_MEMORY:  # a whole folder may be stale
                del self._shards[name]
        self._publish()

    def _journal(self, batches: dict[str, list[Record]]) -> None:
        self._dirty |= batches.keys()
        shards = {name: self._shard(name) for name in batches}

        def write(name: str) -> None:
            file = journal.next_name(shards[name].files, self._lock.epoch)
            self._reserve.write(f"{journal.FOLDER}/{name}/{file}", journal.content(batches[name]))
            shards[name].files.append(file)
            shards[name].apply(batches[name])

        self.files.each(write, batches)

    def _publish(self) -> None:
        self._lock.check()
        names = sorted(self._dirty)
        for start in range(0, len(names), SHARDS_IN_MEMORY):
            shards = {name: self._shard(name) for name in names[start : start + SHARDS_IN_MEMORY]}
            self.append(self._duplicates(shards.values()))
            if not self.is_full:
                self.files.each(lambda pair: self._compact(*pair), shards.items())
            self._lock.check()
            self._publisher.write_shards(shards)
            self._dirty -= shards.keys()
        self._lock.check()
        self._publisher.write_cells()

    def _duplicates(self, shards: Iterable[Shard]) -> list[Record]:
        """The records that discard each attempt whose trial another one already stands for."""
        records: list[Record] = []
        for shard in shards:
            for attempt_id in shard.attempts:
                if not (seat := shard.seat(attempt_id)):
                    continue
                holder = self._publisher.seats.setdefault(seat, attempt_id)
                if holder != attempt_id and self._shard(shard_of(holder)).seat(holder) == seat:
                    change = {"status": Status.LOST, "cause": f"attempt {holder} already stands for this trial"}
                    records.append(("attempts", {"attempt_id": attempt_id, **change}))
                else:
                    self._publisher.seats[seat] = attempt_id
        return records

    def _compact(self, name: str, shard: Shard) -> None:
        is_closed = len(shard.attempts) >= ATTEMPTS_PER_SHARD and not shard.is_open
        if len(shard.files) > (MAX_FILES_CLOSED if is_closed else MAX_FILES_OPEN):
            folder, file = (
                f"{journal.FOLDER}/{name}",
                journal.next_name(shard.files, self._lock.epoch, journal.SNAPSHOT),
            )
            self.files.replace(f"{folder}/{file}", journal.content(shard.records()), durable=True)
            covered, shard.files = shard.files, [file]
            for old in covered:
                self._sweeper.submit(self.files.discard, f"{folder}/{old}")

    def _shard(self, name: str) -> Shard:
        if not (shard := self._shards.pop(name, None)):
            shard = journal.load(self.files, name)
            idle = [key for key, each in self._shards.items() if key not in self._dirty and not each.is_open]
            for key in idle[:-SHARDS_IN_MEMORY]:
                del self._shards[key]
        self._shards[name] = shard  # the most recently used comes last
        return shard
