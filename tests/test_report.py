"""The report, opened from a file in real Chromium."""

import base64
import contextlib
import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from quadrat.scoring import InputError
from quadrat.scoring.report import detail, report
from quadrat.scoring.storage.store import Store
from quadrat.scoring.transcript import Event, dump

sys.path.append(str(ROOT := Path(__file__).parents[1]))
from benchmarks.report import cell, chromium, simulate, trial

MARKUP = '</script><img src="nothing.png" onerror="window.ran=1"><a href="nothing.html">x</a><!--'
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
GOOD, BAD = [[1, 1, 1]] * 7 + [[1, 1, 0]], [[1, 0, 0]] * 7 + [[0, 0, 0]]


def write(folder, arms, baseline="base", text="Done."):
    """`arms` gives each model's effort, and the values of the three checks in each of its trials."""
    cells = {model: cell("task", {"model": model}, 8) for model in arms}
    for each in cells.values():
        each["config"] |= {"effort": arms[each["labels"]["model"]][0], "env": {"TOKEN": f"dummy-secret-{folder.name}"}}
    store = Store(folder)
    run = {"run_id": "run", "name": text, "pins": {}, "baseline": baseline and {"model": baseline}}
    store.begin_run(run, list(cells.values()), [each["cell_id"] for each in cells.values()])
    for model, (effort, trials) in arms.items():
        for number, values in enumerate(trials, 1):
            key = store.new_attempt_id()
            store.add_to_file(key, "transcript.jsonl", dump([Event("assistant", text)]), last=True)
            store.add_to_file(key, "grading/g/page.png", PIXEL, last=True)
            store.append(trial(key, cells[model], number, values, effort, evidence=text))
    store.close()
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    arms = {"base": (1, BAD), "good": (2, GOOD), "dear": (3, BAD), "idle": (1, [])}
    return write(tmp_path_factory.mktemp("results"), arms)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a report. The test fails if the page logs an error, such as a refused request, or requests anything."""
    problems = []
    with contextlib.ExitStack() as pages:

        def visit(path, **options):
            page, url = pages.enter_context(browser.new_page(**options)), Path(path).as_uri()
            page.on("request", lambda each: each.url == url or problems.append(each.url))
            page.on("console", lambda message: message.type == "error" and problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(error.message))
            page.goto(url)
            page.wait_for_selector("body[data-ready]", state="attached")
            return page

        yield visit
    assert problems == []


def test_it_leads_with_verdicts_and_shows_every_part(folder, visit):
    page = visit(report(folder))
    expect(page.locator("main section").first.locator(".lead")).to_contain_text("good does better than base")
    expect(page.locator("#verdicts li").first).to_contain_text(re.compile(r"better\s*good scores 0\.96 against 0\.29"))
    rows = page.locator("#heatmap tbody tr")
    expect(rows.nth(1).locator("td")).to_have_text(["0.96", "1.00", "0.88", "1.00"])
    expect(rows.nth(3).locator("td")).to_have_text(["–"] * 4)
    rows.nth(1).locator("button").first.hover()
    expect(page.locator("#tip")).to_contain_text("min 0.67, max 1.00, n 8")
    expect(page.locator("#grid td").nth(1)).to_have_text("0.968.0 min · $1.00")
    expect(page.locator("#lift .errorbar path")).to_have_count(2)
    assert page.evaluate("() => document.getElementById('cost').data.map(trace => trace.x)") == [[1.5], [0.5, 1]]
    expect(page.locator("#spend tr")).to_contain_text(["$24.00", "$1.20", "$0.24", "$25.44"])
    expect(page.locator("#gate li")).to_contain_text(
        ["builds failed in task · dear", "builds never run in task · idle"]
    )
    expect(page.locator("#left-out")).to_contain_text("8 trials: not run yet")
    assert str(folder) not in page.content()


def test_the_keyboard_reaches_a_trial_and_comes_back(folder, visit):
    page = visit(report(folder))
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator("#heatmap :focus").count():
            break
    for key in ("ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#tip")).to_contain_text("task · good\nbuilds")
    page.keyboard.press("Enter")
    expect(page.locator("#cell-name")).to_have_text("task · good")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog .event pre")).to_have_text("Done.")
    expect(page.locator("dialog td.text").first).to_be_visible()
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 1)
    page.get_by_text("Configuration", exact=True).press("Enter")
    expect(page.locator("dialog pre").last).to_contain_text(re.compile(r'"effort": 2,.*"TOKEN": "\(hidden\)"', re.S))
    page.keyboard.press("Escape")
    expect(page.locator("#heatmap :focus")).to_have_attribute("aria-label", re.compile("good\nbuilds"))


def test_markup_stays_text_everywhere(tmp_path, visit):
    write(tmp_path, {"base": (1, BAD), MARKUP: (2, GOOD)}, text=MARKUP)
    page = visit(report(tmp_path))
    page.locator("#grid button").last.click()
    page.locator("dialog summary").first.click()
    for place in ("h1", "#verdicts li b", "#cell-name", "dialog .event pre", "dialog td.text", "#lift .ytick text"):
        expect(page.locator(place).first).to_contain_text(MARKUP[:18])
    expect(page.locator("dialog .event pre")).to_have_text(MARKUP)
    assert page.locator("img:not([src^='data:']), a:not([href^='#'])").count() == 0
    assert page.evaluate("() => window.ran") is None


def test_it_follows_the_system_s_theme_and_the_switch(folder, visit):
    page = visit(report(folder), color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 25)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    expect(page.locator("#lift .ytick text").first).to_have_css("fill", "rgb(25, 30, 39)")


def test_another_run_gives_changes_and_weights_give_a_composite(folder, tmp_path, visit):
    write(tmp_path, {"base": (1, BAD), "good": (5, BAD)})
    page = visit(report(folder, against=tmp_path, weights={"style": 1}, out=tmp_path / "both.html"))
    expect(page.locator("#heatmap td:nth-child(2)")).to_have_text(["0.29±0 pt", "0.96+67 pt", "0.29", "–"])
    expect(page.locator("#against")).to_contain_text(re.compile("env.TOKEN: changed.*effort: 5 → 2", re.S))
    assert "dummy-secret" not in page.content() and str(tmp_path) not in page.content()
    expect(page.locator("#arms h3:text('Composite') ~ div tr").nth(1)).to_contain_text(re.compile(r"good\s*87\.5"))


def test_a_large_run_is_paged_and_says_what_it_does_not_hold(tmp_path, visit, monkeypatch):
    simulate(tmp_path, tasks=3, models=5, guidance=4, trials=2)
    monkeypatch.setattr(detail, "TRANSCRIPT_BYTES", 610_000)  # one for each cell
    page = visit(report(tmp_path))
    expect(page.locator("footer")).to_contain_text("60 of 120 transcripts")
    page.locator("#heatmap").get_by_text("Next").click()
    expect(page.locator("#heatmap [role=status]")).to_have_text("21–40 of 60")
    page.locator("#heatmap input").fill("task-03 huge docs")
    page.locator("#heatmap td:nth-child(2) button").click()
    for number in (1, 2):
        page.get_by_text(f"Trial {number} ·").click()
    expect(page.locator("dialog .event")).to_have_count(10)
    expect(page.get_by_text("did not fit in this file")).to_have_count(1)


@pytest.mark.parametrize(("trials", "baseline"), [([], "base"), (GOOD[:1], "base"), (GOOD[:1], None)])
def test_too_little_data_gives_a_page_and_no_verdict(tmp_path, visit, trials, baseline):
    page = visit(report(write(tmp_path, {"base": (1, BAD[: len(trials)]), "other": (1, trials)}, baseline)))
    expect(page.locator("#heatmap tbody tr")).to_have_count(2)
    expect(page.locator(".better, .worse, .equivalent")).to_have_count(0)


def test_a_long_transcript_keeps_its_start_and_end():
    shown = detail._events([Event("user", f"{number} " + "x" * 9000) for number in range(100)])
    (gap,) = (heading for kind, heading, _ in shown if kind == "gap")
    assert gap == f"{101 - len(shown)} events left out"
    assert (shown[0][2][:2], shown[-1][2][:3]) == ("0 ", "99 ")
    assert sum(len(text) for *_, text in shown) <= detail.TRANSCRIPT_CHARS


def test_the_conclusions_in_the_docs_are_shown_and_lead_to_their_cells(tmp_path, visit):
    simulate(tmp_path, tasks=1, models=2, guidance=2, trials=2)
    example = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/report.md").read_text(), re.DOTALL)[0]
    (tmp_path / "conclusions.yaml").write_text(example)
    page = visit(report(tmp_path, conclusions=tmp_path / "conclusions.yaml"))
    expect(page.locator(".lead")).to_have_text("Use the large model; skills add little.")
    page.locator("#verdicts ol button").first.click()
    expect(page.locator("#cell-name")).to_have_text("task-01 · large · none")


@pytest.mark.parametrize(
    ("citation", "problem"),
    [
        ("cells: [{model: best}]", "which the run lacks"),
        ("cells: [zzz]", "which the run lacks"),
        ("cells: [{model: idle}]", "has no scores"),
        ("metrics: [styl]", "the metric 'styl', which the run lacks"),
        ("cell: [x]", "findings.0.cell"),
    ],
)
def test_a_finding_that_cites_what_is_not_there_fails_the_build(folder, tmp_path, citation, problem):
    (tmp_path / "c.yaml").write_text(f"findings: [{{text: It wins., {citation}}}]")
    with pytest.raises(InputError, match=problem):
        report(folder, conclusions=tmp_path / "c.yaml", out=tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()
