"""Whole trials with the oracle: Harbor's task format, outcomes, grading, and workers that misbehave."""

import io
import json
import tarfile

import pytest
import zstandard
from project import OFFLINE, WANTS_42, WRITES_42

pytestmark = pytest.mark.usefixtures("shared_ray")
BOTH = pytest.mark.parametrize("sandbox", ["local", "docker"])


def rewards(text):
    return f"#!/bin/bash\ncd /logs/verifier\n{text}\n"


def test_harbor_tasks_on_docker(project):
    project.task(
        "built",
        toml="""
            [agent]
            user = "agent"
            [verifier]
            env = {WHO = "tests", FALLBACK = "${NOT_SET:-default}"}
            [solution]
            env = {WHO = "oracle"}
            [environment]
            cpus = 0.5
            memory = "256M"
            allow_internet = false
            env = {BOTH = "yes"}
        """,
        files={"environment/Dockerfile": "FROM quadrat-test/python\nENV IMAGE=1\nWORKDIR /srv/x\nRUN chown agent .\n"},
        solve='#!/bin/bash\necho "$(id -un) $PWD $WHO $BOTH $IMAGE $(ls /sys/class/net)" > answer\n',
        test="""\
            #!/usr/bin/env python3
            import os, pathlib
            limits = [pathlib.Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")]
            memory = next(path.read_text().strip() for path in limits if path.exists())
            print(open("answer").read().strip(), os.getuid(), os.environ["WHO"], os.environ["FALLBACK"], memory)
            open("/logs/verifier/reward.txt", "w").write("0.5")
        """,
    )
    project.task(
        "named",
        toml='[environment]\ndocker_image = "quadrat-test/bare"\nworkdir = "/work"\n',
        files={"environment/given": "42"},
        solve="#!/bin/bash\ncp /work/given answer\n",
    )
    serve = '(sleep 0.3; cd /tmp; echo 42 > page; python3 -m http.server 80) & exec "$@"'
    project.task(
        "entrypoint",
        files={
            "environment/Dockerfile": f"FROM quadrat-test/python\nENTRYPOINT {json.dumps(['sh', '-c', serve, '-'])}"
        },
        solve="#!/bin/bash\ncurl -so answer localhost/page\n",
    )
    project.task("unbuildable", files={"environment/Dockerfile": "FROM quadrat-test/bare\nRUN echo oh no; false\n"})
    project.matrix(sandbox="docker")
    assert project.run().missing == 1
    assert project.by("select task, value, evidence from scores") == {
        "built": (0.5, "agent /srv/x oracle yes 1 lo 0 tests default 268435456"),
        "named": (1, "got 1"),
        "entrypoint": (1, "got 1"),
    }
    ((cause,),) = project.sql("select cause from attempts where status = 'failed'")
    assert "oh no" in cause


def test_reward_files(project):
    project.task(
        "json-wins", test=rewards("""echo 0 > reward.txt; echo '{"reward": 1, "style": 0.25}' > reward.json""")
    )
    project.task("one-key", test=rewards("""echo '{"accuracy": 0.75}' > reward.json; exit 1"""))
    project.task("named-key", test=rewards("""echo '{"a": 1, "speed": 0.5}' > reward.json"""))
    project.task("missing", test=rewards("echo pytest: not found"))
    project.task("nan", test=rewards("echo nan > reward.txt"))
    project.task("broken-json", test=rewards("echo 1 > reward.txt; echo '{' > reward.json"))
    project.matrix(main_metric="speed")
    assert project.run().missing == 3
    absent = {"missing": None, "nan": None, "broken-json": None}
    assert project.by("select task, reward from trials") == {"json-wins": 1, "one-key": 0.75, "named-key": 0.5} | absent
    assert project.sql("select value from scores where metric = 'style'") == [(0.25,)]
    assert "pytest: not found" in project.cli("reduce", project.out).stdout

    project.task("missing")  # the user mends the tests: the stored work is graded, and no worker runs again
    assert project.run().missing == 2
    assert project.by("select task, reward from trials")["missing"] == 1
    assert project.sql("select count(*) from attempts") == [(6,)]


def test_the_agents_own_endings_are_graded_and_marked(project):
    project.task("crash", solve=WRITES_42 + "echo boom; exit 7")
    project.task("slow", solve=WRITES_42 + "sleep 100", toml="[agent]\ntimeout_sec = 3\n" + OFFLINE)
    project.task("greedy", solve="#!/bin/bash\nexec python3 -c 'b\"x\" * 2**30'", toml=OFFLINE + "memory_mb = 64")
    project.task("hangs-the-tests", test="#!/bin/bash\nsleep 100", toml="[verifier]\ntimeout_sec = 0.5\n" + OFFLINE)
    once = "[ -e /tmp/again ] || { touch /tmp/again; sleep 100; }\n"
    project.task(
        "slow-once", test=WANTS_42.replace("\n", "\n" + once, 1), toml="[verifier]\ntimeout_sec = 4\n" + OFFLINE
    )
    project.matrix(sandbox="docker")
    assert project.run().missing == 0
    assert project.by("select task, status, limit_hit, reward from trials") == {
        "crash": ("crashed", None, 1),
        "slow": ("limit", "time", 1),
        "greedy": ("limit", "memory", 0),
        "hangs-the-tests": ("finished", "check_time", 0),
        "slow-once": ("finished", None, 1),
    }
    assert project.sql("select count(*) from attempts") == [(5,)]


def test_a_full_disk_is_the_agents_doing(project):
    project.task(solve="#!/bin/bash\ncat /dev/zero > /tmp/big", toml="[environment]\nstorage_mb = 20")
    project.matrix()
    project.run()
    assert project.sql("select status, limit_hit, reward from trials") == [("limit", "disk", 0)]


@BOTH
def test_workers_that_misbehave(project, sandbox):
    (secret := project.root / "secret").write_text("the host's")
    forge = "while :; do mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt; done 2>/dev/null &"
    workers = {
        "server": "echo 42 > page; python3 -m http.server 8000 & until curl -so answer localhost:8000/page; do :; done",
        "pkill": "echo 42 > answer; pkill python; pkill -9 -f python; true",
        "gigabyte": "head -c 1000000000 /dev/zero; echo 42 > answer",
        "bytes": r"printf '\xff\xfe\x1b[2J'; touch $'\xff'; echo 42 > answer",
        "links": f"ln -s {secret} outward; ln -s / root; ln -s nowhere dangling; echo 42 > answer",
        "linked-logs": f"rm -r /logs/*; ln -s {project.root} /logs/verifier; ln -s /usr /tests; echo 42 > answer",
        "planted": """echo '{"reward": 1}' > /logs/verifier/reward.json""",
        "forger": forge,
    }
    for name, command in workers.items():
        test = WANTS_42.replace("cat answer", "curl -s localhost:8000/page") if name == "server" else WANTS_42
        project.task(
            name, solve=f"#!/bin/bash\n{command}\n", test=test + "sleep 0.2\n", toml=OFFLINE + 'workdir = "/app"'
        )
    project.matrix(sandbox=sandbox)
    assert project.run().missing == 0
    assert project.by("select task, reward from trials") == dict.fromkeys(workers, 1) | {"planted": 0, "forger": 0}
    assert secret.read_text() == "the host's"
    assert not (project.root / "reward.txt").exists()
    assert sum(path.stat().st_size for path in project.out.rglob("*")) < 5_000_000
    attempts = project.by("select task, attempt_id from trials")
    archive = (project.out / "artifacts" / attempts["links"] / "workspace.tar.zst").read_bytes()
    content = zstandard.ZstdDecompressor().stream_reader(archive).read()
    with tarfile.open(fileobj=io.BytesIO(content)) as members:
        assert members.getmember("./outward").linkname == str(secret)
    assert b"the host's" not in content
    assert "\x1b" not in project.cli("show", project.out, attempts["bytes"]).stdout


@BOTH
def test_work_outside_the_workdir_is_regraded_too(project, sandbox):
    changes = {
        "file": ("mkdir -p /var/tmp/a/b; echo > /var/tmp/a/b/c; chmod 700 /var/tmp/a", "test -s /var/tmp/a/b/c"),
        "many": ("mkdir /tmp/m; cd /tmp/m; seq -f %090g 2000 | xargs touch", "test $(ls /tmp/m | wc -l) = 2000"),
        "no-workdir": ("rm -r /app /logs; touch /logs", "test ! -e /app/answer"),
    }
    if sandbox == "docker":
        changes["deleted"] = "rm /usr/share/git-core/templates/description", "! ls /usr/share/git-core/*/description"
    for again in ("", " # changed"):
        for name, (command, check) in changes.items():
            checks = [{"id": "a", "run": check + again}]
            project.task(name, solve=WRITES_42 + command, test=None, checks=checks, toml=OFFLINE + 'workdir = "/app"')
        project.matrix(sandbox=sandbox)
        assert project.run().missing == 0
        assert project.by("select task, reward from trials") == dict.fromkeys(changes, 1)
    assert project.sql("select (select count(*) from gradings) / count(*) from attempts") == [(2,)]


def test_run_checks(project):
    checks = [
        {"id": "after", "run": "test -f built", "needs": "builds", "weight": 2},
        {"id": "builds", "run": "touch built"},
        {"id": "fails", "run": "echo not this; false"},
        {"id": "skipped", "run": "true", "needs": ["fails"]},
        {"id": "hangs", "run": "sleep 100", "timeout": "300ms"},
        {"id": "seen", "run": "true", "severity": "forbidden"},
    ]
    project.task(checks=checks)
    project.matrix()
    project.run()
    assert project.by("select metric, value from scores") == {
        **dict.fromkeys(["tests", "after", "builds", "seen"], 1),
        **dict.fromkeys(["fails", "skipped", "hangs"], 0),
        "reward": 4 / 7,
    }
    assert project.by("select metric, evidence from scores")["fails"] == "exit 1: not this"


def test_resume_top_up_and_history(project):
    project.task()
    project.matrix(axes={"harness": ["oracle", "noop"]}, trials=2)
    project.run(only={"harness": "oracle"})
    first = project.sql("select attempt_id from trials")
    project.run(trials=3)
    assert project.run(only={"harness": "noop"}).missing == 0
    assert project.by("select harness, count(*), avg(reward) from trials group by all") == {
        "oracle": (3, 1),
        "noop": (3, 0),
    }
    assert set(first) < set(project.sql("select attempt_id from trials"))
    assert project.sql("select count(*) from attempts") == [(6,)]

    project.task(solve=WRITES_42 + "# another solution")  # which only the oracle sees
    project.run()
    assert project.by("select harness, count(*) from trials group by all") == {"oracle": 2, "noop": 3}
    assert project.sql("select count(*), min(harness) from history_trials") == [(3, "oracle")]
    reduced = "select cell_id, metric, count(*), avg(value), min(value), max(value) from scores group by all"
    assert sorted(project.sql(reduced)) == sorted(
        project.sql(f"select cell_id, metric, n, mean, min, max from '{project.out}/cells.parquet'")
    )
