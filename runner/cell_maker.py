"""From a task and an arm to a cell."""

import dataclasses
from collections.abc import Sequence

from ..sandboxes import Spec, Toolbox, Unavailable, backends
from ..sandboxes.backend import Backends
from ..scoring.checks import TESTS
from ..scoring.errors import InputError, suggest
from . import browser
from .agents import UNRESOLVED, Casting
from .cell import Cell, seconds_for
from .check import COMMANDS, FUNCTIONS, Check
from .checks import Placed, applying, read_checks
from .documents import error_at, key_of
from .grading import commands
from .grading.blinding import markers_of
from .harnesses import Agent
from .matrix import Arm, Matrix
from .obstacles import remarks
from .options import Options
from .settings import SandboxSettings
from .site import GRADING, WORKER, Site, Siting
from .task import Task
from .team import BUILD_LOOP, Team
from .variables import Variables, references
from .verifier_judges import judges_of, providers_by_key

MARGIN_SECONDS = 300
"""For a sandbox's start, set-up and archives."""


class CellMaker:
    """It does the work for each arm once, and asks each back end each question once."""

    def __init__(
        self,
        matrix: Matrix,
        arms: Sequence[Arm],
        options: Options,
        pins: dict[str, str],
        opened: Backends,
        online: bool,
    ) -> None:
        self.matrix, self.options, self.pins, self.opened = matrix, options, pins, opened
        self.notes: dict[str, None] = {}
        """What `run` has yet to download."""
        self._casting, self._markers = Casting(matrix.path.parent, pins, options.rehearse, online), markers_of(arms)
        self._arms: dict[int, tuple[Agent, Team, Agent | None, list[Placed]]] = {}
        self._variables = Variables.read(matrix.launch.host_variables, pins)
        self._sitings: dict[int, Siting] = {}
        self._outages: dict[str, str | None] = {}
        self._images: dict[str, str] = {}

    async def cell(self, task: Task, arm: Arm, trials: int) -> Cell:
        worker, team, grader, shared = self._of_arm(arm)
        team = _with_persona(team, task, arm, worker)
        for check, source in task.checks:  # a task also serves matrices that lack what its advisory checks name
            self.matrix.check(source.get("when") or {}, "when", strict=check.severity != "advisory")
        checks = applying([*task.checks, *shared], arm.labels | {"task": task.name})
        if not (task.checks or shared):
            raise InputError(f"{task.path}: nothing grades this task; add tests/test.sh or checks.yaml")
        if not any(check.judge for check in checks):
            grader = None
        elif not grader:
            raise error_at(
                arm.source, f"{task.name} has judge checks, so the matrix needs `grader: {{model: provider/name}}`"
            )
        siting, seconds = await self._siting(arm), sum(seconds_for(step, arm.settings) for step in task.stages)
        worker, team = _with_own(worker, team, task, seconds)
        sites = _sites(siting, task, checks, [worker, *team.roles.values(), team.user], team, grader)
        spec = sites[WORKER].spec
        policy = task.stages[0].file.agent.network or spec.policies[0] if spec.policies else None
        try:
            judges = judges_of(task, arm.settings, self.pins, self.options.rehearse)
        except ValueError as error:
            raise InputError(f"{task.name}: {error}") from None
        cell = Cell(
            task=task,
            labels=arm.labels,
            settings=arm.settings,
            worker=worker,
            team=team,
            grader=grader,
            checks=checks,
            markers=self._markers,
            backend=siting.name,
            sites=sites,
            variables=self._variables,
            judges=judges,
            network=str(policy or spec.network or siting.backend.default_network),
            image_ids={
                name: each.spec.built_id or await self._image_id(siting.name, each.spec) for name, each in sites.items()
            },
            trials=trials,
            outage=self._outages[siting.name],
        )
        return dataclasses.replace(cell, notes=(*siting.backend.caveats(spec), *remarks(cell)))

    async def _siting(self, arm: Arm) -> Siting:
        if id(arm) not in self._sitings:
            name, settings = await self._backend_name(arm), arm.settings.sandbox
            backend = self.opened[name]
            await self._outage(name)
            for key in (settings.model_extra or {}).keys() - set(backend.options):
                valid, place = [*SandboxSettings.model_fields, *backend.options], key_of(arm.source["sandbox"], key)
                if not self.options.sandbox:  # which leaves another back end's options unused
                    raise error_at(place, f"unknown key 'sandbox.{key}'; {suggest(key, valid)}")
            self._sitings[id(arm)] = Siting(name, backend, arm.settings, self._variables)
        return self._sitings[id(arm)]

    def _of_arm(self, arm: Arm) -> tuple[Agent, Team, Agent | None, list[Placed]]:
        if id(arm) not in self._arms:
            worker, shared = self._casting.worker(arm), read_checks(arm.source.get("checks"), self.matrix.path.parent)
            for _, source in shared:
                self.matrix.check(source.get("when") or {}, "when")
            missing = [*worker.treatment.unfetched, *([worker.harness] if worker.version == UNRESOLVED else [])]
            self.notes |= {f"{each} is not downloaded yet; `run` gets it": None for each in missing}
            self._arms[id(arm)] = worker, self._casting.team(arm, worker), self._casting.grader(arm), shared
        return self._arms[id(arm)]

    async def _backend_name(self, arm: Arm) -> str:
        asked = self.options.sandbox
        name = asked or arm.settings.sandbox.name or self.pins.get("sandbox")
        name = name or ("local" if await self._outage("docker") else "docker")
        if name not in backends():
            place = None if asked else arm.source.get("sandbox", {}).get("name")
            raise error_at(place, f"there is no sandbox {name!r}; {suggest(name, backends())}")
        if asked and "sandbox" in self.matrix.axes and asked != arm.settings.sandbox.name:
            raise InputError("--sandbox would make the labels of the `sandbox` axis wrong; use --only sandbox=NAME")
        if not arm.settings.sandbox.name:
            self.pins.setdefault("sandbox", name)
        return name

    async def _outage(self, name: str) -> str | None:
        if name not in self._outages:
            try:
                await self.opened[name].probe()
                self._outages[name] = None
            except Unavailable as error:
                self._outages[name] = str(error)
        return self._outages[name]

    async def _image_id(self, name: str, spec: Spec) -> str:
        if (pin := image_pin(name, spec)) not in self._images:
            found = None if self._outages[name] else await self.opened[name].find(spec)
            self._images[pin] = found or self.pins.get(pin, "")
            if not found and not self._outages[name]:
                self.notes[f"{name} does not have the image {named_images(spec)} yet; `run` gets it"] = None
        return self._images[pin]


def named_images(spec: Spec) -> str:
    return ", ".join(each.source for each in spec.sources.values() if not each.context)


def image_pin(backend: str, spec: Spec) -> str:
    return f"{backend} image {' '.join(each.source for each in spec.sources.values())}"


def _with_own(worker: Agent, team: Team, task: Task, seconds: float) -> tuple[Agent, Team]:
    """With the task's time and, for those that are not controls, its MCP servers and skills."""
    given = task.file.environment
    worker = dataclasses.replace(worker, limits=worker.limits.model_copy(update={"time": seconds}))
    if not (given.mcp_servers or given.skills_dir) or not (worker.kind.apis or worker.kind.own_key):
        return worker, team
    treatment = worker.treatment.with_own(given)
    roles = {name: dataclasses.replace(agent, treatment=treatment) for name, agent in team.roles.items()}
    return dataclasses.replace(worker, treatment=treatment), dataclasses.replace(team, roles=roles)


def _sites(
    siting: Siting,
    task: Task,
    checks: Sequence[Check],
    workers: Sequence[Agent | None],
    team: Team,
    grader: Agent | None,
) -> dict[str, Site]:
    def testing(check: Check, step: Task) -> float:
        return commands.seconds_for(check, step) * (1 + (check.kind == TESTS))

    runs = [
        (each, step)
        for each in checks
        if each.kind in COMMANDS
        for step in (task.stages if each.kind == TESTS else [task])
    ]
    working = sum((agent and agent.limits.time) or 0 for agent in (workers[0], team.user))
    lifetime = max(working + sum(testing(*each) for each in runs), (grader and grader.limits.time) or 0)
    phases = [step.file.agent for step in task.stages]
    phases += [step.file.verifier for each, step in runs if each.kind != TESTS or not step.verifier_environment]
    phases += [task.file.verifier] * any(check.kind in FUNCTIONS for check in checks)
    scripts, operates = any(check.browser for check in checks), any(check.tools for check in checks)
    site = siting.site(
        task.path,
        task.environment,
        [phase.network for phase in phases],
        users=tuple({phase.user: None for phase in phases if phase.user}),
        lifetime=lifetime + MARGIN_SECONDS,
        toolboxes=_toolboxes(workers, scripts or team.uses_browser),
    )
    toolboxes = _toolboxes([grader], scripts or operates)
    sites = {WORKER: site, GRADING: site if toolboxes == site.spec.toolboxes else site.with_spec(toolboxes=toolboxes)}
    tests = (
        next((check for check in checks if check.kind == TESTS), Check(id=TESTS))
        if task.steps or task.verifier_environment
        else None
    )
    for number, step in enumerate(task.stages):
        if tests and step.verifier_environment:
            verifier = step.file.verifier
            more = {
                "users": (verifier.user,) if verifier.user else (),
                "lifetime": testing(tests, step) + MARGIN_SECONDS,
            }
            site = siting.site(task.path, step.verifier_environment, [verifier.network], **more)
            # Its own variables are the tests' alone, so that a key among them is always replaced.
            own = step.file.verifier.environment.env if step.file.verifier.environment else {}
            keys = {
                name
                for name, text in own.items()
                for each, _ in references([text])
                if each in providers_by_key(siting.arm)
            }
            sites[str(number)] = dataclasses.replace(
                site, env={name: site.env[name] for name in site.env.keys() - keys}
            )
    return sites


def _toolboxes(agents: Sequence[Agent | None], has_browser: bool) -> tuple[Toolbox, ...]:
    toolboxes = *(agent.kind.toolbox(agent.version) for agent in agents if agent), has_browser and browser.TOOLBOX
    return tuple({box: None for box in toolboxes if box})


def _with_persona(team: Team, task: Task, arm: Arm, worker: Agent) -> Team:
    if not task.persona or not (worker.kind.apis or worker.kind.own_key):
        team = dataclasses.replace(team, user=None)
    elif not team.user:
        raise error_at(
            arm.source, f"{task.name} has a persona.md, so the matrix needs `user: {{model: provider/name}}`"
        )
    else:
        turns = min(arm.settings.user.max_turns, task.persona.max_turns or arm.settings.user.max_turns)
        team = dataclasses.replace(team, persona=task.persona.model_copy(update={"max_turns": turns}))
    if worker.harness == "command" and "resume" not in worker.options and (team.user or team.workflow == BUILD_LOOP):
        raise error_at(arm.source["harness"], "a conversation needs a `resume` command to continue with")
    return team
