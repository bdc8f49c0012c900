"""What a workflow works with: a sandbox, and sessions that share the trial's limits, transcript and bill."""

import contextlib
import dataclasses
import json
import posixpath
import secrets
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...sandboxes import Completed, OutOfMemory, Sandbox, SandboxError
from ...sandboxes.sandbox import AGENT_LOGS
from ...scoring.outcomes import KEPT, Status
from ...scoring.tables import Row
from ...scoring.transcript import Event
from .. import browser
from ..cells.cell import working_seconds
from ..checks.check import Check
from ..grading import judge
from ..grading.blinding import disarm
from ..grading.verdict import Verdict
from ..tasks.task import Task
from ..trials.attempt import Attempt
from ..trials.conversation import Allotment, Conversation, converse
from ..trials.ending import Ending
from ..trials.furnishing import furnish_copy
from ..trials.work import Work
from .simulated_user import SimulatedUser
from .turns import Turns

WORKER = "worker"


@dataclass
class _Trial:
    """What a workplace shares with its copies."""

    attempt: Attempt
    allotment: Allotment
    start: float
    """On the first sandbox's clock, before anything was put there."""
    turns: Turns
    user: SimulatedUser | None
    sessions: list[tuple[str, Conversation]] = field(default_factory=list)


class Workplace:
    def __init__(self, trial: _Trial, sandbox: Sandbox, stack: contextlib.AsyncExitStack, is_copy: bool) -> None:
        self._trial, self._stack, self._is_copy = trial, stack, is_copy
        self._cell, self._lead = trial.attempt.cell, None
        self.sandbox = sandbox
        self.instruction: str = trial.attempt.step.instruction
        self.options: Any = self._cell.team.options
        """The further keys of the matrix's `workflow`."""

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, attempt: Attempt, sandbox: Sandbox, work: Work) -> AsyncIterator["Workplace"]:
        """At the end, every session is closed, and `work` and the attempt's row have what they said and took."""
        cell = attempt.cell
        turns = Turns(sandbox, is_kept=not cell.team.is_one_prompt or any(check.python for check in cell.checks))
        trial = _Trial(attempt, Allotment(cell.worker.limits), sandbox.ready_at, turns, None)
        try:
            async with contextlib.AsyncExitStack() as stack:
                if cell.team.user:
                    trial.user = await stack.enter_async_context(SimulatedUser.seated(attempt, sandbox))
                yield cls(trial, sandbox, stack, is_copy=False)
        finally:
            work.transcript = _transcript(trial.sessions)
            work.keep_record(attempt, turns.dump())
            attempt.record("attempts", **_summary(trial, work.transcript))

    @contextlib.asynccontextmanager
    async def during(self, step: Task) -> AsyncIterator[None]:
        """The task, or one of its steps. Each has its own time and its own sessions, which end with the block."""
        trial = self._trial
        self._earlier_sessions, trial.attempt.calls = len(trial.sessions), {} if step.reads_agent_logs else None
        trial.attempt.step, self.instruction = step, step.instruction
        trial.allotment.deadline = trial.allotment.seconds + working_seconds(step, self._cell.settings)
        async with contextlib.AsyncExitStack() as self._stack:
            yield
        await self.sandbox.set_network(None)

    async def write_trajectory(self) -> None:
        """That of the latest step, where Harbor's agents leave theirs."""
        from ...scoring.atif import atif_of  # it loads PyArrow

        attempt = self._trial.attempt
        if self._cell.worker.route and (events := _transcript(self._trial.sessions[self._earlier_sessions :])):
            calls = [row | {"started_at": None} for row in (attempt.calls or {}).values()]
            trajectory = atif_of(events, calls, self._cell.describe()["columns"], {"attempt_id": attempt.id})
            await self.sandbox.write(f"{AGENT_LOGS}/trajectory.json", json.dumps(trajectory).encode())

    @property
    def _agent_user(self) -> str | None:
        return self._trial.attempt.step.file.agent.user

    @property
    def spent_usd(self) -> float:
        """What the worker's sessions have cost so far, as far as that is known."""
        return self._trial.allotment.cost_usd

    @property
    def own_files(self) -> list[str]:
        return [path for _, session in self._trial.sessions for path in session.own_files]

    @property
    def is_intact(self) -> bool:
        """In a `finally`: whether the work will be graded, so that tidying it up is worth the time."""
        error = sys.exception()
        return error is None or (isinstance(error, Ending) and error.status in KEPT)

    @property
    def has_user(self) -> bool:
        return self._trial.user is not None

    @property
    def user_ending(self) -> str | None:
        """How the simulated user ended the latest dialogue."""
        return self._trial.user.summary["user_ending"] if self._trial.user else None

    async def session(self, role: str = WORKER, instructions: str = "", with_browser: bool = False) -> Conversation:
        """Start a conversation afresh, with the role's harness and model, or else the cell's.

        The trial's first session has the account's home, and the arm's files and set-up commands come before it.
        Later ones that are just like it share that home; any other gets a new one.
        """
        trial, worker = self._trial, self._cell.worker
        agent = self._cell.team.roles.get(role, worker)
        kind = role, instructions, with_browser, self._agent_user
        is_lead = not self._is_copy and self._lead in (None, kind)
        treatment = agent.treatment
        if self._lead or not is_lead:
            treatment = dataclasses.replace(treatment, setup=(), files=() if not self._is_copy else treatment.mcp_files)
        if with_browser:
            treatment = dataclasses.replace(
                treatment, mcp={**treatment.mcp, "browser": await browser.install_server(self.sandbox)}
            )
        treatment = dataclasses.replace(
            treatment, instructions=(*treatment.instructions, *filter(None, [instructions]))
        )
        if self._is_copy and agent.harness != "builtin":
            await disarm(self.sandbox)
        name = f"sessions/{len(trial.sessions) + 1}-{_plain(role)}" if trial.sessions else "transcript"
        home = "configured" if is_lead and self._lead else "own" if is_lead else "fresh"
        opening = converse(
            trial.attempt,
            dataclasses.replace(agent, treatment=treatment),
            self.sandbox,
            WORKER,
            name,
            home,
            trial.allotment,
            part=role,
        )
        session = await self._stack.enter_async_context(opening)
        await self.sandbox.set_network(trial.attempt.step.file.agent.network)
        self._lead = self._lead or (kind if is_lead else None)
        trial.sessions.append((role, session))
        if not self._is_copy:
            await trial.turns.snapshot(0)
            session.after_turn = trial.turns.snapshot
        return session

    async def talk(self, session: Conversation, prompt: str) -> str:
        """Send a prompt and, if the task has a persona, let the simulated user reply until they end it."""
        reply = await session.send(prompt)
        while self._trial.user:
            record = await self._trial.user.hear(prompt, session.said or reply)
            self._trial.turns.add_user(self._trial.allotment.turn, record.model_dump())
            if record.ending:
                break
            prompt, reply = "", await session.send(record.reply)
        return reply

    async def ask(self, session: Conversation, checks: Sequence[Check], prompt: str) -> dict[str, Verdict]:
        """Have a session give a well-formed verdict, with evidence, on each of some judge checks.

        If it crashes or overflows, the verdicts are broken and the trial goes on.
        """
        try:
            return await judge.ask(session, checks, f"{prompt}\n\n{judge.describe(checks)}\n\n", secrets.token_hex(8))
        except Ending as ending:
            if ending.status != Status.CRASHED and ending.limit not in ("context", "output", "memory"):
                raise
            return dict.fromkeys((check.id for check in checks), Verdict.broken(str(ending)))

    async def run(self, command: str, timeout: float = 600) -> Completed:
        """A shell command in the working directory, as the worker's user. It counts against the time limit."""
        allotment, start = self._trial.allotment, time.monotonic()
        if (left := allotment.deadline - allotment.seconds) <= 0:
            raise Ending(Status.LIMIT, limit="time")
        done = await self.sandbox.run(command, user=self._agent_user, timeout=min(timeout, left))
        allotment.seconds += time.monotonic() - start
        return done

    async def read(self, path: str) -> str | None:
        data = await self.sandbox.read(posixpath.join(self.sandbox.workdir, path))
        return None if data is None else data.decode(errors="replace")

    async def write(self, path: str, text: str) -> None:
        owner = self._agent_user or self.sandbox.image.user
        await self.sandbox.write(posixpath.join(self.sandbox.workdir, path), text.encode(errors="replace"), owner)

    async def save(self) -> Work:
        """The work as it stands, to `restore` or `copy` later."""
        if self.sandbox.workdir == "/":
            raise Ending(Status.FAILED, "versions of the work cannot be kept in /; give the task a `workdir`")
        version = self._stack.enter_context(contextlib.closing(Work()))
        await version.pack(self._trial.attempt, self.sandbox, self._trial.start, self.own_files)
        return version

    async def restore(self, version: Work) -> None:
        """Put the working directory back."""
        await version.restore(self.sandbox, workspace_only=True)

    @contextlib.asynccontextmanager
    async def copy(self, version: Work) -> AsyncIterator["Workplace"]:
        """A version in a sandbox of its own, which ends with the block. Its sessions count as the worker's."""
        attempt = self._trial.attempt
        try:
            async with attempt.sandbox(attempt.bill) as sandbox, contextlib.AsyncExitStack() as stack:
                await furnish_copy(attempt, sandbox)
                await version.restore(sandbox)
                yield Workplace(self._trial, sandbox, stack, is_copy=True)
                if self._cell.team.uses_browser:
                    for name, image in (await browser.take_screenshots(sandbox)).items():
                        attempt.save(f"sessions/turn-{self._trial.allotment.turn}/{name}", image)
        except OutOfMemory as error:  # which must not forfeit the work in the trial's own sandbox
            raise SandboxError(f"a copy of the work ran out of memory: {error}") from None


def _plain(role: str) -> str:
    return "".join(letter for letter in role if letter.isalnum() or letter in "-_")


def _transcript(sessions: Sequence[tuple[str, Conversation]]) -> list[Event]:
    events = (
        each if role == WORKER else dataclasses.replace(each, role=role)
        for role, session in sessions
        for each in session.transcript
    )
    return sorted(events, key=lambda event: event.turn)


def _summary(trial: _Trial, transcript: Sequence[Event]) -> Row:
    minutes: dict[str, float] = defaultdict(float)
    for role, session in trial.sessions:
        minutes[role] += session.seconds / 60
    offers = [session.tools for _, session in trial.sessions]
    tools = None if None in offers else {name: text for each in offers for name, text in (each or {}).items()}
    row = {"minutes": trial.allotment.seconds / 60, "minutes_by_part": dict(minutes)}
    return (
        row | trial.attempt.cell.worker.treatment.uptake(transcript, tools) | (trial.user.summary if trial.user else {})
    )
