"""Budgets, limits, quotas and crashes on one machine."""

import contextlib
import subprocess
import time

import psutil
import pytest
from project import OFFLINE, QUADRAT, WANTS_42, WRITES_42, containers, until
from quadrat.cluster import reap, status
from quadrat.runner.scripted import Reply, fail, say, shell
from quadrat.scoring import summarize

SONNET, LUNA = "anthropic/claude-sonnet-5-5", "openai/gpt-5.6-luna"
PRICES = {"input": 10, "output": 10, "cache_read": 10, "cache_write": 10}


def solver(chat):
    return say("Done.") if chat.step else shell("echo 42 > answer")


def most_at_once(spans):
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


@pytest.mark.usefixtures("shared_ray")
class TestInOneRay:
    def test_a_budget_is_never_passed_and_nearly_all_of_it_buys_finished_trials(self, project, provider):
        server = provider(lambda chat: say("Done.") if chat.step == 3 else Reply(calls=shell("seq 300").calls, delay=1))
        project.task()
        keys = {"axes": {"model": [SONNET]}, "prices": {SONNET: PRICES}, "params": {"max_tokens": 1000}}
        project.matrix(**keys, trials=400, concurrency=64)
        project.run(trials=1)
        budget = 200 * project.sql("select cost_usd from trials")[0][0]
        for _ in range(2):  # it holds across resumes
            assert "budget" in project.run(budget=budget).stopped
            assert sum(server.totals.values()) * 10 / 1e6 <= budget
        assert project.sql("select sum(cost_usd) from trials")[0][0] >= 0.9 * budget
        assert most_at_once(project.sql("select started_at, ended_at from attempts")) == 64

    def test_a_first_run_that_is_dearer_than_guessed_still_finishes_trials(self, project, provider):
        provider(lambda chat: say("Done.") if chat.step == 30 else Reply("x" * 20_000, shell("true").calls))
        project.task()
        prices = {SONNET: PRICES | {"input": 0, "cache_read": 0, "cache_write": 0}}  # $1.50 a trial; the guess is $0.40
        project.matrix(axes={"model": [SONNET]}, prices=prices, params={"max_tokens": 6000}, trials=16, concurrency=16)
        project.run(budget=6)
        assert project.sql("select count(*) >= 1 from trials") == [(True,)]

    def test_slow_refusals_are_not_the_agents_time(self, project, provider):
        refusals = [Reply("overloaded", status=529, delay=3)] * 3
        provider(lambda chat: refusals.pop() if chat.step and refusals else solver(chat))
        project.task()
        project.matrix(axes={"model": [SONNET]}, limits={"time": "8s"})
        project.run()
        assert (project.sql("select status from trials"), refusals) == ([("finished",)], [])

    def test_sandbox_time_counts_against_the_budget(self, project, monkeypatch):
        project.task(solve=WRITES_42 + "sleep 1")
        project.matrix(sandbox="outside", trials=100)  # a cent a second, with three minutes paid in advance
        assert "budget" in project.run(budget=1.9).stopped
        bill = summarize(project.out).bill
        assert 0.05 < bill.usd["sandboxes"] == bill.total_usd <= 1.9

    def test_a_dear_cell_does_not_block_the_others_round(self, project, provider):
        provider(solver)
        project.task()
        project.matrix(axes={"model": [SONNET, LUNA]}, prices={SONNET: PRICES | {"output": 1000}}, trials=3)
        assert "--budget" in project.run(budget=1).stopped
        assert project.sql("select distinct model from trials") == [(LUNA,)]

    def test_rounds_and_limits(self, project, provider):
        provider(lambda chat: say("Done.") if chat.step else shell("sleep 1"))
        for name in "abc":
            project.task(name)
        project.matrix(axes={"model": [SONNET, LUNA]}, trials=2, concurrency=5, concurrency_of={"anthropic": 2})
        project.run()
        spans = "select a.started_at, a.ended_at from attempts a join trials using (attempt_id)"
        assert (most_at_once(project.sql(spans)), most_at_once(project.sql(f"{spans} where model = '{SONNET}'"))) == (
            5,
            2,
        )
        order = project.sql(f"select trial from trials where model = '{LUNA}' order by started_at, trial")
        assert order == sorted(order)

    def test_a_usage_limit_pauses_only_its_credential(self, project, provider):
        resets, seen = [], []

        def reply(chat):
            seen.append((chat.model, time.time()))
            if chat.model in SONNET and time.time() < (resets or resets.append(time.time() + 15) or resets)[0]:
                headers = {
                    "anthropic-ratelimit-unified-status": "rejected",
                    "anthropic-ratelimit-unified-reset": str(resets[0]),
                }
                return Reply("limit reached", status=429, headers=headers)
            return solver(chat)

        provider(reply)
        project.task()
        project.matrix(axes={"model": [SONNET, LUNA]}, trials=4, concurrency=1)
        assert project.run().missing == 0
        assert project.sql("select count(*), min(reward) from trials") == [(8, 1)]
        during = [model for model, moment in seen if moment < resets[0]]
        assert (during.count(SONNET.partition("/")[2]), len(during) > 1) == (1, True)

    def test_a_rate_limit_narrows_the_calls_in_flight(self, project, provider):
        busy_until, refusals = [], []

        def reply(chat):
            if sum(moment > time.time() for moment in busy_until) >= 3:
                refusals.append(1)
                return fail(429)
            busy_until.append(time.time() + 0.2)
            return Reply("Done.", calls=shell("true").calls if chat.step < 3 else (), delay=0.2)

        server = provider(reply)
        project.task()
        project.matrix(axes={"model": [SONNET]}, trials=24, concurrency=24)
        assert project.run().missing == 0
        assert project.sql("select distinct status from attempts") == [("finished",)]
        assert 0 < len(refusals) < server.calls * 2 / 3  # with back-off alone, about as many as there are calls

    def test_a_cell_that_keeps_failing_is_given_up(self, project):
        project.task()
        project.matrix(
            axes={"harness": {"ok": "oracle", "bad": {"command": "true"}}}, setup="false", trials=30, concurrency=2
        )
        assert project.run().missing == 30
        assert 6 <= project.sql("select count(*) from attempts where status = 'failed'")[0][0] <= 8


def test_after_kill_9_archived_work_is_graded_and_no_sandbox_is_left(project, provider):
    server = provider(lambda chat: say("Done.") if chat.step else shell("echo 42 > answer; touch /run/not-archived"))
    project.task(test=WANTS_42 + "[ ! -e /run/not-archived ] || sleep 1000", toml=OFFLINE)
    project.matrix(axes={"model": [SONNET]}, sandbox="docker", trials=2)
    run = project.start("run", "matrix.yaml", "--out", "out")
    project.wait_for("select count(*) = 2 from attempts where status = 'finished'")
    assert "another run" in project.cli("exclude", "out", "x/1", "--reason", "no", code=2).stderr
    run.kill()
    run.communicate()
    assert status(project.out).state == "died"
    until(lambda: not containers(), 120)
    project.cli("run", "matrix.yaml", "--out", "out")
    assert (project.sql("select reward from trials"), server.calls) == ([(1,), (1,)], 4)


@pytest.mark.parametrize("victim", [None, "server", "launcher at once", "launcher later"])
def test_actors_come_from_the_worker_server_which_is_not_needed_and_does_not_linger(project, victim):
    def servers():
        return [each for each in psutil.Process(run.pid).children() if "m.serve(" in "".join(each.cmdline())]

    def is_gone(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    project.task(solve=WRITES_42 + "sleep 2")
    project.matrix()
    run = project.start("run", "matrix.yaml", "--out", "out")
    until(servers)
    started = (server,) = servers()
    if victim in (None, "launcher later"):
        until(lambda: any(each.name() == "sleep" for each in server.children(recursive=True)))
        started += server.children(recursive=True)
    if victim:
        (server if victim == "server" else run).kill()
    run.communicate()
    until(lambda: all(map(is_gone, started)), 20)
    if victim in (None, "server"):
        assert project.sql("select status, reward from trials") == [("finished", 1)]


def test_actors_get_more_open_files_than_a_shell_starts_with(project):
    project.task(test="#!/bin/bash\necho $(($(ulimit -Sn) > 1024)) > /logs/verifier/reward.txt")
    project.matrix()
    subprocess.run(["bash", "-c", f"ulimit -Sn 1024; {QUADRAT} run . --out out"], cwd=project.root, check=True)
    assert project.sql("select reward from trials") == [(1,)]


def test_reap_ends_only_orphans(project):
    project.task(solve="#!/bin/bash\nsleep 1000", toml=OFFLINE)
    project.matrix(sandbox="docker")
    run = project.start("run", "matrix.yaml", "--out", "out")
    until(lambda: containers("--filter", "label=quadrat.run", "--filter", "status=running"))
    labels = "{{range $k, $v := .Config.Labels}}--label={{$k}}={{$v}} {{end}}"
    own = subprocess.check_output(["docker", "inspect", "-f", labels, *containers()], text=True).split()
    unstarted, foreign = (
        subprocess.check_output(["docker", "create", *flags, "quadrat-test/bare"], text=True)[:12]
        for flags in (own, [*own, "--label=quadrat.machine=another", "--label=quadrat.results=another"])
    )
    assert (reap(project.out)["docker"], len(containers())) == (0, 3)
    run.kill()
    run.communicate()
    assert "docker: ended" in project.cli("reap").stdout
    until(lambda: containers() == [foreign], 20)
    assert unstarted != foreign
    subprocess.run(["docker", "rm", foreign], check=True)


def test_a_killed_docker_engine_costs_no_trial(project, monkeypatch):
    """On an engine of its own, inside a test bed of its own."""
    project.task(solve=WRITES_42 + "sleep 1", toml=OFFLINE)
    project.matrix(sandbox="docker", trials=12, concurrency=3)
    bed = subprocess.Popen(
        [
            f"{__file__.rpartition('/tests/')[0]}/scripts/test-bed",
            "sh",
            "-c",
            "quadrat run matrix.yaml --out out; exit $?",
        ],
        cwd=project.root,
    )
    project.wait_for("select count(*) > 1 from trials")
    (engine,) = (each for each in psutil.Process(bed.pid).children(recursive=True) if each.name() == "dockerd")
    command, holder = engine.cmdline(), str(engine.ppid())
    engine.kill()
    time.sleep(3)
    again = subprocess.Popen(["nsenter", "-t", holder, "--net", "--mount", *command], stderr=subprocess.DEVNULL)
    try:
        assert bed.wait(120) == 0
    finally:
        again.terminate()
        again.wait()
    assert project.sql("select count(*), min(reward) from trials") == [(12, 1)]
    assert project.sql("select count(*) > 0 from attempts where status = 'failed'") == [(True,)]
