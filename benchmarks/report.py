"""How long the report of a large run takes to build, and to open in Chromium."""

import contextlib
import math
import random
import resource
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path

from playwright.sync_api import sync_playwright
from quadrat.scoring import transcript
from quadrat.scoring.checks import Rule
from quadrat.scoring.storage.catalog import fingerprint
from quadrat.scoring.storage.store import Store
from quadrat.scoring.tables import TOKENS

from .measure import timed

RULES = [Rule("builds", "h", "run", severity="blocking"), *(Rule(name, "h", "run") for name in ("tests", "style"))]
MODELS = ("small", "large", "medium", "tiny", "huge")
GUIDANCE = ("none", "skills", "docs", "plan-first")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def add_arguments(parser):
    parser.add_argument("--tasks", type=int, default=50, help="each has 20 arms")
    parser.add_argument("--trials", type=int, default=10)


def run(options, scratch):
    simulate(scratch / "results", options.tasks, len(MODELS), len(GUIDANCE), options.trials)
    code = "from quadrat.scoring.report import report; report('results')"
    seconds, page_file = timed([sys.executable, "-c", code], scratch), scratch / "results/report.html"
    size = page_file.stat().st_size / 1e6
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(f"{options.tasks * 20 * options.trials} trials: built in {seconds:.1f} s ({cpu:.1f} s of CPU), {size:.1f} MB")
    with chromium() as browser:
        for _ in range(3):
            page = browser.new_page()
            (session := page.context.new_cdp_session(page)).send("Performance.enable")
            start = time.perf_counter()
            page.goto(page_file.as_uri())
            page.wait_for_selector("body[data-ready]", state="attached")
            seconds = time.perf_counter() - start
            used = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
            print(f"opened, with its charts drawn, in {seconds:.2f} s ({used['ProcessTime']:.2f} s of the page's CPU)")
            page.close()


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=QUIET) as browser:
        yield browser


def simulate(folder: Path, tasks: int, models: int, guidance: int, trials: int, seed: int = 0) -> None:
    """A results folder with three checks, two calls and a 10 KB transcript a trial. Larger models do better."""
    chance, store = random.Random(seed), Store(folder)
    skills = dict(zip(MODELS + GUIDANCE, (-1, 1, 0, -2, 1.3, 0, 0.6, 0.3, -0.4), strict=True))
    arms = [{"model": model, "guidance": each} for model in MODELS[:models] for each in GUIDANCE[:guidance]]
    cells = [cell(f"task-{number + 1:02d}", labels, trials) for number in range(tasks) for labels in arms]
    launch = {"run_id": "run", "name": "Simulated run", "pins": {}, "baseline": arms[0]}
    store.begin_run(launch, cells, [each["cell_id"] for each in cells])
    words = [f"{chance.getrandbits(24):x}" for _ in range(500)]
    ease = {each["task"]: chance.gauss(0, 0.7) for each in cells}
    for each in cells:
        skill, records = sum(skills[label] for label in each["labels"].values()), []
        for number in range(1, trials + 1):
            key, odds = store.new_attempt_id(), math.exp(skill + ease[each["task"]])
            values = [1.0, *(float(chance.random() < odds / (1 + odds)) for _ in RULES[1:])]
            effort = math.exp(skills[each["labels"]["model"]] / 2) * chance.uniform(0.8, 1.2)
            records += trial(key, each, number, values, effort * (1 + GUIDANCE.index(each["labels"]["guidance"]) / 5))
            events = [transcript.Event("assistant", " ".join(chance.choices(words, k=140))) for _ in range(10)]
            (folder / "artifacts" / key).mkdir(parents=True)
            (folder / "artifacts" / key / "transcript.jsonl").write_bytes(transcript.dump(events))
        store.append(records)
    store.close()


def cell(task, labels, trials, rules=RULES):
    columns = {"worker_harness": "builtin", "harness_version": "1", "worker_model": labels["model"]}
    named = {"cell_id": fingerprint([task, labels]), "task": task, "labels": labels, "trials": trials}
    return named | {"rules": [*map(asdict, rules)], "columns": columns, "config": {"worker": labels}, "notes": []}


def trial(key, cell, number, values, effort=1.0, evidence="exit 0"):
    """The records of a graded trial, with a value for each of the cell's checks."""
    own, free = {"attempt_id": key}, {"sandbox_cost_usd": 0.0}
    attempt = {"cell_id": cell["cell_id"], "trial": number, "status": "finished", "minutes": 4 * effort}
    call = own | dict.fromkeys(TOKENS, 100) | {"model": cell["labels"]["model"], "complete": True}
    grade = own | {"grading_id": key, "check_hash": "h", "repeat": 0, "state": "graded", "evidence": evidence}
    return [
        ("attempts", own | attempt | {"sandbox_cost_usd": 0.01, "started_at": 1_800_000_000_000}),
        ("calls", call | {"call_id": f"{key}w", "role": "worker", "cost_usd": 0.5 * effort}),
        ("calls", call | {"call_id": f"{key}g", "role": "grader", "cost_usd": 0.05}),
        *(
            ("grades", grade | {"grade_id": key + rule["id"], "check": rule["id"], "metrics": {"reward": value}})
            for rule, value in zip(cell["rules"], values, strict=True)
        ),
        ("gradings", own | free | {"grading_id": key, "complete": True}),
    ]
