"""How a session or an attempt came to its end."""

from dataclasses import dataclass

from ...scoring.outcomes import Status
from ..gateway.session import Trouble


@dataclass(eq=False)
class Ending(Exception):
    """Raised for every ending but the agent's own decision to stop."""

    status: Status
    cause: str | None = None
    limit: str | None = None
    trouble: Trouble | None = None
    credential: str = ""
    """The one that had the trouble."""

    def __str__(self) -> str:
        return self.cause or f"the session hit its limit on {self.limit}"

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.status, self.cause, self.limit, self.trouble, self.credential)

    @classmethod
    def of(cls, trouble: Trouble, credential: str) -> "Ending":
        status = Status.FAILED if trouble.kind == "provider" else Status.STOPPED
        return cls(status, trouble.message, None, trouble, credential)


class Unfaithful(Ending):
    """A restored copy does not grade as the worker's own sandbox did."""


class Outage(Ending):
    """The back end as a whole does not answer, which says nothing of the trial."""
