"""The Parquet tables of a results folder, and the manifest that says what they were derived from."""

import functools
import hashlib
import json
import re
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..tables import SHARDED, Row, schema
from . import journal
from .catalog import Catalog, fingerprint
from .files import Files
from .reducer import cell_table
from .shard import Shard

FIRST_SHARD = "00000"
MANIFEST, CELLS = "journal/published.json", "cells.parquet"
_SCORE = ["cell_id", "metric", "value"]


def _parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue()


class Publisher:
    def __init__(self, files: Files, catalog: Catalog) -> None:
        self.files, self.catalog = files, catalog
        self.manifest: dict[str, Row] = {}
        """For each shard, what it was last published from."""
        self.cells_are_due = False
        self._fresh: list[str] = []
        self._scores: dict[str, pa.Table] = {}

    def survey(self) -> set[str]:
        """Read the manifest, and return the shards whose tables no longer match it."""
        try:
            published = self.files.read_json(MANIFEST)
            self.manifest = published["shards"]
            self.cells_are_due = published["cells"] != hashlib.sha256(self.files.read(CELLS)).hexdigest()
        except (FileNotFoundError, InputError, KeyError):
            self.cells_are_due = bool(self.catalog.runs)
        names = journal.listing(self.files)
        sizes = {name: size for each in self.files.each(self.files.sizes, SHARDED) for name, size in each.items()}
        tabled = {PurePosixPath(name).stem for name in sizes if re.fullmatch(r"attempts/\d+\.parquet", name)}

        def is_fresh(shard: str) -> bool:
            entry = self.manifest.get(shard, {})
            return (
                (entry.get("files"), entry.get("stamp")) == (fingerprint(names[shard]), self.catalog.stamp)
                and not entry["open"]
                and entry["sizes"].items() <= sizes.items()
            )

        shards = {*names, *self.manifest, *tabled, *([FIRST_SHARD] if self.catalog.runs else [])}
        self._fresh = sorted(filter(is_fresh, shards))
        return shards.difference(self._fresh)

    def require_journal(self, name: str, shard: Shard) -> None:
        """Tables copied without their journal are all that is left, so they must not be derived anew."""
        try:
            published = self.files.read_table(f"attempts/{name}.parquet", ["attempt_id"])["attempt_id"].to_pylist()
        except (OSError, pa.ArrowInvalid):
            published = []
        reached = tuple(self.manifest.get(name, {}).get("position", ()))
        if journal.position(shard.files) < reached or set(published) - shard.attempts.keys():
            raise InputError(f"{self.files.location}: files are missing from {journal.FOLDER}/{name}")
        if not self.catalog.runs:
            raise InputError(f"{self.files.location}: files are missing from runs/")

    @functools.cached_property
    def seats(self) -> dict[tuple[str, int], str]:
        """For a cell's id and a trial's number, the attempt that last stood for it."""
        columns = ["cell_id", "trial", "attempt_id", "excluded"]
        paths = [f"{table}/{name}.parquet" for name in self._fresh for table in ("trials", "history/trials")]
        return {
            (cell_id, trial): attempt_id
            for table in self.files.each(lambda path: self.files.read_table(path, columns), paths)
            for cell_id, trial, attempt_id, excluded in zip(*table.to_pydict().values(), strict=True)
            if excluded is None
        }

    def write_shards(self, shards: dict[str, Shard]) -> None:
        """Replace those of the shards' files whose rows have changed."""
        self.cells_are_due, stamp = True, self.catalog.stamp

        def write(change: tuple[str, str, list[Row]]) -> None:
            name, table, rows = change
            shards[name].published.pop(table, None)
            content = pa.Table.from_pylist(rows, schema(table, self.catalog.axes_of(table)))
            self.files.replace(f"{table}/{name}.parquet", data := _parquet(content))
            shards[name].published[table] = rows, data.size
            if table == "scores":
                self._scores[name] = content.select(_SCORE)

        changes = [
            (name, table, rows)
            for name, shard in shards.items()
            for table, rows in shard.tables(self.catalog).items()
            if table not in shard.published or shard.published[table][0] != rows
        ]
        self.files.each(write, changes)
        for name, shard in shards.items():
            self.manifest[name] = {
                "files": fingerprint(sorted(shard.files)),
                "position": journal.position(shard.files),
                "stamp": stamp,
                "open": shard.is_open,
                "sizes": {f"{table}/{name}.parquet": shard.published[table][1] for table in SHARDED},
            }

    def write_cells(self) -> None:
        """Write `cells.parquet` and then the manifest, if a shard has changed."""
        if not self.cells_are_due:
            return
        unread = list(self.manifest.keys() - self._scores.keys())
        tables = self.files.each(lambda name: self.files.read_table(f"scores/{name}.parquet", _SCORE), unread)
        self._scores.update(zip(unread, tables, strict=True))
        # A fixed order gives the same mean to the last bit, however the shards were published.
        scores = pa.concat_tables(self._scores[name] for name in sorted(self._scores))
        self.files.replace(CELLS, data := _parquet(cell_table(scores, self.catalog)), durable=True)
        published = {"shards": self.manifest, "cells": hashlib.sha256(data.to_pybytes()).hexdigest()}
        self.files.replace(MANIFEST, json.dumps(published, sort_keys=True).encode(), durable=True)
        self.cells_are_due = False
