"""Starting a private Ray without the five Python processes that it never uses, which take three seconds of CPU.

Ray has no switch for them, so this reaches into Ray 2.61, the version that Quadrat requires.
"""

import contextlib
import functools
import importlib
import inspect
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from ray._private import node, services, utils

from . import worker_server

AGENT_PORTS = "DASHBOARD_AGENT_LISTEN", "METRICS_AGENT", "METRICS_EXPORT", "RUNTIME_ENV_AGENT"
NO_PORT = -1
IDLE = ["/bin/sh", "-c", "exec cat >/dev/null"]
"""The raylet ends with either of its agents, and holds their stdin open for as long as it lives."""


@contextlib.contextmanager
def without_helpers() -> Iterator[None]:
    start_raylet, raylet = services.start_raylet, importlib.import_module("ray._raylet")

    def start_alone(*arguments: Any, **keys: Any) -> Any:
        given = inspect.signature(start_raylet).bind(*arguments, **keys).arguments
        given["worker_path"] = worker_server.__file__
        for name in AGENT_PORTS:
            raylet.persist_port(given["session_dir"], given["node_id"], getattr(raylet, f"{name}_PORT_NAME"), NO_PORT)
        with (
            mock.patch.object(services, "_build_python_executable_command_memory_profileable", return_value=IDLE),
            mock.patch.object(utils, "get_dashboard_dependency_error"),
        ):
            return start_raylet(**given)

    unused = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    with (
        mock.patch.multiple(node.Node, **unused),
        mock.patch.object(services, "start_raylet", start_alone),
        mock.patch.multiple(node, **_quick_polls(raylet)),
    ):
        yield


def _quick_polls(raylet: Any) -> dict[str, Any]:
    """Ray would wait a tenth of a second for each of its two servers before it looks again whether they are up."""
    return {
        "wait_for_persisted_port": functools.partial(raylet.wait_for_persisted_port, poll_interval_ms=3),
        "time": mock.Mock(wraps=time, sleep=lambda seconds: time.sleep(seconds / 5)),
    }
