"""From an arm's settings to the agents that work and judge in it."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...sandboxes import Unavailable
from ...sandboxes.toolbox import cached_versions
from ...scoring.errors import InputError, suggest
from ..checks.check import Script
from ..gateway.providers import Route, resolve
from ..harnesses import Agent, Harness, harnesses
from ..reading.documents import Map, error_at, key_of, read_text, typed, validate
from ..workflows.choice import load
from .matrix import Arm
from .settings import Grader, HarnessSettings, PromptScript, Settings, User
from .team import BUILD_LOOP, LoopOptions, Team
from .treatment import Treatment, treatment_of

EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?")
UNRESOLVED = "latest"
LOOP_ROLES = "planner", "generator", "evaluator"


class Casting:
    """Makes agents. With `online`, it may look up versions and fetch git sources; otherwise it uses what is here."""

    def __init__(self, base: Path, pins: dict[str, str], rehearse: bool, online: bool) -> None:
        self.base, self.pins, self.rehearse, self.online = base, pins, rehearse, online

    def worker(self, arm: Arm) -> Agent:
        return self._agent(arm.settings, arm.source, arm, treatment_of(arm, self.base, self.online))

    def grader(self, arm: Arm) -> Agent | None:
        grader = arm.settings.grader
        return self._agent(grader, arm.source["grader"], arm, Treatment()) if grader.model else None

    def team(self, arm: Arm, worker: Agent) -> Team:
        """Without its persona, which is a task's."""
        settings, source = arm.settings, arm.source
        if not (worker.kind.apis or worker.kind.own_key):
            return Team()
        user = self._agent(settings.user, source["user"], arm, Treatment()) if settings.user.model else None
        if not (name := settings.workflow.name):
            script = PromptScript.model_construct(prompts=settings.prompts, go_on=settings.go_on)
            return Team(options=script if settings.prompts else None, user=user)
        if settings.prompts:
            raise error_at(source["workflow"]["name"], "an arm can have `prompts` or a `workflow`, but not both")
        roles, given = {}, Map({key: value for key, value in source["workflow"].items() if key != "name"})
        for role, own in settings.roles.items():
            if name == BUILD_LOOP and role not in LOOP_ROLES:
                raise error_at(
                    key_of(source["roles"], role), f"{name} has no role {role!r}; {suggest(role, LOOP_ROLES)}"
                )
            merged = settings.model_copy(update={key: value for key, value in own if value is not None})
            roles[role] = self._agent(merged, source | source["roles"][role], arm, worker.treatment)
        if name == BUILD_LOOP:
            options = validate(LoopOptions, given, context=self.base)
            return Team(name, None, options, roles, user, uses_browser=options.evaluator and options.browser)
        try:
            if ".py" not in name:
                raise ValueError(f"there is no workflow {name!r}; give {BUILD_LOOP}, or a Python file")
            script = Script.model_validate(name, context=self.base)
            if unused := [role for role in roles if role != "worker" and role not in script.text]:
                raise ValueError(f"`roles` has {unused[0]!r}, which {script.path.name} never mentions")
            load(script.text, str(script.path), script.function or "work")
        except ValueError as error:
            reason = (
                error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
            )
            raise error_at(source["workflow"]["name"], str(reason)) from None
        return Team(name, script, typed(given), roles, user, uses_browser=typed(given).get("browser") is True)

    def _agent(self, role: Settings | Grader | User, source: dict[str, Any], arm: Arm, treatment: Treatment) -> Agent:
        name, place, options = role.harness.name, source.get("harness", source), role.harness.options
        if name == BUILD_LOOP:
            raise error_at(place, f"{name} runs on any harness, so it has a setting of its own: `workflow: {name}`")
        if name not in harnesses():
            raise error_at(place, f"there is no harness {name!r}; {suggest(name, harnesses())}")
        kind: type[Harness] = harnesses()[name].load()
        for key in options.keys() - set(kind.options):
            raise error_at(place, f"{name} has no option {key!r}; {suggest(key, ['name', 'version', *kind.options])}")
        version = self._version(kind, role.harness, place)
        if not (kind.apis or kind.own_key):
            return Agent(name, version, None, role.limits)
        if not role.model and name != "command":
            raise error_at(
                place, f"the harness {name!r} needs a model; set `model: provider/name`, or make `model` an axis"
            )
        route = self._route(name, kind, source["model"], arm) if role.model else None
        agent = Agent(name, version, route, role.limits, role.params, options, treatment)
        if refusal := kind.refusal(agent):
            raise error_at(place, f"the harness {name!r} cannot run like this: {refusal}")
        return agent

    def _version(self, kind: type[Harness], harness: HarnessSettings, place: Any) -> str:
        """An exact version, which is looked up once and then kept with the results."""
        wanted, toolbox = harness.version or UNRESOLVED, kind.toolbox(UNRESOLVED)
        if not toolbox:
            if harness.version not in (None, kind.version):
                raise error_at(place, f"{harness.name} has only the version {kind.version}")
            return kind.version
        if EXACT_VERSION.fullmatch(wanted):
            return wanted
        if (pin := f"harness {harness.name}@{wanted}") in self.pins:
            return self.pins[pin]
        cached = [
            each for each in cached_versions(toolbox.name) if wanted == UNRESOLVED or each.startswith(f"{wanted}.")
        ]
        if not self.online:
            return cached[-1] if cached else UNRESOLVED
        try:
            self.pins[pin] = kind.find_version(wanted)
        except Unavailable as error:
            if not cached:
                raise error_at(
                    place, f"cannot look up {harness.name}@{wanted}, and none is prepared: {error}"
                ) from None
            self.pins[pin] = cached[-1]
        return self.pins[pin]

    def _route(self, name: str, kind: type[Harness], model: str, arm: Arm) -> Route:
        settings, pair = arm.settings, ", ".join(f"{axis}: {label}" for axis, label in arm.labels.items())
        way_out = f"add `- {{{pair}}}` under `exclude`"
        if kind.own_key:
            if self.rehearse:
                raise error_at(
                    model, f"{name} cannot be rehearsed, since it takes no base URL; use --only, or {way_out}"
                )
            provider, _, own_name = model.rpartition("/")
            return Route(str(model), provider or name, own_name, (), "", kind.own_key, dict(settings.prices))
        script = read_text(settings.script) if settings.script else ""
        try:
            compile(script, str(settings.script), "exec")
            route = resolve(
                str(model),
                settings.providers,
                settings.prices,
                os.environ,
                script,
                self.rehearse,
                subscription=name == "claude-code",
            )
        except SyntaxError as error:
            raise InputError(f"{error.filename}:{error.lineno}: {error.msg}") from None
        except ValueError as error:
            raise error_at(model, str(error)) from None
        if route.key_env and route.provider not in settings.providers:
            # The endpoint and the way of signing in come with the key. Without it, as in CI, they are as before.
            pin = f"route {name} {model}"
            if os.environ.get(route.key_env):
                self.pins[pin] = json.dumps(
                    {key: getattr(route, key) for key in ("apis", "key_env", "auth")}
                    | {"base_url": route.base_url.partition("?")[0]}
                )
            elif pin in self.pins:
                before = json.loads(self.pins[pin])
                route = dataclasses.replace(route, **before | {"apis": tuple(before["apis"])})
        if not set(route.apis) & set(kind.apis):
            raise error_at(model, f"{name} speaks {' and '.join(kind.apis)}, so it cannot use {model}; {way_out}")
        return route
