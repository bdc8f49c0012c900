"""One check, as a task's `checks.yaml` or the matrix describes it."""

import ast
import functools
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from ...scoring.checks import REWARD, TESTS, Severity
from ..reading.documents import Model, read_text, typed
from ..reading.units import Count, Duration, ExistingPath, Many, Prose, existing_path
from .kinds import kind_of

Text = Annotated[str, Field(min_length=1)]
KINDS = {
    "run": ("junit", "partial", "ready", "timeout"),
    "browser": ("url", "timeout"),
    "python": ("timeout",),
    "use": ("options", "timeout"),
    "judge": ("scale", "notes", "anchors", "applies", "blind", "tools", "repeats"),
    "all_of": (),
    "metric": ("at_least", "at_most"),
    TESTS: ("timeout",),
}
"""The key that makes each kind of check, and the further keys that only some kinds take."""
COMMANDS = ("run", "browser", TESTS)
"""The kinds that run where the worker worked."""
FUNCTIONS = ("python", "use")
"""Those that read the transcript and a restored copy."""


class Script(Model):
    """`file.py` or `file.py:function`."""

    path: Path
    function: str | None
    text: str
    modules: dict[str, str]
    """The files beside it that it imports, with their text."""

    @model_validator(mode="before")
    @classmethod
    def _read(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            raise ValueError("expected a Python file, as in tests/check.py or tests/check.py:function")
        name, _, function = value.partition(":")
        text = read_text(path := existing_path(name, info))
        modules = _neighbours(path, text, {}, info)
        if (function := function.lstrip(":")) and function not in text:
            raise ValueError(f"{path} has no function {function!r}")
        return {"path": path, "function": function or None, "text": text, "modules": modules}


def _neighbours(path: Path, text: str, found: dict[str, str], info: ValidationInfo) -> dict[str, str]:
    try:
        imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    except SyntaxError as error:
        raise ValueError(f"{path}:{error.lineno}: {error.msg}") from None
    for name in (getattr(node, "module", None) or alias.name for node in imports for alias in node.names):
        if (module := path.with_name(f"{name}.py")).is_file() and module.name not in found:
            found[module.name] = read_text(existing_path(str(module), info))
            _neighbours(module, found[module.name], found, info)
    return found


class Anchor(Model):
    example: Prose
    verdict: Text


class Example(Model):
    """A folder with `workspace/`, `transcript.jsonl` or both; a transcript as text; or these keys."""

    transcript: Prose = ""
    files: dict[str, str] = {}
    folder: ExistingPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        if not value or not os.path.isdir(os.path.join(info.context or ".", value)):
            return {"transcript": value}
        folder = existing_path(value, info)
        transcript, workspace = folder / "transcript.jsonl", folder / "workspace"
        if not (transcript.exists() or workspace.exists()):
            return {"folder": str(folder)}
        return {
            "transcript": str(transcript) * transcript.exists(),
            "folder": str(workspace) if workspace.exists() else None,
        }


class Examples(Model):
    passing: Many[Example] = ()
    failing: Many[Example] = ()


class Check(Model):
    id: Text
    title: str | None = None
    group: str | None = None
    """Checks in one group also get a weighted mean of their own."""
    weight: Annotated[float, Field(ge=0)] = 1
    severity: Severity = "advisory"
    needs: Many[str] = ()
    """Checks that must pass first. If one fails, so does this one."""
    fatal: bool = False
    """If it fails, the reward is 0."""
    floor: Annotated[float, Field(gt=0, le=1)] | None = None
    """The least value that passes. Below it there is no credit."""
    when: dict[str, Many[str]] = {}
    """The axis values, or tasks, that it applies to."""
    examples: Examples = Examples()
    """Labelled work, with which `quadrat check` proves it."""
    timeout: Duration | None = None
    """By default the task's verifier timeout."""

    run: Text | None = None
    """A shell command. The check passes if it exits with 0."""
    junit: str | None = None
    """A JUnit XML file that the command writes. Each case is a metric, and the value is the share that passed."""
    partial: bool = False
    """The command's last line is its value, from 0 to 1."""
    ready: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """The command is a server. It is left running, and passes once this URL answers."""

    browser: Script | None = None
    """A Playwright script."""
    url: str | None = None
    """The app's address. By default the `ready` of a check that it needs."""

    python: Script | None = None
    """A function of the transcript and the archived files."""

    use: Text | None = None
    """A kind of check that another package adds."""
    options: Annotated[dict[str, Any], BeforeValidator(typed)] = {}
    """That kind's own."""

    judge: Text | None = None
    """A statement about the work, or with `scale` a question."""
    scale: dict[float, str] = {}
    """A rubric: each score and what it means. The lowest is worth 0 and the highest 1."""
    notes: Prose | None = None
    """Grading notes or a test plan: text, or a file."""
    anchors: Many[Anchor] = ()
    """Examples for the judge, each with its verdict."""
    applies: str | None = None
    """A condition. Where the judge finds that it does not hold, the check leaves the sum."""
    blind: bool | None = None
    """The judge gets the files, and nothing that says who made them. By default the grader's setting."""
    tools: Many[Literal["browser"]] = ()
    """With `browser`, the judge operates the app, which the checks that it needs have started."""
    repeats: Count | None = None
    """By default the grader's setting."""

    all_of: Many[str] = ()
    """It passes if all of these checks do."""
    metric: str | None = None
    """It passes if this metric is within `at_least` and `at_most`."""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def kind(self) -> str:
        return next(filter(vars(self).get, KINDS), TESTS)

    @property
    def script(self) -> Script | None:
        return self.browser or self.python

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        kinds = [kind for kind in KINDS if getattr(self, kind, None)]
        if self.id == REWARD:
            raise ValueError(f"a check cannot be named {REWARD!r}, which is the weighted mean of all checks")
        if len(kinds) > 1 or not (kinds or self.id == TESTS):
            raise ValueError(f"{self.id!r} needs exactly one of {', '.join(kind for kind in KINDS if kind != TESTS)}")
        for key in self.model_fields_set - set(KINDS[self.kind]):
            if takers := [kind for kind, keys in KINDS.items() if key in keys]:
                raise ValueError(f"{self.id!r}: `{key}` goes with `{takers[0]}`, not with `{self.kind}`")
        if self.metric and self.at_least is None and self.at_most is None:
            raise ValueError(f"{self.id!r} needs `at_least` or `at_most`")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError(f"{self.id!r} can never pass: `at_least` is above `at_most`")
        if self.use:
            kind_of(self.use, self.options)
        if len(self.scale) == 1:
            raise ValueError(f"{self.id!r}: a scale needs at least its lowest and its highest score")
        if bool(self.junit) + self.partial + bool(self.ready) > 1:
            raise ValueError(f"{self.id!r} can have only one of `junit`, `partial` and `ready`")
        return self


@functools.cache
def plain_tests() -> Check:
    """`tests/test.sh`, where no file says more about it."""
    return Check(id=TESTS)
