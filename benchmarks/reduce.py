"""Time `quadrat reduce` over millions of score rows."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from quadrat.scoring.storage.catalog import Catalog, fingerprint
from quadrat.scoring.storage.files import Files
from quadrat.scoring.storage.publisher import CELLS, Publisher
from quadrat.scoring.storage.store import ATTEMPTS_PER_SHARD
from quadrat.scoring.tables import FORMAT, TOKENS, schema

from .measure import QUADRAT, write

ARMS, TRIALS, CALLS = 10, 10, 10


def add_arguments(parser):
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--metrics", type=int, default=1_000, help="score rows per trial")


def tables(folder, shard, seats, metrics):
    """One shard's tables, written directly: journalling this many rows would take far longer than reading them."""
    random, n = np.random.default_rng(int(shard)), len(seats)
    names = {
        "cell_id": [cell["cell_id"] for cell, _ in seats],
        "task": [cell["task"] for cell, _ in seats],
        "model": [cell["labels"]["model"] for cell, _ in seats],
        "trial": [trial for _, trial in seats],
        "attempt_id": [f"{shard}-{at:010x}" for at in range(n)],
    }
    values = (random.random((n, len(metrics))) < 0.6).astype(float)
    spent = dict.fromkeys(TOKENS, 1000) | {"cost_usd": 0.5, "billed_usd": 0.5, "sandbox_cost_usd": 0.0, "minutes": 2.0}
    fixed = spent | {"status": "finished", "role": "worker", "complete": True, "other_models": [], "evidence": "ran"}
    fixed |= {"minutes_by_part": {"worker": 2.0}, "cost_by_part": {"worker": 0.5}}
    own = {"trials": {"reward": values[:, 0]}, "scores": {"metric": metrics * n, "value": values.ravel()}}
    for table, each in {"trials": 1, "attempts": 1, "gradings": 1, "calls": CALLS, "scores": len(metrics)}.items():
        target, columns = schema(table, ["model"]), []
        for field in target:
            if field.name in names:
                columns.append(pa.array(names[field.name]).take(np.repeat(np.arange(n), each)))
            elif field.name in own.get(table, ()):
                columns.append(pa.array(own[table][field.name]))
            else:
                columns.append(pa.repeat(pa.scalar(fixed.get(field.name), field.type), n * each))
        (folder / table).mkdir(exist_ok=True)
        pq.write_table(pa.table(columns, target), folder / table / f"{shard}.parquet", compression="zstd")


def build(folder, trials, metrics):
    blank = {"trials": TRIALS, "rules": [], "columns": {}, "config": {}, "notes": []}
    cells = [
        blank | {"cell_id": fingerprint(at), "task": f"t{at // ARMS}", "labels": {"model": f"m{at % ARMS}"}}
        for at in range(trials // TRIALS)
    ]
    run = {"format": FORMAT, "name": "big", "pins": {}, "cells": cells, "current": [cell["cell_id"] for cell in cells]}
    write(folder, {"runs/00000-big.json": json.dumps(run)})
    seats = [(cell, trial + 1) for trial in range(TRIALS) for cell in cells]
    publisher = Publisher(Files(folder), Catalog.read(Files(folder)))
    entry = {"files": fingerprint([]), "stamp": publisher.catalog.stamp, "open": False, "sizes": {}}
    for at in range(0, len(seats), ATTEMPTS_PER_SHARD):
        shard = f"{at // ATTEMPTS_PER_SHARD:05d}"
        tables(folder, shard, seats[at : at + ATTEMPTS_PER_SHARD], ["reward", *(f"t{n}" for n in range(1, metrics))])
        publisher.manifest[shard] = entry
    publisher.cells_are_due = True
    publisher.write_cells()
    assert pq.read_table(folder / CELLS)["n"].to_numpy().sum() == len(seats) * metrics


def run(options, scratch):
    # In a process of its own, since a child's peak memory starts from its parent's.
    call = f"build(pathlib.Path({str(scratch)!r}), {options.trials}, {options.metrics})"
    subprocess.run([sys.executable, "-c", f"import pathlib; from benchmarks.reduce import build; {call}"], check=True)
    print(f"{options.trials * options.metrics:,} score rows of {options.trials:,} trials")
    for flags in ([], ["--metric", "t1"], ["--by", "model"], ["--by", "model", "--metric", "t1"]):
        start = time.perf_counter()
        with subprocess.Popen([QUADRAT, "reduce", scratch, *flags], stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status or "Note:" in output or "Left out" in output:
            sys.exit(f"reduce did not read the tables as they were written:\n{output[-2000:]}")
        seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        print(f"reduce {' '.join(flags):<24} {seconds:5.2f} s ({cpu:.2f} s of CPU) {usage.ru_maxrss / 1024:5.0f} MB")
