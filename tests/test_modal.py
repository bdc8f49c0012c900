"""The Modal back end, through the real client, against a stand-in."""

import asyncio
import subprocess
import sys
from dataclasses import replace

import pytest
from cloud import POLICIES, PYTHON, SPEC, CloudChecks, context, live_checks, opened, serving
from grpclib import GRPCError, Status
from modal.client import _Client
from quadrat.sandboxes import Folder, Full, OutOfMemory, Refused, SandboxError, Spec, Unavailable, lease
from quadrat.sandboxes.guest.frames import LEASE_SECONDS
from quadrat.sandboxes.modal import Modal
from quadrat.sandboxes.tethered import LINK, tethered_command
from stand_ins.modal import ModalStandIn

pytestmark = pytest.mark.filterwarnings(
    "error::modal.exception.DeprecationError", "error::modal.exception.AsyncUsageWarning"
)
TestLive = live_checks("modal")


def forget_client():
    """The SDK keeps one for the process, with the address and the login that it first saw."""
    _Client._set_env_client(None)


@pytest.fixture(scope="module")
def stand_in():
    with serving(ModalStandIn()) as serving_now:
        forget_client()
        yield serving_now
        forget_client()


class TestModal(CloudChecks):
    async def test_each_network_policy_is_asked_for(self, stand_in, backend):
        spec, seen = replace(SPEC, network="public", policies=POLICIES), []
        async with lease(backend, spec, await backend.prepare(spec), {}) as box:
            for policy in POLICIES:
                await box.set_network(policy)
                routes = stand_in.definitions[stand_in.running[0].id].outbound_policy.routes
                listed = [name for route in routes for name in (*route.tls.domains, *route.ip.cidrs)]
                seen.append((listed, routes[-1].any.redirect.HasField("block")))
        assert seen == [(["*.example.com", "203.0.113.0/24"], True), ([], True), ([], False)]

    @pytest.mark.parametrize(
        ("reason", "kind"),
        [
            ("memory_limit", OutOfMemory),
            ("spend_limit", Refused),
            ("preempted", SandboxError),
            ("scheduling_timeout", SandboxError),  # once work has begun, it must not count as a wait for room
        ],
    )
    async def test_modals_reason_for_an_ending_decides_the_error(self, stand_in, backend, reason, kind):
        async with lease(backend, SPEC, await backend.prepare(SPEC), {}) as box:
            stand_in.end_all(reason)
            with pytest.raises(SandboxError, match=reason) as caught:
                await box.run("true")
        assert caught.type is kind

    async def test_a_sandbox_that_is_never_scheduled_is_a_wait_for_room(self, stand_in, backend):
        image, stand_in.stillborn = await backend.prepare(SPEC), "scheduling_timeout"
        with pytest.raises(Full):
            await backend.start(SPEC, image, {})

    async def test_a_spending_limit_is_no_wait_for_room(self, stand_in, backend):
        image = await backend.prepare(SPEC)
        stand_in.refusal = GRPCError(Status.RESOURCE_EXHAUSTED, "Workspace has exceeded its spend limit")
        with pytest.raises(Refused, match="spend limit"):
            await backend.start(SPEC, image, {})

    async def test_a_creation_that_modal_holds_back_is_a_wait_for_room(self, stand_in, backend, monkeypatch):
        image = await backend.prepare(SPEC)
        monkeypatch.setattr("quadrat.sandboxes.modal.CREATE_SECONDS", 0.5)
        monkeypatch.setattr(stand_in, "SandboxCreateV2", lambda _: asyncio.Event().wait())
        with pytest.raises(Full):
            await backend.start(SPEC, image, {})

    async def test_a_wrong_token_is_refused(self, stand_in, monkeypatch):
        monkeypatch.setenv("MODAL_TOKEN_SECRET", "as-wrong")
        forget_client()
        try:
            with pytest.raises(Refused, match="MODAL_TOKEN_ID"):
                await Modal().prepare(SPEC)
        finally:
            forget_client()

    async def test_a_sandbox_ends_by_itself_after_its_guest(self, stand_in, backend):
        spec = replace(SPEC, lifetime=700)
        async with lease(backend, spec, await backend.prepare(spec), {}) as box:
            (machine,) = stand_in.running
            assert machine.lifetimes == [5000]
            assert LEASE_SECONDS + stand_in.definitions[machine.id].idle_timeout_secs < 120
            await box.run("pkill -f 'sle[e]p'; sleep 1000 &")
            assert (await box.run("env | grep -c 'MODAL\\|_THREADS'")).output == "0\n"
            stand_in.idle_scale = 0.01
            with pytest.raises(SandboxError):
                await box.run("kill -ALRM $PPID; sleep 100")  # the guest's own timer, as after its owner's death
            await asyncio.to_thread(stand_in.call, asyncio.wait_for(machine.ended.wait(), 30))
            assert machine.reason == "idle_timeout"


async def test_the_vendors_login_is_found_and_carried(tmp_path, monkeypatch):
    for name in ("TOKEN_ID", "TOKEN_SECRET", "SERVER_URL"):
        monkeypatch.delenv(f"MODAL_{name}", raising=False)
    monkeypatch.setenv("MODAL_CONFIG_PATH", str(path := tmp_path / "modal.toml"))
    path.write_text('[a]\ntoken_id = "ak-a"\n[b]\ntoken_id = "ak-b"\ntoken_secret = "as-b"\nactive = true\n')
    async with opened("modal") as backend:
        await backend.probe()
        assert backend.variables() == {"MODAL_TOKEN_ID": "ak-b", "MODAL_TOKEN_SECRET": "as-b"}
        monkeypatch.setenv("MODAL_PROFILE", "a")
        with pytest.raises(Unavailable, match="set MODAL_TOKEN_SECRET,"):
            await backend.probe()
        path.write_text("[")
        with pytest.raises(Unavailable, match="cannot read"):
            await backend.probe()


@pytest.mark.parametrize(
    ("steps", "way_out"),
    [
        ("USER agent\nRUN touch ~/mine", "su agent -c"),
        ("ADD tool.tar /", "use COPY"),
        ("ARG F=a\nCOPY $F /", "name the files"),
        ("USER agent\nUSER 0:0\nRUN true\nCOPY a $HOME\nADD http://127.0.0.1/a /\nUSER agent", None),
        (f"USER agent\nFROM {PYTHON}\nRUN true\nCOPY --from=0 $A /", None),
    ],
)
def test_a_dockerfile_that_modal_would_build_otherwise_is_refused(tmp_path, steps, way_out):
    refusals = Modal().refusals(context(tmp_path, f"FROM {PYTHON}\n{steps}"))
    assert [way_out in each for each in refusals] == [True] * bool(way_out)


def test_links_and_long_trials_are_refused(tmp_path):
    context(tmp_path, f"FROM {PYTHON}")
    (tmp_path / "link").symlink_to("Dockerfile")
    link, lifetime = Modal().refusals(Spec(context=Folder.scan(tmp_path), lifetime=25 * 3600))
    assert "ln -s" in link and "limits.time" in lifetime


def test_what_modal_leaves_out_of_an_image_is_noted(tmp_path):
    context(tmp_path, f"FROM {PYTHON}\nVOLUME /data")
    (tmp_path / "full/empty").mkdir(parents=True)
    notes = Modal().caveats(Spec(context=Folder.scan(tmp_path)))
    assert ["VOLUME" in notes[0], "full/empty" in notes[1], len(notes)] == [True, True, 2]


def test_the_tether_ends_with_its_guest_though_nobody_reads_its_output():
    command = tethered_command(sys.executable)
    program = command[command.index(LINK) + 1 :][:3]
    guest = "/bin/sh", "-c", "head -c 100000 /dev/zero"  # more than a pipe holds
    with subprocess.Popen([sys.executable, *program, *guest], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tether:
        tether.wait(30)


def test_planning_does_not_import_the_sdk(project):
    project.task()
    project.matrix(sandbox="modal")
    script = "import sys; from quadrat.runner import plan; plan(sys.argv[1]); assert 'modal' not in sys.modules"
    login = {"MODAL_TOKEN_ID": "ak-dummy", "MODAL_TOKEN_SECRET": "as-dummy", "HOME": str(project.root)}
    subprocess.run([sys.executable, "-c", script, project.path], env=login, cwd=project.root, check=True)
