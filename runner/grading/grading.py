"""Grading one attempt: which checks are due, and where each of them runs."""

import functools
import secrets
from collections.abc import Collection, Sequence

from ...sandboxes import Refused, Sandbox, SandboxError
from ...scoring.checks import REWARD, TESTS, Grade
from ...scoring.outcomes import Status
from .. import browser
from ..checks.check import COMMANDS, FUNCTIONS, Check
from ..trials.attempt import Attempt
from ..trials.ending import Ending, Unfaithful
from ..trials.work import SECRET, Work
from .blinding import blind
from .commands import run_check, upload_tests
from .functions import call_function, call_kind
from .gradebook import Gradebook
from .judging import hold_judging
from .verdict import Verdict
from .verifier import Verifier
from .verifying import verifying


class Grading:
    def __init__(self, attempt: Attempt, work: Work, earlier: Sequence[Grade] = ()) -> None:
        self.attempt, self.work, self.book = attempt, work, Gradebook(attempt, earlier)
        self.cell, self.task = attempt.cell, attempt.cell.task
        self.verifier = Verifier(attempt, work, self.book)
        self._nonce = secrets.token_hex(8)  # made after the work, so that nothing in it can pass for a verdict

    async def in_place(self, sandbox: Sandbox) -> None:
        """Run the commands where the worker worked, with the servers that it started."""
        if not self._commands_due():
            return
        self.attempt.record("gradings", grading_id=self.book.grading_id(0), in_place=True)
        try:
            await upload_tests(self.task, sandbox)
        except SandboxError as error:
            if "No space left" not in str(error):
                raise
            self.attempt.record("attempts", status=Status.LIMIT, limit_hit="disk")
            self.forfeit(COMMANDS, "the worker filled the disk, so the tests did not fit")
        while due := self._commands_due():
            self.book.add(*due[0], await self._run(due[0][0], sandbox))

    def forfeit(self, kinds: Collection[str], reason: str) -> None:
        """Fail the checks that the worker has made impossible to run. What is forbidden is not thereby unseen."""
        while due := self.book.due(kinds):
            self.book.add(
                *due[0], Verdict(reason, {REWARD: 0}, "timed_out" if due[0][0].severity == "forbidden" else "graded")
            )

    async def replay(self, check_id: str) -> None:
        """Run an unchanged check on a copy, and raise Unfaithful unless it gives what it gave before."""
        try:
            async with self.verifier.copy(0) as sandbox:
                await upload_tests(self.task, sandbox)
                await self._repeat(self.book.checks[check_id], sandbox, set())
        finally:
            self.book.close()

    async def on_copies(self) -> None:
        """Grade all that is still due, each kind and each judge on a restored copy of its own."""
        while due := self.book.due(FUNCTIONS) or self.book.due(COMMANDS) or self.book.due(["judge"]):
            first, repeat = due[0]
            checks = [check for check, each in due if each == repeat and self._setting(check) == self._setting(first)]
            try:
                await self._grade_apart(checks, repeat)
            except (SandboxError, Ending) as error:
                if isinstance(error, Ending) and error.status == Status.STOPPED:
                    self.book.close()
                    raise
                if isinstance(error, Refused):
                    raise
                if isinstance(error, SandboxError):
                    await self.attempt.backend.probe()  # raises if it is the back end that is down
                for check in checks:
                    if (check, repeat) in self.book.due([check.kind]):
                        self.book.add(check, repeat, Verdict.broken(str(error)))
        self.book.close()

    async def _grade_apart(self, checks: list[Check], repeat: int) -> None:
        if checks[0].judge:
            await self._judge(checks, repeat)
        elif checks[0].kind in FUNCTIONS:
            await self._call(checks)
        elif self._is_apart(checks[0]):
            verdict = await self.verifier.grade(None)
            may_differ = self.verifier.used_copy or self.work.outside == SECRET
            self.book.add(checks[0], 0, self._if_faithful(checks[0], verdict) if may_differ else verdict)
        else:
            await self._command()

    def _is_apart(self, check: Check) -> bool:
        return check.kind == TESTS and self.verifier.is_apart

    def _runs_here(self, check: Check) -> bool:
        return check.kind in COMMANDS and not self._is_apart(check)

    def _commands_due(self) -> list[tuple[Check, int]]:
        return [each for each in self.book.due(COMMANDS) if not self._is_apart(each[0])]

    def _if_faithful(self, check: Check, verdict: Verdict) -> Verdict:
        if self.work.outside and self.book.is_setback(check, verdict):
            return Verdict.broken(f"it fails on a restored copy, which lacks {self.work.outside}", verdict.log)
        return verdict

    def _setting(self, check: Check) -> object:
        """Judge checks that are alike in this share a session."""
        return (self.cell.is_blind(check), check.tools) if check.judge else self._is_apart(check)

    async def _call(self, checks: list[Check]) -> None:
        async with self.verifier.copy(0) as sandbox:
            await upload_tests(self.task, sandbox)
            for check in checks:
                call = functools.partial(
                    call_kind if check.use else call_function, check, self.task, sandbox, self.work
                )
                self.book.add(check, 0, await verifying(self.attempt, self.book, self.task, sandbox, call))

    async def _command(self) -> None:
        done: set[str] = set()
        async with self.verifier.copy(0) as sandbox:
            await upload_tests(self.task, sandbox)
            while due := self._commands_due():
                check = due[0][0]
                await self._prepare_for(check, sandbox, done)
                verdict = await self._run(check, sandbox)
                done.add(check.id)
                earlier = [each for each in self.cell.checks[: self.cell.checks.index(check)] if self._runs_here(each)]
                if self.book.is_setback(check, verdict) and (skipped := [e for e in earlier if e.id not in done]):
                    # It may rely, without saying so, on what the commands before it leave behind.
                    for each in filter(self.book.latest, skipped):
                        await self._run(each, sandbox)
                    done.update(each.id for each in skipped)
                    verdict = await self._run(check, sandbox)
                self.book.add(check, 0, self._if_faithful(check, verdict))

    async def _judge(self, checks: list[Check], repeat: int) -> None:
        is_blind, operates = self.cell.is_blind(checks[0]), bool(checks[0].tools)
        async with self.verifier.copy(repeat, workspace_only=is_blind) as sandbox:
            if is_blind:
                await blind(sandbox, self.cell.markers)
            if operates:
                await upload_tests(self.task, sandbox)
                done: set[str] = set()
                for check in checks:
                    await self._prepare_for(check, sandbox, done)
            url, grading_id = self._url(checks[0]), self.book.grading_id(repeat)
            verdicts = await hold_judging(self.attempt, self.work, checks, sandbox, grading_id, self._nonce, url)
            if operates:
                await self._keep_screenshots(sandbox, grading_id)
            for check in checks:
                self.book.add(check, repeat, verdicts[check.id])

    async def _prepare_for(self, check: Check, sandbox: Sandbox, done: set[str]) -> None:
        """Run the commands that a check needs again, for what they install, build or start."""
        for need in (self.book.checks[name] for name in (*check.needs, *check.all_of)):
            if need.id not in done:
                await (self._repeat if self._runs_here(need) else self._prepare_for)(need, sandbox, done)

    async def _repeat(self, check: Check, sandbox: Sandbox, done: set[str]) -> None:
        await self._prepare_for(check, sandbox, done)
        verdict, before = await self._run(check, sandbox), self.book.latest(check)
        done.add(check.id)
        if before and self.book.value(check, verdict.metrics) != self.book.value(check, before["metrics"]):
            lacks = f" The archive lacks {self.work.outside}." if self.work.outside else ""
            was, now = before["evidence"], verdict.evidence
            raise Unfaithful(
                Status.FAILED, f"the unchanged check {check.id!r} gave {was!r}, but on a restored copy {now!r}.{lacks}"
            )

    async def _run(self, check: Check, sandbox: Sandbox) -> Verdict:
        if check.kind == TESTS:
            return await self.verifier.grade(sandbox)
        run = functools.partial(run_check, check, self.task, sandbox, self._url(check))
        verdict = await verifying(self.attempt, self.book, self.task, sandbox, run)
        if check.browser:
            await self._keep_screenshots(sandbox, f"{self.book.grading_id(0)}-{self.book.file_name(check)}")
        return verdict

    async def _keep_screenshots(self, sandbox: Sandbox, folder: str) -> None:
        for name, image in (await browser.take_screenshots(sandbox)).items():
            self.attempt.save(f"grading/{folder}/{name}", image)

    def _url(self, check: Check) -> str | None:
        needs = (self.book.checks[name] for name in (*check.needs, *check.all_of))
        return check.url or check.ready or next(filter(None, map(self._url, needs)), None)
