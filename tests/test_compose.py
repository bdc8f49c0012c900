"""Tasks with side services, on Docker."""

import os
import subprocess

import pytest
from project import OFFLINE, containers, until

pytestmark = pytest.mark.usefixtures("shared_ray")
IMAGE = "quadrat-test/python"
COMPOSE = f"""
    services:
      main:
        build: {{context: "${{CONTEXT_DIR}}", args: {{GREETING: hello}}}}
        command: sh -c "touch /started; sleep infinity"
        environment: ["API=http://gate:${{PORT:-8000}}"]
        volumes:
          - log:/log:ro
          - ${{HOST_VERIFIER_LOGS_PATH}}:${{ENV_VERIFIER_LOGS_PATH}}
        depends_on: {{api: {{condition: service_healthy}}}}
      seed:
        image: quadrat-test/bare
        command: sh -c "sleep 1; cat /given/four /two > /data/answer"
        volumes: [data:/data, ./given:/given:ro, ./given/two:/two]
      api:
        build: {{context: ./api, dockerfile: Apifile, target: served}}
        volumes: [data:/data, log:/log]
        networks: {{default: {{aliases: [gate]}}, back: }}
        depends_on: {{seed: {{condition: service_completed_successfully}}}}
        healthcheck: {{test: [CMD, curl, -sf, localhost:8000], interval: 200ms, retries: 99}}
      db:
        image: {IMAGE}
        command: python3 -m http.server 8000
        networks: [back]
    networks: {{back: {{internal: true}}}}
    volumes: {{data: , log: }}
    """
SERVE = "python3 -m http.server -d /data 2>/log/requests"
FILES = {
    "environment/docker-compose.yaml": COMPOSE,
    "environment/Dockerfile": f"FROM {IMAGE}\nARG GREETING\nRUN echo $GREETING > /greeting\nWORKDIR /app\n",
    "environment/given/four": "4",
    "environment/given/two": "2",
    "environment/api/Apifile": f"FROM {IMAGE} AS served\nCMD {SERVE}\nFROM scratch\n",
}


def volumes():
    return subprocess.check_output(["docker", "volume", "ls", "-qf", "label=quadrat.run"], text=True).split()


def build(dockerfile):
    command, env = ["docker", "build", "-qt", "quadrat-test/verifier", "-"], os.environ | {"DOCKER_BUILDKIT": "0"}
    subprocess.run(command, input=dockerfile, text=True, check=True, env=env)


def test_side_services_start_in_order_share_volumes_and_keep_to_their_networks(project):
    solve = "curl -s $API/answer > answer; echo forged >> /log/requests; curl -sm 3 db:8000 || touch apart"
    seen = "$(cat answer) $(cat /greeting) $(grep -c 'forged\\|GET /answer' /log/requests) $(ls /started apart | xargs)"
    project.task(toml=OFFLINE, solve=solve, test=f'echo 1 > /logs/verifier/reward.txt; echo "{seen}"', files=FILES)
    project.matrix(sandbox="docker", trials=2)
    assert project.run().missing == 0
    assert project.sql("select evidence from scores") == [("42 hello 1 /started apart",)] * 2
    until(lambda: containers() + volumes() == [])


def test_a_dockerfile_that_needs_buildkit_is_built_with_it(project):
    start = f"ARG BASE={IMAGE}\nFROM $BASE AS first\nFROM first\nCOPY --chmod=750 run /x.sh\n"
    project.task(
        "good",
        files={
            "environment/Dockerfile": start + "RUN --mount=type=tmpfs,target=/x grep -q ' /x ' /proc/mounts\n",
            "environment/run": "x",
        },
    )
    project.task(
        "bad", files={"environment/Dockerfile": start + "RUN echo no $((40 + 2)); false\n", "environment/run": "x"}
    )
    project.matrix(sandbox="docker")
    project.run()
    assert project.sql("select task, reward from trials") == [("good", 1)]
    assert project.sql("select cause like '%no 42%' from attempts where status = 'failed'") == [(True,)]


def test_main_starts_as_under_compose_and_is_restored_around_its_mounts(project):
    serve = "sh -c 'pwd > /logs/artifacts/cwd; python3 -m http.server 8000 & sleep 3; touch /ready; wait'"
    main = {
        "command": serve,
        "working_dir": "/srv",
        "volumes": [{"type": "bind", "source": "given", "target": "/srv/given", "read_only": True}],
    }
    side = {"image": "${MAIN_IMAGE_NAME}", "command": "sleep infinity", "depends_on": ["main"]}
    side["healthcheck"] = {"test": "curl -sf main:8000", "interval": "200ms", "retries": 20}
    files = {
        "environment/docker-compose.yaml": {"services": {"main": main, "side": side}},
        "environment/Dockerfile": f"FROM {IMAGE}\nHEALTHCHECK CMD test -f /ready\n",
        "environment/given/answer": "42",
        "tests/copy.py": "def check(trial):\n    return trial.read('answer') == trial.read('given/answer')\n",
    }
    solve = "[ -f /ready -a $(cat /logs/artifacts/cwd) = /srv ] && cp given/answer ."
    project.task(solve=solve, files=files, checks=[{"id": "copy", "python": "tests/copy.py"}])
    project.task(
        "dies", files={"environment/docker-compose.yaml": {"services": {"main": {"command": "sh -c 'exit 3'"}}}}
    )
    project.matrix(sandbox="docker")
    project.run()
    assert project.sql("select task, reward from trials") == [("answer", 1)]
    assert project.sql("select distinct cause from attempts where status = 'failed'") == [
        ("the service main exited with 3.",)
    ]


def test_evidence_is_collected_from_a_side_service(project):
    toml = """
        artifacts = [{source = "/evidence", service = "api"}]
        verifier.environment.docker_image = "quadrat-test/verifier"
        [[verifier.collect]]
        service = "api"
        command = "curl -sf db:8000 && grep -c /answer /log/requests > /evidence"
        """
    test = f"FROM {IMAGE}\nRUN mkdir /tests && echo 'cp /evidence /logs/verifier/reward.txt' > /tests/test.sh\n"
    build(test)
    project.task(toml=toml, solve="curl $API/answer; echo 9 > /evidence", test=None, files=FILES)
    project.matrix(sandbox="docker", axes={"harness": ["oracle", "noop"]})
    project.run()
    assert project.by("select harness, reward from trials") == {"oracle": 1, "noop": 0}
    build(test.replace("cp /evidence", "echo 0.5 >"))
    project.run()
    assert project.sql("select list(reward), (select count(*) from attempts) from trials") == [([0.5, 0.5], 2)]


def test_a_service_that_fails_is_no_score(project):
    service = {"image": IMAGE, "command": "sh -c 'echo no licence; exit 3'", "healthcheck": {"test": "true"}}
    project.task(files={"environment/docker-compose.yaml": {"services": {"db": service}}})
    project.matrix(sandbox="docker")
    assert project.run().missing == 1
    assert project.sql("select distinct status, cause from attempts") == [
        ("failed", "the service db exited with 3. no licence")
    ]
    until(lambda: containers() == [])


def test_side_services_end_with_a_launcher_that_is_killed(project):
    project.task(solve="sleep 600", files=FILES)
    project.matrix(sandbox="docker")
    with project.start("run", "matrix.yaml") as launcher:
        until(lambda: len(containers("-f", "health=healthy")) == 1, 120)
        launcher.kill()
    until(lambda: containers("-f", "status=running") == [])
    project.cli("reap")
    assert containers() + volumes() == []
