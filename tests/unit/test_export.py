"""The flat table, its three formats, the transcripts, and the examples in the docs."""

import csv
import json
import re
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from quadrat.scoring import InputError, exclude, show, tables, transcript
from quadrat.scoring.atif import to_atif
from quadrat.scoring.exporting import csv_text, export, flat_table
from quadrat.scoring.storage.store import Store
from test_store import begin, cell, finish

DOCS = (Path(__file__).parents[2] / "docs/results.md").read_text()
FORMULA = "=1+1"


@pytest.fixture
def folder(tmp_path):
    plain, odd = (
        cell(model=name) | {"columns": {"worker_harness": "builtin", "harness_version": "1", "worker_model": "m"}}
        for name in ("a", FORMULA)
    )
    store = begin(Store(tmp_path), plain, odd)
    calls = [{"part": "planner"}, {"role": "grader", "cost_usd": 0.5}]
    extra = {"minutes_by_part": {"planner": 1.5}, "treatments": ["skill:a", "mcp:b"], "sandbox_cost_usd": 0.125}
    key = finish(store, plain, 1, {"reward": 1, "speed": -3}, calls=calls, **extra)
    store.add_to_file(key, "transcript.jsonl", transcript.dump([transcript.Event("user", "Fix it.")]), last=True)
    finish(store, plain, 2, 0, calls=[{}])
    finish(store, odd, 1, 0.25, calls=[{"cost_usd": None}])
    store.close()
    return tmp_path


def test_a_row_per_trial_has_axes_metrics_and_costs_and_missing_is_null(folder):
    table = flat_table(folder)
    names = ["model", "trial", "reward", "metric.speed", "cost_by_part.planner", "treatments", "total_cost_usd"]
    assert [tuple(row.values()) for row in table.select(names).to_pylist()] == [
        (FORMULA, 1, 0.25, None, None, None, None),
        ("a", 1, 1, -3, 0.25, "skill:a, mcp:b", 0.875),
        ("a", 2, 0, None, None, None, 0.25),
    ]
    assert not any(pa.types.is_nested(field.type) for field in table.schema)


def test_the_formats_agree_and_only_csv_is_guarded(folder):
    parquet, text, listed = (export(folder, format)[0] for format in ("parquet", "csv", "json"))
    assert pq.read_table(parquet).equals(flat_table(folder))
    rows = list(csv.DictReader(Path(text).read_text().splitlines()))
    assert [(row["model"], row["metric.speed"]) for row in rows] == [(f"'{FORMULA}", ""), ("a", "-3.0"), ("a", "")]
    first = json.loads(Path(listed).read_text())[0]
    assert (first["model"], first["cost_usd"], first["started_at"]) == (FORMULA, None, "2027-01-15T08:00:00Z")


def test_no_text_can_become_a_formula():
    for text in ("=A1", "+A1", "-A1", "@SUM(A1)", "\t=A1", "\r=A1", " =A1", "-1+1"):
        assert csv_text(text) == f"'{text}"
    assert [csv_text(text) for text in ("-1.5", "a=b", "")] == ["-1.5", "a=b", ""]


def test_transcripts_are_atif_and_leave_with_their_trial(folder):
    export(folder, out=folder / "flat")
    row = flat_table(folder).to_pylist()[1]
    written = json.loads((folder / "flat" / row["transcript"]).read_text())
    assert written == to_atif(show(folder, row["attempt_id"]))
    assert written["steps"][0]["message"] == "Fix it."
    exclude(folder, row["attempt_id"], "leaked")
    export(folder, out=folder / "flat")
    left = {f"transcripts/{path.name}" for path in (folder / "flat/transcripts").iterdir()}
    assert len(left) == 2 and row["transcript"] not in left


def test_a_run_with_no_trial_exports_and_bad_input_is_named(tmp_path):
    begin(Store(tmp_path), cell(model="a")).close()
    assert [pq.read_table(path).num_rows for path in export(tmp_path)] == [0]
    with pytest.raises(InputError, match="no format 'xlsx'"):
        export(tmp_path, "xlsx")
    with pytest.raises(InputError, match="cannot export"):
        export(tmp_path, out=tmp_path / "cells.parquet")


def test_the_examples_in_the_docs_run(folder, monkeypatch):
    export(folder)
    monkeypatch.chdir(folder)
    queries = "".join(re.findall(r"```sql\n(.*?)```", DOCS, re.DOTALL)).split(";")[:-1]
    answers = [duckdb.connect().execute(query).fetchall() for query in queries]
    assert all(answers)
    assert {row[2:] for row in answers[-1]} == {(0.5, 1.125), (0.25, None)}
    exec("".join(re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)), names := {})
    assert names["scores"].loc["task", "a"] == 0.5
    assert names["same"].equals(names["trials"])


def test_the_docs_describe_every_column(folder):
    def section(title):
        return re.split(r"\n##+ ", DOCS.partition(f"# {title}\n")[2])[0]

    for table in ("cells", "trials", "scores", *tables.KEYS):
        assert [name for name in tables.schema(table).names if f"`{name}`" not in section(table)] == [], table
    described = section("trials") + section("Export")
    names = {name.partition(".")[0] for name in flat_table(folder).column_names} - {"model"}
    assert [name for name in names if not re.search(rf"`{name}[`.]", described)] == []
