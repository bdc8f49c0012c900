"""A private Ray's first worker, which does its imports while the launcher does its own.

Ray could start it only once the plan is made, and every trial would wait a second or two longer. So the launcher
starts it, and gives Ray this file as the program of a worker. That hands its arguments over or, if the first worker
is taken or gone, is an ordinary one.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import socket
import subprocess
import sys
from collections.abc import Mapping

DOOR = "QUADRAT_FIRST_WORKER"
"""The variable with the path at which it listens."""


class FirstWorker:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._door = socket.socket(socket.AF_UNIX)
        self._process = subprocess.Popen(
            [sys.executable, "-Pc", f"import {__name__} as m; m.stand_by({self._door.fileno()})"],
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
        with self._door, self._process:
            self._process.kill()


def stand_by(fd: int) -> None:
    """The end of its stdin means that the launcher has died."""
    gc.set_threshold(50_000, 20, 20)  # imports make no garbage, and looking for some takes a fifth of their time
    for module in (".actor", "..sandboxes.docker", "pydantic.v1"):
        importlib.import_module(module, __package__)  # Ray imports the last
    with socket.socket(fileno=fd) as door:
        if not os.read(0, 1) or 0 in select.select([0, door], [], [])[0]:
            return
        with door.accept()[0] as connection:
            sys.argv, env = json.loads(connection.makefile().readline())
            connection.sendall(b"!")
    os.environ.clear()
    os.environ.update(env)
    _work()


def _hand_over() -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        os.rename(os.environ[DOOR], taken := os.environ[DOOR] + "-taken")
        connection.connect(taken)
        connection.sendall(json.dumps([sys.argv, dict(os.environ)]).encode() + b"\n")
        return bool(connection.recv(1))
    return False


def _work() -> None:
    runpy.run_module("ray._private.workers.default_worker", run_name="__main__")


if __name__ == "__main__":
    del sys.path[0]  # this folder, whose files would shadow others
    if not _hand_over():
        _work()
