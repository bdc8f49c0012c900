"""What a person wants to know of a results folder: each cell's figures, the bill, and what was left out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from .catalog import fingerprint
from .checks import REWARD
from .errors import InputError, suggest
from .outcomes import KEPT, Status
from .results import Location, Results
from .samples import arm_name, equal_to, metric_names, scores_of
from .sequential import standing
from .shard import charge, total
from .tables import TOKENS, UPTAKE, Row
from .wording import plural, said_once

PROOF = "proof.json"
NOT_RUN = "not run yet"
_TRIAL = (
    *("cell_id", "trial", "attempt_id", "ungraded", "limit_hit", "minutes", "cost_usd", *TOKENS),
    *("minutes_by_part", "cost_by_part", "other_models", "user_ending", *UPTAKE),
)


@dataclass
class Bill:
    """All that was ever spent in a folder, kept or not."""

    usd: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The known cost by role, and of sandboxes."""
    unknown: int = 0
    """Calls and sandboxes whose full cost is not known. With any, the total is a lower bound."""
    unbilled_usd: float = 0
    """The part of `usd` that is only a list price: a subscription covered it, or the model was scripted."""
    unsettled_usd: float = 0
    """The most that cut streams and lost attempts can have cost on top."""

    @property
    def total_usd(self) -> float:
        return sum(self.usd.values())

    def add(self, role: str, usd: float | None) -> None:
        self.usd[role] += usd or 0
        self.unknown += usd is None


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
class LeftOut:
    cell_id: str
    trials: list[int]
    reason: str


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


def bill(results: Results) -> Bill:
    spent = Bill()
    calls = results.table("calls", ["role", "cost_usd", "billed_usd", "reserved_usd", "complete"])  # maybe millions
    for role in calls.group_by("role", use_threads=False).aggregate([("cost_usd", "sum")]).to_pylist():
        spent.usd[role["role"]] += role["cost_usd_sum"] or 0
    cost = calls["cost_usd"].fill_null(0).to_numpy()
    spent.unbilled_usd = float(cost[calls["billed_usd"].to_numpy() == 0].sum())
    is_open = ~calls["complete"].fill_null(False).to_numpy()
    spent.unknown = int((is_open | calls["cost_usd"].is_null().to_numpy()).sum())
    spent.unsettled_usd = math.fsum(
        charge(call) - (call["cost_usd"] or 0) for call in calls.filter(is_open).to_pylist()
    )
    for attempt in results.rows("attempts", ["status", "sandbox_cost_usd", "lost_usd"]):
        if attempt["status"] != Status.RUNNING:
            spent.add("sandboxes", attempt["sandbox_cost_usd"])
        spent.unsettled_usd += attempt["lost_usd"] or 0
    for grading in results.rows("gradings", ["sandbox_cost_usd"]):
        spent.add("sandboxes", grading["sandbox_cost_usd"])
    return spent


def summarize(location: Location, metric: str = REWARD) -> Summary:
    """The grid that `quadrat reduce` prints, for one metric."""
    results = Results(location)
    catalog, metrics, race = results.catalog, metric_names(results), standing(results)
    if metric not in (REWARD, *metrics):
        raise InputError(f"{results.files.location} has no metric {metric!r}; {suggest(metric, metrics)}")
    chosen = {row["cell_id"]: row for row in equal_to(results.table("cells"), "metric", metric).to_pylist()}
    trials = _by_cell(_rows(results.table("trials", _TRIAL)))
    attempts = _by_cell(_rows(results.table("attempts", ["cell_id", "trial", "status", "cause", "excluded"])))
    scored = set(scores_of(results, metric)["attempt_id"].to_pylist())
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
            _summarize_cell(cell, chosen.get(key, {}), trials[key], key in proven, stopped[key])
            for key, cell in catalog.current.items()
        ],
        left_out=[
            each
            for key, cell in catalog.current.items()
            for each in _left_out(cell, trials[key], attempts[key], scored, metric)
            if not (stopped[key] and each.reason.startswith((NOT_RUN, Status.STOPPED)))
        ],
        bill=bill(results),
        notes=[
            *said_once(notes, {cell["task"] for cell in catalog.current.values()}),
            *_remarks(catalog.current, trials),
            *race.notes,
            *_reuse(results),
            *history,
            *warning,
        ],
    )


def _rows(table: pa.Table) -> list[Row]:
    """As `to_pylist`, but quick on the many columns that are empty."""
    columns = [[None] * len(each) if each.null_count == len(each) else each.to_pylist() for each in table.columns]
    names = table.column_names
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _reuse(results: Results) -> Iterator[str]:
    trials = results.table("trials", ["cell_id", "reused_from", "started_at"])
    days = defaultdict(list)
    for trial in trials.drop_null().to_pylist() if "reused_from" in trials.column_names else ():
        days[arm_name(results.catalog.cells[trial["cell_id"]]["labels"])].append(trial["started_at"].date())
    for arm, own in days.items():
        when = f"on {own[0]}" if min(own) == max(own) else f"from {min(own)} to {max(own)}"
        yield f"{arm} reuses {plural(len(own), 'earlier trial')}, run {when}"


def start_of(cell: Row) -> str:
    """A hash of what a cell's trials start from."""
    task, sandbox = (cell["config"].get(part, {}) for part in ("task", "sandbox"))
    files = [each.get("files") for each in (task, *task.get("steps", ()))]
    return fingerprint([files, task.get("compose"), sandbox.get("image")])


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


def _remarks(cells: dict[str, Row], trials: dict[str, list[Row]]) -> Iterator[str]:
    """What the grid cannot show: mixed back ends, calls to other models, and whether treatments were taken up."""
    for column, noun in (("backend", "back ends"), ("auth_mode", "ways of signing in")):
        kinds = {cell["columns"].get(column) for cell in cells.values()} - {None, "none"}
        if len(kinds) > 1:
            yield f"the cells use different {noun}: {', '.join(sorted(kinds))}"
    every = [trial for own in trials.values() for trial in own]
    for model, n in Counter(model for trial in every for model in trial["other_models"]).items():
        yield f"in {n} of {len(every)} trials the worker also called {model}, which is in its cost"
    if endings := Counter(trial["user_ending"] for trial in every if trial["user_ending"]):
        yield f"the simulated user ended as {', '.join(f'{name} ({n})' for name, n in endings.most_common())}"
    given, offered, used = (Counter(part for trial in every for part in trial[column] or ()) for column in UPTAKE)
    for part, n in given.items():
        usage = "" if part == "instructions" else f" and used in {used[part]}"
        yield f"{part} was seen to reach the model in {offered[part]} of {n} trials{usage}"


def _by_cell(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["cell_id"]].append(row)
    return groups


def _summarize_cell(cell: Row, figures: Row, trials: list[Row], is_proven: bool, stopped: str | None) -> CellSummary:
    def mean(*columns: str) -> float | None:
        sums = [total(trials, column) for column in columns]
        return None if not trials or None in sums else math.fsum(sums) / len(trials)

    def mean_of(column: str, part: str) -> float | None:
        values = [dict(trial[column] or ()).get(part, 0) for trial in trials]
        return None if None in values else math.fsum(values) / len(trials)

    parts = {part: None for trial in trials for part, _ in trial["minutes_by_part"] or ()}
    return CellSummary(
        cell_id=cell["cell_id"],
        task=cell["task"],
        labels=cell["labels"],
        wanted=cell["trials"],
        n=figures.get("n", 0),
        mean=figures.get("mean"),
        min=figures.get("min"),
        max=figures.get("max"),
        minutes=mean("minutes"),
        tokens=mean(*TOKENS),
        usd=mean("cost_usd"),
        parts={part: (mean_of("minutes_by_part", part), mean_of("cost_by_part", part)) for part in parts},
        limits=dict(Counter(trial["limit_hit"] for trial in trials if trial["limit_hit"])),
        gold=is_proven,
        stopped=stopped,
    )


def _left_out(cell: Row, trials: list[Row], attempts: list[Row], scored: set[str], metric: str) -> list[LeftOut]:
    reasons = dict.fromkeys(range(1, cell["trials"] + 1), NOT_RUN)
    excluded = [
        (row["trial"], f"excluded by hand: {row['excluded']}") for row in attempts if row["excluded"] is not None
    ]
    for attempt in attempts:  # oldest first, so the last one speaks
        waiting = "not graded yet" if attempt["status"] in KEPT else None
        ending = waiting or ": ".join(filter(None, (attempt["status"], attempt["cause"])))
        reasons[attempt["trial"]] = ending if attempt["excluded"] is None else ""
    for trial in trials:
        unscored = "" if trial["attempt_id"] in scored else f"its checks gave no {metric}"
        reasons[trial["trial"]] = trial["ungraded"] or unscored
    grouped = defaultdict(list)
    replaced = {trial["trial"] for trial in trials}
    excluded = [(number, reason + " (since replaced)" * (number in replaced)) for number, reason in excluded]
    for number, reason in sorted([*reasons.items(), *excluded]):
        if reason:
            grouped[reason].append(number)
    return [LeftOut(cell["cell_id"], numbers, reason) for reason, numbers in grouped.items()]
