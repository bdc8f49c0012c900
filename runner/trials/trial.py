"""The life of one trial."""

import asyncio
import contextlib
import traceback
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from ...sandboxes import OutOfMemory, Sandbox, SandboxError
from ...sandboxes.sandbox import AGENT_LOGS, ARTIFACT_LOGS
from ...scoring.checks import Grade
from ...scoring.outcomes import KEPT, Status
from ..checks.check import COMMANDS, KINDS
from ..grading.grading import Grading
from ..tasks.task import Task
from ..workflows import Workplace
from ..workflows.choice import workflow_of
from .artifacts import collect
from .attempt import Attempt, now
from .ending import Ending
from .furnishing import furnish, prepare_step
from .work import HALT, WORKSPACE, Work


async def run_trial(attempt: Attempt) -> None:
    """Lease, work, archive, grade, release. What is not the agent's own ending is raised."""
    with contextlib.closing(Work()) as work:
        grading, (first, *later) = Grading(attempt, work), attempt.cell.task.stages
        async with _or_forfeit(attempt, grading), attempt.sandbox(attempt.bill) as sandbox:
            await furnish(attempt, sandbox)
            async with Workplace.opened(attempt, sandbox, work) as place:
                endings = [await _work(attempt, place, first, work)]
                for step in later:
                    if not await _move_on(step, grading, sandbox, work):
                        break
                    endings.append(await _work(attempt, place, step, work))
            await work.store(attempt)
            ending = next((each for each in endings if each.status != Status.FINISHED), endings[0])
            outcome = {"status": ending.status, "cause": ending.cause or work.halt, "limit_hit": ending.limit}
            attempt.record("attempts", **outcome, outside_archive=work.outside, ended_at=now())
            await grading.in_place(sandbox)
        await grading.on_copies()


async def grade_stored(attempt: Attempt, work: Work, earlier: Sequence[Grade], replay: str | None) -> None:
    """Grade what is due on an attempt whose worker has finished, after replaying an unchanged check if one is named."""
    with contextlib.closing(work):
        if replay:
            await Grading(attempt, work, earlier).replay(replay)
        await Grading(attempt, work, earlier).on_copies()


async def _work(attempt: Attempt, place: Workplace, step: Task, work: Work) -> Ending:
    """Let the worker work, stop it, and archive what it left."""
    ending = Ending(Status.FINISHED)
    async with place.during(step):
        try:
            await workflow_of(attempt.cell.team)(place)
        except Ending as early:
            if (ending := early).status not in KEPT:
                raise
    if step.reads_agent_logs:
        await place.write_trajectory()
    await collect(attempt, place.sandbox, step, work)
    await work.pack(attempt, place.sandbox, place.sandbox.ready_at, without=place.own_files)
    return ending


async def _move_on(step: Task, grading: Grading, sandbox: Sandbox, work: Work) -> bool:
    """Test the step before, and if it passes, set the sandbox up for this one."""
    if not await grading.verifier.lets_pass(sandbox):
        return False
    await sandbox.reset(AGENT_LOGS, ARTIFACT_LOGS)
    if trouble := await prepare_step(step, sandbox):
        work.add(HALT, trouble.encode())
    else:
        work.shelve()
    return not trouble


@contextlib.asynccontextmanager
async def _or_forfeit(attempt: Attempt, grading: Grading) -> AsyncIterator[None]:
    """A cloud provider ends the whole sandbox at its memory limit. That is the agent's ending, with no work left."""
    try:
        yield
    except OutOfMemory as error:
        attempt.record("attempts", status=Status.LIMIT, limit_hit="memory", cause=str(error), ended_at=now())
        grading.forfeit(COMMANDS if WORKSPACE in grading.work.archives else KINDS, "the sandbox ran out of memory")


def explain(error: BaseException) -> Ending:
    """What an exception that ended an attempt means for it."""
    if isinstance(error, Ending):
        return error
    if isinstance(error, asyncio.CancelledError):
        return Ending(Status.STOPPED, "the run was stopped")
    if isinstance(error, SandboxError):
        return Ending(Status.FAILED, str(error))
    places = "".join(
        f" at {Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-1:]
    )
    return Ending(Status.FAILED, f"{type(error).__name__}{places}: {error}")
