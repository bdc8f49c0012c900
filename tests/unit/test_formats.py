"""Results that earlier releases stored. tests/formats has a folder for each version of the format."""

import shutil
from pathlib import Path

import pytest
from quadrat.scoring import Results, compare, flat_table, report, show
from quadrat.scoring.tables import FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("without", [None, "trials"])
def test_stored_results_open_whole_and_are_not_paid_for_again(project, version, without):
    shutil.copytree(Path(__file__).parents[1] / f"formats/{version}", project.root, dirs_exist_ok=True)
    shutil.unpack_archive(project.root / "results.tar.gz", project.root)
    project.out = project.root / "results"
    if without:  # it is derived from the journal again
        shutil.rmtree(project.out / without)
    results = Results(project.out)
    assert [results.table(name).num_rows for name in ("trials", "scores", "attempts", "calls")] == [4, 16, 4, 8]
    assert project.by("select worker, round(avg(reward), 2) from trials group by all") == {"gold": 0.67, "model": 0}
    assert flat_table(project.out).num_rows == 4 and compare(project.out) and Path(report(project.out)).exists()
    assert show(project.out, "aa6ea3/1").transcript
    plan = project.plan()
    assert [(plan.reused(cell), plan.grading_costs(cell)) for cell in plan.cells] == [(2, [])] * 2
