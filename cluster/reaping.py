"""Labelling sandboxes with their owner, and ending those whose owner is gone."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Collection, Mapping

import psutil

from ..runner.blocking import wait_for
from ..runner.options import dotenv
from ..sandboxes import Backend, SandboxError, backends
from ..sandboxes.backend import Backends
from ..scoring.catalog import fingerprint
from ..scoring.files import Files
from ..scoring.results import Location
from ..scoring.store import has_writer

RESULTS, RUN, ATTEMPT, MACHINE, PROCESS = (
    f"quadrat.{name}" for name in ("results", "run", "attempt", "machine", "process")
)
SWEEP_SECONDS = 60


def _machine() -> str:
    """The same only where process ids mean the same, and for the same user."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return fingerprint([socket.gethostname(), namespace, os.getuid()])


def _process(pid: int) -> str | None:
    try:
        process = psutil.Process(pid)
        return (
            None
            if process.status() == psutil.STATUS_ZOMBIE
            else f"{pid}-{process.create_time() - psutil.boot_time():.1f}"
        )
    except psutil.NoSuchProcess:
        return None


def _folder(files: Files) -> str:
    return fingerprint([socket.gethostname(), os.path.realpath(files.root)] if files.is_local else files.root)


def labels_for(files: Files, run_id: str) -> dict[str, str]:
    return {RESULTS: _folder(files), RUN: run_id, MACHINE: _machine(), PROCESS: _process(os.getpid()) or ""}


async def sweep(
    backend: Backend, labels: Mapping[str, str], dead_attempts: Collection[str], earlier_runs: bool
) -> None:
    """`earlier_runs` is for a launcher that is sure to hold the results folder, where no other run can be alive."""

    def is_orphan(its: Mapping[str, str]) -> bool:
        return its[ATTEMPT] in dead_attempts if its[RUN] == labels[RUN] else earlier_runs

    await _end(backend, {RESULTS: labels[RESULTS]}, is_orphan)


def reap(results: Location | None = None) -> dict[str, int]:
    """End the sandboxes of launchers that ran here and have died, and those of a results folder that no run holds.

    Returns how many were ended on each back end that answers.
    """

    def is_dead(its: Mapping[str, str]) -> bool:
        return _process(int(its[PROCESS].partition("-")[0])) != its[PROCESS]

    async def work() -> dict[str, int]:
        ended = {}
        async with Backends() as opened:
            for name in backends():
                with contextlib.suppress(SandboxError, ImportError):
                    await opened[name].probe()
                    ended[name] = await _end(opened[name], {MACHINE: _machine()}, is_dead)
                    if results:
                        ended[name] += await _end(
                            opened[name], {RESULTS: _folder(Files(results))}, lambda _: not has_writer(results or "")
                        )
        return ended

    with dotenv("."):
        return wait_for(work())


async def _end(backend: Backend, labels: Mapping[str, str], is_orphan: Callable[[Mapping[str, str]], bool]) -> int:
    ended = 0
    with contextlib.suppress(SandboxError, TimeoutError):  # they also end by themselves
        async with asyncio.timeout(SWEEP_SECONDS):
            for lease_id, its in (await backend.leases(labels)).items():
                if is_orphan(its):
                    await backend.end(lease_id)
                    ended += 1
    return ended
