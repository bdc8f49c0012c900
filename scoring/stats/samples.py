"""Each cell's values of one metric: what the statistics start from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..checks import REWARD
from ..errors import InputError, suggest
from ..results import Results

EFFORT = {"minutes": "minutes", "usd": "cost_usd", "cost_usd": "cost_usd"}
"""The worker's time and dollars count as metrics too. These are their columns in `trials`."""
_COSTS = ("cost_usd", "user_cost_usd", "grader_cost_usd")


@dataclass(frozen=True)
class Sample:
    """The trials of a cell that have the metric."""

    cell_id: str
    task: str
    labels: dict[str, str]
    wanted: int
    trials: np.ndarray
    """Their numbers, in order."""
    values: np.ndarray
    minutes: float | None = None
    """This and `usd` are the worker's means per trial; None if unknown for any."""
    usd: float | None = None
    spend: float | None = None
    """The mean dollars per trial of the worker, the simulated user and the graders."""

    @property
    def arm(self) -> str:
        return arm_name(self.labels)


def arm_name(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{axis}={label}" for axis, label in labels.items()) or "all"


def metric_names(results: Results) -> list[str]:
    return sorted(results.table("cells", ["metric"])["metric"].unique().to_pylist())


def scores_of(results: Results, metric: str) -> pa.Table:
    """`attempt_id` and `value` of one metric. Only one file of the other metrics is in memory at a time."""
    if metric == REWARD:
        return results.table("trials", ["attempt_id", REWARD]).drop_null().rename_columns(["attempt_id", "value"])

    def read(path: str) -> pa.Table:
        file = pq.ParquetFile(pa.BufferReader(results.files.read(path)), read_dictionary=["attempt_id", "metric"])
        table = file.read(["attempt_id", "metric", "value"], use_threads=False).combine_chunks()
        if not len(table):
            return target.empty_table()
        names = table["metric"].chunk(0)
        chosen = np.flatnonzero(names.indices.to_numpy() == names.dictionary.index(metric).as_py())
        return table.select(target.names).take(chosen).cast(target)

    target = pa.schema({"attempt_id": pa.string(), "value": pa.float64()})
    paths = [path for path in results.files.sizes("scores") if path.endswith(".parquet")]
    return pa.concat_tables([target.empty_table(), *results.files.each(read, paths)])


def samples(results: Results, metric: str = REWARD) -> list[Sample]:
    """One for each current cell, in the matrix's order, but for the tasks that never have this metric."""
    known = [REWARD, *metric_names(results)]
    table = results.table("trials", ["cell_id", "attempt_id", "trial", "minutes", *_COSTS])
    if metric in known:
        table = table.join(scores_of(results, metric), "attempt_id", join_type="inner", use_threads=False)
    elif metric in EFFORT:
        table = table.append_column("value", table[EFFORT[metric]])
    else:
        raise InputError(f"{results.files.location} has no metric {metric!r}; {suggest(metric, {*known, *EFFORT})}")
    table = table.sort_by("trial")
    column = {name: table[name].to_numpy() for name in ("trial", "value", "minutes", *_COSTS)}  # null is NaN
    spend, rows = np.sum([column[name] for name in _COSTS], axis=0), defaultdict(list)
    for at, (cell_id, has_value) in enumerate(
        zip(table["cell_id"].to_pylist(), ~np.isnan(column["value"]), strict=True)
    ):
        if has_value:
            rows[cell_id].append(at)

    def sample(cell_id: str, cell: Mapping) -> Sample:
        own = np.array(rows[cell_id], int)
        means = [_mean(each[own]) for each in (column["minutes"], column["cost_usd"], spend)]
        named = cell_id, cell["task"], cell["labels"], cell["trials"]
        return Sample(*named, column["trial"][own], column["value"][own], *means)

    every = [sample(cell_id, cell) for cell_id, cell in results.catalog.current.items()]
    measured = {each.task for each in every if len(each.values)}
    return [each for each in every if metric == REWARD or each.task in measured]


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) and not np.isnan(values).any() else None


def grouped(cells: Iterable[Sample], by: Sequence[str]) -> list[tuple[dict[str, str], list[Sample]]]:
    """Cells with the same labels on some axes, of which `task` may be one."""
    groups = defaultdict(list)
    for cell in cells:
        names = {"task": cell.task, **cell.labels}
        groups[tuple((axis, names[axis]) for axis in by if axis in names)].append(cell)
    return [(dict(key), members) for key, members in groups.items()]


def pooled(cells: Iterable[Sample]) -> np.ndarray:
    return np.concatenate([np.empty(0), *(cell.values for cell in cells)])


def is_pass_fail(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def is_unit(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values <= 1)).all())


def lower_is_better(results: Results, metric: str) -> bool:
    """Time, dollars and forbidden behaviours."""
    rules = [rule for cell in results.catalog.current.values() for rule in cell["rules"] if rule["id"] == metric]
    return any(rule.get("severity") == "forbidden" for rule in rules) if rules else metric in EFFORT
