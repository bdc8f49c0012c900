"""The bill of a results folder."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from .outcomes import Status
from .results import Results
from .storage.shard import charge

COLUMNS = "status", "sandbox_cost_usd", "lost_usd"


@dataclass
class Bill:
    """All that was ever spent in a folder, kept or not."""

    usd: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The known cost by role, and of sandboxes."""
    unknown: int = 0
    """Calls and sandboxes whose full cost is not known. With any, the total is a lower bound."""
    unbilled_usd: float = 0
    """The part of `usd` that is only a list price: a subscription covered it, or the model was scripted."""
    unsettled_usd: float = 0
    """The most that cut streams and lost attempts can have cost on top."""

    @property
    def total_usd(self) -> float:
        return sum(self.usd.values())


def bill(results: Results, attempts: pa.Table | None = None) -> Bill:
    """`attempts` is that table, from a caller that has read it already."""
    spent = Bill()
    calls = results.table("calls", ["role", "cost_usd", "billed_usd", "reserved_usd", "complete"])  # maybe millions
    for role in calls.group_by("role", use_threads=False).aggregate([("cost_usd", "sum")]).to_pylist():
        spent.usd[role["role"]] += role["cost_usd_sum"] or 0
    cost = calls["cost_usd"].fill_null(0).to_numpy()
    spent.unbilled_usd = float(cost[calls["billed_usd"].to_numpy() == 0].sum())
    is_open = ~calls["complete"].fill_null(False).to_numpy()
    spent.unknown = int((is_open | calls["cost_usd"].is_null().to_numpy()).sum())
    spent.unsettled_usd = math.fsum(
        charge(call) - (call["cost_usd"] or 0) for call in calls.filter(is_open).to_pylist()
    )
    tried = results.table("attempts", COLUMNS) if attempts is None else attempts
    spent.unsettled_usd += float(tried["lost_usd"].fill_null(0).to_numpy().sum())
    ended = tried.filter(tried["status"].to_numpy() != Status.RUNNING.value)
    for leases in (ended["sandbox_cost_usd"], results.table("gradings", ["sandbox_cost_usd"])["sandbox_cost_usd"]):
        if len(leases):
            spent.usd["sandboxes"] += float(leases.fill_null(0).to_numpy().sum())
            spent.unknown += leases.null_count
    return spent
