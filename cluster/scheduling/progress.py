"""How far a run has come."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    total: int
    """The trials that this run has to run or grade."""
    done: int
    running: int
    failed: int
    """Attempts that failed through no fault of the agent's. Most are tried again."""
    spent_usd: float
    """By this run, as far as it is known."""
    cost_is_partial: bool
    seconds: float
    note: str = ""

    @property
    def seconds_left(self) -> float | None:
        return self.seconds / self.done * (self.total - self.done) if self.done else None
