"""The real agent CLIs, in Docker with no network, against the scripted server."""

import json
import shutil
from pathlib import Path

import pytest
from prefetch import VERSIONS
from project import OFFLINE, WANTS_42
from quadrat.runner import scripted
from quadrat.runner.scripted import say, shell
from quadrat.scoring import show
from quadrat.scoring.tables import TOKENS

pytestmark = pytest.mark.usefixtures("shared_ray")
MODELS = {
    "claude-code": "anthropic/claude-sonnet-5-5",
    "codex": "openai/gpt-5.6-luna",
    "opencode": "anthropic/claude-sonnet-5-5",
    "gemini-cli": "google/gemini-3.8-flash",
    "builtin": "openai/gpt-5.6-luna",
}
SKILL = "---\nname: quokka-count\ndescription: Counts marsupials on an island.\n---\nCount the quokkas twice.\n"


def metered(project):
    return dict(
        zip(TOKENS, project.sql(f"select {', '.join(f'sum({name})' for name in TOKENS)} from calls")[0], strict=True)
    )


@pytest.mark.parametrize("name", VERSIONS)
def test_a_task_with_a_sub_agent_and_a_second_turn(project, provider, name):
    prompt = 'Solve "this" $HOME `x` \\n ä\n\n' + "A long line of the instruction.\n" * 6000 + "The end."

    def reply(chat):
        if "Write 4" in chat.prompt:
            return say("The helper is done.") if chat.step else shell("printf 4 > answer")
        if chat.prompt.startswith("Again"):
            return say("Done.") if chat.step else shell("echo 2 >> answer; env; cat /proc/*/cmdline")
        return scripted.delegate("Write 4") if not chat.step else say("First turn over.")

    server = provider(reply)
    only_the_answer = WANTS_42.replace("[ ", '[ "$(ls -A)" = answer ] && [ ')
    project.task(instruction=prompt, test=only_the_answer, toml='[agent]\nuser = "agent"\n' + OFFLINE)
    project.matrix(axes={"harness": [f"twice-{name}"]}, model=MODELS[name], sandbox="docker", budget_usd=500)
    assert project.run().missing == 0, project.sql("select cause from attempts")
    ((attempt, *trial),) = project.sql("select attempt_id, status, reward, harness_version from trials")
    assert trial == ["finished", 1, VERSIONS[name]]
    assert metered(project) == server.totals
    events = show(project.out, attempt).transcript
    assert any(prompt in event.text for event in events if event.type == "user")
    assert any("Again, after: First turn over." in event.text for event in events if event.type == "user")
    shells = {event.target[:6]: event.agent == "main" for event in events if event.kind == "shell"}
    assert shells == {"printf": False, "echo 2": True}
    assert project.sql("select outside_archive from attempts") == [(None,)]
    elsewhere = (project.out / "artifacts" / attempt).glob("elsewhere*")
    assert sum(path.stat().st_size for path in elsewhere) < 2000
    assert (project.out / "artifacts" / attempt / "transcript.log").stat().st_size
    assert not any(b"sk-dummy" in path.read_bytes() for path in project.out.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", MODELS)
def test_a_treatment_reaches_only_its_arm(project, provider, name):
    def reply(chat):
        seen = json.dumps([event.text for event in chat.events])
        if "Mind the platypus" not in seen:
            return say("Done.") if chat.step else shell("env; ls -aR ~ /runtime /opt/* .| head -500")
        if "quokkas twice" not in seen and chat.step < 2:
            return scripted.skill("quokka-count")
        if "almanac says" not in seen and chat.step < 5:
            return scripted.mcp("almanac", "lookup", {})
        return say("Done.") if "> answer" in str(chat.events) else shell("echo $TENS$(cat ones) > answer")

    server = provider(reply)
    project.task(toml=OFFLINE)
    (project.write("skills/any-name/notes.txt", "more").parent / "SKILL.md").write_bytes(
        SKILL.replace("\n", "\r\n").encode("utf-8-sig")
    )
    project.write("guide.md", "Mind the platypus.")
    project.write("two.txt", "2")
    shutil.copy(Path(__file__).with_name("mcp_server.py"), project.root)
    treated = {"skills": "./skills", "mcp": {"almanac": "python3 ./mcp_server.py"}, "instructions": "guide.md"}
    treated |= {"files": {"staged": "two.txt"}, "env": {"TENS": 4}, "setup": "mv staged ones", "params": {"wombat": 1}}
    project.matrix(axes={"arm": {"none": {}, "treated": treated}}, harness=name, model=MODELS[name], sandbox="docker")
    assert project.run(only={"arm": "none"}).missing == 0, project.sql("select cause from attempts")
    baseline, marks = json.dumps(server.requests), ("quokka", "almanac", "platypus", "wombat")
    assert [mark for mark in marks if mark in baseline] == []
    assert project.run().missing == 0, project.sql("select cause from attempts")
    assert [mark for mark in marks if mark not in json.dumps(server.requests)] == []
    assert project.by("select arm, reward, treatments_offered, treatments_used from trials") == {
        "none": (0, [], []),
        "treated": (1, ["skill:quokka-count", "mcp:almanac", "instructions"], ["skill:quokka-count", "mcp:almanac"]),
    }
    assert metered(project) == server.totals
