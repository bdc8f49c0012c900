"""`reap`: ending the sandboxes of launchers that have died."""

import contextlib
from collections.abc import Mapping

from ..runner.blocking import wait_for
from ..runner.options import dotenv
from ..sandboxes import SandboxError, backends
from ..sandboxes.backend import Backends
from ..scoring.results import Location
from ..scoring.storage.files import Files
from ..scoring.storage.store import has_writer
from .ownership import MACHINE, PROCESS, RESULTS, end_orphans, folder_mark, process_mark, this_machine


def reap(results: Location | None = None) -> dict[str, int]:
    """End the sandboxes of launchers that ran here and have died, and those of a results folder that no run holds.

    Returns how many were ended on each back end that answers.
    """

    def is_dead(its: Mapping[str, str]) -> bool:
        return process_mark(int(its[PROCESS].partition("-")[0])) != its[PROCESS]

    async def work() -> dict[str, int]:
        ended = {}
        async with Backends() as opened:
            for name in backends():
                with contextlib.suppress(SandboxError, ImportError):
                    await opened[name].probe()
                    ended[name] = await end_orphans(opened[name], {MACHINE: this_machine()}, is_dead)
                    if results:
                        labels = {RESULTS: folder_mark(Files(results))}
                        ended[name] += await end_orphans(opened[name], labels, lambda _: not has_writer(results or ""))
        return ended

    with dotenv("."):
        return wait_for(work())
