"""The release gate of a matrix."""

from ..scoring.errors import InputError
from ..scoring.gate import Gate, decide
from ..scoring.results import Location, Results
from ..scoring.tables import Row
from .matrices.matrix import selects
from .planning import Options, plan
from .reading.units import listed


def gate(matrix: Location, options: Options | None = None) -> Gate:
    """Decide a release from stored results. It writes nothing, spends nothing and needs no key."""
    planned = plan(matrix, options)
    launch = planned.matrix.launch
    if not planned.matrix.has_all_tasks:
        raise InputError(
            f"{planned.matrix.path}: some of its tasks are in git and not downloaded; run `quadrat prepare`"
        )
    for entry in launch.triage:
        if not (entry.get("check") and entry.get("note", "").strip()):
            raise InputError(f"{planned.matrix.path}: each entry of `triage` needs a `check` and a `note`")
        planned.matrix.check(_selector(entry), "triage")
    cells = [cell for cell in planned.cells if not (launch.baseline and launch.baseline.items() <= cell.labels.items())]
    if not cells:
        raise InputError(f"{planned.matrix.path}: the gate skips the baseline, and no other cell is selected")

    def triage(cell: Row, check: str) -> str | None:
        for entry in launch.triage:
            if entry["check"] == check and selects(_selector(entry), {**cell["labels"], "task": cell["task"]}):
                return entry["note"]
        return None

    scope = "".join(f", {axis} {' and '.join(listed(values))}" for axis, values in planned.options.only.items())
    notes = ["the baseline arm is skipped"] if len(cells) < len(planned.cells) else []
    results = Results(planned.out, missing_ok=True, repair=False)
    return decide(planned.matrix.name + scope, results, [cell.describe() for cell in cells], triage, notes)


def _selector(entry: dict[str, str]) -> dict[str, list[str]]:
    return {name: [value] for name, value in entry.items() if name not in ("check", "note")}
