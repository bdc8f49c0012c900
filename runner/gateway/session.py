"""One metered conversation: its limits, and what has happened to it so far."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from ...scoring.tables import Row
from ...scoring.transcript import MAIN, SIDE, Event
from .failures import Failure
from .history import History
from .providers import Route

Limit = Literal["turns", "tokens", "cost", "context"]
MAX_TOOLS = 10_000


class Allowance(Protocol):
    """The money that a session may spend. Each granted reservation is settled exactly once."""

    is_hard: bool
    """It stands for a budget, so a call whose cost has no known upper bound is refused."""

    async def reserve(self, usd: float) -> bool:
        """Set this much aside, waiting if need be. The wait is cancelled when the session ends."""
        ...

    def settle(self, reserved: float, spent: float) -> None: ...

    def refund(self, usd: float) -> None:
        """Give back part of what was settled in advance."""


@dataclass(frozen=True)
class Caps:
    """Once one of these is reached, further calls are refused. Calls in flight finish."""

    turns: int | None = None
    """Successful model calls, other than the harness's errands."""
    tokens: int | None = None
    """The sum of the four token counts."""
    cost_usd: float | None = None
    """Calls with no price do not count."""


@dataclass(frozen=True)
class Trouble:
    """Something that went wrong and is not the agent's doing."""

    kind: Literal["provider", "credential", "quota", "budget"]
    message: str
    resets_at: float | None = None
    """When a quota comes back, in seconds since the epoch, if the provider said."""


class Session:
    def __init__(
        self,
        route: Route,
        record: Callable[[Row], None],
        caps: Caps,
        allowance: Allowance | None,
        mcp_servers: Sequence[str] = (),
    ) -> None:
        self.route, self.record, self.caps, self.allowance = route, record, caps, allowance
        self.current_caps: Callable[[], Caps] = lambda: caps
        """Replaced where several sessions share their limits."""
        self.token = "quadrat-" + secrets.token_urlsafe(24)
        self.calls = 0
        """Successful model calls, other than the harness's errands."""
        self.turn = 1
        """Which prompt is being worked on. The session's owner sets it."""
        self.main_models = set[str]()
        """The models that the main agent has had answers from. A harness may replace the one that it was given."""
        self.tools: dict[str, str] = {}
        """Every tool that a request has offered, with its description. A deferred one may have none."""
        self.tokens = 0
        self.cost_usd = 0.0
        """The part of the cost that is known."""
        self.limit_hit: Limit | None = None
        """Set only when a call was refused. A later success clears `context`."""
        self.trouble: Trouble | None = None
        """A later success clears the kind `provider`. The others stay."""
        self.side_trouble: Trouble | None = None
        """An errand's failure since the last successful call. It is the likely cause if the harness now crashes."""
        self.unanswered: str | None = None
        """Why the latest call that failed or was turned away got no answer, unless that model has answered since."""
        self._unanswered_model = ""
        self.halted = asyncio.Event()
        """Set when no further call can succeed."""
        self.closed = False
        self.history = History(mcp_servers)
        self._names = {MAIN: MAIN, SIDE: SIDE}
        self._main_is_failing = False
        self._waits = 0
        self._waited = self._waiting_since = 0.0

    @property
    def transcript(self) -> list[Event]:
        return self.history.events

    @property
    def is_budgeted(self) -> bool:
        return self.allowance is not None and self.allowance.is_hard

    @property
    def waited(self) -> float:
        """Seconds so far in which some call was backing off or waiting for the allowance."""
        return self._waited + (time.monotonic() - self._waiting_since if self._waits else 0.0)

    def offered(self, tools: Mapping[str, str]) -> None:
        if len(self.tools) < MAX_TOOLS:
            self.tools |= {name: text or self.tools.get(name, "") for name, text in tools.items()}

    def name_of(self, speaker: str) -> str:
        """Sub-agents are numbered as they appear."""
        return self._names.setdefault(speaker, f"sub-{len(self._names) - 1}")

    def excuse(self, seconds: float) -> None:
        """Count time as waiting after the fact or, if negative, as work."""
        self._waited += seconds

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waited, self._waiting_since = self.waited, time.monotonic()
        self._waits += 1
        try:
            yield
        finally:
            self._waited, self._waiting_since = self.waited, time.monotonic()
            self._waits -= 1

    def refusal(self) -> str | None:
        """Why a call that arrives now is refused, if it is. A cap that refuses one halts the session."""
        if self.closed:
            return "this session is over"
        self.caps = self.current_caps()
        if self.trouble and self.trouble.kind != "provider":
            return self.trouble.message
        gauges: tuple[tuple[Limit, float, float | None], ...] = (
            ("turns", self.calls, self.caps.turns),
            ("tokens", self.tokens, self.caps.tokens),
            ("cost", self.cost_usd, self.caps.cost_usd),
        )
        for name, used, cap in gauges:
            if cap is not None and used >= cap:
                self.limit_hit = name
                self.halted.set()
                return f"this session has reached its limit on {name} ({cap})"
        return None

    def halt(self, trouble: Trouble) -> None:
        if not self.trouble or self.trouble.kind == "provider":
            self.trouble = trouble
        self.halted.set()

    def succeeded(self, model: str, agent: str = MAIN) -> None:
        if agent == SIDE:
            return
        self.calls += 1
        self.unanswered = None if model == self._unanswered_model else self.unanswered
        self.side_trouble = None
        if agent == MAIN:
            self.main_models.add(model)
        # A call to another model says nothing of how the main one is doing.
        if model == self.route.name or not self._main_is_failing:
            self._main_is_failing = False
            if self.limit_hit == "context":
                self.limit_hit = None
            if self.trouble and self.trouble.kind == "provider":
                self.trouble = None

    def failed(self, model: str, failure: Failure, agent: str = MAIN) -> None:
        message = f"{self.route.provider}/{model}: {failure.message}"
        self.unanswered, self._unanswered_model = message, model
        if agent == SIDE:
            if failure.kind != "context":
                self.side_trouble = Trouble(failure.kind, message, failure.resets_at)
            return
        if model == self.route.name:
            self._main_is_failing = True
        if failure.kind == "context":
            self.limit_hit = self.limit_hit or "context"
        elif failure.kind != "provider":
            self.halt(Trouble(failure.kind, message, failure.resets_at))
        elif not self.trouble or self.trouble.kind == "provider":
            self.trouble = Trouble("provider", message)
