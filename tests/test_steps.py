"""Tasks with several steps, and verifiers in a sandbox of their own."""

import pytest
from project import OFFLINE

pytestmark = pytest.mark.usefixtures("shared_ray")
STEPS = """
    [[steps]]
    name = "one"
    min_reward = {floor}
    [[steps]]
    name = "two"
    verifier.env.WANTED = "from the step"
    healthcheck = {{command = "test -f set-up", retries = 1}}
    [[steps]]
    name = "three"
    """


def passes_if(condition, otherwise=0):
    return f"#!/bin/bash\nif {condition}; then echo 1; else echo {otherwise}; fi > /logs/verifier/reward.txt\n"


def stepped(project, name="steps", floor=1, top="", **changes):
    files = {f"steps/{step}/instruction.md": f"Do {step}." for step in ("one", "two", "three")}
    files |= {
        "tests/shared.sh": "true\n",
        "steps/one/solution/solve.sh": "touch one",
        "steps/one/tests/test.sh": passes_if("[ -f one -a ! -f two ] && . /tests/shared.sh", 0.25),
        "steps/two/workdir/setup.sh": "touch set-up",
        "steps/two/solution/solve.sh": "[ -e /tests -o -e /logs/verifier/reward.txt ] || touch two",
        "steps/two/tests/test.sh": passes_if('[ -f two -a "$WANTED" = "from the step" ]'),
        "steps/three/solution/solve.sh": "rm one",
        "steps/three/tests/test.sh": passes_if("false", 0.4),
    }
    files |= {f"steps/{path.replace('__', '/')}.sh": text for path, text in changes.items()}
    project.task(name, solve=None, test=None, toml=top + STEPS.format(floor=floor), files=files)


def test_steps_give_harbors_rewards(project):
    stepped(project, "mean")
    stepped(project, "final", top='multi_step_reward_strategy = "final"')
    stepped(project, "unready", two__workdir__setup="exit 3")
    project.matrix(axes={"harness": ["oracle", "noop"]})
    assert project.run().missing == 0
    rewards = project.by("select task || ' ' || harness, reward from trials")
    assert rewards == pytest.approx(
        {"mean oracle": 0.8, "final oracle": 0.4, "unready oracle": 1}
        | {f"{task} noop": 0.25 for task in ("mean", "final", "unready")}
    )
    each = project.by("select metric, value from scores where task = 'mean' and harness = 'oracle'")
    assert each == pytest.approx({"reward": 0.8, "steps.one": 1, "steps.two": 1, "steps.three": 0.4})
    assert project.sql("select cause from attempts where cause is not null") == [
        ("the step two could not start: setup.sh exited with 3: ",)
    ]


@pytest.mark.parametrize("size", [1, 200_000])
def test_a_steps_files_do_not_replace_a_folder_of_the_workers(project, size):
    stepped(project, one__solution__solve="touch one; mkdir -p notes/kept")
    project.write("tasks/steps/steps/two/workdir/notes", "x" * size)
    project.matrix()
    project.run()
    assert project.sql("select status, cause like 'the step two could not start%' from attempts") == [
        ("finished", True)
    ]


def test_a_changed_or_broken_step_is_graded_again_on_the_work_as_it_stood(project):
    stepped(project, one__tests__test="true")
    project.matrix()
    assert project.run().missing == 1
    assert "step one: test.sh wrote no reward file" in project.sql("select ungraded from trials")[0][0]
    stepped(project)
    assert project.run().missing == 0
    assert project.sql("select round(reward, 2), (select count(*) from attempts) from trials") == [(0.8, 1)]
    stepped(project, one__tests__test=passes_if("false", 0.5))
    project.run()
    assert project.sql("select reward, (select count(*) from attempts) from trials") == [(0.5, 1)]


def test_a_step_that_the_worker_never_saw_is_not_passed_over(project):
    stepped(project)
    project.matrix(axes={"harness": ["noop"]})
    project.run()
    stepped(project, one__tests__test=passes_if("true"))
    assert project.run().missing == 1
    assert project.sql("select reward, ungraded like '%never saw the step two%' from trials") == [(None, True)]


def test_each_step_has_its_own_time_and_session_and_the_simulated_user_stays(project):
    stepped(project, floor=0, top="agent.timeout_sec = 4")
    project.write("tasks/steps/persona.md", "You want three things.")
    script = """
        from quadrat.runner.scripted import heard, is_user, say, shell, user_turn

        def reply(chat):
            if is_user(chat):
                return user_turn(chat, "Yes.") if "?" in heard(chat) else user_turn(chat, "", ending="done")
            if chat.prompt != "Yes.":
                return say(f"Shall I {chat.prompt}?")
            step = chat.prompts[0].split()[1].strip(".\\n")
            return say("Done.") if chat.step else shell(f"touch {step}; [ {step} != one ] || sleep 60")
        """
    project.matrix(
        axes={"harness": ["builtin"]}, model="scripted/a", user="scripted/b", script=project.write("s.py", script).name
    )
    project.run()
    assert project.sql(
        "select round(reward, 2), limit_hit, user_turns from trials join (select user_turns from attempts) on true"
    ) == [(0.8, "time", 3)]


APART = """
    artifacts = ["/app/out", {source = "/app/answer", destination = "kept/answer.txt"}, "/app/absent"]
    [verifier]
    environment_mode = "separate"
    collect = [{command = "echo collected > /logs/artifacts/note"}, {command = "exit 7"}]
    """
LEAVES = """
    echo 42 > answer; touch private; mkdir -p out/deep; echo a > out/deep/a; chmod u+s out/deep/a
    ln -s deep/a out/inside; ln -s /tests/test.sh out/outside; ln -s .. out/deep/up; ln -s deep/up/../private out/round
    sleep 600 &
    """
ARRIVED = (
    '[ "$(cat /app/answer /logs/artifacts/note /app/out/inside | xargs)" = "42 collected a" ] && '
    "[ ! -e /app/private -a ! -L /app/out/outside -a ! -L /app/out/round -a ! -u /app/out/deep/a ]"
)


def test_a_separate_verifier_gets_the_artifacts_and_nothing_else(project):
    project.task("fresh", toml=APART + OFFLINE, solve=LEAVES, test=passes_if(ARRIVED))
    image = "FROM quadrat-test/bare\nCOPY test.sh /tests/\nRUN mkdir -p /app/out && touch /app/out/stale /own\n"
    own = passes_if(ARRIVED + " && [ -f /own -a ! -f /app/out/stale ]")
    project.task("built", toml=APART + OFFLINE, solve=LEAVES, test=own, files={"tests/Dockerfile": image})
    project.matrix(sandbox="docker", axes={"harness": ["oracle", "noop"]})
    assert project.run().missing == 0
    assert project.by("select harness, list(reward) from trials group by all") == {"oracle": [1, 1], "noop": [0, 0]}
    ((attempt,),) = project.sql("select attempt_id from trials where task = 'built' and harness = 'oracle'")
    assert project.archive(attempt, "artifacts.tar.zst")["kept/answer.txt"] == "42\n"
    assert "[exit 7]" in (project.out / "artifacts" / attempt / "collect.log").read_text()

    project.write("tasks/built/tests/test.sh", passes_if(f"! {{ {ARRIVED}; }}", 0.5))
    assert project.run(only={"task": "built", "harness": "oracle"}).missing == 0
    assert project.sql(f"select reward from trials where attempt_id = '{attempt}'") == [(0.5,)]


def test_steps_can_each_have_a_separate_verifier(project):
    stepped(project, top='artifacts = [{source = "/app", exclude = ["two"]}]\nverifier.environment_mode = "separate"')
    project.matrix()
    project.run()
    assert project.by("select metric, value from scores where metric != 'reward'") == {
        "steps.one": 1,
        "steps.two": 0,
        "steps.three": 0.4,
    }
