"""Runs on a real Ray cluster of three workers, with results on an S3-compatible server.

The long form of the chaos run: scripts/test-bed pytest tests/test_cluster.py -k chaos --chaos-trials 500
"""

import contextlib
import random
import subprocess
import time

import psutil
import pytest
from nodes import Cluster
from prefetch import VERSIONS
from project import OFFLINE, WRITES_42, Project, containers, until
from quadrat.runner.scripted import Reply, fail, say, shell
from quadrat.scoring import Results, summarize
from s3 import s3, s3_server  # noqa: F401

PRICES = {"input": 1, "output": 5, "cache_read": 0.1, "cache_write": 1.25}
SONNET = "anthropic/claude-sonnet-5-5"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with contextlib.closing(Cluster(hidden=tmp_path_factory.getbasetemp())) as cluster:
        yield cluster


def test_tasks_skills_and_toolboxes_reach_the_nodes(project, cluster, provider, s3):  # noqa: F811
    provider(
        lambda chat: say("Done.") if chat.step else shell("cat given ~/.claude/skills/two/digit > answer; sleep 2")
    )
    dockerfile = {
        "environment/Dockerfile": "FROM quadrat-test/python\nWORKDIR /w\nCOPY given .",
        "environment/given": "4",
    }
    project.task(files=dockerfile, toml=OFFLINE + "cpus = 1")
    project.write("two/SKILL.md", "---\nname: two\ndescription: Has a digit.\n---\n")
    project.write("two/digit", "2\n")
    project.matrix(
        axes={"harness": [f"claude-code@{VERSIONS['claude-code']}"]},
        model=SONNET,
        skills="two",
        sandbox="docker",
        trials=6,
    )
    project.cli("run", "matrix.yaml", "--address", cluster.address, "--out", s3)
    results = Results(s3)
    assert [trial["reward"] for trial in results.rows("trials")] == [1] * 6
    spans = [(row["started_at"], row["ended_at"]) for row in results.rows("attempts")]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) in (2, 3)  # one CPU each
    furnished = [folder for folder in cluster.folders if list(folder.glob(".cache/quadrat/toolboxes/claude*/package"))]
    assert len(furnished) >= 2
    assert not subprocess.run(
        ["grep", "-rlD", "skip", "sk-dummy", cluster.root / "ray"], capture_output=True, check=False
    ).stdout
    assert "6 of 6 trials finished" in project.cli("status", s3).stdout
    until(lambda: not cluster.actors() and not containers())


def test_an_address_that_does_not_answer(project):
    project.task()
    project.matrix()
    assert "cannot join" in project.cli("run", "matrix.yaml", "--address", "127.0.0.1:9", code=2).stderr


@pytest.mark.timeout(3600)
def test_chaos(project: Project, cluster, provider, s3, request):  # noqa: F811
    trials, dice, faults = request.config.getoption("--chaos-trials"), random.Random(1), random.Random(2)
    errors = fail(429, retry_after=0.2), fail(529), fail(500), Reply("half a rep", cut=True)

    def reply(chat):
        if faults.random() < 0.1:
            return faults.choice(errors)
        return say("Done.") if chat.step == 2 else shell("sleep 0.5; echo 42 > answer")

    server = provider(reply)
    for name in "ab":
        project.task(name, solve=WRITES_42, toml=OFFLINE)
    project.matrix(
        axes={"model": [SONNET]}, prices={SONNET: PRICES}, sandbox="docker", trials=trials // 2, concurrency=12
    )

    def launch():
        return project.start("run", "matrix.yaml", "--address", cluster.address, "--out", s3, stdout=subprocess.DEVNULL)

    launcher, blows, struck = launch(), [], []
    while launcher.poll() is None:
        calls, deadline = server.calls + dice.randint(10, 25) + trials // 8, time.monotonic() + 120
        while server.calls < calls and launcher.poll() is None:
            assert time.monotonic() < deadline, "the run is stuck"
            time.sleep(0.05)
        if launcher.poll() is not None:
            break
        blows = blows or dice.sample(["actor", "node", "launcher"], 3)
        struck.append(blows.pop())
        if struck[-1] == "actor" and (actors := cluster.actors()):
            with contextlib.suppress(psutil.NoSuchProcess):
                dice.choice(actors).kill()
        elif struck[-1] == "node":
            cluster.kill(dice.choice(cluster.workers))
            cluster.add_worker()
        elif struck[-1] == "launcher":
            launcher.kill()
            launcher.communicate()
            launcher = launch()
    assert launcher.wait() == 0, launcher.stderr.read()
    results, bill = Results(s3), summarize(s3).bill
    kept = results.rows("trials")
    assert len(kept) == len({(row["cell_id"], row["trial"]) for row in kept}) == trials
    assert {row["reward"] for row in kept} == {1}
    assert set(struck) == {"actor", "node", "launcher"}
    until(lambda: not containers(), 10)
    served = sum(server.totals[f"{kind}_tokens"] * price for kind, price in PRICES.items()) / 1e6
    print(f"{len(struck)} kills, served {served}, billed {bill.total_usd}, unsettled {bill.unsettled_usd}")
    assert -1e-9 <= served - bill.total_usd <= bill.unsettled_usd
