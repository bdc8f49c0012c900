"""Reading a results folder."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from .errors import InputError
from .storage.catalog import Catalog
from .storage.files import Files
from .storage.publisher import CELLS, Publisher
from .storage.store import Busy, Store, has_writer, shard_of
from .tables import Row, schema

Location = str | os.PathLike[str]


class Results:
    """A results folder, also while a run is writing to it. Tables that a crash left stale are repaired."""

    def __init__(self, location: Location, missing_ok: bool = False, repair: bool = True) -> None:
        self.files = Files(location)
        self.catalog = Catalog.read(self.files)
        if not self.catalog.runs and not missing_ok:
            raise InputError(f"{self.files.location}: no Quadrat results there; {_hint(self.files)}")
        self.warning: str | None = None
        """Why tables that may be stale could not be repaired."""
        if self.catalog.runs and repair:
            self._repair()

    def _repair(self) -> None:
        if has_writer(self.files.location):  # a live run keeps them fresh
            return
        publisher = Publisher(self.files, self.catalog)
        if publisher.survey() or publisher.cells_are_due:
            try:
                Store(self.files.location, wait=0, repairing=True).close()
            except Busy:
                if not has_writer(self.files.location):
                    self.warning = "the tables may be out of date: their writer is silent, or they are being repaired"
            except (InputError, OSError) as error:
                self.warning = f"the tables may be out of date and could not be repaired: {error}"

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """One of `trials`, `scores`, `cells`, `attempts`, `calls`, `gradings`, `grades` or `history/...`."""
        paths = [CELLS] * self.files.exists(CELLS) if name == "cells" else self.files.sizes(name)
        paths = [path for path in paths if path.endswith(".parquet")]
        parts = self.files.each(lambda path: self.files.read_table(path, columns), paths)
        empty = schema(name, self.catalog.axes_of(name)).empty_table()
        return pa.concat_tables(parts or [empty.select(columns or empty.column_names)], promote_options="default")

    def rows(self, name: str, columns: Sequence[str] | None = None) -> list[Row]:
        return self.table(name, columns).to_pylist()

    def attempt_rows(self, name: str, attempt_id: str) -> list[Row]:
        """One attempt's rows, from the one file that can hold them."""
        rows = self.files.read_table(f"{name}/{shard_of(attempt_id)}.parquet").to_pylist()
        return [row for row in rows if row["attempt_id"] == attempt_id]


def _hint(files: Files) -> str:
    here = Path(files.location).parent if os.path.isfile(files.location) else Path(files.location)
    near = [path.parent for below in ("*", "results/*", "*/results/*") for path in here.glob(f"{below}/cells.parquet")]
    return "give the folder that `run` wrote to" + f", such as {', '.join(map(str, near[:3]))}" * bool(near)


def reduce(location: Location) -> pa.Table:
    """The n, mean, min and max of every metric in every current cell, as in `cells.parquet`."""
    return Results(location).table("cells")
