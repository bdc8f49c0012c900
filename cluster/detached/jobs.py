"""`logs` and `stop`. They go through the results folder or, given an address, through Ray's job API."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator

import psutil

from ...scoring.errors import InputError
from ...scoring.results import Location
from ...scoring.storage.files import Files
from ...scoring.storage.lock import has_writer
from ..keeper import ENDED, KEY, MODULE, latest_run
from ..watching import store_keys
from .dashboard import POLL_SECONDS, Dashboard
from .launcher_process import find_launcher

STOP_SECONDS = 300
"""Longer than a launcher takes to give up on its actors."""
LAST_WORDS_SECONDS = 30
"""How long after a launcher has let go of the folder its log may still grow."""


def logs(location: Location, address: str | None = None, follow: bool = False) -> Iterator[str]:
    """The lines that the latest detached run has printed. With `follow`, also the rest, until it ends."""
    if address:
        dashboard = Dashboard(address)
        job = dashboard.job_for(os.fspath(location).rstrip("/"))
        yield from _lines(lambda: without_preamble(dashboard.log(job)), lambda: not follow or dashboard.has_ended(job))
        return
    with store_keys(location):
        files, alive_at = Files(location), time.monotonic()
        if not (name := max((name for name in files.sizes("jobs") if name.endswith(".log")), default="")):
            raise InputError(f"{location}: no log of a detached run there; for a folder on a head, add --address")

        def is_over() -> bool:
            nonlocal alive_at
            if follow and has_writer(location):
                alive_at = time.monotonic()
            return not follow or time.monotonic() - alive_at > LAST_WORDS_SECONDS

        yield from _lines(lambda: files.read(name).decode(errors="replace"), is_over)


def without_preamble(log: str) -> str:
    """A Ray job's log, from where its launcher starts."""
    return log.partition(KEY)[2].partition("\n")[2]


def _lines(read: Callable[[], str], is_over: Callable[[], bool]) -> Iterator[str]:
    given = 0
    while True:
        is_last, lines = is_over(), read().split("\n")[:-1]
        yield from lines[given:]
        given = max(given, len(lines))
        if is_last or (lines and lines[-1].startswith(ENDED)):
            return
        time.sleep(1)


def stop(location: Location, address: str | None = None) -> bool:
    """End the run that writes to a results folder as Ctrl-C would, and wait for it. False if there was none."""
    if address:
        dashboard = Dashboard(address)
        if dashboard.has_ended(job := dashboard.job_for(os.fspath(location).rstrip("/"))):
            return False
        dashboard.stop(job)
        _wait(lambda: dashboard.has_ended(job))
        return True
    with store_keys(location):
        files = Files(location)
        if not has_writer(location):
            if not latest_run(files):
                raise InputError(f"{location}: no Quadrat results there; for a folder on a head, add --address")
            return False
        _ask_to_stop(files, run := latest_run(files))
        _wait(lambda: not has_writer(location) or latest_run(files) != run)
        if has_writer(location):  # it held the folder, but had yet to record its run
            _ask_to_stop(files, latest_run(files))
            _wait(lambda: not has_writer(location))
        return True


def _ask_to_stop(files: Files, run: str) -> None:
    launcher = find_launcher(files) or find_launcher(files)
    if not launcher and not files.exists(f"jobs/{run}.log"):
        raise InputError(f"{files.location}: its run is in the foreground on another machine; press Ctrl-C there")
    if files.exists(f"jobs/{run}.stop"):  # a second signal would cut the clean-up short
        return
    try:
        files.replace(f"jobs/{run}.stop", b"")
    except OSError as error:
        raise InputError(f"{files.location}: cannot ask the run to stop: {error}") from None
    with contextlib.suppress(psutil.NoSuchProcess):
        if launcher and not ((parent := launcher.parent()) and MODULE in parent.cmdline()):  # a keeper passes it on
            is_command = any(os.path.basename(word).startswith("quadrat") for word in launcher.cmdline()[:3])
            launcher.send_signal(signal.SIGTERM if is_command else signal.SIGINT)  # SIGTERM would kill a notebook


def _wait(has_ended: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STOP_SECONDS + LAST_WORDS_SECONDS
    while not has_ended():
        if time.monotonic() > deadline:
            raise InputError("the run was asked to stop and has not; `logs` may say why")
        time.sleep(POLL_SECONDS)
