"""A task's variables, health check, skills and MCP servers, and a judge inside its tests."""

import json
from pathlib import Path

import pytest
from project import OFFLINE, WANTS_42
from quadrat.runner.scripted import fail, mcp, say, shell, skill
from quadrat.scoring import InputError

pytestmark = pytest.mark.usefixtures("shared_ray")
SECRET = "a-secret-that-is-long-enough"
JUDGED = """#!/usr/bin/env python3
import json, os, urllib.request as web
body = json.dumps({"model": "gpt-5.6-luna", "max_tokens": 9, "messages": [{"role": "user", "content": "Grade."}]})
headers = {"Authorization": "Bearer " + os.environ["KEY"]}
try:
    request = web.Request(os.environ["OPENAI_BASE_URL"] + "PATH", body.encode(), headers)
    reward = json.load(web.urlopen(request))["choices"][0]["message"]["content"]
except OSError:
    reward = "0"
print(os.environ["KEY"][:8])
open("/logs/verifier/reward.txt", "w").write(reward)
"""
ASKS_FOR_KEY = 'verifier.env.KEY = "${OPENAI_API_KEY}"\n'


def stored(project):
    return b"".join(path.read_bytes() for path in project.out.rglob("*") if path.is_file())


def test_a_task_reads_only_the_variables_that_are_allowed(project, monkeypatch):
    toml = 'environment.env = {N="${NUMBER}", T="${MY_TOKEN}", H="${HOME:-none}", E="${EMPTY:-x}", L="a${NUMBER}"}'
    project.task(toml=toml, solve='echo $N > answer; echo "$T $H [$E] $L" | tee seen', test=WANTS_42 + "cat seen")
    for name, value in {"NUMBER": "42", "MY_TOKEN": SECRET, "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    project.matrix()
    with pytest.raises(InputError, match=r"host_variables: \[NUMBER\]"):
        project.run()
    project.matrix(host_variables=["NUMBER", "MY_TOKEN", "EMPTY"])
    project.run()
    assert project.sql("select value, evidence from scores") == [(1, "[key] none [] a${NUMBER}")]
    assert SECRET.encode() not in stored(project)

    def is_reused():
        return (plan := project.plan()).reused(plan.cells[0]) == 1

    monkeypatch.setenv("MY_TOKEN", SECRET + "2")
    assert is_reused()
    monkeypatch.setenv("NUMBER", "43")
    assert not is_reused()
    monkeypatch.delenv("NUMBER")
    assert is_reused() and "NUMBER, which is not set" in project.plan().obstacles[0]


def test_the_worker_waits_for_the_health_check_and_is_not_blamed_for_it(project):
    slow = 'environment.healthcheck = {command = "echo >> tries; [ $(wc -l < tries) = 3 ]", interval_sec = 0.01}'
    project.task("slow", toml=slow, solve="[ $(wc -l < tries) = 3 ] && echo 42 > answer")
    project.task("never", toml=slow.replace("= 3", "= 4"))
    project.matrix()
    assert project.run().missing == 1
    assert project.sql("select task, reward from trials") == [("slow", 1)]
    assert project.sql("select distinct cause like '%failed 3 times%' from attempts where status = 'failed'") == [
        (True,)
    ]


def test_tests_that_read_harbors_logs_find_them(project, provider):
    provider(lambda chat: say("All done."))
    read = "json.load(open('/logs/agent/trajectory.json'))"
    steps = (
        f"import json; t = {read}; print(t['steps'][-1]['message'], t['final_metrics']['total_completion_tokens'] > 0)"
    )
    project.task(
        test=f"""python3 -c "{steps}"; grep -c 'done. True' /logs/verifier/test-stdout.txt >/logs/verifier/reward.txt"""
    )
    project.matrix(axes={"model": ["anthropic/claude-sonnet-5-5"]})
    project.run()
    assert project.sql("select value, evidence from scores") == [(1, "All done. True")]


def test_a_judge_in_the_tests_gets_a_token_and_is_billed_as_a_grader(project, provider):
    server = provider(lambda chat: say("0.75"))
    project.task(toml=ASKS_FOR_KEY, test=JUDGED.replace("PATH", "/chat/completions"))
    project.matrix(budget_usd=5, host_variables=["OPENAI_API_KEY"])
    assert project.run().missing == 0
    assert project.sql("select value, evidence from scores") == [(0.75, "quadrat-")]
    assert project.sql("select role, output_tokens from calls") == [("grader", server.totals["output_tokens"])]
    assert project.sql("select cost_usd, grader_cost_usd > 0 from trials") == [(0, True)]


@pytest.mark.parametrize(("path", "cause"), [("/chat/completions", "overloaded"), ("/embeddings", "does not meter")])
def test_a_judge_that_gets_no_answer_is_no_zero(project, provider, monkeypatch, path, cause):
    provider(lambda chat: fail(404, "overloaded"))
    project.task(toml=ASKS_FOR_KEY, test=JUDGED.replace("PATH", path))
    project.matrix()
    assert project.run().missing == 1
    assert project.sql(f"select reward, ungraded like '%{cause}%' from trials") == [(None, True)]


@pytest.mark.parametrize("harness", ["builtin", "claude-code", "codex"])
def test_a_tasks_own_skills_and_mcp_servers_reach_the_worker(project, provider, monkeypatch, harness):
    def worker(chat):
        steps = [skill("almanac"), *(mcp(name, "lookup", {}) for name in ("piped", "streamed", "evented"))]
        results = [event.text for event in chat.events if event.type in ("tool_result", "user")]
        found = (
            sum(text.count("almanac says 42") for text in results),
            any("Ask the almanac" in each for each in results),
        )
        return [*steps, shell(f"echo {42 * (found == (3, True))} > answer"), say("Done.")][chat.step]

    provider(worker)
    monkeypatch.setenv("MCP_TOKEN", SECRET)
    toml = f"""{OFFLINE}skills_dir = "/skills"
        healthcheck.command = "curl -s localhost:8000/up || (python3 /server.py 8000 &>/dev/null & exit 1)"
        healthcheck.interval_sec = 0.3
        healthcheck.retries = 30
        mcp_servers = [
          {{name = "piped", transport = "stdio", command = "python3", args = ["/server.py"]}},
          {{name="streamed", transport="http", url="http://localhost:8000/mcp", headers.X-Key="is ${{MCP_TOKEN}}"}},
          {{name = "evented", url = "http://localhost:8000/sse"}},
        ]"""
    files = {
        "environment/Dockerfile": "FROM quadrat-test/python\nCOPY skills /skills\nCOPY server.py /\nWORKDIR /app\n",
        "environment/skills/almanac/SKILL.md": "---\nname: almanac\ndescription: Finds answers.\n---\nAsk the almanac.",
        "environment/server.py": Path(__file__)
        .with_name("mcp_server.py")
        .read_text()
        .replace("KEY = None", f"KEY = {json.dumps('is ' + SECRET)}"),
    }
    project.task(toml=toml, files=files)
    model = "openai/gpt-5.6-luna" if harness == "codex" else "anthropic/claude-sonnet-5-5"
    project.matrix(axes={"harness": [harness]}, model=model, sandbox="docker", host_variables="MCP_TOKEN")
    project.run()
    assert project.sql("select status, cause from attempts") == [("finished", None)]
    assert project.sql("select reward from trials") == [(1,)]
    assert SECRET.encode() not in stored(project)
