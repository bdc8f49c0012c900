"""A cell: one task in one arm, with everything that its trials need and the hashes that identify it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...sandboxes import Folder, Image, Spec
from ...scoring.checks import Rule
from ...scoring.storage.catalog import fingerprint
from ...scoring.tables import Row
from ..checks.check import Check
from ..checks.rules import rules_of
from ..gateway.providers import Route
from ..harnesses import Agent
from ..matrices.settings import Settings
from ..matrices.team import Team
from ..tasks.task import Task
from ..tasks.variables import EMBEDDED, Variables, fill, references
from .site import WORKER, Site

Images = dict[str, Image]
"""For each of a cell's sites."""
DEFAULT_SECONDS = 7200


@dataclass(frozen=True)
class Cell:
    task: Task
    labels: Mapping[str, str]
    settings: Settings
    worker: Agent
    team: Team
    grader: Agent | None
    checks: tuple[Check, ...]
    markers: tuple[str, ...]
    """What blind judges must not see: the paths that give away any arm of the matrix."""
    backend: str
    sites: Mapping[str, Site]
    variables: Variables
    judges: Mapping[str, Route]
    """For each key that its tests ask for."""
    network: str
    """What the worker gets, which is the back end's default where the task does not say."""
    image_ids: Mapping[str, str]
    """For each site, the hash of the build context, or the back end's id for a named image."""
    trials: int
    notes: tuple[str, ...] = ()
    outage: str | None = None
    """Why its back end does not answer."""

    @property
    def spec(self) -> Spec:
        return self.sites[WORKER].spec

    @property
    def rate(self) -> float | None:
        return self.sites[WORKER].rate

    @property
    def sandboxes(self) -> int:
        """How many a trial may hold at once."""
        return self.team.sandboxes + any(step.verifier_environment for step in self.task.steps[:-1])

    @property
    def agents(self) -> list[Agent]:
        return [agent for agent in (self.worker, *self.team.roles.values(), self.team.user, self.grader) if agent]

    @property
    def routes(self) -> list[Route]:
        return [*(agent.route for agent in self.agents if agent.route), *self.judges.values()]

    @functools.cached_property
    def credentials(self) -> set[str]:
        return {route.credential for route in self.routes}

    @functools.cached_property
    def claims(self) -> set[str]:
        """The names under which its trials can be limited or paused."""
        return {self.id, self.backend, *self.credentials, *(route.provider for route in self.routes)}

    @property
    def folders(self) -> list[Folder]:
        """What its trials upload."""
        mounted = [folder for site in self.sites.values() for folder in site.folders]
        return self.task.folders + self.worker.treatment.folders + mounted

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """Everything that can change what the worker does."""
        task, spec, site = self.task, self.spec, self.sites[WORKER]
        seen = self._seen(task) | {
            "env": fill(task.file.environment.env, self.variables.marks),
            "workdir": task.file.environment.workdir,
            "compose": site.compose.identity,
            "health": task.file.environment.healthcheck and task.file.environment.healthcheck.model_dump(),
            "steps": [_used(self._seen(step)) for step in task.steps],
        }
        headers = (text for server in self.worker.treatment.mcp.values() for text in server.headers.values())
        seen["headers"] = {
            name: self.variables.marks[name]
            for name, _ in references(headers, EMBEDDED)
            if name in self.variables.marks
        }
        sandbox = {
            "backend": self.backend,
            "image": self.image_ids[WORKER],
            "network": self.network,
            "region": spec.region,
        }
        sandbox |= {"cpus": spec.cpus, "memory_mb": spec.memory_mb, "storage_mb": spec.storage_mb}
        sandbox |= {
            name: spec.options.get(name) for name in ("reach", "runtime")
        }  # the options that a worker can notice
        return {"task": _used(seen), "worker": self.worker.identity, "sandbox": _used(sandbox), **self.team.identity}

    def _seen(self, step: Task) -> dict[str, Any]:
        """Of a task or a step. What is collected for a separate verifier counts, since it cannot be collected later."""
        file, is_oracle, baseline = step.file, self.worker.harness == "oracle", self.spec.first_policy
        return {
            "instruction": fingerprint(step.instruction),
            "files": [folder.digest for folder in step.starting_files],
            "user": file.agent.user,
            "solution": is_oracle
            and step.solution
            and [step.solution.digest, fill(file.solution.env, self.variables.marks)],
            "network": self.spec.policies
            and file.agent.network not in (None, baseline)
            and [str(baseline), str(file.agent.network)],
            "collect": [each.model_dump() for each in file.verifier.collect],
            "artifacts": step.verifier_environment and ["separate", *(each.model_dump() for each in file.artifacts)],
            "least": step.step and step.step.min_reward is not None and [step.step.min_reward],
            "logs": step.reads_agent_logs,
            "seconds": step.step and working_seconds(step, self.settings),
            "health": step.step and step.step.healthcheck and step.step.healthcheck.model_dump(),
        }

    @functools.cached_property
    def config_id(self) -> str:
        return fingerprint(self.config)

    @functools.cached_property
    def id(self) -> str:
        return fingerprint([self.config_id, self.task.name, self.labels])

    @functools.cached_property
    def rules(self) -> list[Rule]:
        return rules_of(self)

    def is_blind(self, check: Check) -> bool:
        return self.settings.grader.blind if check.blind is None else check.blind

    def describe(self) -> Row:
        """The cell as a results folder keeps it."""
        route = self.worker.route
        return {
            "cell_id": self.id,
            "task": self.task.name,
            "labels": self.labels,
            "config": self.config,
            "rules": [vars(rule) for rule in self.rules],
            "trials": self.trials,
            "notes": self.notes,
            "columns": {
                "config_id": self.config_id,
                "worker_harness": self.worker.harness,
                "harness_version": self.worker.version,
                "worker_model": route and route.model,
                "auth_mode": route and route.auth,
                "usage_source": route and ("self-reported" if self.worker.kind.own_key else "metered"),
                "backend": self.backend,
                "sandbox_network": self.network,
            },
        }


def working_seconds(step: Task, settings: Settings) -> float:
    """The worker's time for a task or a step."""
    return float(settings.limits.time or step.file.agent.timeout_sec or DEFAULT_SECONDS)


def _used(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}
