"""What the next trial of a cell is likely to cost."""

from collections import defaultdict
from datetime import UTC, datetime

from ...runner.cells.cell import Cell
from ...runner.gateway import prices

MARGIN, GUESS_MARGIN = 1.25, 4
TYPICAL_SECONDS = 600
TYPICAL_TOKENS = 100_000, 10_000  # uncached input and output: the guess before any trial has finished


class Forecast:
    def __init__(self, is_budgeted: bool) -> None:
        self._is_budgeted = is_budgeted
        self._sums: dict[object, list[float]] = defaultdict(lambda: [0.0, 0])
        self._largest: dict[object, float] = defaultdict(float)

    def add_reservation(self, cell: Cell, usd: float) -> None:
        self._largest[_peers(cell)[-1]] = max(self.headroom(cell), usd)

    def headroom(self, cell: Cell) -> float:
        return self._largest[_peers(cell)[-1]]

    def add(self, cell: Cell, usd: float) -> None:
        for key in _peers(cell):
            self._sums[key][0] += usd
            self._sums[key][1] += 1

    def of(self, cell: Cell) -> tuple[float, bool]:
        """The cost, with a margin, and whether that is only a guess."""
        for total, count in (self._sums[key] for key in _peers(cell) if key in self._sums):
            return MARGIN * total / count, False
        if not self._is_budgeted:  # then nothing depends on a guess, and the prices need not be loaded
            return 0.0, True
        routes = [agent.route for agent in cell.agents if agent.route]
        now = datetime.now(UTC)
        guess = sum(prices.ceiling(route, route.name, *TYPICAL_TOKENS, False, now) or 0 for route in routes)
        guess *= GUESS_MARGIN
        return min(guess, cell.worker.limits.cost_usd or guess) + (cell.rate or 0) * TYPICAL_SECONDS, True


def _peers(cell: Cell) -> tuple[object, ...]:
    """The cell itself, then its arm on any task."""
    return cell.id, (*cell.labels.values(), bool(cell.grader))
