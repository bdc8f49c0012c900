"""Which trials are missing from a metric, and why."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa

from .compute import pc
from .outcomes import KEPT
from .tables import Row

NOT_RUN = "not run yet"


@dataclass(frozen=True)
class LeftOut:
    cell_id: str
    trials: list[int]
    reason: str


class Absences:
    """Nearly all trials count, so only the others are read as rows."""

    def __init__(self, attempts: pa.Table, trials: pa.Table, scored: pa.ChunkedArray, metric: str) -> None:
        trials = trials.select(["cell_id", "trial", "attempt_id", "ungraded"])
        counts = pc.and_(pc.is_in(trials["attempt_id"], scored), trials["ungraded"].is_null())
        counted, self._metric = trials.filter(counts), metric
        self._attempts = _by_cell(attempts.filter(pc.invert(pc.is_in(attempts["attempt_id"], counted["attempt_id"]))))
        self._unscored = _by_cell(trials.filter(pc.invert(counts)))
        numbers = counted.group_by("cell_id", use_threads=False).aggregate([("trial", "list")])
        self._counted = dict(zip(*numbers.to_pydict().values(), strict=True))

    def of(self, cell: Row) -> list[LeftOut]:
        key = cell["cell_id"]
        reasons = dict.fromkeys(range(1, cell["trials"] + 1), NOT_RUN)
        for attempt in self._attempts[key]:  # oldest first, so the last one speaks
            waiting = "not graded yet" if attempt["status"] in KEPT else None
            ending = waiting or ": ".join(filter(None, (attempt["status"], attempt["cause"])))
            reasons[attempt["trial"]] = ending if attempt["excluded"] is None else ""
        finished = dict.fromkeys(self._counted.get(key, ()), "") | {
            trial["trial"]: trial["ungraded"] or f"its checks gave no {self._metric}" for trial in self._unscored[key]
        }
        excluded = [
            (row["trial"], f"excluded by hand: {row['excluded']}" + " (since replaced)" * (row["trial"] in finished))
            for row in self._attempts[key]
            if row["excluded"] is not None
        ]
        grouped = defaultdict(list)
        for number, reason in sorted([*(reasons | finished).items(), *excluded]):
            if reason:
                grouped[reason].append(number)
        return [LeftOut(key, numbers, reason) for reason, numbers in grouped.items()]


def _by_cell(table: pa.Table) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in table.to_pylist():
        groups[row["cell_id"]].append(row)
    return groups
