"""What `check` and `regrade` print."""

from collections import Counter

from ..cluster.regrading import Regraded
from ..runner.checks.proof import Proof
from ..scoring.wording import plural, usd
from .text import aligned, figure

MAX_MOVES = 200


def print_proof(proof: Proof) -> None:
    marks = {True: "ok", False: "FAIL", None: "note"}
    for line in aligned([marks[each.ok], each.task, each.check, each.text] for each in proof.findings):
        print(line)
    counts = Counter(each.ok for each in proof.findings)
    verdict = f"{plural(counts[False], 'finding')} failed" if counts[False] else "Nothing failed"
    print(f"\n{verdict}, {plural(counts[None], 'note')}. Proving has cost {usd(proof.spent_usd)} so far.")


def print_moves(regraded: Regraded) -> None:
    def shown(value: float | None) -> str:
        return "absent" if value is None else figure(value)

    moves = regraded.moves
    rows = [
        [
            f"{m.cell_id[:6]}/{m.trial}",
            m.task,
            " ".join(m.labels.values()),
            m.metric,
            f"{shown(m.before)} > {shown(m.after)}",
            m.evidence[:80],
        ]
        for m in moves[:MAX_MOVES]
    ]
    for line in aligned(rows):
        print(line)
    by_metric = ", ".join(f"{metric} ({n})" for metric, n in Counter(move.metric for move in moves).most_common(10))
    print(*aligned([[f"{plural(len(moves), 'score')} moved: {by_metric}." if moves else "No score moved."]]))
    if regraded.unmatched:
        print(
            f"{plural(regraded.unmatched, 'stored trial')} not regraded: the matrix no longer has their configuration."
        )
