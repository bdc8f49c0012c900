"""Labelling sandboxes with their owner, and ending those of a run's own that have lost theirs."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import psutil

from ..sandboxes import Backend, SandboxError
from ..scoring.storage.catalog import fingerprint

if TYPE_CHECKING:  # it loads PyArrow, which an actor does without
    from ..scoring.storage.files import Files

RESULTS, RUN, ATTEMPT, MACHINE, PROCESS = (
    f"quadrat.{name}" for name in ("results", "run", "attempt", "machine", "process")
)
SWEEP_SECONDS = 60


def this_machine() -> str:
    """The same only where process ids mean the same, and for the same user."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return fingerprint([socket.gethostname(), namespace, os.getuid()])


def process_mark(pid: int) -> str | None:
    try:
        process = psutil.Process(pid)
        return (
            None
            if process.status() == psutil.STATUS_ZOMBIE
            else f"{pid}-{process.create_time() - psutil.boot_time():.1f}"
        )
    except psutil.NoSuchProcess:
        return None


def folder_mark(files: "Files") -> str:
    return fingerprint([socket.gethostname(), os.path.realpath(files.root)] if files.is_local else files.root)


def labels_for(files: "Files", run_id: str) -> dict[str, str]:
    return {RESULTS: folder_mark(files), RUN: run_id, MACHINE: this_machine(), PROCESS: process_mark(os.getpid()) or ""}


async def sweep(
    backend: Backend, labels: Mapping[str, str], dead_attempts: Collection[str], earlier_runs: bool
) -> None:
    """`earlier_runs` is for a launcher that is sure to hold the results folder, where no other run can be alive."""

    def is_orphan(its: Mapping[str, str]) -> bool:
        return its[ATTEMPT] in dead_attempts if its[RUN] == labels[RUN] else earlier_runs

    await end_orphans(backend, {RESULTS: labels[RESULTS]}, is_orphan)


async def end_orphans(
    backend: Backend, labels: Mapping[str, str], is_orphan: Callable[[Mapping[str, str]], bool]
) -> int:
    ended = 0
    with contextlib.suppress(SandboxError, TimeoutError):  # they also end by themselves
        async with asyncio.timeout(SWEEP_SECONDS):
            for lease_id, its in (await backend.leases(labels)).items():
                if is_orphan(its):
                    await backend.end(lease_id)
                    ended += 1
    return ended
