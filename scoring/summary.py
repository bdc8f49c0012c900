"""What a person wants to know of a results folder: each cell's figures, the bill, and what was left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from . import billing, effort
from .billing import Bill, bill
from .checks import REWARD
from .compute import equal_to, pc
from .effort import Effort, efforts
from .errors import InputError, suggest
from .left_out import NOT_RUN, Absences, LeftOut
from .outcomes import Status
from .results import Location, Results
from .stats.samples import arm_name, metric_names, scores_of
from .stats.sequential import standing
from .storage.catalog import fingerprint
from .tables import UPTAKE, Row
from .wording import plural, said_once

PROOF = "proof.json"
_ATTEMPT = *billing.COLUMNS, "cell_id", "trial", "attempt_id", "cause", "excluded"
_REMARKED = "other_models", "user_ending", *UPTAKE
_TRIAL = *effort.COLUMNS, *_REMARKED, "trial", "attempt_id", "ungraded", REWARD, "reused_from", "started_at"


@dataclass(frozen=True)
class CellSummary:
    cell_id: str
    task: str
    labels: dict[str, str]
    wanted: int
    n: int
    mean: float | None
    min: float | None
    max: float | None
    minutes: float | None
    """This, `tokens` and `usd` are the worker's means per finished trial; None if unknown for any of them."""
    tokens: float | None
    usd: float | None
    parts: dict[str, tuple[float | None, float | None]]
    """For each role of a workflow, its mean minutes and dollars per trial."""
    limits: dict[str, int]
    """How many trials hit each limit."""
    gold: bool
    """`quadrat check` saw the gold solution pass the cell's checks, as they now are."""
    stopped: str | None = None
    """Why `--until-decided` stopped its arm."""


@dataclass(frozen=True)
class Summary:
    location: str
    name: str
    metric: str
    metrics: list[str]
    axes: list[str]
    cells: list[CellSummary]
    left_out: list[LeftOut]
    bill: Bill
    notes: list[str]


def summarize(location: Location, metric: str = REWARD) -> Summary:
    """The grid that `quadrat reduce` prints, for one metric."""
    results = Results(location)
    catalog, metrics, race = results.catalog, metric_names(results), standing(results)
    if metric not in (REWARD, *metrics):
        raise InputError(f"{results.files.location} has no metric {metric!r}; {suggest(metric, metrics)}")
    chosen = {row["cell_id"]: row for row in equal_to(results.table("cells"), "metric", metric).to_pylist()}
    trials, attempts = results.table("trials", _TRIAL), results.table("attempts", _ATTEMPT)
    scored = trials.select(["attempt_id", REWARD]).drop_null() if metric == REWARD else scores_of(results, metric)
    took, absences = efforts(trials), Absences(attempts, trials, scored["attempt_id"], metric)
    stopped = {key: race.stopped.get(arm_name(cell["labels"])) for key, cell in catalog.current.items()}
    retired = sum(row["cell_id"] not in catalog.current for row in results.rows("history/trials", ["cell_id"]))
    proven = _proven(results)
    history = [f"{retired} trials of earlier configurations are in history/"] if retired else []
    notes = (note for cell in catalog.current.values() for note in cell["notes"])
    warning = [results.warning] if results.warning else []
    return Summary(
        location=results.files.location,
        name=catalog.runs[-1]["name"],
        metric=metric,
        metrics=metrics,
        axes=catalog.axes,
        cells=[
            _summarize_cell(cell, chosen.get(key, {}), took[key], key in proven, stopped[key])
            for key, cell in catalog.current.items()
        ],
        left_out=[
            each
            for key, cell in catalog.current.items()
            for each in absences.of(cell)
            if not (stopped[key] and each.reason.startswith((NOT_RUN, Status.STOPPED)))
        ],
        bill=bill(results, attempts),
        notes=[
            *said_once(notes, {cell["task"] for cell in catalog.current.values()}),
            *_remarks(catalog.current, trials),
            *race.notes,
            *_reuse(catalog.current, trials),
            *history,
            *warning,
        ],
    )


def _reuse(cells: dict[str, Row], trials: pa.Table) -> Iterator[str]:
    if "reused_from" not in trials.column_names:
        return
    days = defaultdict(list)
    for trial in trials.select(["cell_id", "reused_from", "started_at"]).drop_null().to_pylist():
        days[arm_name(cells[trial["cell_id"]]["labels"])].append(trial["started_at"].date())
    for arm, own in days.items():
        when = f"on {own[0]}" if min(own) == max(own) else f"from {min(own)} to {max(own)}"
        yield f"{arm} reuses {plural(len(own), 'earlier trial')}, run {when}"


def start_of(cell: Row) -> str:
    """A hash of what a cell's trials start from."""
    task, sandbox = (cell["config"].get(part, {}) for part in ("task", "sandbox"))
    keys = "files", "env", "workdir", "user", "compose"
    seen = [[each.get(key) for key in keys] for each in (task, *task.get("steps", ()))]
    return fingerprint([seen, sandbox.get("image")])


def _proven(results: Results) -> set[str]:
    """The cells whose checks the gold solution has passed, from the same start."""

    def holds(proof: Row, cell: Row) -> bool:
        is_same_start = "starts" not in proof or start_of(cell) in proof["starts"]
        return (
            proof["gold"] is True and is_same_start and {rule["hash"] for rule in cell["rules"]} <= set(proof["checks"])
        )

    try:
        tasks, cells = results.files.read_json(PROOF)["tasks"], results.catalog.current
        return {key for key, cell in cells.items() if cell["task"] in tasks and holds(tasks[cell["task"]], cell)}
    except (OSError, InputError, LookupError, TypeError, AttributeError):  # a missing or damaged proof proves nothing
        return set()


def _remarks(cells: dict[str, Row], trials: pa.Table) -> Iterator[str]:
    """What the grid cannot show: mixed back ends, calls to other models, and whether treatments were taken up."""
    for column, noun in (("backend", "back ends"), ("auth_mode", "ways of signing in")):
        kinds = {cell["columns"].get(column) for cell in cells.values()} - {None, "none"}
        if len(kinds) > 1:
            yield f"the cells use different {noun}: {', '.join(sorted(kinds))}"
    others, endings, given, offered, used = (_tally(trials[column]) for column in _REMARKED)
    for model, n in others.items():
        yield f"in {n} of {len(trials)} trials the worker also called {model}, which is in its cost"
    if endings:
        yield f"the simulated user ended as {', '.join(f'{name} ({n})' for name, n in endings.most_common())}"
    for part, n in given.items():
        usage = "" if part == "instructions" else f" and used in {used[part]}"
        yield f"{part} was seen to reach the model in {offered[part]} of {n} trials{usage}"


def _tally(column: pa.ChunkedArray) -> Counter[str]:
    names = pc.list_flatten(column) if pa.types.is_list(column.type) else column
    return Counter(names.drop_null().to_pylist())


def _summarize_cell(cell: Row, figures: Row, took: Effort, is_proven: bool, stopped: str | None) -> CellSummary:
    return CellSummary(
        cell_id=cell["cell_id"],
        task=cell["task"],
        labels=cell["labels"],
        wanted=cell["trials"],
        n=figures.get("n", 0),
        mean=figures.get("mean"),
        min=figures.get("min"),
        max=figures.get("max"),
        **took._asdict(),
        gold=is_proven,
        stopped=stopped,
    )
