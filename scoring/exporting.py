"""A results folder as one flat table, and its transcripts as ATIF."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from . import transcript
from .atif import to_atif
from .checks import REWARD
from .compute import equal_to, pc
from .errors import InputError, suggest
from .results import Location, Results
from .storage.files import Files
from .storage.shard import total
from .storage.store import shard_of
from .tables import Row
from .trial import Trial

FORMATS = ("parquet", "csv", "json")
COSTS = ("cost_usd", "user_cost_usd", "grader_cost_usd", "sandbox_cost_usd")
TRANSCRIPTS = "transcripts"


def csv_text(text: str) -> str:
    """A spreadsheet would run what starts like a formula, also after spaces or control characters."""
    is_formula = re.match(r"[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]", text) and not re.fullmatch(r"[+-]?[\d.]+", text)
    return f"'{text}" if is_formula else text


def flat_table(location: Location) -> pa.Table:
    """A row per current trial, with its axes, metrics and costs. No column is nested."""
    return _flat(Results(location))


def export(location: Location, format: str = "parquet", out: Location | None = None) -> list[str]:
    """Write `trials.FORMAT` and `transcripts/` into `out`, by default `export/` in the results. Returns the two."""
    if format not in FORMATS:
        raise InputError(f"there is no format {format!r}; {suggest(format, FORMATS)}")
    results = Results(location)
    table, name = _flat(results), f"trials.{format}"
    target = Files(out or f"{results.files.location.rstrip('/')}/export")
    try:
        target.replace(name, {"parquet": _parquet, "csv": _csv, "json": _json}[format](table))
        _write_transcripts(results, table["attempt_id"].to_pylist(), target)
    except OSError as error:
        raise InputError(f"cannot export to {target.location}: {error}") from None
    return [f"{target.location.rstrip('/')}/{each}" for each in (name, TRANSCRIPTS)[: 1 + bool(table)]]


def _flat(results: Results) -> pa.Table:
    order = ("task", *results.catalog.axes, "trial")
    trials = results.table("trials").drop_columns("excluded").sort_by([(name, "ascending") for name in order])
    columns: dict[str, Any] = {}
    for name in dict.fromkeys(("cell_id", *order, *trials.column_names)):
        column = trials[name]
        if pa.types.is_map(column.type):
            maps = [dict(pairs or ()) for pairs in column.to_pylist()]
            for key in sorted({key for each in maps for key in each}):
                columns[f"{name}.{key}"] = pa.array([each.get(key) for each in maps], pa.float64())
        else:
            columns[name] = pc.binary_join(column, ", ") if pa.types.is_list(column.type) else column
    keys = trials["attempt_id"].to_pylist()
    leases = [row for name in ("attempts", "gradings") for row in results.rows(name, ["attempt_id", COSTS[-1]])]
    leased = _by_attempt(leases)
    columns[COSTS[-1]] = pa.array([total(leased[key], COSTS[-1]) for key in keys], pa.float64())
    costs = zip(*(columns[name].to_pylist() if name in columns else [None] * len(keys) for name in COSTS), strict=True)
    columns["total_cost_usd"] = pa.array([None if None in each else sum(each) for each in costs], pa.float64())
    columns["transcript"] = pa.array(map(_transcript_name, keys), pa.string())
    scores = results.table("scores", ["attempt_id", "metric", "value"])
    for metric in sorted(set(scores["metric"].unique().to_pylist()) - {REWARD}):
        own = equal_to(scores, "metric", metric)
        places = pc.index_in(trials["attempt_id"], own["attempt_id"])
        columns[f"metric.{metric}"] = own["value"].take(places)
    return pa.table(columns, metadata=trials.schema.metadata)


def _parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue()


def _csv(table: pa.Table) -> bytes:
    """Text is quoted, so that a spreadsheet that splits at semicolons finds no second cell in it."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in (table.column_names, *(row.values() for row in table.to_pylist())):
        writer.writerow(csv_text(value) if isinstance(value, str) else value for value in row)
    return text.getvalue().encode()


def _json(table: pa.Table) -> bytes:
    rows = (json.dumps(row, default=lambda time: f"{time.isoformat()}Z") for row in table.to_pylist())
    return ("[\n" + ",\n".join(rows) + "\n]\n").encode()


def _transcript_name(attempt_id: str) -> str:
    return f"{TRANSCRIPTS}/{attempt_id}.json"


def _write_transcripts(results: Results, keys: list[str], target: Files) -> None:
    attempts = {row["attempt_id"]: row for row in results.rows("attempts")}

    def write(job: tuple[str, list[Row]]) -> None:
        key, calls = job
        cell = results.catalog.cells[attempts[key]["cell_id"]]
        trial = Trial(cell, attempts[key], [], [], None, calls, read_transcript(results.files, key), [])
        target.replace(_transcript_name(key), json.dumps(to_atif(trial)).encode())

    for jobs in _calls_by_shard(results, keys):
        (target if results.files.is_local else results.files).each(write, jobs)
    retired = set(map(_transcript_name, attempts.keys() - set(keys)))  # an earlier export may hold them
    target.each(target.discard, retired.intersection(target.sizes(TRANSCRIPTS)))


def _calls_by_shard(results: Results, keys: list[str]) -> Iterator[list[tuple[str, list[Row]]]]:
    """Each attempt with its calls, a shard at a time: there can be millions."""
    shards = defaultdict(list)
    for key in keys:
        shards[shard_of(key)].append(key)
    for shard, own in shards.items():
        calls = _by_attempt(results.files.read_table(f"calls/{shard}.parquet").to_pylist())
        yield [(key, calls[key]) for key in own]


def read_transcript(files: Files, attempt_id: str) -> list[transcript.Event]:
    """Empty if none was stored. A line that was cut short is dropped."""
    try:
        lines = files.read(f"artifacts/{attempt_id}/transcript.jsonl")
    except FileNotFoundError:
        return []
    return transcript.load(lines[: lines.rfind(b"\n") + 1])


def _by_attempt(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["attempt_id"]].append(row)
    return groups
