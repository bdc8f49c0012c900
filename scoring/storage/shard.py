"""A few hundred attempts with all their records, and the table rows that follow from them."""

from collections.abc import Iterable
from typing import Any, cast

from ..checks import REWARD, Grade, Score, Sheet, score, standing
from ..outcomes import KEPT, Status
from ..tables import KEYS, SHARDED, TOKENS, UPTAKE, Row
from .catalog import Catalog

PART = "part "
Record = tuple[str, Row]
"""A table's name and a row, or just the key, `attempt_id` and the columns that change."""


def total(rows: Iterable[Row], column: str) -> Any:
    """The sum of a column, or None if any part of it is unknown."""
    values = [row.get(column) for row in rows]
    return None if None in values else sum(cast(list[float], values))


def charge(call: Row) -> float:
    """What a call counts against a budget: its cost, or its worst case while that is not known."""
    known = call.get("cost_usd") or 0.0
    return known if call.get("complete") else max(known, call.get("reserved_usd") or 0.0)


def charged(rows: dict[str, dict[str, Row]]) -> float:
    """What an attempt's rows count against a budget."""
    leases = [*rows["attempts"].values(), *rows["gradings"].values()]
    others = sum((row.get("sandbox_cost_usd") or 0) + (row.get("lost_usd") or 0) for row in leases)
    return sum(map(charge, rows["calls"].values())) + others


class Shard:
    def __init__(self) -> None:
        self.attempts: dict[str, dict[str, dict[str, Row]]] = {}
        """For each attempt, its rows in each journalled table, by key."""
        self.files: list[str] = []
        """The names of the journal files that it was read from."""
        self.published: dict[str, tuple[list[Row], int]] = {}
        """For each table, the rows and the size of the file that was written from this object."""
        self._open: set[str] = set()
        self._derived: dict[str, dict[str, list[Row]]] = {}
        self._stamp = ""

    @property
    def is_open(self) -> bool:
        """An attempt is running, or may still spend."""
        return bool(self._open)

    def apply(self, records: Iterable[Record], is_snapshot: bool = False) -> None:
        """Take in one journal file. A snapshot also restores the rows' order. A row is never changed in place."""
        for table, row in records:
            attempt_id, key = row["attempt_id"], row[KEYS[table]]
            rows = self.attempts.get(attempt_id) or {name: {} for name in KEYS}
            before = rows[table].get(key, {})
            if is_snapshot:
                self.attempts.pop(attempt_id, None)
                rows[table].pop(key, None)
            self.attempts[attempt_id] = rows
            rows[table][key] = after = before | row
            self._derived.pop(attempt_id, None)
            if table == "attempts":
                is_open = after.get("status") == Status.RUNNING or after.get("allowance_usd") is not None
                (self._open.add if is_open else self._open.discard)(attempt_id)

    def records(self) -> list[Record]:
        return [(table, row) for rows in self.attempts.values() for table in KEYS for row in rows[table].values()]

    def seat(self, attempt_id: str) -> tuple[str, int] | None:
        """The cell and the trial that an attempt stands for, if it counts."""
        rows = self.rows(attempt_id)
        attempt = rows["attempts"].get(attempt_id, {})
        counts = _is_trial(attempt, rows) and attempt.get("excluded") is None
        return (attempt["cell_id"], attempt["trial"]) if counts else None

    def rows(self, attempt_id: str) -> dict[str, dict[str, Row]]:
        return self.attempts.get(attempt_id) or {table: {} for table in KEYS}

    def write_off(self, attempt_id: str, cause: str) -> list[Record]:
        """The records that close an attempt whose actor or launcher died; none if it was closed.

        What it was allowed to spend and did not report may have been spent.
        """
        rows = self.rows(attempt_id)
        attempt, change = rows["attempts"].get(attempt_id, {}), {}
        if attempt.get("status") == Status.RUNNING:
            change = {"status": Status.LOST, "cause": cause}
        if attempt.get("allowance_usd") is not None:
            unreported = attempt["allowance_usd"] - charged(rows)
            change |= {"allowance_usd": None, "lost_usd": (attempt.get("lost_usd") or 0) + max(0, unreported)}
        return [("attempts", {"attempt_id": attempt_id, **change})] if change else []

    def tables(self, catalog: Catalog) -> dict[str, list[Row]]:
        if self._stamp != catalog.stamp:
            self._stamp, self._derived, self.published = catalog.stamp, {}, {}
        tables: dict[str, list[Row]] = {table: [] for table in SHARDED}
        for attempt_id, rows in self.attempts.items():
            if attempt_id not in self._derived:
                self._derived[attempt_id] = _derive(rows["attempts"].get(attempt_id, {}), rows, catalog)
            for table, own in self._derived[attempt_id].items():
                tables[table] += own
        return tables


def _is_trial(attempt: Row, rows: dict[str, dict[str, Row]]) -> bool:
    return attempt.get("status") in KEPT and any(grading.get("complete") for grading in rows["gradings"].values())


def _derive(attempt: Row, rows: dict[str, dict[str, Row]], catalog: Catalog) -> dict[str, list[Row]]:
    tables = {table: list(own.values()) for table, own in rows.items() if own and table != "grades"}
    grades = cast(list[Grade], list(rows["grades"].values()))
    if not grades and not rows["gradings"]:
        return tables
    rules = catalog.rules(attempt["cell_id"]) if attempt.get("cell_id") in catalog.cells else []
    counted = {id(grade) for grade in standing(rules, grades).values()}
    for grade in rows["grades"].values():
        tables.setdefault("grades" if id(grade) in counted else "history/grades", []).append(grade)
    if _is_trial(attempt, rows):
        trial, scores = _trial(attempt, rows, catalog.cells[attempt["cell_id"]], score(rules, grades))
        home = "" if attempt["cell_id"] in catalog.current and attempt.get("excluded") is None else "history/"
        tables |= {f"{home}trials": [trial], f"{home}scores": scores}
    return tables


def _trial(attempt: Row, rows: dict[str, dict[str, Row]], cell: Row, sheet: Sheet) -> tuple[Row, list[Row]]:
    name = {key: attempt[key] for key in ("cell_id", "trial", "attempt_id")} | {
        "task": cell["task"],
        **cell["labels"],
    }
    worker = [call for call in rows["calls"].values() if call["role"] == "worker"]
    trial = {
        **name,
        **cell["columns"],
        **{
            column: attempt.get(column)
            for column in (
                "status",
                "excluded",
                "run_id",
                "minutes",
                "started_at",
                "user_ending",
                "reused_from",
                "minutes_by_part",
                *UPTAKE,
            )
        },
        **{column: total(worker, column) for column in (*TOKENS, "cost_usd", "billed_usd")},
        "other_models": sorted(
            {call.get("model") or "" for call in worker} - {"", cell["columns"].get("worker_model")}
        ),
        "turns": sum(not call.get("error") for call in worker),
        "limit_hit": attempt.get("limit_hit") or ("check_time" if sheet.timed_out else None),
        "reward": sheet.scores[REWARD].value if REWARD in sheet.scores else None,
        "ungraded": "; ".join(f"{check}: {cause}" for check, cause in sheet.absent.items()) or None,
        "grading_due": bool(sheet.due),
        "cost_by_part": {
            part: total((call for call in worker if call.get("part") == part), "cost_usd")
            for part in attempt.get("minutes_by_part") or ()
        },
        "user_cost_usd": total((call for call in rows["calls"].values() if call["role"] == "user"), "cost_usd"),
        "grader_cost_usd": total((call for call in rows["calls"].values() if call["role"] == "grader"), "cost_usd"),
    }
    for column, figure in (attempt.get("reused_totals") or {}).items():  # its calls are on another folder's bill
        if column.startswith(PART):
            trial["cost_by_part"][column.removeprefix(PART)] = figure
        else:
            trial[column] = figure if figure is None or column.endswith("usd") else int(figure)
    of_user = {
        f"user.{what}": Score(attempt[f"user_{what}"], evidence)
        for what, evidence in (
            ("turns", f"the conversation ended as {attempt.get('user_ending')}"),
            ("mistakes", "invalid records"),
        )
        if attempt.get(f"user_{what}") is not None
    }
    return trial, [name | {"metric": metric, **vars(each)} for metric, each in (of_user | sheet.scores).items()]
