"""A site: one kind of sandbox that a cell's trials use, with all that it takes to open one."""

import asyncio
import dataclasses
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...sandboxes import Backend, Folder, Sandbox, Spec
from ..matrices.settings import SandboxSettings
from ..tasks.compose import Compose
from ..tasks.task_file import Healthcheck

WORKER, GRADING = "worker", "grading"
"""The worker's site, and the one for restored copies. A separate verifier's has the number of its step."""
_HEALTH_TIMES = {"Interval": 30e9, "Timeout": 30e9, "StartPeriod": 0}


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
