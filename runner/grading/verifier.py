"""The task's own tests: Harbor's `test.sh`, for each step, in the worker's sandbox or in a separate one."""

import asyncio
import contextlib
import json
import math
import secrets
import statistics
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from ...sandboxes import Completed, OutOfMemory, Refused, Sandbox, SandboxError
from ...sandboxes.sandbox import VERIFIER_LOGS
from ...scoring.checks import REWARD, TESTS
from ..cells.site import GRADING
from ..checks.check import plain_tests
from ..tasks.task import Task
from ..trials.artifacts import deliver
from ..trials.attempt import Attempt
from ..trials.furnishing import await_health, furnish_copy
from ..trials.work import WORKSPACE, Work
from .commands import seconds_for, timed_out, upload_tests
from .gradebook import Gradebook
from .verdict import Verdict
from .verifying import verifying

LOGGED = f"/tests/test.sh &>{VERIFIER_LOGS}/test-stdout.txt; cat {VERIFIER_LOGS}/test-stdout.txt"


class Verifier:
    def __init__(self, attempt: Attempt, work: Work, book: Gradebook) -> None:
        self.attempt, self.work, self.book, self.task = attempt, work, book, attempt.cell.task
        self._check = book.checks.get(TESTS) or plain_tests()
        self._live: dict[int, Verdict] = {}
        """For the steps that were tested before the worker went on."""
        self._private: list[str] = []
        self.used_copy = False

    @property
    def is_apart(self) -> bool:
        """Whether the last step that was worked on is tested in a separate sandbox."""
        return bool(self.task.stages[self.work.step].verifier_environment)

    async def lets_pass(self, sandbox: Sandbox) -> bool:
        """Test the latest step, and clear its tests away. If they break, the worker goes on: no work is lost."""
        number = self.work.step
        try:
            if (verdict := await self._step(number, sandbox)).state == "broken":
                verdict = await self._step(number, sandbox)
        except SandboxError as error:
            if not self.is_apart or isinstance(error, Refused):
                raise
            verdict = Verdict.broken(str(error))
        self._live[number] = verdict
        if _falls_short(self.task.steps[number], verdict):
            return False
        if not self.is_apart:
            await sandbox.run(["rm", "-rf", "/tests", *self._private], user="0")
            await sandbox.reset(VERIFIER_LOGS)
        await sandbox.set_network(None)
        return True

    async def grade(self, sandbox: Sandbox | None) -> Verdict:
        """`sandbox` holds the work as it ended, and the task's tests."""
        if not self.task.steps:
            return await self._step(0, sandbox)
        verdicts: dict[str, Verdict] = {}
        for number, step in enumerate(self.task.steps):
            assert step.step
            name = step.step.name
            if number > self.work.step:
                if self.work.halt and self.task.file.multi_step_reward_strategy == "mean":
                    break
                return Verdict.broken(self.work.halt or f"the worker never saw the step {name}; `exclude` this trial")
            if not (verdict := self._live.get(number)) or (verdict.state == "broken" and not sandbox):
                verdict = await self._step(number, sandbox if number == self.work.step else None)
            if verdict.state == "broken":
                return Verdict.broken(f"step {name}: {verdict.evidence}", verdict.log)
            verdicts[name] = verdict
            if _falls_short(step, verdict):
                if number < self.work.step and len(self.book.checks) > 1:  # which would grade work that does not count
                    return Verdict.broken(f"the worker went on past the step {name}, which fails; `exclude` this trial")
                break
        if sandbox and len(self.book.checks) > 1:
            await upload_tests(self.task, sandbox)
        return _combined(verdicts, self.task.file.multi_step_reward_strategy, self.book.rules[TESTS].main)

    @contextlib.asynccontextmanager
    async def copy(self, repeat: int, prefix: str = "", workspace_only: bool = False) -> AsyncIterator[Sandbox]:
        """A sandbox with the work as it ended, or as it stood after the step that is stored under `prefix`."""
        if prefix + WORKSPACE not in self.work.archives:
            raise SandboxError(f"the stored work lacks {self.work.outside or prefix + WORKSPACE}")
        async with self.attempt.sandbox(self._bill(repeat), GRADING) as sandbox:
            await furnish_copy(self.attempt, sandbox)
            await self.work.restore(sandbox, workspace_only, prefix)
            yield sandbox

    def _bill(self, repeat: int) -> Callable[[float | None], None]:
        self.book.grading_id(repeat)
        return lambda usd: self.book.bill(repeat, usd)

    async def _step(self, number: int, sandbox: Sandbox | None) -> Verdict:
        step, prefix = self.task.stages[number], self.work.prefix(number)
        if environment := step.verifier_environment:
            try:
                async with self.attempt.sandbox(self._bill(0), str(number)) as box:
                    if environment.files:
                        await box.put(environment.files, box.workdir)
                    await await_health(self.attempt.cell.sites[str(number)], box)
                    await deliver(self.work, prefix, step, box)
                    if environment.has_tests:
                        await box.run(["chmod", "+x", "/tests/test.sh"], user="0")
                    else:
                        await upload_tests(step, box)
                    return await self._run(step, box)
            except OutOfMemory as error:  # which must not forfeit the work in the trial's own sandbox
                return Verdict.broken(f"the verifier ran out of memory: {error}")
        self.used_copy |= not sandbox
        async with contextlib.nullcontext(sandbox) if sandbox else self.copy(0, prefix) as box:
            if step.step:
                await upload_tests(step, box)
            return await self._run(step, box)

    async def _run(self, step: Task, sandbox: Sandbox) -> Verdict:
        async def run(env: Mapping[str, str]) -> Verdict:
            folder, shield = VERIFIER_LOGS, None
            if await sandbox.has_processes() and not step.verifier_environment:
                # The worker left something running, so the rewards go where that cannot write.
                self._private.append(folder := f"/logs/.{secrets.token_hex(8)}")
                shield = VERIFIER_LOGS, folder
            else:
                await sandbox.reset(VERIFIER_LOGS)
            user, seconds = step.file.verifier.user, seconds_for(self._check, step)
            done = await sandbox.run(
                LOGGED if step.reads_own_log else "/tests/test.sh", user=user, env=env, timeout=seconds, shield=shield
            )
            if done.timed_out:
                return timed_out(done)
            as_json, as_text = await asyncio.gather(
                *(sandbox.read(f"{folder}/reward.{end}") for end in ("json", "txt"))
            )
            return read_rewards(as_json, as_text, done)

        verdict = await verifying(self.attempt, self.book, step, sandbox, run)
        return await verifying(self.attempt, self.book, step, sandbox, run) if verdict.state == "timed_out" else verdict


def _falls_short(step: Task, verdict: Verdict) -> bool:
    least = step.step and step.step.min_reward
    floors = least if isinstance(least, dict) else {} if least is None else {REWARD: least}
    return verdict.state != "broken" and any(verdict.metrics.get(key, -math.inf) < floors[key] for key in floors)


def _combined(verdicts: Mapping[str, Verdict], strategy: str, main: str | None) -> Verdict:
    """As in Harbor, a step that never ran does not lower the mean, and a key that a step lacks counts as 0 there."""
    counted: Sequence[Verdict] = list(verdicts.values())[-1 if strategy == "final" else 0 :]
    log = "".join(f"[step {name}]\n{each.log}" for name, each in verdicts.items())
    if all(each.state == "timed_out" for each in counted):
        return Verdict(counted[-1].evidence, counted[-1].metrics, "timed_out", log)
    keys = {key: None for each in counted if each.state == "graded" for key in each.metrics}
    metrics = {key: statistics.fmean(each.metrics.get(key, 0) for each in counted) for key in keys}
    chosen = REWARD if REWARD in keys else next(iter(keys)) if len(keys) == 1 else main or ""
    values = {name: each.metrics.get(chosen, 0) for name, each in verdicts.items() if chosen in keys}
    metrics |= {f"steps.{name}": value for name, value in values.items()} | (
        {REWARD: metrics[chosen]} if values else {}
    )
    evidence = ", ".join(
        f"{name} {value:g}" + " (timed out)" * (verdicts[name].state == "timed_out") for name, value in values.items()
    )
    return Verdict(f"{evidence}: {counted[-1].evidence}".strip(": "), metrics, log=log)


def read_rewards(as_json: bytes | None, as_text: bytes | None, done: Completed) -> Verdict:
    """Harbor's rules: the JSON file wins, and a reward that is missing or unreadable is an error, never a zero."""
    if as_json is None and as_text is None:
        return Verdict.broken(f"test.sh wrote no reward file (exit {done.exit_code}): {done.last_line}", done.output)
    try:
        found = {REWARD: float(as_text or b"")} if as_json is None else json.loads(as_json)
        if found and all(math.isfinite(value) for value in found.values()):
            metrics = {name.encode(errors="replace").decode(): float(value) for name, value in found.items()}
            return Verdict(done.last_line or "test.sh printed nothing", metrics, log=done.output)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    name, wanted = ("reward.txt", "a number") if as_json is None else ("reward.json", "a flat object of numbers")
    content = (as_json or as_text or b"")[:80].decode(errors="replace")
    return Verdict.broken(f"{name} is not {wanted}: {content!r}", done.output)
