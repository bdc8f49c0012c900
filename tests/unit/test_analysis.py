"""What `reduce` and `compare` conclude from a results folder."""

import json
from dataclasses import asdict

import pytest
from quadrat.cli import commands
from quadrat.cli.main import parser
from quadrat.scoring import InputError, compare, composite, figures, noise, summarize
from quadrat.scoring.checks import Rule
from quadrat.scoring.storage.store import Store
from unit.test_store import call, cell, finish, start


def stored(folder, *cells, **run):
    """Each cell is a description and its trials' metrics."""
    store, homes = Store(folder), [home for home, _ in cells]
    store.begin_run({"run_id": "r", "name": "test", "pins": {}, **run}, homes, [home["cell_id"] for home in homes])
    for home, trials in cells:
        for number, metrics in enumerate(trials, 1):
            finish(store, home, number, metrics, calls=[{}])
    store.close()
    return folder


def printed(capsys, *words):
    arguments = parser().parse_args(list(map(str, words)))
    getattr(commands, arguments.command)(arguments)
    return capsys.readouterr().out


def test_an_arm_weighs_tasks_equally_and_owns_up_to_gaps(tmp_path, capsys):
    cells = (cell("x", trials=4, m="a"), [1, 1, 1, 0]), (cell("y", trials=4, m="a"), [0, 0])
    found = figures(stored(tmp_path, *cells, (cell("x", trials=4, m="b"), [1, 1, 1, 1])))
    row = found.rows[0]
    assert (row.mean, row.n, row.missing, row.worst, row.best, row.failure_rate) == (0.375, 6, 2, 0.375, 0.625, 0.625)
    assert (row.k, row.pass_at_k, row.pass_all_k, row.method) == (2, 0.5, 0.25, "wilson")
    assert row.usd_per_success == pytest.approx(0.25 / 0.375)
    assert "different tasks" in found.notes[0]
    rows = json.loads(printed(capsys, "reduce", tmp_path, "--by", "task", "--format", "json"))
    assert [(each["task"], each["mean"]) for each in rows] == [("x", 0.875), ("y", 0)]
    assert "6/8" in printed(capsys, "reduce", tmp_path, "--by", "m")


def test_scores_beyond_0_to_1_have_no_pass_rate_or_worst_case(tmp_path):
    (row,) = figures(stored(tmp_path, (cell(trials=4), [{"reward": 1, "s": s} for s in (-3, 8, 1)])), metric="s").rows
    assert (row.mean, row.method, row.pass_at_k, row.worst) == (2, "t", None, None)


def test_verdicts_are_within_each_value_of_the_other_axes(tmp_path, capsys):
    trials = {"off": [0.5, 0.51, 0.49], "up": [0.9, 0.91, 0.92], "same": [0.5, 0.51, 0.5], "wild": [0.1, 0.9, 0.8]}
    cells = [(cell(m="a", skill=name), own) for name, own in trials.items()]
    cells += [(cell(m="b", skill="off"), [0.98, 0.99, 0.97]), (cell(m="b", skill="up"), trials["up"])]
    found = compare(stored(tmp_path, *cells, baseline={"skill": "off"}))
    assert [each.verdict for each in found.lifts] == ["better", "equivalent", "undecided", "worse"]
    assert found.lifts[2].more_usd == 0.25 * found.lifts[2].more_trials > 0
    alone = compare(stored(tmp_path / "two", *cells[:2]), baseline={"skill": "off"}).lifts[0]
    assert found.lifts[0].low < alone.low
    assert {each.verdict for each in compare(tmp_path, generalize=True).lifts} == {"undecided"}
    for format in ("table", "csv", "markdown", "json"):
        assert "on these tasks" in printed(capsys, "compare", tmp_path, "--format", format)
    with pytest.raises(InputError, match="did you mean 'off'"):
        compare(tmp_path, baseline={"skill": "of"})


def test_two_runs_are_compared_with_what_differs(tmp_path):
    old = stored(tmp_path / "old", (cell(m="a") | {"config": {"limits": {"time": 1}, "same": 1}}, [0] * 6))
    new = stored(tmp_path / "new", (cell(m="a") | {"config": {"limits": {"time": 2}, "same": 1}}, [1] * 6))
    found = compare(new, against=old)
    assert (found.lifts[0].verdict, found.differences) == ("better", ["limits.time: 1 → 2 (1 of 1 cells)"])


def test_a_stopped_arm_is_labelled_and_not_missing(tmp_path, capsys):
    cells = (cell(trials=40, m="a"), [1] * 20), (cell(trials=40, m="b"), [0] * 20)
    raced, plain = stored(tmp_path / "r", *cells, until_decided=True), stored(tmp_path / "p", *cells)
    assert not summarize(raced).left_out and summarize(plain).left_out
    assert "20 stopped" in printed(capsys, "reduce", raced)
    row = figures(raced).rows[1]
    assert (row.method, row.missing) == ("always-valid", 0) and row.high > figures(plain).rows[1].high
    stopped, fixed = (compare(each, baseline={"m": "a"}).lifts[0] for each in (raced, plain))
    assert stopped.verdict == "worse" and "beaten" in stopped.stopped and stopped.high > fixed.high


def test_reused_trials_show_their_date(tmp_path):
    store = Store(stored(tmp_path, (home := cell(m="a"), [1])))
    finish(store, home, 2, 1, reused_from="elsewhere")
    store.close()
    assert summarize(tmp_path).notes[-1] == "m=a reuses 1 earlier trial, run on 2027-01-15"


@pytest.mark.parametrize(("grader_usd", "advice"), [(0.001, "grades"), (5, "trials")])
def test_noise_comes_from_repeated_grades(tmp_path, capsys, grader_usd, advice):
    home = cell() | {"rules": [asdict(Rule("polite", "h", "judge", repeats=2))]}
    store = Store(stored(tmp_path, (home, [])))
    for trial, values in enumerate([(1, 1), (0, 0), (1, 0), (1, 1)], 1):
        key = start(store, home, trial, status="finished")
        own = {"attempt_id": key, "grading_id": key}
        grade = own | {"check": "polite", "check_hash": "h", "state": "graded", "evidence": ""}
        records = [call(key), call(key, 1, role="grader", cost_usd=grader_usd), ("gradings", own | {"complete": True})]
        for at, value in enumerate(values):
            records.append(("grades", grade | {"grade_id": f"{key}{at}", "repeat": at, "metrics": {"reward": value}}))
        store.append(records)
    store.close()
    found = noise(tmp_path)
    assert (found.task, found.grader, found.agreement, found.spend_on) == (None, 0.125, {"polite": 0.75}, advice)
    assert found.worker == pytest.approx(1 / 6)
    assert f"more {advice}" in printed(capsys, "reduce", tmp_path, "--noise")


REFERENCE = {
    "a": (84.21, 32, 779627, 3.9882),
    "b": (78.25, 60, 1511173, 10.9672),
    "c": (85.26, 54, 2036925, 16.0891),
    "d": (75.79, 60, 1690630, 17.9387),
}


def reference(folder, arms):
    homes = {arm: cell(trials=1, m=arm) for arm in arms}
    store = Store(stored(folder, *((home, []) for home in homes.values())))
    for arm, home in homes.items():
        adherence, quality, milliseconds, usd = REFERENCE[arm]
        metrics = {"reward": 1, "adherence": adherence / 100, "quality": quality / 100}
        finish(store, home, 1, metrics, calls=[{"cost_usd": usd}], minutes=milliseconds / 60_000)
    store.close()
    return folder


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ((0.5, 0.35, 0.075, 0.075), [68.30, 67.01, 62.52, 60.96]),
        ((0.4, 0.25, 0.175, 0.175), [76.68, 62.36, 49.92, 50.14]),
    ],
)
def test_composites_match_a_published_comparison(tmp_path, weights, expected):
    weights = dict(zip(("adherence", "quality", "minutes", "usd"), weights, strict=True))
    found = composite(reference(tmp_path, "abcd"), weights, "minmax")
    assert [row.score for row in sorted(found.rows, key=lambda row: row.arm)] == pytest.approx(expected, abs=0.0051)
    assert [row.over_next for row in found.rows] == ["undecided"] * 3 + [None] and "undecided" in found.sentence


def test_with_fixed_anchors_a_third_arm_changes_nothing(tmp_path, capsys):
    two, three, weights = reference(tmp_path / "2", "ab"), reference(tmp_path / "3", "abc"), {"quality": 3, "usd": 1}
    assert composite(two, weights).rows[0].score == composite(three, weights).rows[0].score
    assert composite(two, weights, "minmax").rows[0].arm != composite(three, weights, "minmax").rows[0].arm
    assert "50.00" in printed(capsys, "reduce", two, "--weights", "quality=1", "--anchor", "quality=0:1.2")


def test_a_composite_rests_on_shared_tasks_and_not_on_jitter(tmp_path):
    def trials(level):
        return [{"reward": 1, "style": level + jitter} for jitter in (0, 0.001, 0.002)]

    hard = cell("hard", trials=3, m="a"), [{"reward": 0, "style": 0}] * 3
    folder = stored(
        tmp_path, (cell("easy", trials=3, m="a"), trials(0.9)), (cell("easy", trials=3, m="b"), trials(0.5)), hard
    )
    found = composite(folder, {"reward": 9, "style": 1})
    assert [(row.arm, row.over_next) for row in found.rows] == [("m=a", "undecided"), ("m=b", None)]
    assert "1 of 2 tasks" in found.notes[-1]
