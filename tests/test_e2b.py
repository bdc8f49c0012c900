"""The E2B back end, through the real client."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from cloud import POLICIES, PYTHON, SPEC, CloudChecks, context, live_checks, opened, serving
from quadrat.sandboxes import OutOfMemory, Refused, SandboxError, Spec, lease
from quadrat.sandboxes.e2b import E2B
from quadrat.sandboxes.image_config import ImageConfig, image_config
from stand_ins.e2b import KEY, E2BStandIn

TestLive = live_checks("e2b")


@pytest.fixture(scope="module")
def stand_in():
    with serving(E2BStandIn()) as stand_in:
        yield stand_in


class TestE2B(CloudChecks):
    async def test_each_network_policy_is_asked_for(self, stand_in, backend):
        spec, seen = replace(SPEC, network="public", policies=POLICIES), []
        async with lease(backend, spec, await backend.prepare(spec), {}) as box:
            for policy in POLICIES:
                await box.set_network(policy)
                rules = stand_in.requests[stand_in.running[0].id]["network"]
                seen.append((rules.get("allowOut", []), rules.get("denyOut", [])))
        assert seen == [(["*.example.com", "203.0.113.0/24"], ["0.0.0.0/0"]), ([], ["0.0.0.0/0"]), ([], [])]

    async def test_a_lease_is_short_renewed_and_has_no_public_port(self, stand_in, backend):
        held = await backend.start(SPEC, await backend.prepare(SPEC), {})
        await held.renew()
        (machine,) = stand_in.running
        assert len(machine.lifetimes) == 2 and all(40 < each <= 120 for each in machine.lifetimes)
        assert stand_in.requests[machine.id]["network"] == {"allowPublicTraffic": False}

    async def test_a_creation_that_never_answers_leaves_nothing(self, stand_in, backend):
        image, stand_in.lost_creates = await backend.prepare(SPEC), 100
        stand_in.creations.clear()
        with pytest.raises(SandboxError):
            await backend.start(SPEC, image, {})
        assert (len(stand_in.creations), stand_in.running) == (1, [])

    async def test_a_lost_start_makes_no_second_guest(self, stand_in, backend):
        image, stand_in.lost_starts = await backend.prepare(SPEC), 1
        async with lease(backend, SPEC, image, {}):
            (machine,) = stand_in.running
            assert [each for each, _ in stand_in.commands].count(machine.id) == 1
        assert stand_in.lost_starts == 0

    @pytest.mark.parametrize("cause", ["guest", "memory", "gone", "blocked"])
    async def test_an_ending_has_its_reason(self, stand_in, backend, cause):
        with pytest.raises(SandboxError) as raised:
            async with lease(backend, SPEC, await backend.prepare(SPEC), {}) as box:
                stand_in.oom_kills, stand_in.is_blocked = int(cause == "memory"), cause == "blocked"
                if cause in ("gone", "blocked"):
                    await asyncio.to_thread(stand_in.end_all)
                await box.run("kill -9 $PPID; sleep 100")
        assert raised.type is {"memory": OutOfMemory, "blocked": Refused}.get(cause, SandboxError)
        assert {"guest": "guest ended", "gone": "E2B ended"}.get(cause, "") in str(raised.value)

    async def test_a_wrong_key_is_refused_and_the_clis_login_works(self, backend, monkeypatch, tmp_path):
        monkeypatch.setenv("E2B_API_KEY", "e2b_wrong")
        with pytest.raises(Refused, match="E2B_API_KEY"):
            await backend.prepare(SPEC)
        monkeypatch.delenv("E2B_API_KEY")
        monkeypatch.setenv("HOME", str(tmp_path))
        (tmp_path / ".e2b").mkdir()
        (tmp_path / ".e2b/config.json").write_text(json.dumps({"projectApiKey": KEY}))
        assert (await backend.leases({"a": "b"}), backend.variables()["E2B_API_KEY"]) == ({}, KEY)

    async def test_a_failed_build_is_not_taken_for_a_finished_one(self, backend, tmp_path):
        for spec in [context(tmp_path, f"FROM {PYTHON}\nRUN false")] * 2:
            with pytest.raises(SandboxError, match="cannot build"):
                await backend.prepare(spec)

    async def test_launchers_at_once_or_with_no_cache_build_once(self, stand_in, backend, tmp_path, monkeypatch):
        spec = replace(context(tmp_path, f"FROM {PYTHON}"), cpus=0.5)
        first, second = await asyncio.gather(backend.prepare(spec), E2B().prepare(spec))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        async with opened("e2b") as elsewhere:
            assert (await elsewhere.prepare(spec), second, stand_in.builds) == (first, first, 1)

    async def test_a_base_images_env_reaches_build_steps_and_commands(self, stand_in, backend, tmp_path):
        base = await asyncio.to_thread(stand_in.call, stand_in.build([f"FROM {PYTHON}", "ENV A=1 PATH=/base:$PATH"]))
        steps = 'ENV PATH=/own:$PATH B=${A}2\nUSER agent\nRUN echo "$(id -un) ${PATH:0:10}" > /tmp/seen\nUSER 0'
        spec = context(tmp_path, f"FROM {base}\n{steps}")
        async with lease(backend, spec, await backend.prepare(spec), {}) as box:
            done = await box.run('echo "$A $B ${PATH:0:10} $HOME"; cat /tmp/seen')
        assert done.output == "1 12 /own:/base /root\nagent /own:/base\n"


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("FROM b", "several stages"),
        ("COPY --chown=1 --from=b x y", "another stage"),
        ("COPY /x y", "absolute"),
        ("ADD http://127.0.0.1/x y", "URL"),
        ("add x.tar.gz /y", "archive"),
        ("RUN \\\n --mount=type=cache,target=/x true", "--mount"),
        ('SHELL ["/bin/bash", "-o", "pipefail", "-c"]', "SHELL"),
        ("USER 1000\nENV A=1\nRUN true", "by number"),
    ],
)
def test_what_a_build_would_drop_is_refused(tmp_path, steps, words):
    (refusal,) = E2B().refusals(context(tmp_path, f"FROM a\n{steps}"))
    assert words in refusal and "docker_image" in refusal


def test_what_only_looks_like_that_is_not_refused(tmp_path):
    steps = 'SHELL ["/bin/bash", "-c"]\nRUN python3 <<EOF\nfrom a import b\nEOF\nCOPY a.tar /b\nUSER 1000\nCMD a'
    assert E2B().refusals(context(tmp_path, f"FROM --platform=linux/amd64 a\n{steps}")) == []


def test_the_plan_limits_a_lifetime(project, monkeypatch):
    monkeypatch.setenv("E2B_API_KEY", KEY)
    project.task()
    project.matrix(sandbox={"name": "e2b", "plan": "hobby"})
    assert "limits.time" in project.cli("run", "matrix.yaml", code=2).stderr
    assert "hobby, pro" in E2B().refusals(Spec(options={"plan": "free"}))[0]


def test_planning_does_not_import_the_sdk(project, monkeypatch):
    monkeypatch.setenv("E2B_API_KEY", KEY)
    project.task()
    project.matrix(sandbox="e2b")
    script = "import sys, quadrat.runner as r; r.plan(sys.argv[1]); print('e2b' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, project.path], text=True) == "False\n"


def test_a_dockerfiles_settings_are_read_as_docker_reads_them():
    text = """
        ARG TOP=top
        FROM a AS first
        ARG TOP
        ENV A="x $TOP" B='$TOP' C=\\$TOP \\
            # a comment
            D=${MISSING:-${TOP}s} E=${TOP:+set} F=$A
        ENV G two  words
        WORKDIR /$TOP
        FROM b
        USER nobody
        FROM first
        WORKDIR below
        ENTRYPOINT run it
    """
    env = {"A": "x top", "B": "$TOP", "C": "$TOP", "D": "tops", "E": "set", "F": "", "G": "two  words"}
    assert image_config(text, ImageConfig(env={})) == ImageConfig(None, "/top/below", env, ("/bin/sh", "-c", "run it"))
