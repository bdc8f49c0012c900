"""The store loses nothing and shows nothing twice, wherever its launcher dies."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quadrat.scoring import InputError, Results, exclude, include, reduce, show, summarize
from quadrat.scoring.checks import Rule
from quadrat.scoring.storage import store as store_module
from quadrat.scoring.storage.catalog import fingerprint
from quadrat.scoring.storage.files import Files
from quadrat.scoring.storage.store import Busy, Store, has_writer
from quadrat.scoring.tables import SHARDED, TOKENS


def cell(task="task", version=1, trials=2, check_hash="h", **labels):
    return {
        "cell_id": fingerprint([task, version, labels]),
        "task": task,
        "labels": labels,
        "trials": trials,
        "rules": [asdict(Rule("tests", check_hash, "tests"))],
        "columns": {},
        "config": {},
        "notes": [],
    }


def begin(store, *cells):
    run = {"run_id": f"run{len(store.catalog.runs)}", "name": "test", "pins": {}}
    store.begin_run(run, list(cells), [each["cell_id"] for each in cells])
    return store


def start(store, cell, trial=1, **columns):
    key = store.new_attempt_id()
    row = {"attempt_id": key, "cell_id": cell["cell_id"], "trial": trial, "status": "running"}
    store.append([("attempts", row | {"sandbox_cost_usd": 0.0, "started_at": 1_800_000_000_000} | columns)])
    return key


def call(key, number=0, **columns):
    row = {"call_id": f"{key}c{number}", "attempt_id": key, "role": "worker", "model": "m", "complete": True}
    return "calls", row | dict.fromkeys(TOKENS, 100) | {"cost_usd": 0.25} | columns


def finish(store, cell, trial, metrics, evidence="seen", state="graded", calls=(), **columns):
    """Journal a whole trial. `metrics` may be just the reward."""
    key = start(store, cell, trial)
    own = {"attempt_id": key, "grading_id": f"{key}g"}
    grade = {"grade_id": f"{key}g0", "check": "tests", "check_hash": "h", "repeat": 0, "state": state}
    metrics = metrics if isinstance(metrics, dict) else {"reward": metrics}
    store.append(
        [
            *(call(key, number, **each) for number, each in enumerate(calls)),
            ("attempts", {"attempt_id": key, "status": "finished", "minutes": 1.5, **columns}),
            ("grades", own | grade | {"metrics": metrics, "evidence": evidence}),
            ("gradings", own | {"complete": True, "sandbox_cost_usd": 0.0}),
        ]
    )
    return key


def select(folder, columns, table):
    path = f"{folder}/cells.parquet" if table == "cells" else f"{folder}/{table}/*.parquet"
    return duckdb.execute(f"SELECT {columns} FROM read_parquet(?) ORDER BY ALL", [path]).fetchall()


def small_shards():
    return mock.patch.multiple(store_module, ATTEMPTS_PER_SHARD=2, SHARDS_IN_MEMORY=2)


def assert_one_schema(folder):
    for table in SHARDED:
        schemas = [pq.read_schema(path) for path in Path(folder, table).glob("*.parquet")]
        assert schemas and all(each.equals(schemas[0]) for each in schemas), table
        assert all(each.metadata[b"quadrat.format"] == b"1" for each in schemas)


class Crash(BaseException):
    pass


CONFIGURATIONS = [cell(model="a"), cell(model="a", version=2), cell(model="a", skills="on")]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(CONFIGURATIONS), st.integers(0, 3), st.integers(0, 45)),
        min_size=1,
        max_size=3,
    )
)
def test_a_crash_at_any_write_keeps_exactly_the_finished_trials(launches):
    replace, finished, current, left = Files.replace, [], None, 0

    def dying(files, name, *rest, **options):
        nonlocal left, current
        if (left := left - 1) < 0:
            raise Crash
        replace(files, name, *rest, **options)
        current = wanted if name.startswith("runs/") else current

    with tempfile.TemporaryDirectory() as folder, small_shards():
        for wanted, trials, writes in launches:
            store, left = None, writes
            try:
                with mock.patch.object(Files, "replace", dying):
                    begin(store := Store(folder, wait=0), wanted)
                    for number in range(len(finished) + 1, len(finished) + 1 + trials):
                        finish(store, wanted, number, number / 8)
                        finished.append((wanted["cell_id"], number, number / 8))
                        store.publish()
            except Crash:
                pass
            if store:
                store._lock.release()  # as the kernel would
        if not current:
            return
        figures = reduce(folder).to_pylist()
        kept = [row for row in finished if row[0] == current["cell_id"]]
        assert select(folder, "cell_id, trial, value", "scores") == kept
        assert select(folder, "cell_id, trial, reward", "trials") == kept
        assert select(folder, "cell_id, trial, value", "history/scores") == sorted(set(finished) - set(kept))
        assert [row["n"] for row in figures] == ([len(kept)] if kept else [])
        assert {status for (status,) in select(folder, "status", "attempts")} <= {"finished", "lost"}
        assert ("skills" in Results(folder).table("trials").column_names) == ("skills" in current["labels"])
        assert_one_schema(folder)


def test_a_killed_launcher_frees_the_folder_and_its_money_is_unsettled(tmp_path):
    program = f"""
import os, signal, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_store import Store, begin, call, cell, finish, start
store = begin(Store({str(tmp_path)!r}), cell())
finish(store, cell(), 1, 1)
store.append([call(start(store, cell(), 2, allowance_usd=1.0))])
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGKILL
    for _ in range(2):  # the second look must not write the money off again
        summary = summarize(tmp_path)
        assert (summary.cells[0].n, summary.bill.total_usd, summary.bill.unsettled_usd) == (1, 0.25, 0.75)
        assert [(each.trials, each.reason) for each in summary.left_out] == [([2], "lost: the launcher died")]


def test_one_writer_at_a_time_and_readers_leave_a_live_run_alone(tmp_path):
    store = begin(Store(tmp_path), cell())
    start(store, cell())
    store.publish()
    with pytest.raises(Busy):
        Store(tmp_path, wait=0)
    assert [row["status"] for row in Results(tmp_path).rows("attempts")] == ["running"]
    store.close()
    Store(tmp_path, wait=0).close()


def test_a_changed_cell_moves_to_history_and_comes_back(tmp_path):
    old, new = cell(model="a"), cell(model="a", skills="on")
    with small_shards():
        store = begin(Store(tmp_path), old)
        for number in (1, 2, 3):
            finish(store, old, number, 0, calls=[{}])
        finish(begin(store, new), new, 1, 1)
        store.publish()
        assert select(tmp_path, "model, skills, n, mean", "cells") == [("a", "on", 1, 1)]
        assert select(tmp_path, "skills, trial", "history/trials") == [(None, 1), (None, 2), (None, 3)]
        assert summarize(tmp_path).bill.total_usd == 0.75
        assert_one_schema(tmp_path)
        begin(store, old).close()
    assert select(tmp_path, "model, n, mean", "cells") == [("a", 3, 0)]
    assert select(tmp_path, "skills, value", "history/scores") == [("on", 1)]
    assert_one_schema(tmp_path)


def test_a_changed_check_leaves_the_trial_without_a_score_until_it_is_graded(tmp_path):
    store = begin(Store(tmp_path), cell())
    finish(store, cell(), 1, 1)
    begin(store, cell(check_hash="other")).close()
    assert select(tmp_path, "reward, grading_due", "trials") == [(None, True)]
    assert select(tmp_path, "*", "scores") == select(tmp_path, "*", "cells") == []


@pytest.fixture
def folder(tmp_path):
    store = begin(Store(tmp_path), cell())
    finish(store, cell(), 1, 0.5)
    store.close()
    return tmp_path


@pytest.mark.parametrize("name", ["scores/00000.parquet", "cells.parquet", "journal/published.json"])
def test_a_deleted_file_is_derived_again(folder, name):
    (folder / name).unlink()
    assert reduce(folder)["mean"].to_pylist() == [0.5]
    assert (folder / name).exists()


@pytest.mark.parametrize("name", ["scores/00000.parquet", "attempts/00000.parquet", "journal/published.json"])
def test_a_cut_file_is_derived_again(folder, name):
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[:20])
    Results(folder)
    assert (folder / name).read_bytes() == whole


@pytest.mark.parametrize("name", ["journal", "journal/shards"])
def test_tables_copied_without_their_journal_are_read_and_never_overwritten(folder, name):
    shutil.rmtree(folder / name)
    summary = summarize(folder)
    assert summary.cells[0].mean == 0.5 and "missing from journal" in summary.notes[-1]
    with pytest.raises(InputError, match="missing from journal"):
        Store(folder, wait=0)
    assert select(folder, "value", "scores") == [(0.5,)]


def test_a_newer_format_is_refused(folder):
    (path,) = (folder / "runs").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="upgrade"):
        Results(folder)


def test_no_record_can_make_a_folder_unreadable(folder):
    store = Store(folder)
    key = finish(store, cell(), 2, 1, evidence="half a pair: \ud83d")
    with pytest.raises(pa.ArrowException):
        store.append([call(key, input_tokens="many")])
    store.append([call("00000-unannounced")])
    store.rows("00000-unknown")
    store.close()
    assert select(folder, "evidence", "scores") == [("half a pair: ?",), ("seen",)]
    assert select(folder, "attempt_id", "calls") == [("00000-unannounced",)]


def test_a_lost_attempt_shows_the_whole_lines_of_its_transcript(folder):
    store = Store(folder)
    key = start(store, cell(), 2)
    store.add_to_file(key, "transcript.jsonl", b'{"type": "user", "text": "hi"}\n{"type": "assi', last=False)
    store.write_off(key, "the node died")
    retry = finish(store, cell(), 2, 1)
    store.close()
    assert [event.text for event in show(folder, key).transcript] == ["hi"]
    shown = show(folder, f"{cell()['cell_id'][:4]}/2")
    assert (shown.attempt["attempt_id"], [row["cause"] for row in shown.earlier]) == (retry, ["the node died"])


def test_superseded_grades_move_to_history_and_come_back_with_their_check(tmp_path):
    store = begin(Store(tmp_path), cell())
    key = finish(store, cell(), 1, 0, evidence="first")
    (first,) = store.rows(key)["grades"].values()
    for name, change in {"second": {}, "broke": {"state": "broken"}, "new": {"check_hash": "other"}}.items():
        store.append([("grades", first | {"grade_id": name, "evidence": name} | change)])
    for check_hash, counted in (("other", "new"), ("h", "second")):
        begin(store, cell(check_hash=check_hash))
        assert select(tmp_path, "evidence", "grades") == select(tmp_path, "evidence", "scores") == [(counted,)]
        assert len(select(tmp_path, "evidence", "history/grades")) == 3
    store.close()


FIRST = f"{cell()['cell_id'][:6]}/1"


def test_an_excluded_trial_is_listed_and_comes_back(folder):
    exclude(folder, FIRST, "the registry was down")
    assert select(folder, "*", "trials") == select(folder, "*", "scores") == select(folder, "*", "cells") == []
    assert select(folder, "reward, excluded", "history/trials") == [(0.5, "the registry was down")]
    summary = summarize(folder)
    listed = [(each.trials, each.reason) for each in summary.left_out]
    assert listed == [([1], "excluded by hand: the registry was down"), ([2], "not run yet")] and not summary.notes
    include(folder, FIRST)
    assert select(folder, "trial, reward", "trials") == [(1, 0.5)]


def test_leaving_out_refuses_what_makes_no_sense(folder):
    store = Store(folder)
    failed = start(store, cell(), 2, status="failed")
    store.close()
    for action, words, message in [
        (exclude, (folder, FIRST, " "), "reason"),
        (exclude, (folder, failed, "why"), "not finished"),
        (exclude, (folder, "nothing/1", "why"), "names no trial"),
        (exclude, (folder / "typo", FIRST, "why"), "no Quadrat results"),
        (include, (folder, FIRST), "not excluded"),
    ]:
        with pytest.raises(InputError, match=message):
            action(*words)
    assert not (folder / "typo").exists()


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(["exclude", "include", "run"]), st.integers(0, 9)), min_size=3, max_size=8))
def test_no_order_of_excluding_replacing_and_undoing_doubles_or_loses_a_trial(steps):
    counted, excluded = [], []
    with tempfile.TemporaryDirectory() as folder, small_shards():
        begin(Store(folder), cell()).close()
        for action, pick in [("run", 0), ("exclude", 0), *steps]:
            if action == "run":
                store, taken = Store(folder), {number for (number,) in select(folder, "trial", "trials")}
                counted += [finish(store, cell(), number, 1) for number in {1, 2} - taken]
                store.close()
            elif action == "exclude" and counted:
                excluded.append(counted.pop(pick % len(counted)))
                exclude(folder, excluded[-1], "why")
            elif action == "include" and excluded:
                counted.append(excluded.pop(pick % len(excluded)))
                include(folder, counted[-1])
            rows = select(folder, "attempt_id, trial", "trials")
            assert [key for key, _ in rows] == sorted(counted) and len({n for _, n in rows}) == len(rows)
            assert select(folder, "attempt_id", "history/trials") == [(key,) for key in sorted(excluded)]
        listed = [each for each in summarize(folder).left_out if "by hand" in each.reason]
        assert sum(len(each.trials) for each in listed) == len(excluded)


def test_a_second_kept_attempt_at_a_trial_is_discarded_and_stays_on_the_bill(tmp_path):
    with small_shards():
        store = begin(Store(tmp_path), cell())
        first = finish(store, cell(), 1, 1, calls=[{}])
        finish(store, cell(), 1, 0, calls=[{}])  # in the same shard
        store.close()
        store = Store(tmp_path)
        finish(store, cell(), 1, 0, calls=[{}])  # in another, and by another launcher
        store.close()
    assert select(tmp_path, "attempt_id, value", "scores") == [(first, 1)]
    assert select(tmp_path, "status", "attempts") == [("finished",), ("lost",), ("lost",)]
    assert summarize(tmp_path).bill.total_usd == 0.75


@pytest.mark.parametrize("swept", [lambda name: True, lambda name: int(name.split("-")[-2]) % 2])
def test_compaction_changes_no_row_even_if_it_is_cut_short(tmp_path, swept):
    discard = Files.discard
    with small_shards(), mock.patch.object(Files, "discard", lambda files, name: swept(name) and discard(files, name)):
        store = begin(Store(tmp_path), cell())
        for number in (1, 2):
            key = finish(store, cell(), number, 0)
            (grade,) = store.rows(key)["grades"].values()
            for step in range(1, 9):
                store.append([call(key, step), ("grades", grade | {"grade_id": f"g{step}", "evidence": str(step)})])
        store.close()
    assert len(list((tmp_path / "journal/shards/00000").iterdir())) == (1 if swept("-2-") else 11)
    before = [Results(tmp_path).rows(table) for table in SHARDED]
    for table in SHARDED:
        shutil.rmtree(tmp_path / table, ignore_errors=True)
    assert [Results(tmp_path).rows(table) for table in SHARDED] == before
    assert select(tmp_path, "evidence", "scores") == [("8",), ("8",)]


def test_a_slow_trial_does_not_pile_up_journal_files(tmp_path):
    with mock.patch.object(store_module, "MAX_FILES_OPEN", 5):
        store = begin(Store(tmp_path), cell())
        key = start(store, cell())
        for number in range(30):
            store.append([call(key, number)])
            store.publish()
        store.close()
    assert len(list((tmp_path / "journal/shards/00000").iterdir())) <= 5
    assert summarize(tmp_path).bill.total_usd == 7.5


def test_a_launcher_waits_for_a_reader_that_is_repairing(folder):
    reader = Store(folder, repairing=True)
    assert not has_writer(folder)
    threading.Timer(0.3, reader.close).start()
    store = Store(folder, wait=0)
    assert has_writer(folder)
    store.close()
    assert not has_writer(folder)


@pytest.fixture
def small_disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_loses_no_trial_and_the_next_run_repairs_the_tables(small_disk):
    def fill():
        with contextlib.suppress(OSError), open(small_disk / "filler", "ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    folder, wanted = small_disk / "results", cell(trials=21)
    store = begin(Store(folder), wanted)
    finish(store, wanted, 1, 1)
    store.publish()
    assert not store.is_full
    for number in range(2, 22):
        fill()  # it takes whatever is freed
        key = start(store, wanted, number)
        store.add_to_file(key, "workspace.tar.zst", bytes(50_000), last=False)
        store.add_to_file(key, "workspace.tar.zst", b"end", last=True)
        with mock.patch.object(store, "new_attempt_id", return_value=key):
            finish(store, wanted, number, 1, calls=[{}], outside_archive=None)
        store.publish()
        store.set_status({"state": "running"})
    assert store.is_full and len(select(folder, "trial", "trials")) < 21
    store._lock.release()  # as if it were killed
    (folder / "journal/.reserve").unlink()
    fill()
    with pytest.raises(InputError, match="the disk is full"):
        Store(folder)
    assert "the disk is full" in summarize(folder).notes[-1]
    (small_disk / "filler").unlink()
    Store(folder).close()
    assert select(folder, "trial", "trials") == [(number,) for number in range(1, 22)]
    assert select(folder, "count(outside_archive), max(outside_archive)", "attempts") == [
        (20, "workspace.tar.zst (the disk was full)")
    ]
    assert summarize(folder).bill.total_usd == 5 and not list(folder.glob("artifacts/*/*"))
