"""What a cell's worker took on average, worked out a column at a time."""

from collections import defaultdict
from typing import Any, NamedTuple

import pyarrow as pa

from .compute import pc
from .tables import TOKENS

COLUMNS = "cell_id", "limit_hit", "minutes", "cost_usd", *TOKENS, "minutes_by_part", "cost_by_part"


class Effort(NamedTuple):
    """As in `CellSummary`."""

    minutes: float | None
    tokens: float | None
    usd: float | None
    parts: dict[str, tuple[float | None, float | None]]
    limits: dict[str, int]


def efforts(trials: pa.Table) -> dict[str, Effort]:
    """For every cell's id, also one with no trials."""
    counts = dict(_grouped(trials, ["cell_id"], [([], "count_all")]))
    minutes, usd = (_by_part(trials, column) for column in ("minutes_by_part", "cost_by_part"))

    def mean(cell: str, *sums: float | None) -> float | None:
        return None if None in sums else sum(filter(None, sums)) / counts[cell]

    found = defaultdict(lambda: Effort(None, None, None, {}, {}))
    for cell, took, cost, *tokens in _sums(trials, ["cell_id"], ["minutes", "cost_usd", *TOKENS]):
        found[cell] = Effort(mean(cell, took), mean(cell, *tokens), mean(cell, cost), {}, {})
    for (cell, part), took in minutes.items():
        found[cell].parts[part] = mean(cell, took), mean(cell, usd.get((cell, part), 0))
    limited = trials.select(["cell_id", "limit_hit"]).drop_null()
    for cell, limit, count in _grouped(limited, limited.column_names, [([], "count_all")]):
        found[cell].limits[limit] = count
    return found


def _by_part(trials: pa.Table, column: str) -> dict[tuple[str, str], float | None]:
    pairs = trials[column].combine_chunks().cast(pa.list_(pa.struct({"key": pa.string(), "value": pa.float64()})))
    parts, values = pc.list_flatten(pairs).flatten()
    table = pa.table({"cell": trials["cell_id"].take(pc.list_parent_indices(pairs)), "part": parts, "value": values})
    return {(cell, part): total for cell, part, total in _sums(table, ["cell", "part"], ["value"])}


def _sums(table: pa.Table, keys: list[str], columns: list[str]) -> list[Any]:
    """A sum is None if any part of it is unknown."""
    strict = pc.ScalarAggregateOptions(skip_nulls=False)
    return _grouped(table, keys, [(column, "sum", strict) for column in columns])


def _grouped(table: pa.Table, keys: list[str], figures: list[Any]) -> list[Any]:
    """Rows of the keys and then the figures, in order of first appearance."""
    numbered = table.append_column("row", pa.arange(0, len(table)))
    grouped = numbered.group_by(keys, use_threads=False).aggregate([*figures, ("row", "min")]).sort_by("row_min")
    return list(zip(*grouped.drop_columns("row_min").to_pydict().values(), strict=True))
