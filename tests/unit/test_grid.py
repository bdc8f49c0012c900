"""What `reduce` and `show` print."""

import csv
import io
import json
import sys

import pytest
from quadrat.cli.grid import print_reduction
from quadrat.cli.text import count, duration, figure, plain
from quadrat.cli.trial import print_trial
from quadrat.scoring import Event, reduce, transcript
from quadrat.scoring.storage.store import Store
from quadrat.scoring.wording import usd
from unit.test_store import begin, cell, finish, start

HOSTILE = "=1+1 [red]a|b <img src=x> :smile:\x1b]0;title\x07\x1b[2J\n# c"
CELLS = [
    cell(task, harness="claude-code", model=model, guidance=guidance)
    for task in ("parse-durations", "merge-overlapping-intervals")
    for model in ("anthropic/claude-sonnet-5-5", "anthropic/claude-haiku-5-5")
    for guidance in ("none", "run-the-tests-first")
]


@pytest.fixture
def folder(tmp_path):
    store = begin(Store(tmp_path), *CELLS)
    finish(store, CELLS[0], 1, 1, calls=[{}])
    finish(store, CELLS[0], 2, 0.5, calls=[{}], status="limit", limit_hit="turns")
    finish(store, CELLS[1], 1, 0, calls=[{"cost_usd": None}])
    start(store, CELLS[1], 2, status="failed", cause="no image")
    store.close()
    return tmp_path


@pytest.fixture
def hostile(tmp_path):
    cells = cell(model=HOSTILE), cell(model="x" * 300)
    store = begin(Store(tmp_path), *cells)
    key = finish(store, cells[0], 1, -1, evidence=HOSTILE)
    start(store, cells[1], 1, status="failed", cause=HOSTILE)
    events = [Event("assistant", HOSTILE), Event("tool_result", "line\n" * 100 + "the end")]
    store.add_to_file(key, "transcript.jsonl", transcript.dump(events), last=True)
    store.close()
    return tmp_path


def terminal(monkeypatch, width):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "xterm")


def figures(text, home):
    line = next(line for line in text.splitlines() if line.startswith(home["cell_id"][:6]))
    return " ".join(line.split())


@pytest.mark.parametrize("width", [None, 80, 120])
def test_the_grid_keeps_its_figures_whole_at_any_width(folder, capsys, monkeypatch, width):
    if width:
        terminal(monkeypatch, width)
    print_reduction(folder)
    text = plain(capsys.readouterr().out)
    assert figures(text, CELLS[0]).endswith("0.75 (0.50–1) * 2 1.50 400 $0.25")
    assert figures(text, CELLS[1]).endswith("0 (0–0) 1/2 1.50 400 ?")
    assert figures(text, CELLS[2]).endswith("- 0/2 - - -")
    assert "turns (1 trial)" in text and "Spent at least $0.50" in text
    assert f"failed: no image ({CELLS[1]['cell_id'][:6]}/2)" in text
    grid = text.partition("reward is mean")[0]
    assert all(name in grid for home in CELLS for name in (home["task"], *home["labels"].values()))
    assert max(map(len, grid.splitlines())) <= (width or 200)


def test_json_and_csv_are_the_rows_of_cells_with_the_rest_on_stderr(folder, capsys):
    rows = reduce(folder).to_pylist()
    print_reduction(folder, "json")
    out, err = capsys.readouterr()
    assert json.loads(out) == rows and "no image" in err
    print_reduction(folder, "csv")
    out, err = capsys.readouterr()
    assert list(csv.DictReader(io.StringIO(out))) == [{k: str(v) for k, v in row.items()} for row in rows]
    assert "no image" in err


def test_what_a_thousand_cells_left_out_is_one_short_line_in_a_terminal(tmp_path, capsys, monkeypatch):
    begin(Store(tmp_path), *(cell(f"task-{number}", trials=3) for number in range(1000))).close()
    print_reduction(tmp_path, "csv")
    assert capsys.readouterr().err.count("/1-3") == 1000
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    print_reduction(tmp_path, "csv")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Left out, 3,000 trials: not run yet") and line.endswith("and 994 more cells)")


def test_user_text_stays_text(hostile, capsys):
    def printed(format):
        print_reduction(hostile, format)
        out, err = capsys.readouterr()
        assert "\x1b" not in out + err and "\n# c" not in out + err
        return out

    table = printed("table")
    assert "[red]a|b <img src=x> :smile: # c" in table and "x" * 300 in table
    (row,) = csv.DictReader(io.StringIO(printed("csv")))
    assert row["model"].startswith("'=1+1") and row["mean"] == "-1.0"
    assert r"\[red\]a\|b \<img src=x\>" in printed("markdown")
    assert json.loads(printed("json"))[0]["model"] == HOSTILE


@pytest.mark.parametrize("full", [False, True])
def test_a_trial_shows_evidence_and_cuts_long_output_unless_asked(hostile, capsys, full):
    print_trial(hostile, f"{cell(model=HOSTILE)['cell_id'][:6]}/1", full)
    text = capsys.readouterr().out
    assert "reward  -1  =1+1 [red]" in text and "| # c" in text and "transcript.jsonl" in text
    assert "\x1b" not in text and "title" not in text
    assert ("the end" in text, "more characters" in text) == (full, not full)


def test_rounding_never_makes_a_number_look_like_nothing_or_a_full_score():
    assert [usd(x) for x in (None, 0, 1e-7, 0.004, 1234.5)] == ["?", "$0.00", "<$0.0001", "$0.0040", "$1,234.50"]
    assert [figure(x) for x in (1, 0.999, 0.001, 2 / 3, -0.0)] == ["1", "0.999", "1.0e-03", "0.67", "0"]
    assert [count(x) for x in (None, 0, 999, 999.6, 12_345, 999_999)] == ["?", "0", "999", "1k", "12.3k", "1M"]
    assert [duration(x) for x in (0.34, 59.6, 3725)] == ["0.3s", "1m 00s", "1h 02m"]


@pytest.mark.parametrize(
    ("proof", "has_badge"),
    [
        ({"gold": True, "checks": ["h", "more"]}, True),
        ({"gold": True, "checks": ["old"]}, False),
        ({"gold": True, "checks": ["h"], "starts": ["other files"]}, False),
        ({"gold": False, "checks": ["h"]}, False),
        ("damaged", False),
    ],
)
def test_gold_is_a_badge_while_the_checks_are_those_that_it_passed(folder, capsys, proof, has_badge):
    (folder / "proof.json").write_text(json.dumps({"tasks": {"parse-durations": proof}}))
    print_reduction(folder)
    text = capsys.readouterr().out
    assert ("parse-durations ✓" in figures(text, CELLS[0]), "gold solution" in text) == (has_badge, has_badge)
    assert "✓" not in figures(text, CELLS[-1])


def test_a_trial_shows_titles_uptake_sub_agents_and_what_each_call_does(tmp_path, capsys):
    home = cell()
    home["rules"][0]["title"] = "It works"
    store, parts = begin(Store(tmp_path), home), ["skill:a", "skill:b"]
    key = finish(store, home, 1, 1, treatments=parts, treatments_offered=parts[:1], treatments_used=parts[:1])
    events = [Event("tool_call", tool="Bash", kind="shell", target="ls\n[user]", agent="sub-1")]
    store.add_to_file(key, "transcript.jsonl", transcript.dump(events), last=True)
    store.close()
    print_trial(tmp_path, key)
    assert {
        "reward (It works)  1  seen",
        "skill:a  reached the model, used",
        "skill:b  not seen to reach the model, not used",
        "sub-1  1 tool call",
        "[sub-1: tool call Bash (shell: ls [user])]",
    } <= {line.strip() for line in capsys.readouterr().out.splitlines()}
