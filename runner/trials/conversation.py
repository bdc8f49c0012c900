"""A metered conversation with an agent, held to its limits."""

import asyncio
import contextlib
import dataclasses
import functools
import posixpath
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import PurePosixPath
from typing import Literal

from ...sandboxes import Sandbox
from ...scoring import transcript
from ...scoring.outcomes import Status
from ...scoring.tables import Row
from ..gateway.session import Caps, Session
from ..harnesses import Agent, Crash, Harness, Seat
from ..matrices.settings import Limits
from .attempt import Attempt
from .ending import Ending

MAX_LOG_BYTES = 64 * 2**20
SET_UP_SECONDS = 900
Home = Literal["own", "configured", "fresh", "none"]
"""The account's own; the same, where an earlier session has set the harness up; a new one; or no sandbox access."""


class Allotment:
    """Limits that several conversations use up together, and the number of their latest prompt."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.turn, self.seconds = limits, 0, 0.0
        self.deadline = limits.time or 1e9
        """The `seconds` at which the time is up."""
        self.sessions: list[Session] = []

    @property
    def cost_usd(self) -> float:
        return sum(session.cost_usd for session in self.sessions)

    def caps(self, session: Session) -> Caps:
        """What the others leave for one session."""
        others, limits = [each for each in self.sessions if each is not session], self.limits
        return Caps(
            limits.turns and limits.turns - sum(each.calls for each in others),
            limits.tokens and limits.tokens - sum(each.tokens for each in others),
            limits.cost_usd and limits.cost_usd - sum(each.cost_usd for each in others),
        )


class Conversation:
    def __init__(self, harness: Harness, allotment: Allotment) -> None:
        self._harness, self._session, self._allotment = harness, harness.seat.session, allotment
        self._turn = 0
        self.seconds = 0.0
        """The time that the agent has worked, without its waits for a provider's limits or for the budget."""
        self.after_turn: Callable[[int], Awaitable[None]] | None = None

    @property
    def transcript(self) -> list[transcript.Event]:
        return self._session.transcript if self._session else self._harness.events

    @property
    def said(self) -> str:
        """All that a person would have read of its latest turn."""
        own = (each for each in self.transcript if (each.turn, each.agent) == (self._turn, transcript.MAIN))
        return "\n\n".join(event.text for event in own if event.type == "assistant")

    @property
    def tools(self) -> dict[str, str] | None:
        """Those that were offered to the model, where the gateway could see that."""
        return self._session.tools if self._session else None

    @property
    def own_files(self) -> list[str]:
        return [f"{self._harness.seat.home}/{name}" for name in self._harness.own_files]

    async def send(self, prompt: str) -> str:
        """The agent's last message once it has worked on the prompt. Any other ending is raised."""
        self._turn = self._allotment.turn = self._allotment.turn + 1
        if self._session:
            self._session.turn = self._turn
        turn, known = asyncio.create_task(self._harness.send(prompt)), len(self._harness.events)
        await self._watch(turn)
        for event in self._harness.events[known:] if self._harness.own_key else ():
            event.turn = self._turn
        ending = await self._ending(turn)
        if self.after_turn and (not ending or ending.status in (Status.LIMIT, Status.CRASHED)):
            await self.after_turn(self._turn)
        if ending:
            raise ending
        return turn.result()

    async def _ending(self, turn: asyncio.Task[str]) -> Ending | None:
        session, agent, error = self._session, self._harness.agent, None if turn.cancelled() else turn.exception()
        if session and (trouble := session.trouble or (isinstance(error, Crash) and session.side_trouble)):
            return Ending.of(trouble, session.route.credential)
        if session and session.limit_hit:
            return Ending(Status.LIMIT, limit=session.limit_hit)
        if isinstance(error, Ending):
            return error
        if error and not isinstance(error, Crash):
            raise error
        if session and session.main_models and session.route.name not in session.main_models:
            others = ", ".join(sorted(session.main_models))
            return Ending(
                Status.FAILED, f"the harness called {others} in place of {session.route.name}; name that model"
            )
        answered = session.calls if session else any(event.type != "user" for event in self.transcript)
        if agent.route and not answered and not (turn.cancelled() and self._turn > 1):
            return Ending(Status.FAILED, f"{agent.harness} completed no model call. {error or ''}".strip())
        if turn.cancelled():
            return Ending(Status.LIMIT, limit="time")
        if error and await self._harness.sandbox.ran_out_of_memory():
            return Ending(Status.LIMIT, str(error), "memory")
        return Ending(Status.CRASHED, str(error)) if error else None

    async def _watch(self, turn: asyncio.Task[str]) -> None:
        """Wait for a turn, and cancel it when the time is up or the gateway has halted the session."""
        session, allotment = self._session, self._allotment
        halted = asyncio.create_task((session.halted if session else asyncio.Event()).wait())

        def clock() -> float:
            return time.monotonic() - (session.waited if session else 0)

        start, allowed = clock(), allotment.deadline - allotment.seconds
        try:
            while not (turn.done() or halted.done()) and (left := allowed - (clock() - start)) > 0:
                await asyncio.wait([turn, halted], timeout=max(left, 0.05), return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.seconds, allotment.seconds = self.seconds + clock() - start, allotment.seconds + clock() - start
            halted.cancel()
            if turn.cancel():
                await asyncio.wait([turn])


@contextlib.asynccontextmanager
async def converse(
    attempt: Attempt,
    agent: Agent,
    sandbox: Sandbox,
    role: str,
    name: str,
    home: Home,
    allotment: Allotment | None = None,
    **columns: str,
) -> AsyncIterator[Conversation]:
    """Open a session in a role, with further `columns` for its calls. At the end its token is revoked.

    Its raw output is stored as `name`.log and, unless it is a worker's, its transcript as `name`.jsonl.
    """
    logged = 0

    def record(call: Row) -> None:
        attempt.record("calls", **call, **columns, role=role)

    async def log(data: bytes) -> None:
        nonlocal logged
        if data and logged < MAX_LOG_BYTES:
            logged += len(data)
            attempt.save(f"{name}.log", data + b"\n[... the rest is left out ...]\n" * (logged >= MAX_LOG_BYTES), False)
            await attempt.outlet.drain()

    conversation, kind, allotment = None, agent.kind, allotment or Allotment(agent.limits)
    try:
        async with contextlib.AsyncExitStack() as stack:
            session, task = None, attempt.step
            if agent.route and not kind.own_key:
                keys = {
                    "params": {} if agent.harness == "builtin" else agent.params,
                    "mcp_servers": tuple(agent.treatment.mcp),
                }
                session = await stack.enter_async_context(
                    attempt.gateway.session(agent.route, record, Caps(), attempt.allowance, **keys)
                )
                allotment.sessions.append(session)
                session.current_caps = functools.partial(allotment.caps, session)
            seat = Seat(
                agent=dataclasses.replace(agent, treatment=agent.treatment.filled(attempt.cell.variables.values)),
                task=task,
                sandbox=sandbox,
                user=task.file.agent.user,
                home=await _home(sandbox, task.file.agent.user, home),
                is_configured=home == "configured",
                gateway_port=attempt.gateway.port,
                session=session,
                log=log,
                record=record,
                variables=attempt.cell.variables.values,
                handed_key=attempt.handed_key if kind.own_key else "",
            )
            stack.callback((harness := kind(seat)).close)
            try:
                await asyncio.wait_for(_set_up(harness), SET_UP_SECONDS)
            except (Crash, TimeoutError) as error:
                reason = str(error) or "it took too long"
                raise Ending(Status.FAILED, f"cannot set up {agent.harness}: {reason}") from None
            yield (conversation := Conversation(harness, allotment))
    finally:
        if conversation and conversation.transcript and role != "worker":
            attempt.save(f"{name}.jsonl", transcript.dump(conversation.transcript))
        if logged:
            attempt.save(f"{name}.log", b"")


async def _home(sandbox: Sandbox, user: str | None, kind: Home) -> str:
    """Only the worker gets the account's own, so that it cannot configure its judge, and only outside the work."""
    if kind == "none":
        return ""
    home = await sandbox.home(user)
    in_work = sandbox.workdir != "/" and PurePosixPath(home).is_relative_to(sandbox.workdir)
    if kind == "fresh" or in_work or home in ("/", "/nonexistent"):
        home = f"/runtime/home-{secrets.token_hex(3)}" if kind == "fresh" else "/runtime/home"
        await sandbox.write(f"{home}/.keep", b"", user or sandbox.image.user)
    return home


async def _set_up(harness: Harness) -> None:
    sandbox, treatment = harness.sandbox, harness.agent.treatment
    for place, folder in treatment.files:
        path = posixpath.join(sandbox.workdir, re.sub("^~(?=/|$)", harness.seat.home, place))
        await sandbox.put(folder, path, harness.owner)
    await harness.start()
    for command in treatment.setup:
        done = await sandbox.run(command, user=harness.seat.user, env=harness.env)
        await harness.seat.log(done.output.encode())
        if done.exit_code:
            raise Crash(f"`{command}` exited with {done.exit_code}: {done.last_line}")
    await harness.check()
