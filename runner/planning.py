"""The plan: a matrix's cells, what is already done, and what stands in the way of the rest."""

import functools
import gc
import re
from collections import defaultdict
from dataclasses import dataclass, field

from ..sandboxes.backend import Backends
from ..scoring.errors import InputError, suggest
from ..scoring.results import Location, Results
from ..scoring.storage.catalog import Catalog
from ..scoring.tables import Row
from ..scoring.wording import said_once
from .blocking import wait_for
from .cells.cell import Cell
from .cells.cell_maker import CellMaker
from .cells.obstacles import obstacles
from .matrices.matrix import Matrix, selects
from .options import Options, dotenv, matrix_file
from .reading.documents import error_at
from .reading.units import listed
from .tasks.finding import find_tasks

MAX_TRIALS = 1_000_000
REHEARSAL = "-rehearsal"


@dataclass
class Plan:
    matrix: Matrix
    options: Options
    out: str
    cells: list[Cell]
    pins: dict[str, str]
    """Choices that are made once and hold on resume."""
    notes: list[str]
    catalog: Catalog
    stored: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """For each cell, the trials that the results folder has."""
    grading_only: bool = False

    @property
    def budget(self) -> float | None:
        return self.matrix.launch.budget_usd if self.options.budget is None else self.options.budget

    @property
    def concurrency(self) -> int:
        return self.options.concurrency or self.matrix.launch.concurrency

    @functools.cached_property
    def obstacles(self) -> list[str]:
        """Why `run` would refuse."""
        found = (each for cell in self.cells for each in obstacles(cell, self.budget, self.grading_only))
        return said_once(found, set(self.matrix.tasks))

    def trials_of(self, cell: Cell) -> list[Row]:
        return self.stored[cell.id] if self.stored else []  # with no results, no cell has to be hashed

    def reused(self, cell: Cell) -> int:
        return sum(trial["trial"] <= cell.trials for trial in self.trials_of(cell))

    def trial_costs(self, cell: Cell) -> list[float]:
        """What each earlier trial of the cell cost, with its grading."""
        if not cell.routes and cell.rate == 0:
            return [0.0]
        costs = ([trial[column] for column in _COSTS] for trial in self.trials_of(cell))
        return [sum(parts) for parts in costs if None not in parts]

    def grading_costs(self, cell: Cell) -> list[float]:
        """For each stored trial that has to be graded again, about what that will cost."""
        if not self.trials_of(cell):
            return []
        before = {(rule["hash"], rule["repeats"]) for rule in self.catalog.cells.get(cell.id, {}).get("rules", ())}
        changed = {rule.kind for rule in cell.rules if (rule.hash, rule.repeats) not in before} - {"derived"}
        changed |= {"judge"} if changed and cell.judges else set()
        due = [trial for trial in self.trials_of(cell) if changed or trial["grading_due"]]
        return [(trial["grader_cost_usd"] or 0.0) * ("judge" in changed or trial["grading_due"]) for trial in due]

    def refuse_obstacles(self) -> None:
        if found := self.obstacles:
            raise InputError("\n".join(["nothing was run:", *(f"- {each}" for each in found)]))


_COSTS = "cost_usd", "user_cost_usd", "grader_cost_usd"


def plan(matrix: Location, options: Options | None = None) -> Plan:
    """Validate a matrix and say what `run` would do. It spends nothing and needs no network."""
    with dotenv(matrix):
        made = wait_for(make_plan(matrix, options or Options()))
        _ = made.obstacles  # while the keys of .env are set
        return made


async def make_plan(
    location: Location, options: Options, online: bool = False, backends: Backends | None = None
) -> Plan:
    """With `online`, it looks up versions and fetches git sources."""
    was_collecting = gc.isenabled()
    gc.disable()  # a plan makes no garbage, and looking for some takes half the time of a large one
    try:
        return await _make_plan(location, options, online, backends)
    finally:
        if not gc.get_freeze_count():  # a caller's own freeze must hold
            gc.freeze()  # and back, which makes its objects old without a look at them
            gc.unfreeze()
        if was_collecting:
            gc.enable()


async def _make_plan(location: Location, options: Options, online: bool, backends: Backends | None) -> Plan:
    matrix = Matrix(matrix_file(location))
    tasks, unfetched = find_tasks(listed(matrix.source["tasks"]), matrix.path.parent, online)
    matrix.has_all_tasks = not unfetched
    matrix.tasks, only = [task.name for task in tasks], {axis: listed(each) for axis, each in options.only.items()}
    for selector in listed(matrix.source.get("exclude")):
        matrix.check(selector, "exclude")
    for entry in listed(matrix.source.get("triage")):
        matrix.check({axis: value for axis, value in entry.items() if axis not in ("check", "note")}, "triage")
    matrix.check(only, "--only")
    folder = re.sub(r"[/\x00]", "-", matrix.name) + REHEARSAL * options.rehearse
    results = Results(options.out or matrix.path.parent / "results" / folder, missing_ok=True, repair=False)
    _keep_rehearsals_apart(results, options.rehearse)
    arms, trials = list(matrix.arms()), options.trials or matrix.launch.trials
    if (total := len(tasks) * len(arms) * trials) > MAX_TRIALS:
        raise InputError(f"{matrix.path}: {total:,} trials are more than the limit of {MAX_TRIALS:,} for one matrix")
    async with Backends() if backends is None else backends as opened:
        maker = CellMaker(matrix, arms, options, dict(results.catalog.pins), opened, online)
        pairs = ((task, arm, arm.labels | {"task": task.name}) for task in tasks for arm in arms)
        wanted = [(task, arm) for task, arm, labels in pairs if selects(only, labels) and not matrix.excludes(labels)]
        cells = [await maker.cell(task, arm, trials) for task, arm in wanted]
    if not (cells or unfetched):
        raise InputError(f"{matrix.path}: `exclude`{' and --only' * bool(only)} left no cell to run")
    if matrix.launch.concurrency_of:
        matrix.check_limits({claim for cell in cells for claim in cell.claims})
    for entry in listed(matrix.source.get("triage")) if not (only or unfetched) else ():
        if entry.get("check") not in (ids := {check.id for cell in cells for check in cell.checks}):
            raise error_at(
                entry, f"triage: there is no check {entry.get('check')!r}; {suggest(entry.get('check'), ids)}"
            )
    notes = said_once([*(note for cell in cells for note in cell.notes), *maker.notes], set(matrix.tasks))
    notes += (f"the tasks of {source} are not counted; `prepare` or `run` downloads them" for source in unfetched)
    made = Plan(matrix, options, results.files.location, cells, maker.pins, notes, results.catalog)
    excluded = {row["attempt_id"] for row in results.rows("attempts", ["attempt_id", "excluded"]) if row["excluded"]}
    for table in ("trials", "history/trials"):
        for row in results.rows(table, ["cell_id", "trial", "attempt_id", "grading_due", *_COSTS]):
            made.stored[row["cell_id"]] += [] if row["attempt_id"] in excluded else [row]
    return made


def _keep_rehearsals_apart(results: Results, rehearse: bool) -> None:
    """In one folder, scripted scores would take the place of real ones, and their dollars would use up its budget."""
    out, runs = results.files.location, results.catalog.runs
    if runs and runs[-1].get("rehearse", out.rstrip("/").endswith(REHEARSAL)) != rehearse:
        held, way = ("a real run", "leave out") if rehearse else ("a rehearsal", "add")
        raise InputError(f"{out} holds {held}, and rehearsals are kept apart; {way} --rehearse, or change --out")
