"""The function behind a cell's workflow."""

import functools
import inspect
import sys
import types
from collections.abc import Awaitable, Callable

from ..matrices.team import BUILD_LOOP, Team
from .build_loop import build_loop
from .prompts import send_prompts
from .workplace import Workplace

Workflow = Callable[[Workplace], Awaitable[None]]


def workflow_of(team: Team) -> Workflow:
    if team.script:
        return load(team.script.text, str(team.script.path), team.script.function or "work")
    return build_loop if team.workflow == BUILD_LOOP else send_prompts


@functools.cache
def load(source: str, path: str, name: str) -> Workflow:
    """A user's own, which is the matrix's code and runs on the actors. Raises ValueError if it does not load."""
    module = sys.modules[f"quadrat_workflow_{hash(source)}"] = types.ModuleType(f"quadrat_workflow_{hash(source)}")
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise ValueError(f"{path} does not load: {type(error).__name__}: {error}") from error
    if not inspect.iscoroutinefunction(function := getattr(module, name, None)):
        raise ValueError(f"{path} needs `async def {name}(place: Workplace) -> None`")
    return function
