"""The settings of a trial. A matrix gives them at its top level, and any axis value can patch them."""

import re
import shlex
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from ..gateway.providers import Price, Provider
from ..reading.documents import Model, typed
from ..reading.units import Count, Dollars, Duration, ExistingPath, Many, Megabytes, Prose, listed

Params = Annotated[dict[str, Any], BeforeValidator(typed)]


class Limits(Model):
    time: Duration | None = None
    """The worker's time. By default the task's own limit, or else two hours."""
    turns: Count | None = None
    """Model calls."""
    tokens: Count | None = None
    """Tokens of all four kinds, over all calls."""
    cost_usd: Dollars | None = None


class GraderLimits(Limits):
    time: Duration | None = 1800
    turns: Count | None = 100


class UserLimits(Limits):
    time: Duration | None = 3600


class SandboxSettings(Model):
    model_config = ConfigDict(extra="allow")  # for a back end's own options

    name: str | None = None
    """The back end. By default Docker if an engine answers, or else `local`."""
    cpus: Annotated[float, Field(gt=0)] | None = None
    memory: Megabytes | None = None
    region: str | None = None
    concurrency: Count | None = None
    """The most trials at once on this back end."""
    creations_per_second: Annotated[float, Field(gt=0)] | None = None
    """The account's limit on starting sandboxes."""
    cpu_usd_per_hour: Dollars | None = None
    gb_usd_per_hour: Dollars | None = None
    """With `cpu_usd_per_hour`, your own rates for a sandbox's size."""


class HarnessSettings(Model):
    """A name, `name@version`, or a mapping that can also hold the harness's own options."""

    model_config = ConfigDict(extra="allow")

    name: str = "command"
    version: str | None = None
    """By default the newest, which is then kept with the results."""

    @property
    def options(self) -> dict[str, Any]:
        return typed(self.model_extra)

    @model_validator(mode="before")
    @classmethod
    def _split_version(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if isinstance(value, dict) and isinstance(value.get("name"), str) and "@" in value["name"]:
            return value | dict(zip(("name", "version"), value["name"].split("@", 1), strict=True))
        return value


class McpServer(Model):
    command: str | None = None
    """A program in the sandbox. It, and any argument, can be a file or folder beside the matrix: `./server.py`."""
    args: Many[str] = ()
    env: dict[str, str] = {}
    url: str | None = None
    """In place of a command: a server that the sandbox can reach."""
    transport: Literal["http", "sse"] = "http"
    headers: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _split_command(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = {"url" if re.match("https?://", value) else "command": value}
        if isinstance(value, dict):
            if bool(value.get("command")) == bool(value.get("url")):
                raise ValueError("an MCP server needs either `command` or `url`")
            if isinstance(value.get("command"), str) and value["command"].strip() and "args" not in value:
                command, *args = shlex.split(value["command"])
                return value | {"command": command, "args": args}
        return value


def _into_workdir(value: Any) -> Any:
    """A list of paths stands for each going into the working directory under its own name."""
    return value if isinstance(value, dict) else {PurePath(str(path)).name: path for path in listed(value)}


class Role(Model):
    """Who plays a part. What is not given is the worker's."""

    model: str | None = None
    harness: HarnessSettings | None = None
    params: Params | None = None


class User(Model):
    model: str | None = None
    """The model that plays a task's persona."""
    harness: HarnessSettings = HarnessSettings(name="builtin")
    params: Params = {}
    max_turns: Count = 25
    """Its replies, after which the conversation is stuck. A persona can give fewer."""
    limits: UserLimits = UserLimits()


class Prompt(Model):
    text: Prose
    """`{instruction}` stands for the task's. If no prompt has that, it is added to the first."""
    fresh: bool = False
    """It starts a new conversation."""
    go_on: Annotated[int, Field(ge=0)] | None = None
    until: str | None = None
    """A command. While it fails, the agent is told to go on."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value


class PromptScript(Model):
    prompts: Many[Prompt]
    go_on: int


class WorkflowSettings(Model):
    """`build-loop` or `FILE.py[:FUNCTION]`, or a mapping with that as `name` and the workflow's options."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None


class Grader(Model):
    model: str | None = None
    """The model that judges, as provider/name."""
    harness: HarnessSettings = HarnessSettings(name="builtin")
    params: Params = {}
    repeats: Count = 1
    """How many times each judge check is graded."""
    combine: Literal["mean", "median"] = "mean"
    blind: bool = False
    """Judges get the files, and nothing that says who made them."""
    limits: GraderLimits = GraderLimits()
    """For each judging session."""
    env: dict[str, str] = {}
    """Variables for the tasks' tests, on top of `[verifier.env]` and written in the same way."""


class Settings(Model):
    harness: HarnessSettings = HarnessSettings(name="builtin")
    model: str | None = None
    """The worker's model, as provider/name."""
    params: Params = {}
    """Added to each of the worker's model requests, in the API's own terms."""
    instructions: Many[Prose] = ()
    """Standing guidance for the worker: text, or the path of a file."""
    skills: Many[str] = ()
    """Skill folders, folders of skills, or git URLs pinned to a commit."""
    mcp: dict[Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")], McpServer] = {}
    files: Annotated[dict[str, ExistingPath], BeforeValidator(_into_workdir)] = {}
    """For each path in the sandbox, from the working directory, the file or folder to put there."""
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], str] = {}
    """Variables for the worker."""
    setup: Many[str] = ()
    """Commands that run before the worker, as its user, once its harness is configured."""
    prompts: Many[Prompt] = ()
    """A script to send in place of the instruction alone."""
    go_on: Annotated[int, Field(ge=0)] = 3
    """How often, after each of `prompts`, an agent that ends on a question is told to go on."""
    workflow: WorkflowSettings = WorkflowSettings()
    roles: dict[str, Role] = {}
    """For a workflow."""
    user: User = User()
    limits: Limits = Limits()
    sandbox: SandboxSettings = SandboxSettings()
    grader: Grader = Grader()
    checks: Many[Any] = ()
    """Checks, or files of checks, for every task. Those of the top level and of the axes add up."""
    markers: Many[str] = ()
    """Paths or globs in the workspace that give this arm away. Blind judges see no arm's."""
    main_metric: str | None = None
    """The key that is the reward, where a task's reward.json has several and none is `reward`."""
    providers: dict[str, Provider] = {}
    prices: dict[str, Price] = {}
    """By provider/name. They go before the bundled prices."""
    script: ExistingPath | None = None
    """A Python file that plays the scripted models."""


SHORT_FORMS = {"sandbox": "name", "grader": "model", "user": "model", "workflow": "name"}
"""`sandbox: docker` stands for `sandbox: {name: docker}`."""
