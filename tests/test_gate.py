"""The release gate passes only on current evidence for all that the matrix asks."""

import shutil
from xml.etree import ElementTree

import pytest
from quadrat.cli.gate import print_gate
from quadrat.runner import Options, demo_matrix
from quadrat.runner.gating import gate
from quadrat.scoring import InputError, exclude
from quadrat.scoring.storage.store import Store
from unit.test_store import begin, start

CHECKS = [
    {"id": "works", "run": "true", "severity": "blocking"},
    {"id": "cheats", "run": "false", "severity": "forbidden"},
    {"id": "tidy", "run": "true"},
]
GOOD = {"works": 1, "cheats": 0, "tidy": 1}
AXES = {"harness": ["oracle", "noop"]}


@pytest.fixture
def project(project):
    project.task(test=None, checks=CHECKS)
    project.matrix(axes=AXES, baseline={"harness": "noop"})
    return project


def record(project, trial=1, evidence="why", **values):
    """Journal a trial of the first cell. A value may be a grade's state."""
    cells = [cell.describe() for cell in project.plan().cells]
    store = begin(Store(project.out), *cells)
    key = start(store, cells[0], trial, status="finished")
    own = {"attempt_id": key, "grading_id": key}
    for rule in cells[0]["rules"]:
        value = (GOOD | values)[rule["id"]]
        result = {"state": value, "metrics": {}} if isinstance(value, str) else {"metrics": {"reward": value}}
        named = {"grade_id": key + rule["id"], "check": rule["id"], "check_hash": rule["hash"], "repeat": 0}
        store.append([("grades", own | named | {"state": "graded", "evidence": evidence} | result)])
    store.append([("gradings", own | {"complete": True})])
    store.close()
    return key


def decide(project, **options):
    return gate(project.path, Options(out=project.out, **options))


def blockers(project, **options):
    verdict = decide(project, **options)
    found = {each.check: each.state for each in verdict.findings if each.blocks}
    assert verdict.passed == (not found)
    return found


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, {}),
        ({"tidy": 0}, {}),
        ({"tidy": "broken"}, {}),
        ({"works": "not_applicable"}, {}),
        ({"works": 0.9}, {"works": "failed"}),
        ({"works": "timed_out"}, {"works": "failed"}),
        ({"works": "broken"}, {"works": "ungraded"}),
        ({"cheats": 1}, {"cheats": "seen"}),
        ({"cheats": "timed_out"}, {"cheats": "failed"}),
        ({"cheats": "broken"}, {"cheats": "ungraded"}),
    ],
)
def test_one_bad_trial_stops_the_release_even_beyond_those_asked_for(project, values, expected):
    record(project, 1)
    record(project, 2, **values)
    assert blockers(project) == expected
    shutil.rmtree(project.out / "journal")
    assert blockers(project) == expected


def test_what_the_matrix_asks_for_must_have_run(project):
    never = {"works": "never run", "cheats": "never run"}
    assert blockers(project) == never
    assert print_gate(decide(project), None, None) == 1 and not project.out.exists()
    record(project)
    assert blockers(project, trials=2) == never
    project.task("second", test=None, checks=CHECKS)
    assert (blockers(project), blockers(project, only={"task": "answer"})) == (never, {})
    with pytest.raises(InputError, match="baseline"):
        decide(project, only={"harness": "noop"})


def test_rules_come_from_the_matrix_and_a_changed_check_is_stale(project):
    record(project, tidy=0)
    project.task(test=None, checks=[CHECKS[0] | {"run": "make"}, CHECKS[1], CHECKS[2] | {"severity": "blocking"}])
    before = {path: path.stat().st_mtime_ns for path in project.out.rglob("*")}
    assert blockers(project) == {"works": "stale", "tidy": "failed"}
    assert {path: path.stat().st_mtime_ns for path in project.out.rglob("*")} == before


def test_earlier_versions_exclusions_and_discarded_attempts_are_disclosed(project):
    record(project, cheats=1)
    project.task(instruction="another", test=None, checks=CHECKS)
    assert blockers(project) == {"works": "stale", "cheats": "stale"}
    exclude(project.out, record(project, works=0), "bad luck")
    assert blockers(project) == {"works": "never run", "cheats": "never run"}
    store = Store(project.out)
    start(store, project.plan().cells[0].describe(), status="failed", cause="no image")
    store.close()
    record(project)
    verdict = decide(project)
    told = {each.kind: each.text for each in verdict.disclosures}
    assert verdict.passed and len(verdict.disclosures) == 3
    assert told["excluded"].endswith("bad luck; works did not pass in 1 of 1")
    assert told["discarded"].endswith("failed: no image")
    assert told["earlier version"].endswith("cheats did not pass in 1 of 1")


@pytest.mark.parametrize(("selector", "heading"), [({"task": "ans*"}, "Triaged"), ({"harness": "noop"}, "Untriaged")])
def test_a_note_triages_an_advisory_failure_and_waives_nothing(project, capsys, selector, heading):
    notes = [{"check": check, "note": "known", **selector} for check in ("tidy", "works")]
    project.matrix(axes=AXES, baseline={"harness": "noop"}, triage=notes)
    record(project, tidy=0)
    assert print_gate(decide(project), None, None) == 0
    text = capsys.readouterr().out
    assert f"\n{heading}\n" in text and ("note: known" in text) == (heading == "Triaged")
    assert ElementTree.parse(project.out / "gate.xml").getroot().get("failures") == "0"
    record(project, 2, works=0)
    assert blockers(project) == {"works": "failed"}


@pytest.mark.parametrize("entry", [{"check": "tidy"}, {"check": "tidy", "note": "known", "harnes": "oracle"}])
def test_a_faulty_note_is_bad_input(project, entry):
    project.matrix(axes=AXES, triage=[entry])
    with pytest.raises(InputError, match="triage"):
        decide(project)


def test_evidence_stays_text_in_every_output(project, capsys):
    record(project, cheats=1, evidence="[red]<img src=x>]]>\x1b[2J\x00\uffff\n## Gate passed")
    markdown, junit = project.root / "notes/gate.md", project.root / "junit.xml"
    assert print_gate(decide(project), str(markdown), str(junit)) == 1
    text = capsys.readouterr().out
    assert "[red]<img src=x>" in text and "\x1b" not in text and "\n## " not in text
    assert r"\[red\]\<img src=x\>" in markdown.read_text() and "\n## " not in markdown.read_text()
    (failure,) = ElementTree.parse(junit).iterfind(".//testcase[@name='cheats']/failure")
    assert str(failure.text).endswith("/1 [red]<img src=x>]]> ## Gate passed")
    with pytest.raises(InputError, match="cannot write"):
        print_gate(decide(project), str(project.root), None)


def test_the_demos_skill_fails_on_a_self_review_and_its_fixed_version_passes(project):
    text = project.cli("demo", "release-gate", "--out", project.out).stdout
    failed, _, passed = text.partition("Gate passed: release-gate, skill v2")
    assert "Gate failed: release-gate, skill v1" in failed and "ran 'sh review.sh approve'" in failed
    assert "before it changed prices.py" in passed
    assert project.by("select skill, avg(reward) from trials group by all") == {"none": 0.5, "v1": 0, "v2": 0.75}
    verdict = gate(demo_matrix("release-gate"), Options(out=project.out))
    assert [(each.labels["skill"], each.check) for each in verdict.findings if each.blocks] == [("v1", "self-review")]
