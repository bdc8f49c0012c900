"""Reading Harbor's tasks, and what `plan` says of them."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import Project
from quadrat.runner import gate
from quadrat.runner.options import Options
from quadrat.runner.reading.documents import Text
from quadrat.runner.tasks import finding
from quadrat.runner.tasks.compose import Compose, _interpolated
from quadrat.scoring import InputError

COMPOSE = "environment/docker-compose.yaml"


def services(**given):
    return {COMPOSE: {"services": given}}


@pytest.mark.parametrize(
    ("task", "sandbox", "said"),
    [
        ({"toml": "environment.gpus = 1"}, "modal", "a GPU or TPU, which modal does not give"),
        ({"toml": "verifier.environment.gpus = 1"}, "docker", "a GPU or TPU, which docker"),
        (
            {"toml": 'environment.os = "Windows"', "test": None, "files": {"tests/test.bat": "exit"}},
            "docker",
            "Windows",
        ),
        ({"files": services(db={"image": "x"})}, "e2b", "Compose, which e2b does not give"),
        ({"toml": 'verifier.network_mode = "public"'}, "local", "network policies, which local"),
        ({"files": services(db={"image": "x", "privileged": True})}, "docker", "`privileged` in the service db"),
        ({"files": services(main={"cap_add": ["NET_ADMIN"]})}, "docker", "the capability NET_ADMIN"),
        ({"files": services(main={"network_mode": "host"})}, "docker", "`network_mode: host`"),
        ({"files": services(main={"volumes": ["/etc:/host"]})}, "docker", "a mount of this machine's /etc"),
        ({"files": services(main={"volumes": ["../../..:/host"]})}, "docker", "a mount of this machine's ../../.."),
        ({"files": services(main={"environment": ["A_KEY"]})}, "local", "host_variables: [A_KEY]"),
        ({"toml": 'artifacts = [{source = "/x", service = "db"}]'}, "docker", "the service db, which its Compose"),
        ({"files": services(main={"environment": ["N=${NEEDED:?}"]})}, "local", "host_variables: [NEEDED]"),
        ({"files": services(main={"volumes": [{"type": "tmpfs", "target": "/x"}]})}, "docker", "`tmpfs`"),
        ({"toml": 'artifacts = [{source = "/logs/artifacts/x", service = "db"}]'}, "docker", "two services overlap"),
        ({"toml": 'verifier.env.K = "${OPENAI_API_KEY}"'}, "local", "OPENAI_API_KEY is not set"),
        (
            {"toml": 'verifier.env.K = "${OPENAI_API_KEY}"', "test": "curl https://api.openai.com/v1/responses"},
            "local",
            "past the gateway; have it read OPENAI_BASE_URL",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named(project, task, sandbox, said):
    project.task(**task)
    project.matrix(sandbox=sandbox)
    assert said in "\n".join(project.plan().obstacles)


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ({"toml": '\n[agent]\nallowed_hosts = ["a.test"]'}, r"task.toml:2: .*needs `network_mode"),
        ({"toml": '[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["https://a.test"]'}, r"toml:3: .*scheme"),
        ({"toml": 'artifacts = ["/app/../x"]'}, "without `..`"),
        ({"toml": '[[steps]]\nname = "a"\n[[steps]]\nname = "A"'}, "the same name"),
        ({"toml": '[[steps]]\nname = "a"'}, "steps/a/instruction.md: No such file"),
        ({"toml": 'verifier = {environment_mode = "shared", environment = {}}'}, "a shared verifier"),
        ({"toml": 'environment.mcp_servers = [{name = "a"}]'}, "needs a `url`"),
        ({"test": ". /tests/help.sh", "files": {"tests/help.sh": "true\r\n"}}, "help.sh:1: it has Windows line"),
        ({"test": "\ufeff#!/bin/sh"}, "test.sh:1: it starts with a byte-order mark"),
        ({"files": services(main={"depends_on": ["db"]})}, r"yaml:2: main needs 'db'"),
        ({"files": services(db={"image": "x", "depends_on": {"main": {"condition": "up"}}})}, "yaml:6: .*condition"),
        ({"files": services(db={"build": "../../.."})}, "it leads out of the task"),
        ({"files": services(db={"image": "x", "env_file": "/etc/passwd"})}, "it leads out of the task"),
        ({"files": services(db={"image": "x", "mem_limit": "lots"})}, r"yaml:4: .*not a size"),
    ],
)
def test_a_mistake_in_a_task_is_placed(project, task, said):
    project.task(**task)
    project.matrix()
    with pytest.raises(InputError, match=said):
        project.plan()


def test_a_compose_file_that_only_sets_main_up_runs_anywhere(project):
    main = {"init": True, "network_mode": "none", "environment": {"A": "${UNSET:-b}"}, "command": "sleep infinity"}
    project.task(toml='other_tool = 1\n[[verifier.collect]]\ncommand = "true"\nmood = 1', files=services(main=main))
    project.matrix()
    plan = project.plan()
    assert (plan.obstacles, plan.cells[0].network, plan.cells[0].sites["worker"].env) == ([], "none", {"A": "b"})
    assert "answer: task.toml has keys that mean nothing here: other_tool, verifier.collect.mood" in plan.notes


@pytest.mark.parametrize(
    "change",
    [
        {"files": services(db={"image": "x", "command": "other", "volumes": ["./data:/data"]})},
        {"files": {"environment/data/rows": "other"}},
        {"toml": 'agent.network_mode = "no-network"'},
        {"toml": 'environment = {network_mode = "allowlist", allowed_hosts = ["a.test"]}'},
        {"toml": 'environment.healthcheck.command = "true"'},
        {"toml": 'environment.skills_dir = "/skills"'},
        {"toml": 'verifier.collect = [{command = "true"}]'},
    ],
)
def test_what_a_worker_could_notice_makes_another_cell(project, change):
    project.task(files=services(db={"image": "x", "volumes": ["./data:/data"]}) | {"environment/data/rows": "1"})
    project.matrix(sandbox="docker", axes={"model": ["scripted/a"]})
    before = project.plan().cells[0].id
    project.task(**change)
    assert project.plan().cells[0].id != before


@given(st.sampled_from([":-", "-", ":+", "+"]), st.sampled_from([None, "", "set"]), st.text("ab $", max_size=4))
def test_compose_fills_variables_as_a_shell_does(operator, value, text):
    text, values = text.replace("$", "${B}"), {"B": "b"} | ({} if value is None else {"A": value})
    template = f"x${{A{operator}{text}}}$B"
    shell = subprocess.check_output(["/bin/sh", "-c", f'printf %s "{template}"'], env=values, text=True)
    assert _interpolated(Text(template + "$$B"), values, Compose()) == shell + "$B"


def test_a_task_is_read_again_only_once_it_has_changed(project, monkeypatch):
    project.task()
    project.matrix()
    monkeypatch.setattr(finding, "SETTLED_SECONDS", -1)
    before = project.plan().cells[0]
    with monkeypatch.context() as patch:
        patch.delattr(finding, "load_task")
        assert project.plan().cells[0].id == before.id
    script = project.root / "tasks/answer/solution/solve.sh"
    times = script.stat()
    script.write_text(script.read_text().replace("42", "43"))
    os.utime(script, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert project.plan().cells[0].id != before.id


def test_a_change_behind_a_linked_folder_is_seen(project, monkeypatch):
    files = {"steps/one/instruction.md": "Do.", "shared/test.sh": "true"}
    project.task(toml='[[steps]]\nname = "one"', files=files)
    (project.root / "tasks/answer/steps/one/tests").symlink_to("../../shared")
    project.matrix()
    monkeypatch.setattr(finding, "SETTLED_SECONDS", -1)
    before = project.plan().cells[0].rules
    project.write("tasks/answer/shared/test.sh", "false")
    assert project.plan().cells[0].rules != before


def test_a_glob_finds_no_task_inside_a_task(project):
    project.task("fix-app", toml='[[steps]]\nname = "fix-one"', files={"steps/fix-one/instruction.md": "Fix."})
    project.matrix(tasks="tasks/**/fix-*")
    assert [cell.task.name for cell in project.plan().cells] == ["fix-app"]


def test_an_instruction_cannot_be_one_of_this_machines_other_files(project):
    project.task()
    project.matrix()
    (project.root / "tasks/answer/instruction.md").unlink()
    (project.root / "tasks/answer/instruction.md").symlink_to(project.write("private", "Not for a model."))
    with pytest.raises(InputError, match=r"instruction.md: it leads out of the task"):
        project.plan()


@pytest.mark.parametrize("name", ["MAX_TOKENS", "SORT_KEY", "TOKENIZER"])
def test_a_variable_that_only_sounds_like_a_secret_tells_cells_apart(project, monkeypatch, name):
    project.task(toml=f'environment.env.A = "${{{name}}}"')
    project.matrix(host_variables=name)
    monkeypatch.setenv(name, "100")
    before = project.plan().cells[0].id
    monkeypatch.setenv(name, "4000")
    assert project.plan().cells[0].id != before


def test_tasks_come_from_a_git_commit(project):
    for name in ("deep/a1", "deep/a2", "deep/b"):
        project.task(name)
    commit = project.commit("tasks")
    project.task("deep/a3")
    project.matrix(tasks=[f"file://{project.root}/tasks@{commit}#deep/a*"])
    assert [cell.task.name for cell in project.plan().cells] == ["a1", "a2"]
    project.matrix(tasks=[f"https://git.test/set@{'0' * 40}", "tasks"], exclude=[{"task": "one-of-those"}])
    assert "are not counted" in project.plan().notes[-1]
    with pytest.raises(InputError, match="not downloaded"):
        gate(project.path, Options(out=project.out))


@pytest.mark.parametrize(
    "check",
    [
        {"judge": "Good.", "notes": "PLACE/secret.py"},
        {"judge": "Good.", "anchors": [{"example": "PLACE/secret.py", "verdict": "pass"}]},
        {"judge": "Good.", "examples": {"passing": "PLACE"}},
        {"judge": "Good.", "examples": {"passing": {"folder": "PLACE"}}},
        {"judge": "Good.", "examples": {"passing": "example"}},
        {"judge": "Good.", "notes": "secret.py"},
        {"python": "PLACE/secret.py"},
        {"python": "imports.py"},
    ],
)
@pytest.mark.parametrize("place", ["../../.hidden", "../../../outside", "../../shared"])
def test_a_tasks_checks_read_only_what_its_set_shares(tmp_path, check, place):
    project = Project(tmp_path / "project")
    checks = json.loads(json.dumps([{"id": "reads", **check}]).replace("PLACE", place))
    project.task(checks=checks, files={"imports.py": "import secret", f"{place}/secret.py": "KEY = 1"})
    (task := project.root / "tasks/answer").joinpath("secret.py").symlink_to(f"{place}/secret.py")
    (task / "example").mkdir()
    (task / "example/workspace").symlink_to(f"../{place}")
    project.matrix(grader="anthropic/claude-sonnet-5-5")
    if place.endswith("shared"):
        assert [each.id for each in project.plan().cells[0].checks] == ["tests", "reads"]
        project.task(checks=[{"id": "a", "judge": "Good.", "notes": f"{project.root}/shared/secret.py"}])
        commit = project.commit("tasks")
        project.matrix(tasks=[f"file://{project.root}/tasks@{commit}"], grader="anthropic/claude-sonnet-5-5")
    with pytest.raises(InputError, match=r"checks.yaml:\d+: .*a task may not read /"):
        project.plan()


@pytest.mark.parametrize(("tasks", "folder", "example"), [("tasks/*", "tasks/answer", "../.."), (".", ".", ".")])
def test_a_task_does_not_get_the_users_keys_with_the_folder_that_holds_them(project, tasks, folder, example):
    project.write(f"{folder}/instruction.md", "Work.")
    project.write(
        f"{folder}/checks.yaml", {"checks": [{"id": "a", "run": "cat .env", "examples": {"passing": example}}]}
    )
    project.matrix(tasks=[tasks], axes={"harness": ["noop"]})
    assert project.plan().cells
    project.write(".env", "KEY=1")
    with pytest.raises(InputError, match=r"a task may not read .*/\.env"):
        project.plan()


def test_a_folder_over_the_limit_is_refused_before_it_is_read(project):
    project.task()
    project.matrix()
    os.truncate(project.write("tasks/answer/environment/data", "sparse"), 21 * 2**30)
    with pytest.raises(InputError, match="environment: more than the limit of 20 GB"):
        project.plan()


def test_a_compose_health_check_leaves_to_the_image_what_it_does_not_say(project):
    side = {"image": "db", "healthcheck": {"interval": "2s"}}
    project.task(files={"environment/docker-compose.yaml": {"services": {"side": side}}})
    project.matrix(sandbox="docker")
    (service,) = (each for each in project.plan().cells[0].spec.services if each.name == "side")
    assert service.config["Healthcheck"] == {"Interval": 2 * 10**9}
