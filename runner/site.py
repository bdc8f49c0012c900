"""A site: one kind of sandbox that a cell's trials use, with all that it takes to open one."""

import asyncio
import dataclasses
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..sandboxes import Backend, Folder, Network, Sandbox, Spec
from ..sandboxes.network import NONE
from .compose import MAIN_IMAGE, Compose, read_compose
from .documents import typed
from .settings import SandboxSettings, Settings
from .task import Environment
from .task_file import Healthcheck
from .variables import Variables, fill

WORKER, GRADING = "worker", "grading"
"""The worker's site, and the one for restored copies. A separate verifier's has the number of its step."""
_HEALTH_TIMES = {"Interval": 30e9, "Timeout": 30e9, "StartPeriod": 0}
_NO_COMPOSE = Compose()


@dataclass(frozen=True)
class Site:
    spec: Spec
    rate: float | None
    """What one sandbox costs, in dollars a second."""
    workdir: str | None
    env: Mapping[str, str] = field(repr=False)
    healthcheck: Healthcheck | None
    compose: Compose
    refusals: tuple[str, ...]

    @property
    def folders(self) -> list[Folder]:
        return [mount.content for service in self.spec.services for mount in service.mounts if mount.content]

    def healthchecks_in(self, sandbox: Sandbox) -> list[Healthcheck]:
        """The container's, which is tried often for as long as Docker would try it, and then the task's."""
        own = {**sandbox.image.healthcheck, **self.compose.healthcheck}
        kind, *words = own.get("Test") or ["NONE"]
        if kind == "NONE":
            return [self.healthcheck] if self.healthcheck else []
        interval, timeout, start = ((own.get(key) or usual) / 1e9 for key, usual in _HEALTH_TIMES.items())
        patience = {"start_period_sec": start + interval * (own.get("Retries") or 3), "start_interval_sec": 0.25}
        command = shlex.join(words) if kind == "CMD" else " ".join(words)
        return [
            Healthcheck(command=command, timeout_sec=timeout, retries=1, **patience),
            *filter(None, [self.healthcheck]),
        ]

    def with_spec(self, **changes: Any) -> "Site":
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, **changes))


@dataclass(frozen=True)
class Siting:
    """Makes the sites of one arm."""

    name: str
    backend: Backend
    arm: Settings
    variables: Variables

    def site(self, root: Path, environment: Environment, phases: Sequence[Network | None], **more: Any) -> Site:
        """`phases` are the policies that it will have besides its own, and `more` is for its spec."""
        given, own, backend = environment.settings, self.arm.sandbox, self.backend
        compose = (
            read_compose(environment.compose, root, environment, self.variables) if environment.compose else _NO_COMPOSE
        )
        main, baseline = compose.main, NONE if compose.is_offline else given.network
        wanted = [baseline or Network(backend.default_network), *(() if compose.is_offline else filter(None, phases))]
        policies = tuple(dict.fromkeys(wanted))
        is_simple = len(policies) == 1 and policies[0].mode != "allowlist"
        context = None if given.docker_image else main.context or environment.context
        image = None if context else (main.image != MAIN_IMAGE and main.image) or given.docker_image
        source = Spec(image, context, main.build if context else {}, given.build_timeout_sec)

        def sized(own: Spec) -> Spec:
            base = source if own.image == MAIN_IMAGE else own
            return dataclasses.replace(base, cpus=own.cpus, memory_mb=own.memory_mb, build_timeout=source.build_timeout)

        spec = Spec(
            image=image,
            context=context,
            build=main.build if context else {},
            build_timeout=given.build_timeout_sec,
            cpus=own.cpus or main.cpus or given.cpus,
            memory_mb=own.memory or main.memory_mb or given.memory_mb,
            storage_mb=given.storage_mb,
            network=baseline and ("none" if baseline == NONE else "public") if is_simple else "public",
            policies=() if is_simple else policies,
            services=tuple(dataclasses.replace(each, spec=sized(each.spec)) for each in compose.services),
            region=own.region,
            options=typed(own.model_extra),
            **more,
        )
        needs = {"a GPU or TPU": given.gpus or given.tpu, "Windows": given.os.lower() != "linux"}
        lacks = [need for need in needs if needs[need]] + [
            each for each in spec.features if each not in backend.features
        ]
        lacks += (f"{lack} of {environment.compose}" for lack in compose.lacks)
        return Site(
            spec=spec,
            rate=rate_of(backend, spec, own),
            workdir=given.workdir,
            env=compose.env | fill(given.env, self.variables.values),
            healthcheck=given.healthcheck,
            compose=compose,
            refusals=(
                *(f"it needs {lack}, which {self.name} does not give" for lack in lacks),
                *backend.refusals(spec),
            ),
        )


def rate_of(backend: Backend, spec: Spec, settings: SandboxSettings) -> float | None:
    """Dollars a second, from a sandbox's size."""
    own = settings.cpu_usd_per_hour, settings.gb_usd_per_hour
    cpu, memory = (
        listed if mine is None else mine for mine, listed in zip(own, backend.usd_per_hour or (None, None), strict=True)
    )
    if cpu is None or memory is None:
        return None
    cpus, megabytes = backend.size(spec)
    return (cpu * cpus + memory * megabytes / 1024) / 3600


async def unhealthy(sandbox: Sandbox, check: Healthcheck, user: str | None = None) -> str | None:
    """Wait as Docker's HEALTHCHECK does, and say why if the sandbox does not become healthy."""
    grace_ends, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        is_early = time.monotonic() < grace_ends
        done = await sandbox.run(check.command, user=user, timeout=check.timeout_sec)
        if not done.exit_code:
            return None
        if not is_early and (failures := failures + 1) >= check.retries:
            times = f" {failures} times" * (failures > 1)
            return f"the health check `{check.command}` failed{times}. {done.last_line}".strip()
        await asyncio.sleep(check.start_interval_sec if is_early else check.interval_sec)
