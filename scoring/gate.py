"""Deciding a release: what the matrix asks for, held against what the results folder has."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast, get_args

from .checks import Grade, Rule, Severity, Sheet, score, standing
from .outcomes import KEPT, Status
from .results import Results
from .storage import journal
from .storage.shard import Shard
from .tables import Row

State = Literal["seen", "failed", "ungraded", "stale", "never run", "passed", "not applicable"]
"""From worst to best."""
FINE = ("passed", "not applicable")
Triage = Callable[[Row, str], str | None]
"""The note for a cell and a check's id."""


@dataclass(frozen=True)
class Line:
    """One check in one trial."""

    trial: int
    state: State
    evidence: str


@dataclass(frozen=True)
class Finding:
    """One check in one cell. It is as bad as its worst trial."""

    cell_id: str
    task: str
    labels: Mapping[str, str]
    check: str
    title: str | None
    severity: Severity
    lines: list[Line]
    note: str | None
    """The triage note, for an advisory failure."""

    @property
    def state(self) -> State:
        return min(self.lines, key=lambda line: get_args(State).index(line.state)).state

    @property
    def blocks(self) -> bool:
        return self.severity != "advisory" and self.state not in FINE

    @property
    def is_untriaged(self) -> bool:
        return self.severity == "advisory" and self.state == "failed" and not self.note


@dataclass(frozen=True)
class Disclosure:
    """Work on a cell that the verdict does not rest on."""

    cell_id: str
    task: str
    labels: Mapping[str, str]
    kind: Literal["discarded", "excluded", "earlier version", "regraded"]
    text: str


@dataclass(frozen=True)
class Gate:
    name: str
    location: str
    findings: list[Finding]
    disclosures: list[Disclosure]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not any(finding.blocks for finding in self.findings)


@dataclass(frozen=True)
class _Attempt:
    row: Row
    grades: list[Grade]

    @property
    def counts(self) -> bool:
        return self.row["status"] in KEPT and self.row.get("excluded") is None


def decide(name: str, results: Results, cells: Sequence[Row], triage: Triage, notes: Sequence[str] = ()) -> Gate:
    """Judge every trial of the cells, as the matrix now describes them, by the matrix's rules."""
    attempts, versions = _attempts(results), defaultdict(list)
    for stored in results.catalog.cells.values():
        versions[_place(stored)].append(stored)
    findings, disclosures = [], []
    for cell in cells:
        earlier = [
            (each, attempts[each["cell_id"]])
            for each in versions[_place(cell)]
            if each["cell_id"] != cell["cell_id"] and attempts[each["cell_id"]]
        ]
        was_run = {attempt.row["trial"] for _, own in earlier for attempt in own if attempt.counts}
        findings += _findings(cell, attempts[cell["cell_id"]], was_run, triage)
        disclosures += _disclosures(cell, attempts[cell["cell_id"]], earlier)
    notes = [*notes, *{note: None for cell in cells for note in cell["notes"]}]
    if all(finding.severity == "advisory" for finding in findings):
        notes.append("no check is blocking or forbidden, so this gate cannot fail")
    return Gate(name, results.files.location, findings, disclosures, notes)


def _place(cell: Row) -> tuple[str, frozenset[tuple[str, str]]]:
    return cell["task"], frozenset(cell["labels"].items())


def _rules(cell: Row) -> list[Rule]:
    return [Rule(**rule) for rule in cell["rules"]]


def _attempts(results: Results) -> dict[str, list[_Attempt]]:
    """Each cell's attempts, oldest first. The journal is read where there is one, since tables can lag."""
    shard, names = Shard(), journal.listing(results.files)
    for name in names:
        shard.apply(record for record in journal.load(results.files, name).records() if record[0] != "calls")
    if not names:
        shard.apply(("attempts", row) for row in results.rows("attempts"))
        grades = results.rows("history/grades") + results.rows("grades")
        shard.apply(("grades", row | {"metrics": dict(row["metrics"])}) for row in grades)
    by_cell, seats = defaultdict(list), set()
    for attempt_id, rows in shard.attempts.items():
        if (seat := shard.seat(attempt_id)) and seat in seats:  # a duplicate that no writer has discarded yet
            continue
        seats.add(seat)
        for row in rows["attempts"].values():
            by_cell[row.get("cell_id")].append(_Attempt(row, cast(list[Grade], list(rows["grades"].values()))))
    return by_cell


def _findings(cell: Row, attempts: list[_Attempt], was_run: set[int], triage: Triage) -> Iterator[Finding]:
    rules = _rules(cell)
    sheets = {each.row["trial"]: (score(rules, each.grades), each.grades) for each in attempts if each.counts}
    last = {each.row["trial"]: each.row for each in attempts}
    numbers = sorted({*range(1, cell["trials"] + 1), *sheets})  # asking for fewer trials hides none
    for rule in rules:
        lines = [
            Line(n, *(_graded(rule, *sheets[n]) if n in sheets else _missing(last.get(n), n in was_run)))
            for n in numbers
        ]
        takes_note = rule.severity == "advisory" and any(line.state == "failed" for line in lines)
        note = triage(cell, rule.id) if takes_note else None
        yield Finding(cell["cell_id"], cell["task"], cell["labels"], rule.id, rule.title, rule.severity, lines, note)


def _graded(rule: Rule, sheet: Sheet, grades: list[Grade]) -> tuple[State, str]:
    if rule.id in sheet.failed:
        is_seen = rule.severity == "forbidden" and rule.id not in sheet.skipped
        return "seen" if is_seen else "failed", sheet.failed[rule.id]
    if rule.id in sheet.not_applicable:
        return "not applicable", sheet.not_applicable[rule.id]
    if rule.id in sheet.passed:
        return "passed", sheet.passed[rule.id]
    hashes = {grade["check_hash"] for grade in grades if grade["check"] == rule.id}
    if hashes and rule.hash not in hashes:
        return "stale", "the check has changed since it was graded; `quadrat regrade` grades it again"
    return "ungraded", sheet.absent[rule.id]


def _missing(last: Row | None, was_run: bool) -> tuple[State, str]:
    if last and last.get("excluded") is not None:
        return "never run", f"excluded by hand and not replaced yet: {last['excluded']}"
    if last:
        return "never run", f"its last attempt is {_ending(last)}"
    if was_run:
        return "stale", "only an earlier version of the cell was run; `quadrat run` runs this one"
    return "never run", "there is no attempt at it"


def _ending(attempt: Row) -> str:
    return ": ".join(filter(None, (attempt["status"], attempt.get("cause"))))


def _disclosures(
    cell: Row, attempts: list[_Attempt], earlier: list[tuple[Row, list[_Attempt]]]
) -> Iterator[Disclosure]:
    where, rules, replaced = (cell["cell_id"], cell["task"], cell["labels"]), _rules(cell), Counter[str]()
    for attempt in attempts:
        row = attempt.row
        name = f"trial {row['trial']}, attempt {row['attempt_id']}"
        if row.get("excluded") is not None:
            yield Disclosure(*where, "excluded", f"{name}: {row['excluded']}{_failures(rules, [attempt])}")
        elif attempt.counts:
            counted = standing(rules, attempt.grades).values()
            replaced.update(
                each["check"] for each in attempt.grades if each["state"] != "broken" and each not in counted
            )
        elif row["status"] != Status.RUNNING:
            yield Disclosure(*where, "discarded", f"{name}: {_ending(row)}")
    if replaced:
        kept = {rule.id for rule in rules}
        listed = ", ".join(
            f"{check} ({n}{'' if check in kept else '; the check was removed'})" for check, n in replaced.items()
        )
        yield Disclosure(*where, "regraded", f"earlier grades no longer count: {listed}")
    for version, own in earlier:
        finished = [attempt for attempt in own if attempt.row["status"] in KEPT]
        text = f"{version['cell_id']}, of whose attempts {len(finished)} of {len(own)} finished"
        yield Disclosure(*where, "earlier version", text + _failures(_rules(version), finished))


def _failures(rules: list[Rule], attempts: list[_Attempt]) -> str:
    """The end of a disclosure: what in these attempts would have stopped a release."""
    gating = {rule.id for rule in rules if rule.severity != "advisory"}
    failed = Counter(check for each in attempts for check in score(rules, each.grades).failed if check in gating)
    return "".join(f"; {check} did not pass in {n} of {len(attempts)}" for check, n in failed.items())
