"""The result tables' columns. docs/results.md says what each means."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
Row = dict[str, Any]
TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
UPTAKE = ("treatments", "treatments_offered", "treatments_used")
_AXES = "*"  # stands for one text column per axis


def _columns(**names: str) -> dict[str, str]:
    return {name: kind.rstrip("_") for kind, listed in names.items() for name in listed.split()}


_COLUMNS = {
    "trials": _columns(
        text="cell_id task * status limit_hit ungraded excluded attempt_id config_id run_id",
        text_="worker_harness harness_version worker_model backend sandbox_network",
        text__="auth_mode usage_source user_ending reused_from",
        whole="trial turns " + " ".join(TOKENS),
        real="reward minutes cost_usd billed_usd user_cost_usd grader_cost_usd",
        metrics="minutes_by_part cost_by_part",
        texts="other_models " + " ".join(UPTAKE),
        flag="grading_due",
        time="started_at",
    ),
    "scores": _columns(text="cell_id task * metric evidence attempt_id", whole="trial", real="value"),
    "cells": _columns(text="cell_id task * metric", whole="n", real="mean min max"),
    "attempts": _columns(
        text="attempt_id cell_id status cause limit_hit run_id image_id outside_archive excluded",
        text_="user_ending reused_from",
        whole="trial user_turns user_mistakes",
        metrics="minutes_by_part reused_totals",
        real="minutes sandbox_cost_usd allowance_usd lost_usd",
        texts=" ".join(UPTAKE),
        time="started_at ended_at",
    ),
    "calls": _columns(
        text="call_id attempt_id grading_id role part agent model provider error price_source",
        whole=" ".join(TOKENS) + " reasoning_tokens http_status retries",
        real="cost_usd billed_usd reserved_usd seconds",
        flag="complete",
        time="started_at",
    ),
    "gradings": _columns(
        text="grading_id attempt_id run_id",
        whole="repeat",
        real="sandbox_cost_usd",
        flag="in_place complete",
        time="started_at ended_at",
    ),
    "grades": _columns(
        text="grade_id grading_id attempt_id check check_hash state evidence",
        whole="repeat",
        metrics="metrics",
    ),
}
KEYS = {"attempts": "attempt_id", "calls": "call_id", "gradings": "grading_id", "grades": "grade_id"}
"""The journalled tables. A later record with the same key updates the row."""
SHARDED = (*KEYS, "history/grades", "history/trials", "history/scores", "scores", "trials")
FIXED_NAMES = frozenset(name for table in ("trials", "scores", "cells") for name in _COLUMNS[table]) - {_AXES}
FIXED_NAMES |= {"transcript", "total_cost_usd", "sandbox_cost_usd"}  # those that `export` adds


def schema(table: str, axes: Sequence[str] = ()) -> "pa.Schema":
    import pyarrow as pa  # which actors do without

    types = {
        "text": pa.string(),
        "texts": pa.list_(pa.string()),
        "whole": pa.int64(),
        "real": pa.float64(),
        "flag": pa.bool_(),
        "time": pa.timestamp("ms"),  # UTC
        "metrics": pa.map_(pa.string(), pa.float64()),
    }
    columns = _COLUMNS[table.removeprefix("history/")]
    fields = [
        (name, types[kind]) for column, kind in columns.items() for name in (axes if column == _AXES else [column])
    ]
    return pa.schema(fields, metadata={"quadrat.format": str(FORMAT)})
