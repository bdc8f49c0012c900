"""What a Docker sandbox can reach under each network policy, tried on servers in the test's own namespaces."""

import os
import socket
import ssl
import subprocess
import sys

import pytest
from project import until
from quadrat.sandboxes import Network, Spec, lease
from quadrat.sandboxes.backend import Backends
from quadrat.sandboxes.egress import _name_in

PUBLIC, PRIVATE, LINK_LOCAL, HOSTS_OWN = "203.0.113.2", "10.9.9.9", "169.254.9.9", "203.0.113.1"


@pytest.fixture
def servers(tmp_path):
    """One on the engine's host, and one beyond it that has a public, a private and a link-local address."""
    serve = [sys.executable, "-m", "http.server", "8099", "-d", tmp_path]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(serve, **quiet) as host, subprocess.Popen(["unshare", "--net", *serve], **quiet) as beyond:
        try:
            until(lambda: os.readlink(f"/proc/{beyond.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
            until(lambda: "8099" in subprocess.getoutput(f"nsenter -t {beyond.pid} -n ss -ltn"))
            there = f"nsenter -t {beyond.pid} -n ip"
            script = f"""set -e; ip link add near type veth peer name far netns {beyond.pid}
                ip address add {HOSTS_OWN}/24 dev near; ip link set near up; {there} link set far up
                {there} address add {PUBLIC}/24 dev far
                for each in {PRIVATE} {LINK_LOCAL}; do
                    {there} address add $each dev far; ip route add $each dev near
                done"""
            subprocess.run(script, shell=True, check=True)
            until(lambda: "8099" in subprocess.getoutput("ss -ltn"))
            yield
        finally:
            subprocess.run(["ip", "link", "delete", "near"], check=False)
            host.kill()
            beyond.kill()


async def reached(box, *addresses, flags=""):
    codes = [(await box.run(f"curl -so /dev/null -m 5 {flags} http://{each}:8099")).exit_code for each in addresses]
    return [address for address, code in zip(addresses, codes, strict=True) if not code]


async def test_public_means_the_internet_only(servers):
    fenced, open_spec = (
        Spec(image="quadrat-test/python"),
        Spec(image="quadrat-test/python", options={"reach": "0.0.0.0/0"}),
    )
    async with Backends() as opened:
        docker = opened["docker"]
        image = await docker.prepare(fenced)
        async with lease(docker, fenced, image, {}) as box, lease(docker, open_spec, image, {}) as other:
            serve = "python3 -m http.server 8099 & until curl -so /dev/null localhost:8099; do :; done"
            assert [(await each.run(serve, timeout=30)).exit_code for each in (box, other)] == [0, 0]
            neighbour = (await other.run("hostname -I")).output.split()[0]
            everything = PUBLIC, PRIVATE, LINK_LOCAL, HOSTS_OWN, neighbour.rpartition(".")[0] + ".1", neighbour
            assert await reached(other, *everything) == list(everything)
            assert (
                await reached(box, *everything) == await reached(box, *everything, flags="--interface eth0") == [PUBLIC]
            )
            capabilities = int((await box.run("grep CapBnd /proc/self/status")).output.split()[1], 16)
            assert capabilities & (1 << 12 | 1 << 13) == 0  # NET_ADMIN and NET_RAW, which would get past the rules


@pytest.fixture
def names(monkeypatch):
    """What names resolve to on the host."""
    known = {"api.example.test": PUBLIC, "other.test": PUBLIC, "inside.example.test": LINK_LOCAL}
    look_up = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **keys: look_up(known.get(host, host), *rest, **keys)
    )


async def test_an_allow_list_opens_its_names_and_ranges_and_nothing_private(servers, names):
    by_name, by_range = Network("allowlist", ("*.example.test",)), Network("allowlist", ("0.0.0.0/0",))
    spec = Spec(image="quadrat-test/python", policies=(by_name, by_range, Network("none"), Network("public")))
    addresses, hosts = (
        (PUBLIC, PRIVATE, LINK_LOCAL, HOSTS_OWN),
        ("api.example.test", "other.test", "inside.example.test"),
    )
    async with Backends() as opened, lease(opened["docker"], spec, await opened["docker"].prepare(spec), {}) as box:
        # Whatever the sandbox takes a name for, the connection goes to what it really stands for.
        await box.run(f"echo {PRIVATE} {' '.join(hosts)} >> /etc/hosts")
        assert await reached(box, *hosts, *addresses) == ["api.example.test"]
        for policy, expected in (
            (by_range, [PUBLIC]),
            (Network("none"), []),
            (Network("public"), [PUBLIC]),
            (None, []),
        ):
            await box.set_network(policy)
            assert await reached(box, *addresses) == expected, policy
        capabilities = int((await box.run("grep CapBnd /proc/1/status")).output.split()[1], 16)
        assert capabilities & (1 << 12 | 1 << 13) == 0


def test_the_name_in_a_tls_greeting_is_read():
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="a.test").do_handshake()
    hello = outgoing.read()
    assert [_name_in(each) for each in (hello, hello[:40], b"\x16" + bytes(99))] == ["a.test", None, ""]


@pytest.mark.usefixtures("servers", "shared_ray")
def test_each_phase_and_each_side_service_has_its_policy(project):
    def probe(address):
        return f"$(curl -so /dev/null -m 5 http://{address}:8099 && echo 1 || echo 0)"

    side = f"echo {probe(PUBLIC)}{probe(LINK_LOCAL)} > reached; exec python3 -m http.server 8000".replace("$", "$$")
    service = {"image": "quadrat-test/python", "command": ["sh", "-c", side]}
    service["healthcheck"] = {"test": "curl -sf localhost:8000/reached", "interval": "200ms", "retries": 99}
    project.task(
        toml=f"""
            agent.network_mode = "no-network"
            verifier = {{network_mode = "allowlist", allowed_hosts = ["{PUBLIC}"]}}""",
        solve=f"echo {probe(PUBLIC)} $(curl -s side:8000/reached) > seen",
        test=f'echo "$(cat seen) {probe(PUBLIC)}{probe(PRIVATE)}"; echo 1 > /logs/verifier/reward.txt',
        files={"environment/docker-compose.yaml": {"services": {"side": service}}},
    )
    project.matrix(sandbox="docker")
    project.run()
    assert project.sql("select evidence, sandbox_network from scores join trials using (trial)") == [
        ("0 10 10", "none")
    ]
