"""What stands in the way of running a cell, and what a user should know about it."""

import itertools
import os
from collections.abc import Iterator
from pathlib import PurePosixPath

from ...sandboxes.backend import MAIN
from ...sandboxes.sandbox import ARTIFACT_LOGS
from ..gateway.prices import has_price, priced_like
from ..gateway.providers import Route
from ..harnesses import Agent
from ..tasks.variables import EMBEDDED, SECRET_NAME, references
from ..tasks.verifier_judges import bypasses, providers_by_key, url_variables, verifier_env
from .cell import Cell


def obstacles(cell: Cell, budget: float | None, grading_only: bool) -> Iterator[str]:
    task = cell.task
    yield from filter(None, [cell.outage])
    yield from (f"{task.name}: {each}" for site in cell.sites.values() for each in site.refusals)
    yield from (f"{task.name}: {each}" for each in _of_task(cell, budget))
    yield from (_unset(route) for route in cell.judges.values() if not _has_key(route))
    if budget is not None and cell.rate is None:
        yield f"the cost of a {cell.backend} sandbox is not known, so it cannot run under a budget"
    if cell.worker.harness == "oracle" and not task.has_solution:
        yield f"{task.name}: the oracle needs solution/solve.sh; add it, or exclude {{task: ..., harness: oracle}}"
    for agent in cell.agents:
        if not grading_only or agent is cell.grader:
            yield from _of_agent(agent, budget, cell.network)


def _of_task(cell: Cell, budget: float | None) -> Iterator[str]:
    task, variables = cell.task, cell.variables
    for name, has_default in _reads(cell):
        yield from filter(None, [variables.lack(name, has_default)])
        if budget is not None and name in variables.values and name in providers_by_key(cell.settings):
            yield f"it takes {name} into its sandbox, unmetered, so it cannot run under a budget"
    yield from bypasses(task, cell.settings, cell.judges)
    if task.has_history and cell.worker.route:
        yield "it starts the agent from a trajectory.json, which no harness here can load"
    for step in task.stages:
        places = [(PurePosixPath(each.destination or each.source), each) for each in step.file.artifacts]
        places += [(PurePosixPath(ARTIFACT_LOGS), None)] * bool(places)
        for (inner, one), (outer, other) in itertools.permutations(places, 2):
            if inner.is_relative_to(outer) and ((one and one.service) or MAIN) != ((other and other.service) or MAIN):
                yield f"artifacts of two services overlap at {inner}, so one would hide the other; move one"
    asked = {each.service for step in task.stages for each in (*step.file.artifacts, *step.file.verifier.collect)}
    for name in sorted(asked - set(cell.spec.sources)):
        yield f"it collects from the service {name}, which its Compose file lacks"


def _reads(cell: Cell) -> Iterator[tuple[str, bool]]:
    """The variables of this machine that a cell asks for, and whether each has a default."""
    task = cell.task
    own = [*task.file.environment.env.values(), *[*task.file.solution.env.values()] * (cell.worker.harness == "oracle")]
    headers = [text for server in cell.worker.treatment.mcp.values() for text in server.headers.values()]
    yield from (*references(own), *references(headers, EMBEDDED))
    for step in task.stages:
        for_tests = references(verifier_env(step, cell.settings).values())
        yield from ((name, has) for name, has in for_tests if not _is_replaced(name, cell))
    for site in cell.sites.values():  # Compose takes a variable that is not set for empty, which no key can be
        yield from (
            (name, (has or not SECRET_NAME.search(name)) and name not in site.compose.required)
            for name, has in site.compose.reads.items()
        )


def _is_replaced(name: str, cell: Cell) -> bool:
    return name in cell.judges or any(name in url_variables(route) for route in cell.judges.values())


def _has_key(route: Route) -> bool:
    return route.script is not None or not route.key_env or bool(os.environ.get(route.key_env, "").strip())


def _unset(route: Route) -> str:
    return f"{route.key_env} is not set; export it, or put it in .env beside the matrix; --rehearse needs no key"


def _of_agent(agent: Agent, budget: float | None, network: str) -> Iterator[str]:
    name, route, limits = agent.harness, agent.route, agent.limits
    if not route:
        return
    if not _has_key(route):
        yield _unset(route)
    if key := agent.kind.own_key:
        if agent.options.get("hand_over_key") is not True:
            allow = f"`harness: {{name: {name}, hand_over_key: true}}`"
            yield f"{name} needs {key} inside the sandbox, where the agent can read it; to allow that, write {allow}"
        if budget is not None:
            yield f"{name} cannot be metered, so it cannot run under a budget"
        if {"turns", "tokens", "cost_usd"} & limits.model_fields_set:
            yield f"{name} cannot be metered, so only `time` can limit it"
        if network == "none":
            yield f"{name} needs a sandbox with a network"
    elif (budget is not None or limits.cost_usd is not None) and not has_price(route):
        yield f"{route.model} has no price, so dollars cannot limit it; {_price_remedy(route)}"


def remarks(cell: Cell) -> Iterator[str]:
    routes = [agent.route for agent in cell.agents if agent.route]
    if any(route.script is not None for route in routes):
        yield "the models are scripted: their work and their dollars are make-believe, and nothing is billed"
    for route in routes:
        if not has_price(route):
            yield f"{route.model} has no price, so its cost is unknown; {_price_remedy(route)}"
    yield from (f"{agent.harness}'s usage is self-reported, not metered" for agent in cell.agents if agent.kind.own_key)
    if cell.rate:
        yield f"the cost of {cell.backend} sandboxes is an estimate, from their size and time"
    worker, grader = cell.worker.route, cell.grader and cell.grader.route
    if worker and grader and worker.name == grader.name:
        yield f"{worker.model} judges its own work, which it may favour"
    if any(check.judge and cell.is_blind(check) for check in cell.checks):
        given = {name.rstrip("/") for folder in cell.task.starting_files for name in folder.names}
        yield from (
            f"blind judges do not see {name}, since it marks an arm" for name in sorted(given & set(cell.markers))
        )
    yield from (f"{cell.task.name}: {each}" for each in _on_task(cell))


def _on_task(cell: Cell) -> Iterator[str]:
    if unknown := cell.task.unknown_keys:
        yield f"task.toml has keys that mean nothing here: {', '.join(unknown)}"
    if cell.task.environment.has_unread_compose:
        yield "its Compose file is not read, as in Harbor, unless it is named docker-compose.yaml"
    yield from (note for site in cell.sites.values() for note in site.compose.notes)
    for name, has_default in _reads(cell):
        if name in cell.variables.values and name in providers_by_key(cell.settings):
            yield f"it takes the real {name} into its sandbox, and calls that use it are not metered"
        elif cell.variables.marks.get(name) == f"${name}":
            yield f"{name} is taken for a secret, so another value makes no new cell"
        elif has_default and name in os.environ and name not in cell.variables.allowed:
            yield f"it does not get this machine's {name}, since that is not under `host_variables`"


def _price_remedy(route: Route) -> str:
    typo = "".join(f"did you mean {route.provider}/{name}? If not, " for name in priced_like(route))
    return f"{typo}add `prices: {{{route.model}: {{input: ..., output: ...}}}}`"
