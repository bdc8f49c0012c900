"""Archiving a large workspace and restoring it into a fresh sandbox, beside tar with zstd on the host."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import duckdb
import psutil
import uvloop
from quadrat.runner.tasks.task import load_task
from quadrat.runner.trials.work import Work
from quadrat.sandboxes import Spec, lease
from quadrat.sandboxes.backend import Backends

from .gold_trials import NAMED, OFFLINE, task_in
from .measure import IMAGE, QUADRAT, Row, timed, write, write_matrix

# Files of 10 KB that compress to about half.
FILL = """\
import os
for n in range({files}):
    os.makedirs(f"d{{n // 100}}", exist_ok=True)
    open(f"d{{n // 100}}/f{{n}}", "w").write(os.urandom(5243).hex())
"""


def archive(options, scratch: Path) -> Iterator[Row]:
    files = round(50_000 * options.scale)
    work = f"a workspace of {files:,} files and {files // 100} MB"
    ours, theirs = uvloop.run(with_quadrat(files, scratch)), with_tar(files, scratch)
    ratio = ours / theirs
    yield Row(
        f"{work}, archived and restored",
        f"{ours:.1f} s",
        f"tar and zstd: {theirs:.1f} s",
        f"{ratio:.2f}× the time",
        "2×",
        ratio <= 2,
    )
    large, small = (peak_megabytes(each, scratch / str(each)) for each in (files, files // 5))
    result = f"{large / small:.2f}× the memory"
    yield Row(
        "the same, in a whole run",
        f"{large:.0f} MB",
        f"a fifth of it: {small:.0f} MB",
        result,
        "no growth (1.1×)",
        large <= 1.1 * small,
    )


async def with_quadrat(files: int, scratch: Path) -> float:
    spec, work = Spec(image=IMAGE, network="none"), Work()
    attempt = SimpleNamespace(
        step=load_task(task_in(scratch, "") / "task"), secrets=[], cell=SimpleNamespace(spec=spec)
    )
    async with Backends() as opened:
        docker, image = opened["docker"], await opened["docker"].prepare(spec)
        async with lease(docker, spec, image, {}, "/app") as old, lease(docker, spec, image, {}, "/app") as new:
            since = await old.clock()
            await old.run(["python3", "-c", FILL.format(files=files)])
            subprocess.run("sync", check=True)
            start = time.perf_counter()
            await work.pack(attempt, old, since, without=[])
            await work.restore(new)
            seconds = time.perf_counter() - start
            sums = [(await each.run("find . -type f | sort | xargs cat | cksum")).output for each in (old, new)]
    return seconds if sums[0] == sums[1] else sys.exit("the restored workspace differs")


def with_tar(files: int, scratch: Path) -> float:
    for name in ("old", "new"):
        (scratch / name).mkdir()
    timed([sys.executable, "-c", FILL.format(files=files) + "os.sync()"], scratch / "old")
    return timed(
        ["bash", "-eo", "pipefail", "-c", "tar -C old -c . | zstd >a.zst; zstd -dc a.zst | tar -C new -x"], scratch
    )


def peak_megabytes(files: int, folder: Path) -> float:
    """Of the launcher and Ray, without the sandboxes, while a trial is archived, stored and restored for a check."""
    task_in(folder, NAMED + OFFLINE + 'workdir = "/app"')
    check = f"import glob\ndef check(trial):\n    return len(glob.glob('/app/*/*')) == {files}\n"
    own = {"solution/solve.sh": "#!/usr/bin/python3\n" + FILL.format(files=files), "all.py": check}
    write(folder / "task", own | {"checks.yaml": "checks: [{id: all, python: all.py}]"})
    write_matrix(folder, {"axes": {"harness": ["oracle"]}, "sandbox": "docker"})
    peak, quiet = 0, {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([QUADRAT, "run", "matrix.yaml"], cwd=folder, **quiet) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = (each.memory_info() for each in (run, *run.children(recursive=True)))
                peak = max(peak, sum(each.rss - each.shared for each in sizes))
            time.sleep(0.1)
    restored = duckdb.sql(f"SELECT value FROM '{folder}/results/*/scores/*.parquet' WHERE metric = 'all'").fetchall()
    return peak / 2**20 if restored == [(1,)] else sys.exit("the run did not restore the workspace")
