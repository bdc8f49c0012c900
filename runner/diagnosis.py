"""`doctor`: what this machine can run, and what it lacks."""

import asyncio
import os
from dataclasses import dataclass

from ..sandboxes import SandboxError, Spec, backends
from ..sandboxes.backend import Backends
from ..sandboxes.conformance import CHECKS, Subject
from ..scoring.errors import InputError, suggest
from .blocking import wait_for
from .cells.site import rate_of
from .gateway.providers import KEY_VARIABLES
from .matrices.settings import SandboxSettings
from .options import dotenv


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def doctor(sandbox: str | None = None) -> list[Finding]:
    """Ask each back end whether it answers, and look for each provider's key. No model is called.

    With `sandbox`, run the conformance checks on that back end instead, at the account's expense.
    """
    if sandbox and sandbox not in backends():
        raise InputError(f"there is no sandbox {sandbox!r}; {suggest(sandbox, backends())}")
    with dotenv("."):
        if sandbox:
            return wait_for(_conformance(sandbox))
        keys = [
            Finding(f"provider {name}", is_set, f"{variable} is {'set' if is_set else 'not set'}")
            for name, variable in KEY_VARIABLES.items()
            for is_set in [bool(os.environ.get(variable))]
        ]
        return wait_for(_sandboxes()) + keys


async def _sandboxes() -> list[Finding]:
    findings = []
    async with Backends() as opened:
        for name in backends():
            try:
                findings.append(Finding(f"sandbox {name}", True, await opened[name].probe()))
            except SandboxError as error:
                findings.append(Finding(f"sandbox {name}", False, str(error)))
    return findings


async def _conformance(name: str) -> list[Finding]:
    findings, spec = [], Spec(network="none", lifetime=900)
    async with Backends() as opened:
        try:
            await opened[name].probe()
            subject = Subject(opened[name], spec, await opened[name].prepare(spec))
        except SandboxError as error:
            raise InputError(str(error)) from None
        for check in CHECKS:
            try:
                await asyncio.wait_for(check(subject), 600)
                findings.append(Finding(check.__name__.replace("_", " "), True, ""))
            except (AssertionError, SandboxError, TimeoutError) as error:
                findings.append(Finding(check.__name__.replace("_", " "), False, str(error) or "it took too long"))
    rate = rate_of(subject.backend, spec, SandboxSettings())
    cost = "an unknown amount" if rate is None else f"about ${rate * subject.seconds:.4f}"
    return [
        *findings,
        Finding("cost", True, f"{subject.seconds:.0f} seconds of sandboxes cost {cost}, besides the image's build"),
    ]
