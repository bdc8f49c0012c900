"""What both cloud back ends must do, through the real client and a stand-in.

A test module subclasses `CloudChecks` and has a module-scoped fixture `stand_in`, made with `serving`.
"""

import asyncio
import contextlib
import hashlib
import os
import random
import uuid

import pytest
from prefetch import VERSIONS
from project import OFFLINE
from quadrat.runner.scripted import say, shell
from quadrat.sandboxes import Folder, Full, Network, SandboxError, Spec, Unavailable, lease, open_backend
from quadrat.sandboxes.conformance import CHECKS, Subject

PYTHON, BARE = "quadrat-test/python:latest", "quadrat-test/bare:latest"
SPEC = Spec(image=PYTHON, network="none")
POLICIES = Network("allowlist", ("*.example.com", "203.0.113.0/24")), Network("none"), Network("public")
DOCKERFILE = f"""\
ARG BASE={PYTHON}
FROM $BASE
ARG FOLDER=srv
ENV GREETING="hello there" \\
    PATH=/opt/tools:$PATH
COPY tool /opt/tools/
WORKDIR /$FOLDER
WORKDIR work
RUN echo "$GREETING from $(id -un) in $PWD" > /built
USER agent
ENTRYPOINT ["/bin/sh", "-c", "touch /tmp/entered; exec \\"$@\\"", "--"]
"""


@contextlib.contextmanager
def serving(stand_in):
    with stand_in, pytest.MonkeyPatch.context() as patch:
        for name, value in stand_in.env.items():
            patch.setenv(name, value)
        yield stand_in


@contextlib.asynccontextmanager
async def opened(name):
    backend = open_backend(name)
    try:
        yield backend
    finally:
        await backend.close()


def context(folder, dockerfile, **files):
    """A spec for a Dockerfile that the stand-in has not built yet. The other files can be run."""
    (folder / "Dockerfile").write_text(f"{dockerfile}\n# {uuid.uuid4()}\n")
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return Spec(context=Folder.scan(folder), network="none")


def live_checks(name):
    """The conformance suite on the real service: a test class that exists only with QUADRAT_TEST_LIVE=name."""

    class Live:
        __test__ = os.environ.get("QUADRAT_TEST_LIVE") == name
        env = dict(os.environ)  # from before any stand-in changed it

        @pytest.mark.timeout(1800)
        @pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
        async def test_live(self, check):
            assert all(os.environ[key] == self.env.get(key) for key in os.environ if key.startswith(name.upper()))
            async with opened(name) as backend:
                spec = Spec(network="none", lifetime=900)
                await check(Subject(backend, spec, await backend.prepare(spec)))

    return Live


class CloudChecks:
    @pytest.fixture
    async def backend(self, stand_in):
        stand_in.reset()
        async with opened(stand_in.name) as backend:
            backend.creations_per_second = None
            yield backend
        stand_in.end_all()

    @pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
    async def test_conformance(self, backend, check):
        await check(Subject(backend, SPEC, await backend.prepare(SPEC)))

    async def test_a_dockerfile_behaves_as_on_docker_and_is_built_once(self, stand_in, backend, tmp_path):
        spec = context(tmp_path, DOCKERFILE, tool="#!/bin/sh\necho tool ran\n")
        found = await backend.find(spec)
        assert not stand_in.calls
        image, builds = await backend.prepare(spec), stand_in.builds
        async with opened(stand_in.name) as another:
            assert await another.prepare(spec) == image
        assert stand_in.builds == builds > 0
        assert found in (None, image.id) and await backend.find(spec) == image.id
        async with lease(backend, spec, image, {}) as box:
            done = await box.run('id -un; pwd; echo "$GREETING,$FOLDER"; tool; cat /built; ls /tmp/entered')
        lines = ["agent", "/srv/work", "hello there,", "tool ran", "hello there from root in /srv/work", "/tmp/entered"]
        assert done.output.splitlines() == lines

    async def test_an_image_without_python_gets_one(self, backend):
        spec = Spec(image=BARE, network="none")
        async with lease(backend, spec, await backend.prepare(spec), {}) as box:
            assert (await box.run("id -un; pwd; command -v python3")).output == "root\n/\n"

    async def test_a_failed_build_shows_its_log(self, backend, tmp_path):
        with pytest.raises(SandboxError, match="the answer is 42"):
            await backend.prepare(context(tmp_path, f"FROM {PYTHON}\nRUN echo the answer is $((6 * 7)); false"))

    async def test_size_and_network_reach_the_provider(self, stand_in, backend):
        for network in ("none", "public"):
            spec = Spec(image=PYTHON, cpus=2, memory_mb=1024, network=network)
            async with lease(backend, spec, await backend.prepare(spec), {}) as box:
                (machine,) = stand_in.running
                assert (machine.cpus, machine.memory_mb) == (2, 1024)
                assert ("eth0" in (await box.run("cat /proc/net/dev")).output) == (network == "public")

    async def test_creation_survives_429s_and_lost_answers_with_no_double(self, stand_in, backend):
        image, labels = await backend.prepare(SPEC), {"quadrat.attempt": "one"}
        for _ in range(2):  # one attempt starts several sandboxes in turn
            stand_in.throttled_creates = stand_in.lost_creates = 1
            for _ in range(3):
                with contextlib.suppress(Full):
                    async with lease(backend, SPEC, image, labels) as box:
                        assert (await box.run("mkdir /fresh")).exit_code == 0
                        assert len(stand_in.running) == 1
                    break
            else:
                pytest.fail("no sandbox started")
            assert (stand_in.lost_creates, stand_in.running) == (0, [])

    async def test_a_full_account_says_so(self, stand_in, backend):
        image, stand_in.capacity = await backend.prepare(SPEC), 0
        with pytest.raises(Full):
            await backend.start(SPEC, image, {})

    async def test_a_missing_credential_is_named(self, stand_in, monkeypatch):
        monkeypatch.delenv(stand_in.credential)
        async with opened(stand_in.name) as backend:
            with pytest.raises(Unavailable, match=stand_in.credential):
                await backend.probe()

    async def test_100_mb_and_a_streamed_reply_survive_cut_streams(self, stand_in, backend):
        image, stand_in.cut_every = await backend.prepare(SPEC), 2
        data, back, events = random.Random(0).randbytes(100_000_000), hashlib.sha256(), []

        async def keep(chunk):
            back.update(chunk)

        async def model(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            while stand_in.cuts < 3:
                events.append(f"data: {len(events)} ä\n\n")
                writer.write(events[-1].encode())
                await asyncio.sleep(0.02)
            writer.close()

        async with lease(backend, SPEC, image, {}) as box, await asyncio.start_server(model, "127.0.0.1") as server:
            port = await box.forward(server.sockets[0].getsockname()[1])
            reply = asyncio.create_task(box.run(f"curl -sN http://127.0.0.1:{port}", timeout=200))
            await box.run("cat > /tmp/big", stdin=data)
            await box.run("cat /tmp/big", stdout=keep)
            assert (await reply).output == "".join(events) != ""
        assert back.digest() == hashlib.sha256(data).digest()

    def test_a_matrix_with_a_real_agent_cli(self, stand_in, project, provider):
        stand_in.reset()
        provider(lambda chat: say("Done.") if chat.step else shell("echo 42 > answer"))
        project.task(toml=OFFLINE)
        harnesses = [f"claude-code@{VERSIONS['claude-code']}", "noop"]
        project.matrix(
            axes={"harness": harnesses}, model="anthropic/claude-sonnet-5-5", trials=2, sandbox=stand_in.name
        )
        project.cli("prepare", "matrix.yaml")
        stand_in.reset()
        stand_in.cut_every, stand_in.capacity, stand_in.throttled_creates, stand_in.lost_creates = 3, 1, 1, 1
        project.cli("run", "matrix.yaml", "--out", project.out)
        assert project.by("select harness, list(reward) from trials group by 1") == dict(
            zip(harnesses, ([1, 1], [0, 0]), strict=True)
        )
        assert project.sql("select count(*), min(sandbox_cost_usd) > 0 from attempts") == [(4, True)]
        assert (stand_in.builds, stand_in.running) == (0, [])
