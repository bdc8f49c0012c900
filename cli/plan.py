"""What `plan` prints."""

import statistics

from ..runner.planning import Plan
from ..scoring.wording import plural, usd
from .text import aligned, one_line

MAX_ROWS = 60


def print_plan(plan: Plan) -> None:
    axes, cells = list(plan.matrix.axes), plan.cells
    rows = [["cell", "task", *axes, "sandbox", "trials", "reused", "cost"]]
    low = expected = high = 0.0
    unknown = to_grade = 0
    for cell in cells:
        left, costs = cell.trials - plan.reused(cell), plan.trial_costs(cell)
        cost = left * statistics.fmean(costs) if costs else None if left else 0
        low, high = low + left * min(costs, default=0), high + left * max(costs, default=0)
        expected, unknown = expected + (cost or 0), unknown + (0 if costs else left)
        to_grade, again = to_grade + len(grading := plan.grading_costs(cell)), sum(grading)
        low, expected, high, cost = low + again, expected + again, high + again, None if cost is None else cost + again
        if len(rows) <= MAX_ROWS:
            counts = str(cell.trials), str(cell.trials - left), usd(cost)
            rows.append([cell.id[:6], cell.task.name, *cell.labels.values(), cell.backend, *counts])
    print(*aligned(rows), sep="\n")
    if len(cells) > MAX_ROWS:
        print(f"... and {plural(len(cells) - MAX_ROWS, 'more cell')}")
    total, reused = sum(cell.trials for cell in cells), sum(map(plan.reused, cells))
    print(f"\n{plural(len(cells), 'cell')}, {plural(total, 'trial')}: {reused:,} reused, {total - reused:,} to run")
    if to_grade:
        print(f"{plural(to_grade, 'stored trial')} will be graded again")
    if unknown and unknown == total - reused:
        print("Expected cost: unknown until a trial has run; try --trials 1")
    else:
        spread = f" ({usd(low)} to {usd(high)})" if usd(low) != usd(high) else ""
        rest = f", and {plural(unknown, 'trial')} with no earlier trial to go by" if unknown else ""
        print(f"Expected cost: {usd(expected)}{spread}{rest}")
    if plan.budget is not None:
        print(f"Budget: {usd(plan.budget)}")
    print(f"Results: {one_line(plan.out)}")
    for note in plan.notes:
        print(f"Note: {one_line(note)}")
    for obstacle in plan.obstacles:
        print(f"`run` would refuse: {one_line(obstacle)}")
