"""The reducer agrees with DuckDB, and the summary names every absent number."""

import tempfile
from collections import Counter

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quadrat.scoring import InputError, reduce, summarize
from quadrat.scoring.effort import efforts
from quadrat.scoring.storage.store import Store
from quadrat.scoring.tables import TOKENS, schema
from unit.test_store import begin, call, cell, finish, select, small_shards, start

CELLS = [cell(task, model=model) for task in ("b", "a") for model in ("y", "x")]
METRICS = st.dictionaries(st.sampled_from(["reward", "speed", "style"]), st.floats(-1e6, 1e6), min_size=1)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(CELLS), st.none() | METRICS), max_size=12))
def test_duckdb_reproduces_cells_from_scores(trials):
    with tempfile.TemporaryDirectory() as folder, small_shards():
        store = begin(Store(folder), *CELLS)
        for number, (home, metrics) in enumerate(trials, 1):
            if metrics:
                finish(store, home, number, metrics)
            else:
                start(store, home, number, status="failed")
        store.close()
        expected = duckdb.execute(
            "SELECT cell_id, task, model, metric, count(*), min(value), max(value), avg(value)"
            " FROM read_parquet(?) GROUP BY ALL ORDER BY ALL",
            [f"{folder}/scores/*.parquet"],
        ).fetchall()
        found = select(folder, "cell_id, task, model, metric, n, min, max, mean", "cells")
        assert [row[:-1] for row in found] == [row[:-1] for row in expected]
        assert [row[-1] for row in found] == pytest.approx([row[-1] for row in expected], abs=1e-8)
        speeds = [(number, each["speed"]) for number, (_, each) in enumerate(trials, 1) if "speed" in (each or {})]
        assert [row[1:] for row in select(folder, "metric, trial, value", "scores") if row[0] == "speed"] == speeds
        order = [each["cell_id"] for each in CELLS]
        listed = reduce(folder)["cell_id"].to_pylist()
        assert listed == sorted(listed, key=order.index)


def test_every_wanted_trial_is_counted_or_left_out_with_a_cause(tmp_path):
    home = cell(trials=6)
    store = begin(Store(tmp_path), home)
    start(store, home, 1, status="failed", cause="a first try")
    finish(store, home, 1, {"reward": 1, "speed": 3})
    finish(store, home, 2, 0)
    finish(store, home, 3, {}, state="broken", evidence="no reward file")
    start(store, home, 4, status="failed", cause="no image")
    start(store, home, 5, status="finished")
    store.close()
    reasons = {3: "tests: no reward file", 4: "failed: no image", 5: "not graded yet", 6: "not run yet"}
    for metric, n, mean, more in [("reward", 2, 0.5, {}), ("speed", 1, 3, {2: "its checks gave no speed"})]:
        summary = summarize(tmp_path, metric)
        assert (summary.cells[0].n, summary.cells[0].mean) == (n, mean)
        assert {number: each.reason for each in summary.left_out for number in each.trials} == reasons | more
    with pytest.raises(InputError, match="did you mean 'speed'"):
        summarize(tmp_path, "sped")


def test_the_bill_holds_all_spending_and_a_cell_only_its_kept_workers(tmp_path):
    priced, unpriced = cell("priced"), cell("unpriced")
    store = begin(Store(tmp_path), priced, unpriced)
    failed = start(store, priced, 1, status="failed")
    store.append([call(failed, cost_usd=0.5, reserved_usd=2.0, complete=False)])
    finish(store, priced, 1, 1, calls=[{}, {}, {"role": "grader", "cost_usd": 4.0}])
    finish(store, unpriced, 1, 1, calls=[{}, {"cost_usd": None}])
    store.close()
    summary = summarize(tmp_path)
    assert [(each.tokens, each.usd) for each in summary.cells] == [(800, 0.5), (800, None)]
    assert (summary.bill.total_usd, summary.bill.unknown, summary.bill.unsettled_usd) == (5.25, 2, 1.5)


cost = st.none() | st.integers(0, 1000).map(lambda n: n / 8)
by_part = st.none() | st.dictionaries(st.sampled_from(["planner", "worker"]), cost)
took = {"cell_id": st.sampled_from("ab"), "limit_hit": st.sampled_from([None, "time", "cost"]), "minutes": cost}
took |= {"cost_usd": cost, "minutes_by_part": by_part, "cost_by_part": by_part}


@given(st.lists(st.fixed_dictionaries(took | dict.fromkeys(TOKENS, st.integers(0, 10**9))), max_size=8))
def test_a_cells_effort_is_its_trials_mean_and_unknown_if_any_part_is(trials):
    def mean(values):
        return None if not values or None in values else sum(values) / len(values)

    found = efforts(pa.Table.from_pylist(trials, schema("trials", [])))
    for name in "ab":
        own = [each for each in trials if each["cell_id"] == name]
        parts = {
            part: tuple(
                mean([(each[f"{what}_by_part"] or {}).get(part, 0) for each in own]) for what in ("minutes", "cost")
            )
            for trial in own
            for part in trial["minutes_by_part"] or ()
        }
        assert found[name] == (
            mean([each["minutes"] for each in own]),
            mean([sum(map(each.get, TOKENS)) for each in own]),
            mean([each["cost_usd"] for each in own]),
            parts,
            Counter(each["limit_hit"] for each in own if each["limit_hit"]),
        )
        assert list(found[name].parts) == list(parts)
