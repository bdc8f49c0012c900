"""Holding the sessions of one judge, on a copy of the work."""

import dataclasses
import secrets
from collections.abc import Sequence

from ...sandboxes import Sandbox
from ...scoring.checks import REWARD
from .. import browser
from ..checks.check import Check
from ..gateway.prices import context_window
from ..matrices.team import BUILD_LOOP
from ..matrices.treatment import Treatment
from ..trials.attempt import Attempt
from ..trials.conversation import converse
from ..trials.work import Work
from . import judge
from .blinding import disarm
from .verdict import Verdict

UNKNOWN_WINDOW, LARGEST_WINDOW = 100_000, 400_000
"""In tokens. A part has as many characters, which leaves about two thirds of the window for looking around."""


async def hold_judging(
    attempt: Attempt,
    work: Work,
    checks: Sequence[Check],
    sandbox: Sandbox,
    grading_id: str,
    nonce: str,
    url: str | None,
) -> dict[str, Verdict]:
    """Verdicts on checks that are all blind or all not, and all have the same tools."""
    cell, grader, operates = attempt.cell, attempt.cell.grader, bool(checks[0].tools)
    assert grader and grader.route
    brief = judge.brief(checks, cell.task.instruction)
    servers = {"browser": await browser.install_server(sandbox)} if operates else {}
    servers = {
        name: each.model_copy(update={"env": each.env | {"APP_URL": url or ""}}) for name, each in servers.items()
    }
    standing = () if grader.kind.own_key else (brief,)  # Cursor takes no standing instructions
    grader = dataclasses.replace(grader, treatment=Treatment(standing, mcp=servers))
    opening = "" if standing else f"{brief}\n\n"
    opening += judge.OPERATE.format(address=f"It is running at {url}." if url else "Start it first.") * operates
    if grader.harness != "builtin":
        await disarm(sandbox)
    size = min(context_window(grader.route) or UNKNOWN_WINDOW, LARGEST_WINDOW) if grader.route else 0
    # The grade is independent of the build loop's own scores, which its prompts quote.
    events = [
        e for e in work.transcript if cell.team.workflow != BUILD_LOOP or (e.role != "evaluator" and e.type != "user")
    ]
    parts = [] if cell.is_blind(checks[0]) else judge.parts_of(events, size)
    findings: list[dict[str, Verdict]] = []
    for _ in parts or [None]:
        prompt = judge.prompt_for(parts, findings) if parts else "Grade the work from its files.\n"
        name = f"grading/{grading_id}-judge-{secrets.token_hex(3)}"
        async with converse(attempt, grader, sandbox, "grader", name, "fresh", grading_id=grading_id) as session:
            findings.append(await judge.ask(session, checks, opening + prompt, nonce))
    # A part that could not be read leaves the whole ungraded.
    broken = {name: each for found in findings for name, each in found.items() if each.state == "broken"}
    # Seen once is seen, whatever the reader of the last part makes of it.
    forbidden = [check.id for check in checks if check.severity == "forbidden"]
    seen = {
        name: max((found[name] for found in findings), key=lambda each: each.metrics.get(REWARD, -1))
        for name in forbidden
    }
    return findings[-1] | seen | broken
