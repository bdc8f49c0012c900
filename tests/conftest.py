import asyncio
import os
import threading

import pytest
from hypothesis import settings
from project import Project
from quadrat.runner.scripted.server import ScriptedServer

os.environ["PYTHONPATH"] = os.path.dirname(__file__)  # so that actors find plugin.py too
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_ray():
    """One Ray for a module's calls of `run`, which would each start their own."""
    from quadrat.cluster.startup.ray_session import private_ray

    with private_ray():
        yield


@pytest.fixture
def provider(monkeypatch):
    """Starts a scripted server outside the run, and makes it the address of every built-in provider."""
    loop, servers = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def start(script):
        servers.append(server := ScriptedServer(script, keep_requests=True))
        asyncio.run_coroutine_threadsafe(server.start(), loop).result()
        for name, suffix in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
            monkeypatch.setenv(f"{name}_BASE_URL", server.url + suffix)
            monkeypatch.setenv(f"{name}_API_KEY", f"sk-dummy-{name.lower()}-0123456789")
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        monkeypatch.setenv("GEMINI_API_KEY", "sk-dummy-gemini-0123456789")
        return server

    yield start
    for server in servers:
        asyncio.run_coroutine_threadsafe(server.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def pytest_addoption(parser):
    parser.addoption("--chaos-trials", type=int, default=60)


@pytest.fixture
def cluster(nodes, monkeypatch):
    """The `nodes` that the test's module starts, with the environment set to reach them."""
    for name, value in nodes.env.items():
        monkeypatch.setenv(name, value)
    return nodes
