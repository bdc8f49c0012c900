"""A results folder on a real S3-compatible server."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from quadrat.scoring import InputError, Results, exclude, show, summarize
from quadrat.scoring.storage import lock
from quadrat.scoring.storage.files import Files
from quadrat.scoring.storage.store import Busy, Store, Usurped, has_writer
from s3 import s3, s3_server  # noqa: F401
from unit.test_store import begin, call, cell, finish, small_shards, start

# ruff: noqa: F811


def python(program):
    head = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\nfrom unit.test_store import *\n"
    return subprocess.run([sys.executable, "-c", head + program], check=False, stdout=subprocess.PIPE, text=True)


def fall_silent(store):
    """As a launcher on another machine whose lid was closed long ago."""
    lease = store._lock
    with lease._turn:
        lease._ended.set()
        lease._drop_pulse()
        with mock.patch.object(lock.time, "time", return_value=0):
            lease._write()


def wake(store):
    store._lock._ended, store._lock._confirmed = threading.Event(), 0


def test_commands_find_the_keys_in_dotenv(s3, project, monkeypatch):
    with contextlib.closing(begin(Store(s3), cell())) as store:
        finish(store, cell(), 1, 0.75)
    keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    for name in keys:
        monkeypatch.delenv(name)
    project.cli("reduce", s3, code=2)
    project.write(".env", "".join(f"{name}={value}\n" for name, value in keys.items()))
    assert "0.75" in project.cli("reduce", s3).stdout


def test_results_are_written_read_compacted_and_changed(s3):
    with small_shards():
        store = begin(Store(s3), cell(trials=3))
        keys = [finish(store, cell(), number, number / 4, calls=[{}]) for number in (1, 2, 3)]
        store.add_to_file(keys[0], "transcript.jsonl", b'{"type": "user", ', last=False)
        store.add_to_file(keys[0], "transcript.jsonl", b'"text": "hi"}\n', last=True)
        for number in range(1, 9):
            store.append([call(keys[0], number)])
        store.set_status({"state": "done"})
        store.close()
    assert len(Files(s3).sizes("journal/shards/00000")) == 1
    assert Files(f"{s3}/").read_json("status.json") == {"state": "done"}
    assert [event.text for event in show(s3, keys[0]).transcript] == ["hi"]
    exclude(s3, keys[2], "why")
    summary = summarize(s3)
    assert (summary.cells[0].n, summary.cells[0].mean, summary.bill.total_usd) == (2, 0.375, 2.75)


def test_a_killed_launcher_is_replaced_without_waiting_for_its_lease(s3):
    killed = python(f"""
store = begin(Store({s3!r}), cell())
finish(store, cell(), 1, 1)
store.append([call(key := start(store, cell(), 2, allowance_usd=1.0))])
store.add_to_file(key, "workspace.tar.zst", bytes(2**24), last=False)
signal.raise_signal(signal.SIGKILL)
""")
    assert killed.returncode == -signal.SIGKILL
    with mock.patch.object(lock, "LEASE_SECONDS", 10**6):
        assert not has_writer(s3)
        Store(s3, wait=0).close()
    summary = summarize(s3)
    assert (summary.cells[0].n, summary.bill.total_usd, summary.bill.unsettled_usd) == (1, 0.25, 0.75)
    assert not Files(s3).sizes("artifacts")


def test_of_launchers_that_start_together_one_gets_the_folder(s3):
    def launch(_):
        with contextlib.suppress(Busy):
            return Store(s3, wait=0)

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, list(pool.map(launch, range(6))))
    assert has_writer(s3)
    begin(winner, cell()).close()
    assert not has_writer(s3)


def test_a_launcher_on_another_machine_is_known_by_its_heartbeat(s3):
    with mock.patch.object(lock, "BEAT_SECONDS", 0.1):
        store = Store(s3)
        store._lock._drop_pulse()
        with pytest.raises(Busy):
            Store(s3, wait=0)
        store.close()


def test_readers_leave_even_a_silent_writer_alone(s3):
    store = begin(Store(s3), cell())
    start(store, cell())
    store.publish()
    assert Results(s3).warning is None
    fall_silent(store)
    results = Results(s3)
    assert "silent" in results.warning and [row["status"] for row in results.rows("attempts")] == ["running"]
    wake(store)
    finish(store, cell(), 2, 1)
    store.close()


@pytest.mark.parametrize("notices", [True, False])
def test_a_launcher_that_was_taken_over_adds_only_its_spend(s3, notices):
    old = begin(Store(s3), cell())
    key = start(old, cell(), 1)
    fall_silent(old)
    new = begin(Store(s3), cell())
    kept = finish(new, cell(), 1, 1, calls=[{}])
    new.close()
    if not notices:  # its requests were already under way
        with mock.patch.object(old, "new_attempt_id", return_value=key):
            finish(old, cell(), 1, 0)
        finish(old, cell(), 1, 0)
        old.publish()
    wake(old)
    with pytest.raises(Usurped):
        old.append([call(key), ("attempts", {"attempt_id": key, "status": "finished", "sandbox_cost_usd": 0.5})])
    with pytest.raises(Usurped):
        old.close()
    summary = summarize(s3)
    assert (summary.cells[0].n, summary.cells[0].mean, summary.bill.total_usd) == (1, 1, 1)
    assert [row["attempt_id"] for row in Results(s3).rows("trials")] == [kept]


def test_a_large_archive_streams_through(s3):
    done = python(f"""
import resource
store = begin(Store({s3!r}), cell())
key = start(store, cell())
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for part in range(300):
    store.add_to_file(key, "workspace.tar.zst", bytes(2**20), last=part == 299)
store.close()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
""")
    assert list(Files(s3).sizes("artifacts").values()) == [300 * 2**20]
    assert int(done.stdout) < 100 * 1024


def test_an_archive_that_is_cut_short_is_not_stored(s3):
    def breaking(source, target, size):
        target.write(source.read(2))
        raise OSError("the connection broke")

    store = begin(Store(s3), cell())
    lost, broken = start(store, cell(), 1), start(store, cell(), 2)
    store.add_to_file(lost, "workspace.tar.zst", b"half", last=False)
    store.write_off(lost, "the node died")
    with mock.patch("shutil.copyfileobj", breaking), pytest.raises(OSError, match="broke"):
        store.add_to_file(broken, "workspace.tar.zst", b"whole", last=True)
        store.append([("attempts", {"attempt_id": broken, "status": "finished"})])
    store.close()
    assert not Files(s3).sizes("artifacts")
    assert [row["status"] for row in Results(s3).rows("attempts")] == ["lost", "lost"]


def test_uploads_overlap_and_a_batch_is_one_journal_file(s3):
    store, create, together = begin(Store(s3), cell()), Files.create, threading.Barrier(20, timeout=60)
    keys = [store.new_attempt_id() for _ in range(20)]

    def meeting(files, name):
        if name.startswith("artifacts/"):
            together.wait()
        return create(files, name)

    with mock.patch.object(Files, "create", meeting):
        for key in keys:
            store.add_to_file(key, "workspace.tar.zst", b"work", last=True)
        store.append(map(call, keys))
    assert (len(store.files.sizes("artifacts")), len(store.files.sizes("journal/shards"))) == (20, 1)
    store.close()


def test_a_wrong_key_is_bad_input(s3):
    with mock.patch.dict(os.environ, AWS_SECRET_ACCESS_KEY="wrong"):
        for action in (Store, Results):
            with pytest.raises(InputError, match=s3):
                action(s3)
