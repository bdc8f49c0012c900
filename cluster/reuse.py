"""`--reuse`: copying in another folder's trials of the same configurations."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from ..runner.cells.cell import Cell
from ..scoring.outcomes import KEPT
from ..scoring.results import Location, Results
from ..scoring.storage.shard import PART, Record
from ..scoring.storage.store import Store
from ..scoring.tables import TOKENS, Row

TOTALS = *TOKENS, "turns", "cost_usd", "billed_usd", "user_cost_usd", "grader_cost_usd"
CHUNK = 4 * 2**20


def copy_trials(source: Location, cells: Sequence[Cell], store: Store, run_id: str) -> int:
    """Fill the trials that the cells lack, oldest first and whatever their score. No trial is taken twice."""
    theirs, ours = Results(source, repair=False), Results(store.files.location, repair=False)
    ids = {cell.id for cell in cells}
    held = [row for row in ours.rows("attempts") if row["cell_id"] in ids and row["status"] in KEPT]
    taken = {(row["cell_id"], row["trial"]) for row in held if not row["excluded"]}
    seen, offers = {_origin(row) for row in held}, defaultdict(list)
    for row in sorted([*theirs.rows("trials"), *theirs.rows("history/trials")], key=lambda row: row["started_at"]):
        if not row.get("excluded") and _origin(row) not in seen:
            seen.add(_origin(row))
            offers[row["config_id"], row["task"]].append(row)
    copied = 0
    for cell in cells:
        for number in range(1, cell.trials + 1):
            if (cell.id, number) not in taken and (own := offers[cell.config_id, cell.task.name]):
                _copy(theirs, own.pop(0), {"cell_id": cell.id, "trial": number, "run_id": run_id}, store)
                copied += 1
    store.publish()
    return copied


def _origin(row: Row) -> str:
    return row["reused_from"] or row["attempt_id"]


def _copy(theirs: Results, trial: Row, place: Row, store: Store) -> None:
    old, new = trial["attempt_id"], store.new_attempt_id()
    for name in theirs.files.sizes(f"artifacts/{old}"):
        with theirs.files.open(name) as file:
            while data := file.read(CHUNK):
                store.add_to_file(new, name.split("/", 2)[2], data, last=False)
        store.add_to_file(new, name.split("/", 2)[2], b"", last=True)
    totals = {name: trial[name] for name in TOTALS} | {PART + part: usd for part, usd in trial["cost_by_part"] or ()}
    unbilled = {"sandbox_cost_usd": 0.0}
    changes = {
        "attempts": place | unbilled | {"reused_from": _origin(trial), "reused_totals": totals, "lost_usd": None},
        "gradings": unbilled,
        "grades": {},
    }
    records: list[Record] = [
        (table, {name: _plain(name, value) for name, value in row.items()} | change | {"attempt_id": new})
        for table, change in changes.items()
        for row in theirs.attempt_rows(table, old)
    ]
    store.append(records)


def _plain(column: str, value: object) -> object:
    """From what Parquet gives to what the journal holds."""
    if isinstance(value, datetime):
        return round(value.replace(tzinfo=UTC).timestamp() * 1000)
    return dict(value) if column in ("metrics", "minutes_by_part") and isinstance(value, list) else value
