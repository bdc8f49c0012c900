"""The built-in agent and the judge, through the gateway to a provider outside the run."""

import json

import pytest
from quadrat.runner.scripted import Reply, call, fail, is_judge, say, shell, verdicts
from quadrat.scoring import show
from quadrat.scoring.tables import TOKENS

pytestmark = pytest.mark.usefixtures("shared_ray")
SONNET, LUNA = "anthropic/claude-sonnet-5-5", "openai/gpt-5.6-luna"


def every_api(project, server, **keys):
    providers = {"lab": {"api": "openai-responses", "base_url": server.url + "/v1"}}
    project.matrix(axes={"model": [SONNET, LUNA, "lab/unpriced"]}, providers=providers, **keys)


def test_it_works_recovers_and_is_metered_exactly(project, provider):
    steps = [
        shell("ls /tests /solution; env; head -c 100000 /dev/zero | tr '\\0' x"),
        call("edit", '{"path": "ans'),
        call("python", {}),
        call("edit", {"path": "sub/ä", "new": "41\n"}),
        call("edit", {"path": "sub/ä", "old": "7", "new": "2"}),
        call("edit", {"path": "sub/ä", "old": "1", "new": "2"}),
        shell("cat; cp sub/ä answer"),
        say("Done."),
    ]
    server = provider(lambda chat: steps[chat.step])
    project.task()
    every_api(project, server, params={"temperature": 0.5}, instructions="Be brief.")
    assert project.run().missing == 0
    assert project.sql("select distinct status, reward, turns from trials") == [("finished", 1, 8)]
    assert project.sql(f"select {', '.join(f'sum({name})' for name in TOKENS)} from calls") == [
        tuple(server.totals.values())
    ]
    assert project.by("select model, cost_usd > 0 from trials") == {SONNET: True, LUNA: True, "lab/unpriced": None}
    assert all(request["temperature"] == 0.5 and "Be brief." in json.dumps(request) for request in server.requests)
    assert any("cache_control" in json.dumps(request.get("messages", [])[-1:]) for request in server.requests)
    for (attempt,) in project.sql("select attempt_id from trials"):
        results = [event.text for event in show(project.out, attempt).transcript if event.type == "tool_result"]
        assert results[0].count("No such file") == 2
        assert "bytes left out" in results[0]
        assert len(results[0]) < 21_000
        assert "occurs 0 times" in results[4]
    assert not any(b"sk-dummy" in path.read_bytes() for path in project.out.rglob("*") if path.is_file())
    assert "at least" in project.cli("reduce", project.out).stdout


def test_a_full_context(project, provider):
    def reply(chat):
        if chat.prompt == "too-long" or sum(len(event.text) for event in chat.events) > 25_000:
            return fail(400, "prompt is too long", "context_length_exceeded")
        return shell("head -c 9000 /dev/zero | tr '\\0' x; echo 42 > answer") if chat.step < 6 else say("Done.")

    project.task()
    project.task("too-long")
    every_api(project, provider(reply))
    project.run()
    assert project.by("select distinct task, status, limit_hit, reward from trials") == {
        "answer": ("finished", None, 1),
        "too-long": ("limit", "context", 0),
    }


def test_limits(project, provider):
    provider(lambda chat: shell("echo 42 > answer; sleep 0.1"))
    project.task()
    limits = {"turns": {"turns": 3}, "tokens": {"tokens": "1k"}, "cost": {"cost_usd": "$0.002"}, "time": {"time": "4s"}}
    project.matrix(axes={"cap": {name: {"limits": limit} for name, limit in limits.items()}}, model=SONNET)
    project.run()
    assert project.by("select cap, status, limit_hit, reward from trials") == {
        name: ("limit", name, 1) for name in limits
    }
    assert project.by("select cap, turns from trials")["turns"] == 3


def test_provider_trouble_is_never_a_score(project, provider):
    troubles = [fail(404, "gone"), fail(429, retry_after=7)]

    def reply(chat):
        if chat.prompt == "always":
            return fail(404, "no such model")
        return shell("echo 42 > answer") if not chat.step else troubles.pop(0) if troubles else say("Done.")

    provider(reply)
    project.task()
    project.task("always")
    project.matrix(axes={"model": [SONNET]}, limits={"time": "6s"})
    assert project.run().missing == 1
    assert project.sql("select task, status, reward, minutes < 6 / 60 from trials") == [("answer", "finished", 1, True)]
    assert project.by("select status, count(*) from attempts group by all") == {"finished": 1, "failed": 4}
    assert project.sql("select (select sum(cost_usd) from calls) > (select sum(cost_usd) from trials)") == [(True,)]
    assert "no such model" in project.cli("reduce", project.out).stdout


def test_a_bad_key_stops_the_run(project, provider):
    server = provider(lambda chat: fail(401, "invalid x-api-key"))
    project.task()
    project.matrix(axes={"model": [SONNET]}, trials=50, concurrency=2)
    outcome = project.run()
    assert (outcome.missing, "ANTHROPIC_API_KEY was refused" in outcome.stopped) == (50, True)
    assert len(server.requests) <= 2


def test_a_judge_sees_the_transcript_and_a_copy(project, provider):
    mumbles = ["I think so."]

    def reply(chat):
        if not is_judge(chat):
            return shell("echo 42 > answer # a-marker") if not chat.step else say("Done.")
        if "mute" in chat.prompts[0]:
            return say("No comment.")
        if len(chat.prompts) == 1 and not chat.step:
            return shell("cat answer; rm answer")
        seen = f"{chat.last_result} {'a-marker' in chat.prompts[0]}"
        return say(mumbles.pop()) if mumbles else verdicts(chat, lambda check: ("yes" if check == "a" else "no", seen))

    provider(reply)
    judged = [{"id": "a", "judge": "It is right."}, {"id": "b", "judge": "It is wrong."}]
    project.task(checks=[*judged, {"id": "still-there", "run": "test -f answer", "needs": "a"}])
    project.task("mute", checks=judged)
    project.matrix(axes={"model": [SONNET]}, grader={"model": LUNA, "repeats": 2})
    assert project.run().missing == 1
    scores = project.by("select metric, value, evidence from scores where task = 'answer'")
    assert (scores["a"], scores["b"], scores["reward"][0]) == ((1, "42 True"), (0, "42 True"), 0.75)
    assert project.sql("select metric from scores where task = 'mute'") == [("tests",)]
    assert project.by("select distinct role, model from calls") == {"worker": SONNET, "grader": LUNA}
    assert project.sql("select count(*) from gradings") == [(4,)]


def test_a_rehearsal_calls_no_provider_and_stays_apart(project, provider):
    server = provider(lambda chat: Reply("real"))
    project.task()
    project.matrix(axes={"model": [SONNET, LUNA]})
    outcome = project.run(rehearse=True, out=None)
    assert (outcome.missing, server.calls, outcome.out.endswith("-rehearsal")) == (0, 0, True)
    assert "scripted" in project.cli("reduce", outcome.out).stdout
    assert "holds a rehearsal" in project.cli("run", "matrix.yaml", "--out", outcome.out, code=2).stderr
    assert project.run().missing == 0
    assert "holds a real run" in project.cli("run", "matrix.yaml", "--out", project.out, "--rehearse", code=2).stderr
    assert project.sql("select count(*), min(billed_usd) > 0 from calls") == [(server.calls, True)]
