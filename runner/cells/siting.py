"""From a task's environments and an arm's settings to the sites of a cell."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...sandboxes import Backend, Network, Spec, Toolbox
from ...sandboxes.network import NONE
from ...scoring.checks import TESTS
from .. import browser
from ..checks.check import COMMANDS, FUNCTIONS, Check, plain_tests
from ..grading.commands import seconds_for
from ..harnesses import Agent
from ..matrices.settings import Settings
from ..matrices.team import Team
from ..reading.documents import typed
from ..tasks.compose import MAIN_IMAGE, Compose, read_compose
from ..tasks.task import Environment, Task
from ..tasks.task_file import Phase
from ..tasks.variables import Variables, fill, references
from ..tasks.verifier_judges import providers_by_key
from .site import GRADING, WORKER, Site, rate_of

MARGIN_SECONDS = 300
"""For a sandbox's start, set-up and archives."""
_NO_COMPOSE = Compose()


@dataclass(frozen=True)
class Siting:
    name: str
    backend: Backend
    settings: Settings
    variables: Variables

    def sites(
        self, task: Task, checks: Sequence[Check], worker: Agent, team: Team, grader: Agent | None
    ) -> dict[str, Site]:
        tests = [(check, step) for check in checks if check.kind == TESTS for step in task.stages]
        others = [(check, task) for check in checks if check.kind in (*COMMANDS, *FUNCTIONS) and check.kind != TESTS]
        phases: list[Phase] = [step.file.agent for step in task.stages]
        phases += [
            step.file.verifier
            for check, step in (*tests, *others)
            if check.kind != TESTS or not step.verifier_environment
        ]
        busy = (
            _time(worker)
            + _time(team.user)
            + sum(_testing(*each) for each in (*tests, *others) if each[0].kind in COMMANDS)
        )
        scripts, operates = any(check.browser for check in checks), any(check.tools for check in checks)
        own = _toolboxes([worker, *team.roles.values(), team.user], scripts or team.uses_browser)
        site = self._site(task, task.environment, phases, max(busy, _time(grader)), own)
        graders = _toolboxes([grader], scripts or operates)
        apart = {
            str(number): self._verifiers(step, step.verifier_environment, tests[0][0] if tests else plain_tests())
            for number, step in enumerate(task.stages)
            if step.verifier_environment
        }
        return {WORKER: site, GRADING: site if graders == own else site.with_spec(toolboxes=graders), **apart}

    def _verifiers(self, step: Task, environment: Environment, tests: Check) -> Site:
        """A provider's key among its own variables is left out: the tests get a token in its place."""
        site, keys = (
            self._site(step, environment, [step.file.verifier], _testing(tests, step)),
            providers_by_key(self.settings),
        )
        own = step.file.verifier.environment.env if step.file.verifier.environment else {}
        hidden = {name for name, text in own.items() for each, _ in references([text]) if each in keys}
        return dataclasses.replace(site, env={name: text for name, text in site.env.items() if name not in hidden})

    def _site(
        self,
        task: Task,
        environment: Environment,
        phases: Sequence[Phase],
        seconds: float,
        toolboxes: tuple[Toolbox, ...] = (),
    ) -> Site:
        given, own, path = environment.settings, self.settings.sandbox, environment.compose
        compose = read_compose(path, task.path, environment, self.variables) if path else _NO_COMPOSE
        spec = Spec(
            **_images(environment, compose),
            **self._networks(given.network, phases, compose),
            cpus=own.cpus or compose.main.cpus or given.cpus,
            memory_mb=own.memory or compose.main.memory_mb or given.memory_mb,
            storage_mb=given.storage_mb,
            users=tuple({phase.user: None for phase in phases if phase.user}),
            toolboxes=toolboxes,
            region=own.region,
            lifetime=seconds + MARGIN_SECONDS,
            options=typed(own.model_extra),
        )
        needs = {"a GPU or TPU": given.gpus or given.tpu, "Windows": given.os.lower() != "linux"}
        needs |= {feature: feature not in self.backend.features for feature in spec.features}
        needs |= {f"{lack} of {path}": True for lack in compose.lacks}
        lacks = (f"it needs {need}, which {self.name} does not give" for need in needs if needs[need])
        return Site(
            spec=spec,
            rate=rate_of(self.backend, spec, own),
            workdir=given.workdir,
            env=compose.env | fill(given.env, self.variables.values),
            healthcheck=given.healthcheck,
            compose=compose,
            refusals=(*lacks, *self.backend.refusals(spec)),
        )

    def _networks(self, baseline: Network | None, phases: Sequence[Phase], compose: Compose) -> dict[str, Any]:
        wanted = [baseline or Network(self.backend.default_network), *filter(None, (each.network for each in phases))]
        policies = (NONE,) if compose.is_offline else tuple(dict.fromkeys(wanted))
        mode = next(iter(policies)).mode
        if len(policies) > 1 or mode == "allowlist":
            return {"network": "public", "policies": policies}
        return {"network": mode} if baseline or compose.is_offline else {}


def _images(environment: Environment, compose: Compose) -> dict[str, Any]:
    given, main = environment.settings, compose.main
    context = None if given.docker_image else main.context or environment.context
    image = None if context else (main.image != MAIN_IMAGE and main.image) or given.docker_image
    own = {"image": image, "context": context, "build": main.build if context else {}}
    limit = {"build_timeout": given.build_timeout_sec}
    services = (
        dataclasses.replace(
            each, spec=dataclasses.replace(each.spec, **limit | (own if each.spec.image == MAIN_IMAGE else {}))
        )
        for each in compose.services
    )
    return own | limit | {"services": tuple(services)}


def _time(agent: Agent | None) -> float:
    return (agent and agent.limits.time) or 0


def _testing(check: Check, step: Task) -> float:
    """Tests that time out are run again."""
    return seconds_for(check, step) * (1 + (check.kind == TESTS))


def _toolboxes(agents: Sequence[Agent | None], has_browser: bool) -> tuple[Toolbox, ...]:
    toolboxes = *(agent.kind.toolbox(agent.version) for agent in agents if agent), has_browser and browser.TOOLBOX
    return tuple({box: None for box in toolboxes if box})
