"""Starting a private Ray on this machine, or joining a cluster."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...scoring.errors import Incomplete, InputError
from .worker_server import DOOR, WorkerServer

# Ray reads these when it is imported.
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only, and look up no routable address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_memory_monitor_refresh_ms": "0",  # or Ray would kill an actor for the memory that sandboxes use
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",  # these three feed a dashboard, and there is none
    "RAY_event_stats": "0",
    "RAY_enable_ray_event": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # local sandboxes inherit it
    "RAY_JOB_CONFIG_JSON_ENV_VAR": None,  # these two would give it a runtime environment, for which it has no agent
    "RAY_RUNTIME_ENV_HOOK": None,
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for the life of the process, since Ray keeps the first that it reads
}


@contextlib.contextmanager
def _variables(values: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.pop(name) for name in values if name in os.environ}
    os.environ.update({name: value for name, value in values.items() if value is not None})
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


_is_private = False
_server: WorkerServer | None = None


def is_connected() -> bool:
    """Whether this program has joined a Ray that Quadrat did not start."""
    return not _is_private and "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextlib.contextmanager
def joined_ray(address: str | None) -> Iterator[None]:
    """The cluster at an address, if one is given, for the length of the block."""
    if not address or is_connected():
        yield
        return
    if "://" in address:
        raise InputError(
            f"{address}: give the head's HOST:PORT, or `auto`, on one of its nodes; from elsewhere, add --detach"
        )
    with _variables({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}):
        import ray
        from ray.exceptions import RayError

        try:
            if address != "auto":  # Ray itself would keep trying for many minutes
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            with _signals_deferred():
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def head_start(address: str | None = None) -> Iterator[None]:
    """Start the server of workers now, for a private Ray that the block may come to need."""
    global _server  # noqa: PLW0603
    if address or _server or is_connected() or sys.platform != "linux":  # a fork is not safe on macOS
        yield
        return
    env = {name: value for name, value in {**os.environ, **PRIVATE}.items() if value is not None}
    with contextlib.closing(_server := WorkerServer(env)):
        try:
            yield
        finally:
            _server = None


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """Ray on this machine, for the length of the block. A program that is already connected keeps what it has."""
    global _is_private  # noqa: PLW0603
    if _is_private or is_connected():
        yield
        return
    _clear_stale_folders()
    scratch = tempfile.TemporaryDirectory(prefix=f"quadrat-{os.getpid()}-", dir="/tmp", ignore_cleanup_errors=True)
    with _variables(PRIVATE), scratch as folder, head_start():
        import ray

        try:
            _is_private = True
            try:
                _start(folder)
            except Exception as error:  # Ray raises the bare class
                raise Incomplete(f"Ray did not start; run the command again. {error}") from None
            yield
        finally:
            _is_private = False
            ray.shutdown()


def _clear_stale_folders() -> None:
    """Those of launchers that were killed. A live Ray, even in another container, writes to its logs every minute."""
    for folder in Path("/tmp").glob("quadrat-[0-9]*-*"):
        with contextlib.suppress(OSError, ValueError):
            if time.time() - max(path.stat().st_mtime for path in folder.glob("session_2*/logs/*")) > 86400:
                shutil.rmtree(folder)


def _start(folder: str) -> None:
    import ray
    from ray._private import ray_constants

    from .ray_helpers import without_helpers

    # Ray asks the clouds' metadata addresses where it is, unless its home holds this file.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    ray_constants.ENABLE_RAY_CLUSTER = False  # in case the program imported Ray first
    door = f"{folder}/door"
    if _server:
        _server.listen(door)
    inherited = {"HOME": folder, "QUADRAT_HOME": str(Path.home()), DOOR: door}
    with _signals_deferred(), _variables(inherited), without_helpers():
        ray.init(
            address="local",
            include_dashboard=False,
            num_gpus=0,
            object_store_memory=256 * 2**20,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=folder,  # short, since it holds Unix sockets
        )


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """A start that is cut short leaves processes behind. This also undoes Ray's own handler for SIGTERM."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    received: list[int] = []
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
