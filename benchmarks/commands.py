"""Time every command through the CLI and the Python API, on a usual matrix and on one ten times its size."""

import argparse
import os
import shlex
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from .gold_trials import task_in
from .measure import QUADRAT, Row, scripted_server, timed, write_matrix

SCRIPT = """\
from quadrat.runner.scripted import say, shell

def reply(chat):
    return shell("echo hello >/tmp/hello.txt") if not chat.step else say("Done.")
"""
MATRIX = {
    "tasks": ["tasks"],
    "axes": {"model": ["anthropic/claude-haiku-5-5", "anthropic/claude-sonnet-5-5"]},
    "baseline": {"model": "anthropic/claude-haiku-5-5"},
    "sandbox": "local",
    "trials": 5,
}
RESULTS = "results/job"
# In order: each command line, and the same in Python.
COMMANDS = {
    "plan matrix.yaml": "runner.plan(M)",
    "prepare matrix.yaml": "runner.prepare(M)",
    "run matrix.yaml": "cluster.run(M)",
    "regrade matrix.yaml": "cluster.regrade(M)",
    "check matrix.yaml": "cluster.check(M)",
    "gate matrix.yaml": "runner.gate(M)",
    f"status {RESULTS}": "cluster.status(R)",
    f"reduce {RESULTS}": "scoring.summarize(R)",
    f"reduce {RESULTS} --by model": "scoring.figures(R, ['model'])",
    f"reduce {RESULTS} --noise": "scoring.noise(R)",
    f"compare {RESULTS}": "scoring.compare(R)",
    f"report {RESULTS}": "scoring.report(R)",
    f"export {RESULTS}": "scoring.export(R)",
    f"show {RESULTS} TRIAL": "scoring.show(R, 'TRIAL')",
    f"exclude {RESULTS} TRIAL --reason odd": "scoring.include(R, 'TRIAL')",
    f"stop {RESULTS}": "cluster.stop(R)",
    "reap": "cluster.reap()",
    "doctor": "runner.doctor()",
    "init new": "runner.init('newer')",
}
IN_PYTHON = """\
import time
start = time.perf_counter()
from quadrat import {package}
M, R = "matrix.yaml", "{results}"
{call}
open("seconds", "w").write(str(time.perf_counter() - start))
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=100, help="in the smaller matrix")


def run(options: argparse.Namespace, scratch: Path) -> None:
    sizes = options.trials, 10 * options.trials
    with scripted_server(SCRIPT, scratch) as env:
        small, large = (dict(times(scratch / str(size), size, os.environ | env)) for size in sizes)
    print(f"| Command | {sizes[0]:,} trials: CLI | Python | {sizes[1]:,} trials: CLI | Python |\n" + "| --- " * 5 + "|")
    for name in small:
        print(f"| {name} | {' | '.join(f'{each:.2f}' if each else '' for each in (*small[name], *large[name]))} |")


def times(folder: Path, trials: int, env: dict[str, str]) -> Iterator[tuple[str, tuple[float, float]]]:
    yield "run, the first time", (fill(folder, trials, env), 0)
    yield "check, the first time", (timed([QUADRAT, "check", "matrix.yaml"], folder, env), 0)
    trial = min(os.listdir(folder / RESULTS / "artifacts"))
    for line, call in COMMANDS.items():
        cli = timed([QUADRAT, *shlex.split(line.replace("TRIAL", trial))], folder, env)
        program = IN_PYTHON.format(package=call.partition(".")[0], results=RESULTS, call=call.replace("TRIAL", trial))
        timed([sys.executable, "-c", program], folder, env)
        name = " ".join(word for word in line.split() if word not in (RESULTS, "matrix.yaml", "TRIAL"))
        yield name, (cli, float((folder / "seconds").read_text()))


def fill(folder: Path, trials: int, env: dict[str, str]) -> float:
    for number in range(trials // 10):
        (task_in(folder / f"tasks/{number}", "") / "task").rename(folder / f"tasks/{number}/t{number}")
    write_matrix(folder, MATRIX | {"name": "job"})
    return timed([QUADRAT, "run", "matrix.yaml"], folder, env)


def quick(options, scratch: Path) -> Iterator[Row]:
    """The median of five runs each."""
    trials = round(100 * options.scale)
    with scripted_server(SCRIPT, scratch) as env:
        fill(scratch, trials, os.environ | env)
        lines = {"--help": 0.5, f"status {RESULTS}": 0.5, "plan matrix.yaml": 1.5, f"reduce {RESULTS}": 1.5}
        for line, most in lines.items():
            seconds = statistics.median(timed([QUADRAT, *line.split()], scratch, os.environ | env) for _ in range(5))
            work = f"`{line.split()[0]}`" + f" on {trials} trials" * (" " in line)
            yield Row(work, f"{seconds:.2f} s", "", "", f"{most} s", seconds <= most)
