"""From a task and an arm to a cell."""

import dataclasses
from collections.abc import Sequence

from ...sandboxes import Spec, Unavailable, backends
from ...sandboxes.backend import Backends
from ...scoring.errors import InputError, suggest
from ..checks.lists import Placed, applying, read_checks
from ..grading.blinding import markers_of
from ..harnesses import Agent
from ..matrices.agents import UNRESOLVED, Casting
from ..matrices.matrix import Arm, Matrix
from ..matrices.settings import SandboxSettings
from ..matrices.team import BUILD_LOOP, Team
from ..options import Options
from ..reading.documents import error_at, key_of
from ..tasks.task import Task
from ..tasks.variables import Variables
from ..tasks.verifier_judges import judges_of
from .cell import Cell, working_seconds
from .obstacles import remarks
from .site import WORKER
from .siting import Siting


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
        siting, seconds = await self._siting(arm), sum(working_seconds(step, arm.settings) for step in task.stages)
        worker, team = _with_own(worker, team, task, seconds)
        sites = siting.sites(task, checks, worker, team, grader)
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
