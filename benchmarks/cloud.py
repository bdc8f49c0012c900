"""Time gold trials through a cloud back end's real client, against its stand-in with added latency."""

import argparse
import importlib
import os
import statistics
import sys
from pathlib import Path

from quadrat.sandboxes import open_backend

from .gold_trials import NAMED, OFFLINE, task_in
from .measure import QUADRAT, run_quadrat, timed, write_matrix
from .scale import most_at_once, select


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backend", choices=["e2b", "modal"])
    parser.add_argument("--latency", type=float, default=0.05, help="seconds added to each request")
    parser.add_argument("--singles", type=int, default=10, help="trials that run one at a time")
    parser.add_argument("--trials", type=int, default=100, help="trials that are asked for at once")
    parser.add_argument("--rate", type=float, help="creations a second for those; by default the back end's")


def run(options: argparse.Namespace, scratch: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    module = importlib.import_module(f"stand_ins.{options.backend}")
    (kind,) = (each for each in module.StandIn.__subclasses__() if each.name == options.backend)
    rate = options.rate or open_backend(options.backend).creations_per_second
    with kind() as stand_in:
        spans = trials(options, stand_in, scratch / "single", options.singles, 1, 1000)
        seconds = [end - start for start, end in spans]
        print(f"a trial: median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s")
        calls = {name: count / options.singles for name, count in stand_in.calls.most_common()}
        print(f"{sum(calls.values()):.1f} provider calls a trial: {calls}", flush=True)

        spans = trials(options, stand_in, scratch / "many", options.trials, options.trials, rate)
        times = sorted(stand_in.creations)
        busiest = max(sum(start <= each < start + 10 for each in times) for start in times) / 10
        print(f"{most_at_once(spans)} trials in flight, {stand_in.most_at_once} sandboxes at once")
        print(f"creations a second: {(len(times) - 1) / (times[-1] - times[0]):.2f} overall, limit {rate:g}")
        print(f"in the busiest ten seconds: {busiest:.1f}; load {os.getloadavg()[0]:.1f}")


def trials(options, stand_in, folder: Path, count: int, concurrency: int, rate: float) -> list[tuple[float, float]]:
    """When each attempt started and ended."""
    matrix = {"tasks": ["task"], "axes": {"harness": ["oracle"]}, "trials": count, "concurrency": concurrency}
    matrix["sandbox"] = {"name": options.backend, "creations_per_second": rate}
    write_matrix(task_in(folder, NAMED + OFFLINE), matrix)
    env = os.environ | stand_in.env
    timed([QUADRAT, "prepare", "matrix.yaml"], folder, env)
    stand_in.reset()
    stand_in.latency = options.latency
    run_quadrat(folder, matrix, env)
    return select(folder, "epoch_ms(started_at) / 1000, epoch_ms(ended_at) / 1000", "attempts")
