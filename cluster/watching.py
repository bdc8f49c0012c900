"""`status`: how the latest run into a results folder is doing, from anywhere that can read the folder."""

import contextlib
import json
import os
import shlex
import sys
import time
from dataclasses import asdict, dataclass
from typing import Literal

from ..scoring.errors import InputError
from ..scoring.results import Location, Results
from ..scoring.storage.store import has_writer
from .scheduling.progress import Progress


@dataclass(frozen=True)
class RunStatus:
    name: str
    state: Literal["running", "ended", "died"]
    stopped: str
    """Why it ended early, if it did."""
    trials: int
    """Those that are finished, of all runs."""
    wanted: int
    progress: Progress | None
    """As the launcher last wrote it, `age` seconds ago."""
    age: float
    spent_usd: float
    """By all runs, with what is unsettled or reserved."""
    budget_usd: float | None


def status(location: Location, address: str | None = None) -> RunStatus:
    """With an address, a path is one on that cluster's head, where a short job reads it."""
    if address and os.fspath(location).startswith(("/", "file:")):
        return _ask_head(location, address)
    with store_keys(location):
        return _read(location)


def store_keys(location: Location) -> contextlib.AbstractContextManager[None]:
    """For an object store, the variables of `.env` in the current folder."""
    if "://" not in os.fspath(location) or not os.path.isfile(".env"):
        return contextlib.nullcontext()
    from ..runner.options import dotenv

    return dotenv(".")


def _ask_head(location: Location, address: str) -> RunStatus:
    from .detached.dashboard import Dashboard

    output = Dashboard(address).output_of(shlex.join(["python", "-Pm", __name__, os.fspath(location)]))
    last = output.strip().rpartition("\n")[2]
    if not last.startswith("{"):
        raise InputError(f"on the head: {last}")
    fields = json.loads(last)
    fields["progress"] = fields["progress"] and Progress(**fields["progress"])
    return RunStatus(**fields)


def _read(location: Location) -> RunStatus:
    results = Results(location, repair=False)
    last = results.files.read_json("status.json") if results.files.exists("status.json") else {}
    progress, run = Progress(**last["progress"]) if last else None, results.catalog.runs[-1]
    has_died = last.get("run_id") == run["run_id"] and not last["has_ended"]
    return RunStatus(
        name=run["name"],
        state="running" if has_writer(location) else "died" if has_died else "ended",
        stopped=last["stopped"] if last.get("run_id") == run["run_id"] else "",
        trials=results.table("trials", ["trial"]).num_rows,
        wanted=sum(cell["trials"] for cell in results.catalog.current.values()),
        progress=progress,
        age=time.time() - last.get("at", time.time()),
        spent_usd=last.get("exposure_usd", 0),
        budget_usd=run.get("budget_usd"),
    )


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(status(sys.argv[1]))))
    except InputError as error:
        print(error)
