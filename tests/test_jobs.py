"""Detached runs: as jobs on a real Ray cluster whose nodes cannot see the project, and in the background here."""

import contextlib
import json
import os
import shlex
import subprocess
import tarfile
import urllib.request
from io import BytesIO
from pathlib import Path

import psutil
import pytest
from nodes import Cluster, free_port
from project import WRITES_42, until
from quadrat.cluster import logs, status, stop
from quadrat.cluster.detached.bundle import pack
from quadrat.runner import Options, plan
from quadrat.runner.scripted import say, shell
from quadrat.scoring import Results
from s3 import SECRET, s3, s3_server  # noqa: F401

SONNET = "anthropic/claude-sonnet-5-5"
NAP = "sleep 271.828"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with contextlib.closing(Cluster(hidden=tmp_path_factory.getbasetemp(), workers=1, dashboard=True)) as cluster:
        yield cluster


def naps():
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == NAP.split()]


def quick_and_slow(project):
    project.task("quick")
    project.task("slow", solve=f"{WRITES_42}{NAP}\n")
    project.matrix()


def offered(done):
    """The commands that `run --detach` prints, by name."""
    commands = [shlex.split(line)[1:] for line in done.stdout.splitlines() if line.startswith("  quadrat ")]
    return {words[0]: words for words in commands}


def test_a_job_gets_files_and_keys_and_is_stopped_and_resumed_through_its_results(project, cluster, provider, s3):  # noqa: F811
    is_slow = True

    def script(chat):
        nap = f"; test -e slow && {NAP}" * is_slow
        return say("Done.") if chat.step else shell(f"./given/link > answer{nap}")

    provider(script)
    key = os.environ["ANTHROPIC_API_KEY"]
    project.task("quick")
    project.task("slow", files={"workspace/slow": "yes"})
    project.write("given/tool", "#!/bin/sh\necho 42\n").chmod(0o755)
    (project.root / "given/link").symlink_to("tool")
    project.write(".gitignore", "given\n")
    project.write("rules.md", "Be brief.")
    settings = {"model": SONNET, "files": ["../given"], "instructions": "../rules.md", "sandbox": "local"}
    project.write("evals/matrix.yaml", {"tasks": "../tasks/*", "axes": {"harness": ["builtin"]}} | settings)
    project.write("evals/.env", f"ANTHROPIC_API_KEY={os.environ.pop('ANTHROPIC_API_KEY')}\n")
    run = "run", "evals/matrix.yaml", "--detach", "--out", s3, "--address"

    commands = offered(project.cli(*run, cluster.dashboard))
    assert commands["stop"] == ["stop", s3]
    until(lambda: naps() and status(s3).trials == 1)
    assert "running, 1 of 2 trials finished" in project.cli(*commands["status"]).stdout
    follower = project.start(*commands["logs"])
    assert "Stopped" in project.cli(*commands["stop"]).stdout
    assert not naps()
    assert "it was interrupted" in follower.communicate(timeout=30)[0]
    first = Results(s3).rows("trials", ["attempt_id"])

    is_slow = False
    project.cli(*run, cluster.address)
    assert list(logs(s3, follow=True))[-1].endswith("exit code 0")
    trials = Results(s3).rows("trials")
    assert [trial["reward"] for trial in trials] == [1, 1]
    assert first[0]["attempt_id"] in {trial["attempt_id"] for trial in trials}
    project.path = project.root / "evals/matrix.yaml"
    assert {trial["cell_id"] for trial in trials} == {cell.id for cell in project.plan().cells}

    token = {"Authorization": f"Bearer {cluster.env['RAY_AUTH_TOKEN']}"}
    with urllib.request.urlopen(urllib.request.Request(f"{cluster.dashboard}/api/jobs/", headers=token)) as reply:
        shown = json.dumps(json.load(reply))
    assert s3 in shown and key not in shown and SECRET not in shown

    def holding(text):
        return subprocess.run(["grep", "-rlFD", "skip", text, cluster.root], capture_output=True, check=False).stdout

    assert holding(s3) and not holding(key) and not holding(SECRET)


def test_results_on_the_head_are_reached_through_the_dashboard(project, cluster):
    quick_and_slow(project)
    commands = offered(project.cli("run", ".", "--detach", "--address", cluster.dashboard, "--out", project.out))
    until(lambda: naps() and status(project.out, cluster.dashboard).trials == 1)
    assert not project.out.exists()
    project.cli(*commands["stop"])
    assert not naps()
    assert "not running, 1 of 2 trials finished" in project.cli(*commands["status"]).stdout
    assert "ended with exit code 3" in project.cli(*commands["logs"]).stdout


def test_the_jobs_refusal_is_the_commands(project, cluster):
    project.task()
    project.matrix(axes={"harness": ["builtin"]}, model=SONNET)
    run = "run", ".", "--detach", "--address", cluster.dashboard, "--out", project.out
    assert "error: nothing was run:\n- ANTHROPIC_API_KEY is not set" in project.cli(*run, code=2).stderr
    os.environ["RAY_AUTH_TOKEN"] = "another"  # the fixture puts it back
    assert "set RAY_AUTH_TOKEN" in project.cli(*run, code=2).stderr


def test_what_cannot_travel_is_refused_before_the_cluster_is_asked(project):
    def refusal(out="/results"):
        address = f"http://127.0.0.1:{free_port()}"
        return project.cli("run", ".", "--detach", "--address", address, "--out", out, code=2).stderr

    project.task(checks=[{"id": "own", "python": "../../lib/own.py:check"}])
    project.write("lib/own.py", "import helper\ndef check(trial): return True\n")
    project.write("lib/helper.py", "")
    project.matrix()
    assert "no Ray dashboard answers" in refusal()
    assert "must outlive the job" in refusal("results")
    assert "must not hold a key" in refusal("s3://key:secret@bucket/folder")
    project.write("tasks/answer/workspace/.env", "A=b")
    assert "workspace/.env never leaves this machine" in refusal()
    project.matrix(tasks=[str(project.root / "tasks")])
    assert "write it relative" in refusal()


@pytest.mark.parametrize("name", ["demo/release-gate", "demo/web-app", "surfaces"])
def test_the_bundled_matrices_can_travel(name, tmp_path):
    assert pack(plan(Path(__file__).parents[1] / "configs" / name, Options(out=tmp_path, sandbox="local")))


def test_only_what_the_matrix_names_goes_along(project):
    project.task()
    project.write("elsewhere/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\n")
    (project.root / "skills").mkdir()
    (project.root / "skills/tidy").symlink_to(project.root / "elsewhere/tidy")
    for name in (".env", "notes", "tasks/answer/.env", "skills/.env", "skills/old/runs/a", "skills/old/journal/a"):
        project.write(name, "A=b")
    project.matrix(axes={"harness": ["builtin"]}, model=SONNET, skills="skills", env={"FILE": "notes"})
    with tarfile.open(fileobj=BytesIO(pack(project.plan()))) as archive:
        files = {os.path.relpath(f"/{each.name}", project.root) for each in archive if not each.isdir()}
    task = {f"tasks/answer/{name}" for name in ("instruction.md", "solution/solve.sh", "tests/test.sh")}
    assert files == {"matrix.yaml", "skills/tidy/SKILL.md", *task}


@pytest.mark.parametrize("is_detached", [True, False])
def test_a_run_on_this_machine_is_stopped_through_its_folder(project, is_detached):
    quick_and_slow(project)
    command = project.start("run", ".", "--out", "out", *["--detach"] * is_detached)
    try:
        if is_detached:
            assert f"quadrat stop {project.out}" in command.communicate(timeout=60)[0]
            assert status(project.out).state == "running"
        until(lambda: naps() and status(project.out).trials == 1)
    finally:
        assert stop(project.out)
    assert not naps() and not stop(project.out)
    assert (status(project.out).state, status(project.out).stopped) == ("ended", "it was interrupted")
    if is_detached:
        assert "1 trial missing" in project.cli("logs", "out", "--follow").stdout
    else:
        assert command.wait(30) == 3
