"""What `status` and `run --detach` print."""

import shlex
from typing import TYPE_CHECKING

from ..cluster.watching import RunStatus
from ..scoring.wording import usd
from .progress import describe
from .text import duration, one_line, plain

if TYPE_CHECKING:
    from ..cluster import Detached


def print_detached(job: "Detached") -> None:
    where = shlex.join([job.out, *(["--address", job.address] if job.address else [])])
    is_running = job.exit_code is None
    print(f"Running as {job.name}. To follow it:" if is_running else "The run has ended already. To see how:")
    for command in ("status {}", "logs {} --follow", "stop {}") if is_running else ("status {}", "logs {}"):
        print(plain(f"  quadrat {command.format(where)}"))


def print_status(status: RunStatus) -> None:
    state = {"running": "running", "ended": "not running", "died": "its launcher died; `run` goes on from here"}
    print(one_line(f"{status.name}: {state[status.state]}, {status.trials:,} of {status.wanted:,} trials finished"))
    if status.progress:
        print(f"Latest run, {duration(status.age)} ago: {describe(status.progress)}")
    if status.stopped:
        print(one_line(f"It stopped: {status.stopped}"))
    budget = "" if status.budget_usd is None else f" of a budget of {usd(status.budget_usd)}"
    print(f"All runs: {usd(status.spent_usd)} spent or unsettled{budget}")
