"""`check`: trying a matrix's graders on the gold solution, on no work at all, and on their examples."""

import dataclasses
import json
from collections import defaultdict

from ..runner.checks.proof import GOLD, Proof, cases, findings, variants
from ..runner.options import Options
from ..scoring.results import Location, Results
from ..scoring.storage.files import Files
from ..scoring.summary import PROOF, start_of, summarize
from .launch import Watcher, carry_out, planned


def check(matrix: Location, options: Options | None = None, watcher: Watcher | None = None) -> Proof:
    """No worker's model is called. The cases are kept apart, in `proof/` of the results folder."""
    with planned(matrix, options or Options()) as plan:
        home, proven = (
            Files(plan.out),
            [(cell, variant, cases(cell, variant)) for cell, variant in variants(plan.cells)],
        )
        plan.cells, plan.out = [case for *_, own in proven for case in own.values()], f"{plan.out.rstrip('/')}/proof"
        plan.options, plan.notes = dataclasses.replace(plan.options, only={}), []
        scores, causes, proof = defaultdict(dict), {}, Proof(out=plan.out)
        if plan.cells:
            carry_out(plan, watcher or Watcher())
            for row in Results(plan.out).rows("scores"):
                scores[row["task"], row["variant"], row["case"]][row["metric"]] = row["value"], row["evidence"]
            summary = summarize(plan.out)
            keys = {cell.cell_id: (cell.task, *cell.labels.values()) for cell in summary.cells}
            causes = {
                keys[each.cell_id]: each.reason for each in summary.left_out if "with a weight" not in each.reason
            }
            proof.spent_usd = summary.bill.total_usd
    badges = json.loads(home.read(PROOF))["tasks"] if home.exists(PROOF) else {}
    hashes, starts = defaultdict(list), defaultdict(list)
    for case in (case for case in plan.cells if case.labels["case"] == GOLD):  # by now, with their images' ids
        starts[case.task.name].append(start_of(case.describe()))
    for cell, variant, own in proven:
        task = cell.task.name
        own_causes = {name: causes.get((task, variant, name), "") for name in own}
        found = list(findings(cell, {name: scores[task, variant, name] for name in own}, own_causes))
        proof.findings += (each for each in found if each not in proof.findings[-200:])
        if GOLD in own:
            proof.gold[task] = proof.gold.get(task, True) and all(each.ok is not False for each in found)
            hashes[task] += (rule.hash for rule in cell.rules)
    badges |= {task: {"gold": ok, "checks": hashes[task], "starts": starts[task]} for task, ok in proof.gold.items()}
    home.replace(PROOF, json.dumps({"tasks": badges}).encode())
    return proof
