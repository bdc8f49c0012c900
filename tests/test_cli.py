"""The command line, as whole processes with their own Ray."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from project import WRITES_42, containers, until

REPO = Path(__file__).parent.parent


def test_a_newcomers_first_steps(project):
    project.cli("init", "new")
    assert "already there" in project.cli("init", "new", code=2).stderr
    assert "0 reused" in project.cli("plan", "new/matrix.yaml").stdout
    assert not (project.root / "new/results").exists()
    project.cli("prepare", "new/matrix.yaml")
    assert "done" in project.cli("run", "new/matrix.yaml", "--out", "out").stderr
    cells = json.loads(project.cli("reduce", "out", "--format", "json").stdout)
    assert {cell["harness"]: cell["mean"] for cell in cells if cell["metric"] == "reward"} == {"oracle": 1, "noop": 0}
    assert "slugify" in project.cli("show", "out", cells[0]["cell_id"][:6] + "/1").stdout
    assert " 0 to run" in project.cli("plan", "new/matrix.yaml", "--out", "out").stdout
    assert "Docker Engine" in project.cli("doctor").stdout


def test_what_is_missing_is_listed_by_plan_and_refused_by_run(project):
    project.task(toml='[environment]\nnetwork_mode = "public"')
    project.matrix(axes={"model": ["anthropic/claude-sonnet-5-5"]})
    for command, code in (("plan", 0), ("run", 2)):
        done = project.cli(command, "matrix.yaml", code=code)
        assert "ANTHROPIC_API_KEY is not set" in done.stdout + done.stderr
        assert "it needs a network" in done.stdout + done.stderr
    assert not (project.root / "results").exists()
    project.write(".env", "ANTHROPIC_API_KEY=dummy\n")
    assert "ANTHROPIC_API_KEY" not in project.cli("plan", "matrix.yaml").stdout


def test_the_default_sandbox_is_chosen_once(project, monkeypatch):
    project.task()
    project.matrix(sandbox={})
    assert project.plan().cells[0].backend == "docker"
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{project.root}/nothing.sock")
        project.cli("run", "matrix.yaml", "--out", "out")
    project.cli("run", "matrix.yaml", "--out", "out", "--sandbox", "docker")
    project.cli("run", "matrix.yaml", "--out", "out", "--trials", "2")
    assert project.sql("select backend, sandbox_network, count(*) from trials group by all") == [("local", "none", 2)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_finished_work_and_leaves_no_sandbox(project, number):
    project.task("quick")
    project.task("slow", solve=WRITES_42 + "sleep 1000")
    project.matrix(sandbox="docker", trials=2)
    run = project.start("run", "matrix.yaml", "--out", "out", start_new_session=True)
    project.wait_for("select count(*) = 2 from trials")
    listening = subprocess.check_output(["ss", "-Htln"], text=True)
    assert all("127.0.0.1" in line or "[::1]" in line for line in listening.splitlines()), listening
    assert containers()
    os.killpg(run.pid, number) if number == signal.SIGINT else run.send_signal(number)
    errors = run.communicate(timeout=60)[1]
    assert (run.returncode, "2 trials missing" in errors, "Traceback" in errors) == (3, True, False), errors
    until(lambda: not containers(), 5)
    assert project.by("select status, count(*) from attempts group by all") == {"finished": 2, "stopped": 2}


def test_progress_is_live_in_a_terminal(project):
    project.task()
    project.matrix()
    ours, theirs = pty.openpty()
    run = project.start("run", "matrix.yaml", stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):
        while True:
            shown += os.read(ours, 65536)
    assert (run.wait(), b"\x1b[2K" in shown, b"1/1 done" in shown) == (0, True, True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_elsewhere(project, source):
    clone, site, uv = project.root / "clone", project.root / "site", Path(sys.executable).with_name("uv")
    listed = subprocess.check_output(
        ["git", "-c", "safe.directory=*", "ls-files", "-co", "--exclude-standard"], cwd=REPO, text=True
    )
    for name in listed.splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, clone / name)
    offline = ["--offline", "--no-build-isolation", "--python", sys.executable]
    if source == "wheel":
        subprocess.run([uv, "build", "--wheel", *offline], cwd=clone, check=True)
        (package,) = clone.glob("dist/*.whl")
    else:
        project.commit("clone")
        package, offline = f"git+file://{clone}", offline[1:]
    subprocess.run([uv, "pip", "install", "--no-deps", "--no-index", "--target", site, *offline, package], check=True)
    shutil.rmtree(clone)
    for name in ("runner.py", "scoring.py"):
        project.write(name, "raise SystemExit('this is the user’s own file')")
    env = os.environ | {"PYTHONPATH": f"{site}:."}
    done = subprocess.run(
        [site / "bin/quadrat", "demo"], cwd=project.root, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert str(site) in done.stderr
    assert "8 cells" in done.stdout
    assert "scripted" in done.stdout
