"""The verifier's phase: its network policy and variables, and gateway tokens in place of the keys that it asks for."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping

from ...sandboxes import Sandbox
from ...scoring.outcomes import Status
from ...scoring.tables import Row
from ..gateway.session import Caps, Session
from ..tasks.task import Task
from ..tasks.verifier_judges import redirected, verifier_env
from ..trials.attempt import Attempt
from ..trials.ending import Ending
from .gradebook import Gradebook
from .verdict import Verdict

Run = Callable[[Mapping[str, str]], Awaitable[Verdict]]


async def verifying(attempt: Attempt, book: Gradebook, step: Task, sandbox: Sandbox, run: Run) -> Verdict:
    """Run a check with its variables. If a model that it calls fails it, its verdict does not count."""
    cell, sessions = attempt.cell, dict[str, Session]()
    limits = cell.settings.grader.limits
    caps = Caps(limits.turns if "turns" in limits.model_fields_set else None, limits.tokens, limits.cost_usd)

    def record(call: Row) -> None:
        attempt.record("calls", **call, grading_id=book.grading_id(0), role="grader")

    await sandbox.set_network(step.file.verifier.network)
    async with contextlib.AsyncExitStack() as stack:
        for variable, route in cell.judges.items():
            opening = attempt.gateway.session(route, record, caps, attempt.allowance)
            sessions[variable] = await stack.enter_async_context(opening)
        url = f"http://127.0.0.1:{await sandbox.forward(attempt.gateway.port)}" if sessions else ""
        tokens = {variable: session.token for variable, session in sessions.items()}
        verdict = await run(redirected(verifier_env(step, cell.settings), cell.variables, cell.judges, tokens, url))
    for session in sessions.values():
        if (
            session.trouble
            and (ending := Ending.of(session.trouble, session.route.credential)).status == Status.STOPPED
        ):
            raise ending
        if cause := _cause(session, verdict):
            return Verdict.broken(f"its judge failed: {cause}", verdict.log)
    return verdict


def _cause(session: Session, verdict: Verdict) -> str | None:
    if session.limit_hit:
        return f"it hit its limit on {session.limit_hit}"
    if verdict.state == "timed_out" and session.waited > 1:
        return "the time ran out while it waited for the provider"
    return session.unanswered
