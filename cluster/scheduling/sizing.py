"""How much of a node a trial takes, and so what each actor asks Ray for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...runner.cells.cell import Cell

UNSIZED_PER_CPU = 8
"""On a cluster: sandboxes on the node whose task gives no size."""
ELSEWHERE_PER_CPU = 250
"""On a cluster: trials whose sandbox is not on the node."""
PRIVATE_PER_CPU = 32
"""On one machine, one actor serves this many of either, or more if `concurrency` asks for it."""


class Size(NamedTuple):
    cpus: float
    memory: float
    """In bytes."""


@dataclass(frozen=True)
class Sizing:
    trials: Mapping[str, Size]
    """By cell."""
    actor: Size
    per_actor: float
    """How many trials an actor holds, on average."""


def size_up(
    cells: Sequence[Cell], on_node: Mapping[str, bool], nodes: Sequence[Size], at_once: int, is_private: bool
) -> Sizing:
    def size(cell: Cell) -> Size:
        boxes = cell.sandboxes
        cpus, memory = (
            ((cell.spec.cpus or 0) * boxes, (cell.spec.memory_mb or 0) * boxes * 2**20)
            if on_node[cell.backend]
            else (None, 0)
        )
        if is_private:  # no larger node will come, so what is too large for this one runs alone
            unsized = 1 / max(PRIVATE_PER_CPU, math.ceil(at_once / nodes[0].cpus))
            return Size(min(cpus or unsized, nodes[0].cpus), min(memory, nodes[0].memory))
        return Size(cpus or 1 / (UNSIZED_PER_CPU if on_node[cell.backend] else ELSEWHERE_PER_CPU), memory)

    trials = {cell.id: size(cell) for cell in cells}
    largest = Size(*map(max, zip(*trials.values(), strict=True)))
    node = min((each for each in nodes if each.cpus >= largest.cpus and each.memory >= largest.memory), default=largest)
    # Actors of a few CPUs that divide the smallest node leave none of it unused.
    cpus = (
        1 if largest.cpus < 1 / 4 else node.cpus if is_private else next((n for n in (4, 3, 2) if not node.cpus % n), 1)
    )
    fitting = min(cpus / largest.cpus, node.memory / largest.memory if largest.memory else math.inf, at_once)
    slots = max(1, int(fitting + 1e-6))
    actor = Size(slots * largest.cpus, slots * largest.memory)
    share = sum(max(each.cpus / actor.cpus, each.memory / (actor.memory or 1)) for each in trials.values()) / len(
        trials
    )
    return Sizing(trials, actor, 1 / share)
