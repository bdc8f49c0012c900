"""The command line's arguments. Each command is in commands.py."""

import argparse
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Sequence

from .text import trouble

DESCRIPTION = "Run coding-agent evals as a matrix, with every token and dollar metered."
EPILOG = "Exit codes: 0 done, 1 a gate or check failed, 2 bad input, 3 the run is incomplete."


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _label(text: str, shape: str = "AXIS=VALUE") -> tuple[str, str]:
    axis, _, value = text.partition("=")
    if not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not {shape}")
    return axis.strip(), value.strip()


def _selection(text: str) -> tuple[str, list[str]]:
    axis, values = _label(text, "AXIS=VALUE or AXIS=V1,V2")
    return axis, [value.strip() for value in values.split(",")]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _weights(text: str) -> dict[str, float]:
    try:
        return {name.strip(): float(weight) for name, weight in (pair.rsplit("=", 1) for pair in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not METRIC=WEIGHT,METRIC=WEIGHT") from None


def _anchor(text: str) -> tuple[str, tuple[float, float]]:
    metric, _, ends = text.rpartition("=")
    try:
        worst, best = map(float, ends.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not METRIC=WORST:BEST") from None
    return metric.strip(), (worst, best)


def _dollars(text: str) -> float:
    from ..runner.reading.units import dollars

    try:
        return dollars(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="quadrat", description=DESCRIPTION, epilog=EPILOG)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=does, description=does[0].upper() + does[1:] + ".", parents=parents)

    matrix = argparse.ArgumentParser(add_help=False)
    add = matrix.add_argument
    add("matrix", metavar="MATRIX", help="the matrix file")
    add("--out", metavar="DIR", help="the results folder (default: results/NAME beside the matrix)")
    add(
        "--only",
        metavar="AXIS=V1,V2",
        type=_selection,
        action="append",
        default=[],
        help="keep these values; `task` is an axis too",
    )
    add("--trials", metavar="N", type=_positive, help="trials per cell")
    add("--sandbox", metavar="NAME", help="the back end, such as docker or local")
    add("--concurrency", metavar="N", type=_positive, help="trials at once")
    add("--budget", metavar="USD", type=_dollars, help="the most that all runs into the results folder may spend")
    add("--address", metavar="RAY_ADDRESS", help="join this Ray cluster (default: start a private Ray here)")
    add("--rehearse", action="store_true", help="play every model with the scripted server, for free")
    results = argparse.ArgumentParser(add_help=False)
    results.add_argument("folder", metavar="DIR", help="a results folder")
    analysis = argparse.ArgumentParser(add_help=False, parents=[results])
    analysis.add_argument("--format", choices=["table", "json", "csv", "markdown"], default="table")
    analysis.add_argument("--metric", default="reward", help="the metric to show (default: reward)")
    scales = argparse.ArgumentParser(add_help=False)
    add = scales.add_argument
    add("--scaling", choices=["fixed", "minmax"], help="with --weights, of time and dollars (default: fixed)")
    add("--anchor", metavar="METRIC=WORST:BEST", type=_anchor, action="append", help="with --weights, 0 and 100 points")
    job = argparse.ArgumentParser(add_help=False, parents=[results])
    job.add_argument("--address", metavar="RAY_ADDRESS", help="the cluster's dashboard, if DIR is on its head")

    command("init", "write a starter matrix and task").add_argument("folder", metavar="DIR", nargs="?", default=".")
    add = command("demo", "run a bundled example on scripted models, with no key and no Docker").add_argument
    add("name", metavar="NAME", nargs="?", default="basic")
    add("--out", metavar="DIR", help="the results folder (default: results/demo-NAME)")
    command("plan", "validate a matrix, and show its cells, what is reused and the expected cost", matrix)
    command("prepare", "build the images and fetch the toolboxes now", matrix)
    add = command("run", "run what is missing; the same command resumes and tops up", matrix).add_argument
    add("--detach", action="store_true", help="go on in the background or, with --address, as a Ray job")
    add("--until-decided", action="store_true", help="stop paying for arms that are clearly beaten")
    add("--reuse", metavar="DIR", help="copy in that results folder's trials of the same configurations")
    command("check", "prove the graders: the gold solution passes and doing nothing fails", matrix)
    command("regrade", "grade stored work again where its checks have changed", matrix)
    add = command("gate", "decide a release from the stored results", matrix).add_argument
    add("--markdown", metavar="FILE", help="for release notes (default: gate.md in the results folder)")
    add("--junit", metavar="FILE", help="for CI (default: gate.xml in the results folder)")
    exclude = command("exclude", "leave a trial out, with a reason; the next run replaces it", results)
    exclude.add_argument("trial", metavar="TRIAL", help="CELL/N, or an attempt's id")
    add = exclude.add_mutually_exclusive_group(required=True).add_argument
    add("--reason", metavar="TEXT")
    add("--undo", action="store_true", help="take the trial in again")
    reduce = command(
        "reduce", "show the mean, min, max and n of each cell, or statistics by any axes", analysis, scales
    )
    add = reduce.add_mutually_exclusive_group().add_argument
    add("--by", metavar="AXIS,AXIS", type=_names, action="extend", help="group, with intervals; `task` is an axis too")
    add("--noise", action="store_true", help="split the variance between task, worker and grader")
    add("--weights", metavar="METRIC=W,...", type=_weights, help="rank arms by a composite; also `minutes` and `usd`")
    add = reduce.add_argument
    add("-k", metavar="K", type=_positive, help="with --by, for pass@k and pass^k (default: the fewest trials)")
    add = command("compare", "judge each arm against the baseline, or against another run", analysis).add_argument
    add("--against", metavar="DIR", help="compare each arm with itself in this results folder")
    add("--baseline", metavar="AXIS=VALUE", type=_label, action="append", default=[], help="default: the matrix's")
    add("--margin", type=float, default=0.05, help="the largest lift that counts as equivalent (default: 0.05)")
    add("--generalize", action="store_true", help="judge for new tasks like these, not for these tasks")
    add = command("report", "write the results as one HTML file", results, scales).add_argument
    add("--against", metavar="DIR", help="show the change from this results folder")
    add("--conclusions", metavar="FILE", help="your question, bottom line and findings")
    add("--weights", metavar="METRIC=W,...", type=_weights, help="add a composite with these weights")
    add("--out", metavar="FILE", help="default: report.html in the results folder")
    add = command("export", "write a flat file with a row per trial, and the transcripts", results).add_argument
    add("--format", choices=["parquet", "csv", "json"], default="parquet")
    add("--out", metavar="DIR", help="default: export/ in the results folder")
    add = command("show", "show one trial's evidence and transcript", results).add_argument
    add("trial", metavar="TRIAL", help="CELL/N, where the start of the cell's id is enough, or an attempt's id")
    add("--full", action="store_true", help="shorten nothing")
    command("status", "show the progress and spend of a run", job)
    add = command("logs", "show what a detached run has printed", job).add_argument
    add("-f", "--follow", action="store_true", help="go on until the run ends")
    command("stop", "end a run cleanly, keeping its finished trials", job)
    add = command("reap", "end the sandboxes of launchers that ran here and have died").add_argument
    add("folder", metavar="DIR", nargs="?", help="also end this results folder's, wherever its launcher ran")
    add = command("doctor", "say what this machine can run and what it lacks").add_argument
    add("--sandbox", metavar="NAME", help="run the conformance checks on this back end, at your account's expense")
    return root


def _without_pandas() -> None:
    """PyArrow looks for pandas once, and imports it if it is there. No command needs it, and it takes 0.3 seconds."""
    import pyarrow

    class Absent:
        def find_spec(self, name: str, *_: object) -> None:
            if name == "pandas":
                raise ImportError

    sys.meta_path.insert(0, Absent())  # pyright: ignore
    try:
        pyarrow.array([])
    finally:
        del sys.meta_path[0]


def _store_keys(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """A command that reads an object store gets the variables of `.env`, as the run that wrote there did."""
    if not any("://" in (vars(arguments).get(name) or "") for name in ("folder", "against")):
        return contextlib.nullcontext()
    from ..runner.options import dotenv

    return dotenv(".")


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = parser().parse_args(words or ["--help"])
    gc.set_threshold(50_000, 20, 20)  # by default, looking for garbage takes a fifth of the start
    from ..scoring.errors import Incomplete, InputError
    from . import commands

    _without_pandas()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, a hang-up stays ignored
            signal.signal(number, signal.default_int_handler)
    try:
        with _store_keys(arguments):
            return getattr(commands, arguments.command)(arguments) or 0
    except InputError as error:
        trouble(f"error: {error}")
        return 3 if isinstance(error, Incomplete) else 2
    except KeyboardInterrupt:
        trouble("interrupted")
        return 3
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        gc.freeze()  # or the exit would first search all that is left for garbage


if __name__ == "__main__":
    sys.exit(main())
