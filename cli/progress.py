"""A run's progress on stderr: a live bar in a terminal, plain lines in a pipe."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..cluster import Progress
from ..scoring.wording import usd
from .text import duration, one_line, trouble

if TYPE_CHECKING:
    from ..cluster import Watcher

LINE_SECONDS = 5
HEARTBEAT_SECONDS = 60


def describe(progress: Progress) -> str:
    spent = f"{'at least ' * progress.cost_is_partial}{usd(progress.spent_usd)} spent"
    parts = [
        f"{progress.done}/{progress.total} done",
        f"{progress.running} running",
        f"{progress.failed} failed",
        spent,
    ]
    if progress.seconds_left and progress.running:
        parts.append(f"about {duration(progress.seconds_left)} left")
    return ", ".join(filter(None, [*parts, one_line(progress.note)]))


@contextlib.contextmanager
def watching() -> Iterator["Watcher"]:
    from ..cluster import Watcher

    with (_bar if sys.stderr.isatty() else _lines)() as show:
        yield Watcher(show, trouble)


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[Progress], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = rich.SpinnerColumn(), rich.BarColumn(20), rich.TextColumn("{task.description}", markup=False)
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("getting ready", total=None)
        yield lambda now: bar.update(task, description=describe(now), total=now.total, completed=now.done)


@contextlib.contextmanager
def _lines() -> Iterator[Callable[[Progress], None]]:
    printed_at, printed, latest = -1e9, "", ""

    def show(progress: Progress) -> None:
        nonlocal printed_at, printed, latest
        latest, silence = describe(progress), time.monotonic() - printed_at
        news = latest.partition(", about")[0] != printed.partition(", about")[0]
        if silence > (LINE_SECONDS if news else HEARTBEAT_SECONDS):
            printed_at, printed = time.monotonic(), latest
            with contextlib.suppress(OSError):  # a reader that has gone must not end the run
                trouble(latest)

    yield show
    if latest != printed:
        trouble(latest)
