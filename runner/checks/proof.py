"""Proving graders: the cases to try them on, and what their scores show."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...sandboxes import Folder
from ...scoring.checks import REWARD, Rule
from .. import browser
from ..cells.cell import Cell
from ..cells.site import GRADING, WORKER
from ..harnesses import Agent
from ..matrices.team import Team
from ..matrices.treatment import Treatment
from .check import COMMANDS, FUNCTIONS, Check, Example
from .lists import pruned

GOLD, NOTHING = "gold", "nothing"
Scores = Mapping[str, tuple[float, str]]
"""For each metric, its value and evidence."""


@dataclass(frozen=True)
class Finding:
    task: str
    check: str
    ok: bool | None
    """None for what is worth knowing, but no failure."""
    text: str


@dataclass
class Proof:
    findings: list[Finding] = field(default_factory=list)
    gold: dict[str, bool] = field(default_factory=dict)
    """For each task with a solution, whether that scores full marks and doing nothing does not."""
    out: str = ""
    spent_usd: float = 0

    @property
    def passed(self) -> bool:
        return all(finding.ok is not False for finding in self.findings)


def variants(cells: Sequence[Cell]) -> Iterator[tuple[Cell, str]]:
    """One cell for each way in which a task is graded, with a label."""
    seen: dict[str, list[object]] = defaultdict(list)
    for cell in cells:
        if (grading := (cell.rules, cell.config["sandbox"])) not in seen[cell.task.name]:
            seen[cell.task.name].append(grading)
            yield cell, str(len(seen[cell.task.name]))


def cases(cell: Cell, variant: str) -> dict[str, Cell]:
    """Gold and doing nothing, for the checks that need no transcript, and each check's examples."""

    def case(name: str, worker: Agent, checks: Sequence[Check]) -> tuple[str, Cell]:
        site = cell.sites[WORKER].with_spec(toolboxes=tuple({browser.TOOLBOX} & set(cell.spec.toolboxes)))
        grader = cell.grader if any(check.judge for check in checks) else None
        changes = {
            "labels": {"variant": variant, "case": name},
            "worker": worker,
            "team": Team(),
            "settings": cell.settings.model_copy(
                update={"limits": cell.settings.limits.model_copy(update={"time": None})}
            ),
            "grader": grader,
            "sites": {**cell.sites, WORKER: site, GRADING: cell.sites[GRADING] if grader else site},
        }
        changes |= {"checks": pruned(checks), "trials": 1}
        return name, dataclasses.replace(cell, **changes, notes=())

    def control(name: str) -> Agent:
        return Agent(
            name, "1", None, cell.worker.limits.model_copy(update={"time": cell.task.file.agent.timeout_sec or 7200})
        )

    made, commands = [], [check for check in cell.checks if check.kind not in ("judge", *FUNCTIONS)]
    if pruned(commands):
        made.append(case(NOTHING, control("noop"), commands))
        if cell.task.has_solution:
            made.append(case(GOLD, control("oracle"), commands))
    for check in cell.checks:
        for name, example, _ in _examples(check):
            files = ((".", Folder.scan(example.folder)),) if example.folder else ()
            worker = dataclasses.replace(
                control("example"), options=example.model_dump(exclude={"folder"}), treatment=Treatment(files=files)
            )
            made.append(case(name, worker, _with_needs(check, cell.checks)))
    return dict(made)


def _examples(check: Check) -> Iterator[tuple[str, Example, bool]]:
    for label, examples in (("passing", check.examples.passing), ("failing", check.examples.failing)):
        yield from ((f"{check.id} {label} {n}", example, label == "passing") for n, example in enumerate(examples, 1))


def _with_needs(check: Check, checks: Sequence[Check]) -> list[Check]:
    """An example is graded by its own check, after the commands that would start the app for it."""
    wanted = {check.id}
    for each in reversed(checks):
        if each.id in wanted and (each.kind in COMMANDS or each.tools):
            wanted |= set(each.needs)
    return [each for each in checks if each is check or (each.id in wanted and each.kind in COMMANDS)]


def findings(cell: Cell, scores: Mapping[str, Scores], causes: Mapping[str, str]) -> Iterator[Finding]:
    """`scores` has each case that was tried, and `causes` why some of a case's are missing."""
    task, gold, nothing = cell.task.name, scores.get(GOLD), scores.get(NOTHING)
    for name, result in ((GOLD, gold), (NOTHING, nothing)):
        if result is not None and causes.get(name):
            yield Finding(task, "", False, f"{name} could not be graded: {causes[name]}")
    if nothing is not None and gold is None:
        yield Finding(task, "", None, "there is no solution/solve.sh, so nothing shows that it can be solved")
    scope = " on the commands" * any(check.judge or check.kind in FUNCTIONS for check in cell.checks)
    if gold and REWARD in gold:
        yield Finding(task, "", gold[REWARD][0] >= 1, f"gold scores {gold[REWARD][0]:g}{scope}")
    if nothing and REWARD in nothing:
        yield Finding(task, "", nothing[REWARD][0] < 1, f"doing nothing scores {nothing[REWARD][0]:g}{scope}")
    for check, rule in zip(cell.checks, cell.rules, strict=True):
        tried = {name: _result(rule, each) for name, each in ((GOLD, gold), (NOTHING, nothing)) if each}
        ok, text = _on_examples(check, rule, scores, causes) or _on_controls(tried.get(GOLD), tried.get(NOTHING))
        if (on_gold := tried.get(GOLD)) and not on_gold[0]:
            ok, text = False, f"cannot pass: gold fails it ({on_gold[1]})"
        yield Finding(task, check.id, ok, text)


def _result(rule: Rule, scores: Scores) -> tuple[bool, str] | None:
    found = scores.get(rule.id) or (scores.get(REWARD) if rule.kind == "tests" and "tests" not in scores else None)
    return (rule.passes(found[0]), found[1]) if found else None


def _on_controls(gold: tuple[bool, str] | None, nothing: tuple[bool, str] | None) -> tuple[bool | None, str]:
    if nothing and nothing[0]:
        return None, "cannot fail, as far as is shown: doing nothing passes it. Give it a failing example"
    if gold and nothing:
        return True, "gold passes and doing nothing fails"
    return None, "unproven: " + (
        "nothing shows that it can pass" if nothing else "give it passing and failing `examples`"
    )


def _on_examples(
    check: Check, rule: Rule, scores: Mapping[str, Scores], causes: Mapping[str, str]
) -> tuple[bool | None, str] | None:
    wrong, examples = [], list(_examples(check))
    for name, _, should_pass in examples:
        result = _result(rule, scores.get(name, {}))
        if not result or result[0] != should_pass:
            wrong.append(
                f"{name.removeprefix(check.id).strip()} ({result[1] if result else causes.get(name, 'no grade')})"
            )
    if not examples:
        return None
    text = f"agrees with {len(examples) - len(wrong)} of {len(examples)} examples"
    if wrong:
        return False, f"{text}; not with {', '.join(wrong)}"
    can_pass = check.examples.passing or _result(rule, scores.get(GOLD, {}))
    return (True, text) if can_pass and check.examples.failing else (None, f"unproven: {text}, but needs both kinds")
