"""`run`: from a matrix file to a results folder."""

import contextlib
import importlib.metadata
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..runner.blocking import wait_for
from ..runner.images import Prepared, prepare_images
from ..runner.options import Options, dotenv
from ..runner.planning import Plan, make_plan
from ..runner.trials.attempt import now
from ..sandboxes import SandboxError, chromium, open_backend
from ..sandboxes.backend import Backends
from ..scoring.billing import bill
from ..scoring.checks import score
from ..scoring.errors import Incomplete, InputError
from ..scoring.results import Location, Results
from ..scoring.storage.catalog import Catalog, fingerprint
from ..scoring.storage.store import Store
from .actors.messages import Terms
from .ownership import labels_for
from .reuse import copy_trials
from .scheduling.backlog import Backlog, Job
from .scheduling.books import Books
from .scheduling.forecast import Forecast
from .scheduling.ledger import Ledger
from .scheduling.progress import Progress
from .scheduling.sizing import size_up
from .startup.ray_session import head_start, is_connected, joined_ray, private_ray

STORE_OUTAGE_SECONDS = 300


@dataclass(frozen=True)
class Watcher:
    """Who hears how a run is going."""

    progress: Callable[[Progress], None] = lambda _: None
    say: Callable[[str], None] = lambda _: None
    """Gets notes, and word of downloads and builds."""


@dataclass(frozen=True)
class Outcome:
    out: str
    """The results folder."""
    missing: int
    """Trials that the matrix asks for and that are not yet run and fully graded."""
    stopped: str | None = None
    """Why the run ended early, if it did."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """For each task whose stored work cannot be graded again, why not."""


def run(matrix: Location, options: Options | None = None, watcher: Watcher | None = None) -> Outcome:
    """Run what the results folder lacks. Ctrl-C releases the sandboxes and returns what there is.

    Raises InputError, before anything is spent, if the matrix is invalid or something that it needs is missing.
    """
    with planned(matrix, options or Options()) as plan:
        return carry_out(plan, watcher or Watcher())


@contextlib.contextmanager
def planned(matrix: Location, options: Options) -> Iterator[Plan]:
    """A plan, with the matrix's variables set and, if there is an address, the cluster joined."""
    with dotenv(matrix), joined_ray(options.address), head_start():
        yield wait_for(make_plan(matrix, options, online=True, backends=_backends()))


def _backends() -> Backends:
    if not is_connected():
        return Backends()
    from .remote import ClusterBackends

    return ClusterBackends()


def carry_out(plan: Plan, watcher: Watcher) -> Outcome:
    plan.refuse_obstacles()
    for note in plan.notes:
        watcher.say(f"Note: {note}")
    if plan.options.until_decided:
        _enter_race(plan)
    if plan.options.reuse:
        Results(plan.options.reuse)  # raises if there are none
    images = wait_for(prepare_images(plan, watcher.say, _backends()))
    store = Store(plan.out)
    store.files.patience = STORE_OUTAGE_SECONDS
    try:
        with contextlib.closing(store):
            books = Books(store, secrets.token_hex(4), plan.options.until_decided)
            _record_run(plan, books)
            if plan.options.reuse:
                watcher.say(f"Reusing {copy_trials(plan.options.reuse, plan.cells, store, books.run_id):,} trials")
            jobs = _runnable(books.jobs(plan.cells, plan.grading_only), images, books, watcher.say)
            limits = {cell.backend: n for cell in plan.cells if (n := cell.settings.sandbox.concurrency)}
            backlog = Backlog(jobs, limits | plan.matrix.launch.concurrency_of)
            backlog.decided = books.decided()
            stopped = _work(plan, images, books, backlog, watcher.progress) if backlog else None
        return Outcome(plan.out, _missing(plan, books.decided()), stopped, backlog.refused)
    except OSError as error:
        raise Incomplete(f"the run broke off, and the same command goes on from there: {error}") from None


def _enter_race(plan: Plan) -> None:
    from ..scoring.stats.sequential import shuffled  # it loads SciPy

    if plan.options.only:
        raise InputError("--until-decided races the whole matrix, so it cannot go with --only")
    order = {task: place for place, task in enumerate(shuffled({cell.task.name for cell in plan.cells}))}
    plan.cells.sort(key=lambda cell: order[cell.task.name])


def _record_run(plan: Plan, books: Books) -> None:
    run = {
        "run_id": books.run_id,
        "name": plan.matrix.name,
        "started_at": now(),
        "versions": {name: importlib.metadata.version(name) for name in ("quadrat", "genai-prices")},
        "baseline": plan.matrix.launch.baseline,
        "budget_usd": plan.budget,
        "pins": plan.pins,
        "rehearse": plan.options.rehearse,
        "until_decided": plan.options.until_decided,
        "task_order": list({cell.task.name: None for cell in plan.cells}) if plan.options.until_decided else None,
    }
    if (plan.grading_only or plan.options.only) and (
        runs := books.store.catalog.runs
    ):  # arms that were stopped stay so
        run |= {key: runs[-1].get(key) for key in ("until_decided", "task_order")}
    books.store.begin_run(run, [cell.describe() for cell in plan.cells], _current(plan, books.store.catalog))


def _current(plan: Plan, catalog: Catalog) -> list[str]:
    """One cell for each task and set of labels. With `--only`, those outside the selection stay."""
    stay = catalog.current.values() if plan.options.only or plan.grading_only else ()
    ids = {fingerprint([cell["task"], cell["labels"]]): cell["cell_id"] for cell in stay}
    return list((ids | {fingerprint([cell.task.name, cell.labels]): cell.id for cell in plan.cells}).values())


def _runnable(jobs: list[Job], images: Prepared, books: Books, say: Callable[[str], None]) -> list[Job]:
    for error in {image for image in images.values() if isinstance(image, SandboxError)}:
        say(str(error))
        books.fail((job for job in jobs if images[job.cell.id] is error and not job.stored), str(error))
    return [job for job in jobs if isinstance(images[job.cell.id], dict)]


def _work(plan: Plan, images: Prepared, books: Books, backlog: Backlog, show: Callable[[Progress], None]) -> str | None:
    spent, forecast = bill(Results(plan.out, repair=False)), Forecast(plan.budget is not None)
    for cell in plan.cells:
        for usd in plan.trial_costs(cell):
            forecast.add(cell, usd)
    kinds = {name: open_backend(name) for name in {cell.backend for cell in plan.cells}}
    terms = Terms(
        run_id=books.run_id,
        labels=labels_for(books.store.files, books.run_id),
        backends=frozenset(kinds),
        variables={chromium.SETTING: os.environ.get(chromium.SETTING, "")}
        | {k: v for each in kinds.values() for k, v in each.variables().items()},
        is_budgeted=plan.budget is not None,
        is_remote=is_connected(),
        version=importlib.metadata.version("quadrat"),
        credentials={name: os.environ[name] for cell in plan.cells for name in cell.credentials if name in os.environ},
    )

    async def coordinate() -> str | None:
        from .scheduling.coordinator import Coordinator  # only now, since Ray reads its settings when it is imported
        from .scheduling.crew import Crew, nodes

        on_node = {name: backend.takes_room for name, backend in kinds.items()}
        sizing = size_up(plan.cells, on_node, nodes(), min(plan.concurrency, backlog.total), not terms.is_remote)
        crew = Crew(
            terms, sizing, {key: each for key, each in images.items() if isinstance(each, dict)}, books.store.files
        )
        ledger = Ledger(plan.budget, spent.total_usd + spent.unsettled_usd)
        return await Coordinator(books, backlog, ledger, forecast, crew, plan.concurrency).run(show)

    with private_ray():
        return wait_for(coordinate())


def _missing(plan: Plan, decided: set[str]) -> int:
    results, cells = Results(plan.out, repair=False), {cell.id: cell for cell in plan.cells}
    rows = results.rows("trials", ["cell_id", "trial", "attempt_id", "ungraded"])
    doubtful = {row["attempt_id"]: list[Any]() for row in rows if row["ungraded"]}
    for grade in results.rows("grades") if doubtful else ():
        doubtful.get(grade["attempt_id"], []).append(grade | {"metrics": dict(grade["metrics"] or ())})
    graded = {
        (row["cell_id"], row["trial"])
        for row in rows
        if row["cell_id"] in cells
        if not row["ungraded"] or score(cells[row["cell_id"]].rules, doubtful[row["attempt_id"]]).is_whole
    }
    if plan.grading_only:
        return sum((row["cell_id"], row["trial"]) not in graded for cell in plan.cells for row in plan.stored[cell.id])
    return sum(
        (cell.id, trial + 1) not in graded
        for cell in plan.cells
        if cell.id not in decided
        for trial in range(cell.trials)
    )
