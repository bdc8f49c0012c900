"""What a harness has to do, what it is given, and how one is found by name."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any, ClassVar

from ...sandboxes import Sandbox, Toolbox
from ...sandboxes.sandbox import Sink
from ...scoring.tables import Row
from ...scoring.transcript import Event
from ..gateway.providers import Api, Route
from ..gateway.session import Session
from ..matrices.settings import Limits
from ..matrices.treatment import Treatment
from ..tasks.task import Task

BUILT_IN = {
    "oracle": "controls:Oracle",
    "noop": "controls:Noop",
    "example": "controls:Example",
    "builtin": "builtin:Builtin",
    "claude-code": "claude_code:ClaudeCode",
    "codex": "codex:Codex",
    "opencode": "opencode:OpenCode",
    "gemini-cli": "gemini_cli:GeminiCli",
    "cursor": "cursor:Cursor",
    "command": "command:Command",
}


@dataclass(frozen=True)
class Agent:
    """A harness with its model and settings."""

    harness: str
    version: str
    route: Route | None
    limits: Limits
    params: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keys of the matrix's `harness`, besides its name."""
    treatment: Treatment = field(default_factory=Treatment)

    @property
    def kind(self) -> type["Harness"]:
        return _loaded(self.harness)

    @property
    def identity(self) -> dict[str, Any]:
        """All that can change what it does. Settings that are not used are left out, so new ones keep old hashes."""
        described = {**vars(self), "route": None, "treatment": None, **self.treatment.identity}
        described |= {"model": self.route and self.route.identity, "limits": self.limits.model_dump(exclude_none=True)}
        return {name: value for name, value in described.items() if value}


@dataclass(frozen=True)
class Seat:
    """What a harness works with, for the length of one session."""

    agent: Agent
    task: Task
    sandbox: Sandbox
    user: str | None
    """The account that its commands run as."""
    home: str
    """That account's home, or a stand-in where the home is part of the workspace; empty for no tools."""
    is_configured: bool
    """An earlier session has set the harness up in that home, and set-up commands may have built on that."""
    gateway_port: int
    """On the host's loopback."""
    session: Session | None
    """Its session at the gateway, whose `token` is its API key."""
    log: Sink
    """Takes its raw output."""
    record: Callable[[Row], None]
    """Takes a row for `calls`, from a harness that reports its own usage."""
    variables: Mapping[str, str] = field(repr=False)
    """Those of this machine that the task may read."""
    handed_key: str = field(default="", repr=False)

    @property
    def env(self) -> dict[str, str]:
        return {"HOME": self.home, **self.agent.treatment.env}


class Crash(Exception):
    """The harness ended with an error."""


class Harness:
    apis: ClassVar[tuple[Api, ...]] = ()
    """The model APIs that it speaks. With none, it needs no model and takes no treatment."""
    version: ClassVar[str] = "1"
    """For a harness with no toolbox. Raise it with any change in behaviour, so that results are not pooled."""
    options: ClassVar[tuple[str, ...]] = ()
    """The further keys that the matrix's `harness` may have."""
    own_files: ClassVar[tuple[str, ...]] = ()
    """What it keeps in the home folder. These are no part of the work."""
    own_key: ClassVar[str | None] = None
    """For a harness that the gateway cannot meter: the variable with the key that has to be handed to it."""

    def __init__(self, seat: Seat) -> None:
        self.seat, self.agent, self.sandbox = seat, seat.agent, seat.sandbox
        self.env = seat.env
        """For its commands, and for the treatment's set-up commands."""
        self.events: list[Event] = []
        """The transcript, from a harness that the gateway cannot see."""

    @classmethod
    def toolbox(cls, version: str) -> Toolbox | None:
        """The programs that it needs in the sandbox."""
        return None

    @classmethod
    def find_version(cls, wanted: str) -> str:
        """Look up `latest`, a tag or a range for a harness with a toolbox. Raises Unavailable with no network."""
        raise NotImplementedError

    @classmethod
    def refusal(cls, agent: Agent) -> str | None:
        """Why it cannot run with these settings, if it cannot."""
        return None

    async def start(self) -> None:
        """Set up, before the clock starts. This puts skills, MCP servers and instructions where it looks for them."""

    async def check(self) -> None:
        """Raise Crash if the treatment cannot load. Its set-up commands have run, and nothing has been spent."""

    async def send(self, prompt: str) -> str:
        """Work on a prompt and return the last message. A further call continues the conversation."""
        raise NotImplementedError

    def close(self) -> None:
        """End what it started for its own use."""

    async def place_skills(self, folder: str) -> None:
        if (own := self.agent.treatment.skills_dir) and own.rstrip("/") != folder:
            await self.sandbox.write(f"{folder}/.keep", b"", self.owner)
            await self.sandbox.run(["cp", "-rL", "--", f"{own}/.", folder], user=self.seat.user)
        for skill in self.agent.treatment.skills:
            await self.sandbox.write(f"{folder}/{skill.name}/SKILL.md", skill.text.encode(), self.owner)
            await self.sandbox.put(skill.folder, f"{folder}/{skill.name}", self.owner)

    @property
    def owner(self) -> str:
        return self.seat.user or self.sandbox.image.user or "0"


@functools.cache
def harnesses() -> dict[str, EntryPoint]:
    """Quadrat's harnesses, and those that other packages list under `quadrat.harnesses`."""
    group = "quadrat.harnesses"
    outside = {point.name: point for point in entry_points(group=group)}
    return outside | {name: EntryPoint(name, f"{__package__}.{target}", group) for name, target in BUILT_IN.items()}


@functools.cache
def _loaded(name: str) -> type[Harness]:
    return harnesses()[name].load()
