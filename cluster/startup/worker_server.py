"""A private Ray's workers, forked from a process that did their imports while the launcher did its own.

Ray could start a worker only once the plan is made, and every trial would wait a second or two longer. So the
launcher starts this server, and gives Ray this file as the program of a worker. That hands its arguments over or,
if no server answers, is an ordinary worker.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import runpy
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping

DOOR = "QUADRAT_WORKER_SERVER"
"""The variable with the path at which it listens."""


class WorkerServer:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._door = socket.socket(socket.AF_UNIX)
        self._process = subprocess.Popen(
            [sys.executable, "-Pc", f"import {__name__} as m; m.serve({self._door.fileno()})"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._door.fileno()],
            env=env,
            start_new_session=True,  # Ctrl-C is for the launcher
        )

    def listen(self, path: str) -> None:
        """For the first Ray that asks; a later one starts its own workers."""
        assert self._process.stdin
        with contextlib.suppress(OSError), self._door:
            self._door.bind(path)
            self._door.listen()
            self._process.stdin.write(b"!")

    def close(self) -> None:
        """Its workers end with their Ray."""
        with self._door, self._process:
            self._process.kill()


def serve(fd: int) -> None:
    """Until its stdin ends, which means that the launcher has died."""
    gc.disable()  # imports make no garbage, and looking for some takes a fifth of their time
    for module in ("..actors.actor", "...sandboxes.docker", "pydantic.v1"):  # Ray would import the last
        importlib.import_module(module, __package__)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which leaves no zombies
    door, is_open = socket.socket(fileno=fd), os.read(0, 1)
    while is_open and 0 not in select.select([0, door], [], [])[0]:
        with door.accept()[0] as connection:
            if os.fork() == 0:
                door.close()
                return _take_over(connection)
    return None


def _take_over(connection: socket.socket) -> None:
    os.setsid()  # Ray ends a worker's whole process group
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection, connection.makefile() as request:
        sys.argv, env, open_files = json.loads(request.readline())
        connection.sendall(b"!")
    resource.setrlimit(resource.RLIMIT_NOFILE, open_files)  # Ray has raised it since the server started
    os.environ.clear()
    os.environ.update(env)
    _work()


def _hand_over() -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[DOOR])
        inherited = sys.argv, dict(os.environ), resource.getrlimit(resource.RLIMIT_NOFILE)
        connection.sendall(json.dumps(inherited).encode() + b"\n")
        return bool(connection.recv(1))
    return False


def _work() -> None:
    runpy.run_module("ray._private.workers.default_worker", run_name="__main__")


if __name__ == "__main__":
    del sys.path[0]  # this folder, whose files would shadow others
    if not _hand_over():
        _work()
