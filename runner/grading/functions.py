"""Checks that are Python functions of the transcript and the archived files."""

import asyncio
import json
import traceback
from collections.abc import Mapping
from pathlib import Path

from ...sandboxes import Sandbox, SandboxError
from ...scoring.tool_kinds import uses
from ...scoring.transcript import SIDE, Event
from ..checks.check import Check
from ..checks.kinds import kind_of
from ..tasks.task import Task
from ..trials.work import Work
from .commands import place_script, seconds_for
from .verdict import Verdict

HOST = Path(__file__).with_name("function_host.py").read_text()


async def call_function(check: Check, task: Task, sandbox: Sandbox, work: Work, env: Mapping[str, str]) -> Verdict:
    assert check.python
    request = {
        "path": await place_script(check.python, task, sandbox),
        "functions": [check.python.function] if check.python.function else [check.id.replace("-", "_"), "check"],
        "is_forbidden": check.severity == "forbidden",
        "turns": work.turns.decode(),
        "instruction": task.instruction,
        "events": [vars(event) | {"uses": _uses(event)} for event in work.transcript if event.agent != SIDE],
    }
    done = await sandbox.run(
        [sandbox.image.python, "-IB", "-Xutf8", "-c", HOST],  # isolated, so that the work's files shadow no module
        user=task.file.verifier.user,
        env=env,
        stdin=json.dumps(request).encode(),
        timeout=seconds_for(check, task),
    )
    log, _, last = done.output.rstrip().rpartition("\n")
    match json.loads(last) if not done.exit_code and last.startswith("{") else None:
        case {"value": None, "evidence": evidence}:
            return Verdict(str(evidence), state="not_applicable", log=log)
        case {"value": int(value) | float(value), "evidence": evidence}:
            return Verdict.of(value, str(evidence), log)
        case {"broken": reason}:
            return Verdict.broken(str(reason), log)
    return Verdict.broken("the check timed out" if done.timed_out else f"the check ended early: {last}", done.output)


async def call_kind(check: Check, task: Task, sandbox: Sandbox, work: Work, env: Mapping[str, str]) -> Verdict:
    """A kind of check from another package. Its own code runs here, and the work's only in the sandbox."""
    assert check.use
    sandbox.env |= env
    try:
        grading = kind_of(check.use, check.options).grade(sandbox, work.transcript)
        value, evidence = await asyncio.wait_for(grading, seconds_for(check, task))
        return Verdict.of(float(value), evidence) if 0 <= value <= 1 else Verdict.broken(f"{value} is not from 0 to 1")
    except SandboxError:
        raise
    except Exception as error:
        return Verdict.broken(f"{type(error).__name__}: {error}", traceback.format_exc())


def _uses(event: Event) -> list[tuple[str, str]]:
    """One call can do several things, as a patch to two files does."""
    if event.type != "tool_call":
        return []
    found = uses(event.tool, event.arguments)
    return list(found) if len(found) > 1 else [(event.kind or found[0][0], event.target or found[0][1])]
