"""Getting a sandbox ready for work: starting files, a step's set-up, and health checks."""

import posixpath
import shlex

from ...sandboxes import Sandbox, SandboxError
from ..cells.site import WORKER, Site, unhealthy
from ..tasks.task import Task
from .attempt import Attempt

SET_UP_SECONDS = 1800


async def furnish(attempt: Attempt, sandbox: Sandbox) -> None:
    """For the worker's first step. Nothing that fails here is the worker's doing."""
    task = attempt.cell.task
    await _put_files(task, sandbox)
    await await_health(attempt.cell.sites[WORKER], sandbox)
    if task.steps and (trouble := await prepare_step(task.steps[0], sandbox)):
        raise SandboxError(trouble)


async def furnish_copy(attempt: Attempt, sandbox: Sandbox) -> None:
    """Before work is restored. A health check may need the starting files."""
    if (site := attempt.cell.sites[WORKER]).healthchecks_in(sandbox):
        await _put_files(attempt.cell.task, sandbox)
        await await_health(site, sandbox)


async def await_health(site: Site, sandbox: Sandbox) -> None:
    for check in site.healthchecks_in(sandbox):
        if trouble := await unhealthy(sandbox, check):
            raise SandboxError(trouble)


async def prepare_step(step: Task, sandbox: Sandbox) -> str | None:
    """Returns why the step cannot start, if it cannot."""
    assert step.step
    user, trouble = step.file.agent.user, None
    try:
        await _put_files(step, sandbox)
    except SandboxError as error:  # the worker may have left something in their way
        await sandbox.clock()  # raises if it is the sandbox that has gone
        trouble = str(error)
    if not trouble and any("setup.sh" in folder.names for folder in step.starting_files):
        script = shlex.quote(posixpath.join(sandbox.workdir, "setup.sh"))
        done = await sandbox.run(f"bash {script}", user=user, timeout=SET_UP_SECONDS)
        trouble = f"setup.sh exited with {done.exit_code}: {done.last_line}" if done.exit_code else None
    trouble = trouble or (step.step.healthcheck and await unhealthy(sandbox, step.step.healthcheck, user))
    return trouble and f"the step {step.step.name} could not start: {trouble}"


async def _put_files(task: Task, sandbox: Sandbox) -> None:
    for folder in task.starting_files:
        await sandbox.put(folder, sandbox.workdir, task.file.agent.user or sandbox.image.user or "0")
