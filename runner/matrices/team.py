"""Who takes part in a cell's trials besides the worker and the judge, and by which workflow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from ...scoring.errors import InputError
from ...scoring.storage.catalog import fingerprint
from ..checks.check import Anchor, Script
from ..reading.documents import FRONT_MATTER, Model, parse_yaml, read_text, validate
from ..reading.units import Count, Dollars, Many, Prose

if TYPE_CHECKING:
    from ..harnesses import Agent

BUILD_LOOP = "build-loop"


class Persona(Model):
    """`persona.md`, with optional front matter."""

    text: str = ""
    endings: Annotated[
        dict[str, str], BeforeValidator(lambda v: dict.fromkeys(v, "") if isinstance(v, list) else v)
    ] = {}
    """Endings besides `done` and `stuck`, each with when it applies."""
    max_turns: Count | None = None


def read_persona(path: Path) -> Persona | None:
    if not path.exists():
        return None
    front = FRONT_MATTER.match(text := read_text(path).lstrip())
    if not text[front.end() if front else 0 :].strip() or (text.startswith("---") and not front):
        raise InputError(f"{path}:1: it needs a description of the person, after any front matter between `---` lines")
    persona = validate(Persona, parse_yaml("\n" + front[1], path)) if front else Persona()
    return persona.model_copy(update={"text": text[front.end() if front else 0 :].strip()})


class Criterion(Model):
    id: str
    judge: str
    """What to score, from 0 to 10."""
    weight: Annotated[float, Field(gt=0)] = 1
    floor: Annotated[float, Field(ge=0, le=10)] = 0
    """A version below it cannot reach the target, and ranks below any that is not."""
    notes: Prose | None = None
    anchors: Many[Anchor] = ()


def _criterion(name: str, weight: float, floor: float, question: str, **anchors: str) -> Criterion:
    shown = tuple(Anchor(example=example, verdict=score.removeprefix("_")) for score, example in anchors.items())
    return Criterion(id=name, weight=weight, floor=floor, judge=question, anchors=shown)


class LoopOptions(Model):
    planner: bool = True
    contracts: bool = True
    evaluator: bool = True
    browser: bool = True
    """The evaluator operates the app in Chromium."""
    keep_best: bool = True
    rounds: Count = 8
    target: Annotated[float, Field(ge=0, le=10)] = 9
    plateau: Count = 2
    """Rounds in a row with no better version."""
    budget_usd: Dollars | None = None
    """No round starts that would be likely to pass it."""
    criteria: Annotated[Many[Criterion], Field(min_length=1)] = (
        _criterion(
            "function",
            3,
            5,
            "How much of the whole spec works when you use it?",
            _2="It looks complete, but the main action does nothing.",
            _9="Every feature works, also with empty and odd input.",
        ),
        _criterion(
            "usability",
            2,
            3,
            "Could a first-time user do what they came for?",
            _3="An error leaves a blank page.",
            _9="Every step is plain, and errors say what to do.",
        ),
        _criterion(
            "code",
            1,
            0,
            "Could another engineer change it safely?",
            _3="One long file, with stubs and dead code.",
            _9="Small, plain modules, with tests.",
        ),
    )


@dataclass(frozen=True)
class Team:
    workflow: str = "prompts"
    script: Script | None = None
    """The user's own workflow."""
    options: Any = None
    roles: Mapping[str, "Agent"] = field(default_factory=dict)
    """Those that differ from the worker."""
    user: "Agent | None" = None
    persona: Persona | None = None
    uses_browser: bool = False

    @property
    def is_one_prompt(self) -> bool:
        return self.workflow == "prompts" and not self.options and not self.user

    @property
    def sandboxes(self) -> int:
        """How many a trial may hold at once."""
        return 1 + (self.workflow != "prompts") + bool(self.user and self.user.harness != "builtin")

    @property
    def identity(self) -> dict[str, Any]:
        options = self.options.model_dump(mode="json") if isinstance(self.options, Model) else self.options
        code = self.script and fingerprint([self.script.text, self.script.function])
        described = {
            "workflow": not self.is_one_prompt and [code or self.workflow, options],
            "roles": {name: agent.identity for name, agent in self.roles.items()},
            "user": self.user and self.persona and [self.user.identity, fingerprint(self.persona.model_dump())],
        }
        return {name: value for name, value in described.items() if value}
