"""The guest's end of a stream: a forwarded connection, or a process that it has forked."""

from __future__ import annotations

import _socket as socket
import os
import select
import time

from .commands import kill_tree, run_child
from .frames import ACK, CHUNK, DATA, DONE, EOF, EXIT, WINDOW
from .kernel import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .main import Guest


class Stream:
    """Copies from the file descriptor `source` to the host, and from the host to `sink`."""

    def __init__(self, guest: Guest, number: int, source: int | None, sink: int) -> None:
        self.guest, self.number, self.source = guest, number, source
        self.sink: int | None = sink
        self.credit, self.inbox, self.input_ended = WINDOW, bytearray(), False
        os.set_blocking(sink, False)
        guest.streams[number] = self

    def interests(self) -> Iterator[tuple[int, int, Callable[[], None]]]:
        if self.source is not None and self.credit > 0:
            yield self.source, select.POLLIN, self.pull
        if self.sink is not None and (self.inbox or self.input_ended):
            yield self.sink, select.POLLOUT, self.push

    def pull(self) -> None:
        assert self.source is not None
        data = take(self.source)
        self.credit -= len(data)
        self.guest.send(DATA if data else EOF, self.number, data)
        if not data:
            os.close(self.source)
            self.source = None

    def push(self) -> None:
        assert self.sink is not None
        try:
            count = os.write(self.sink, self.inbox)
        except BlockingIOError:
            return
        except OSError:  # nobody reads any more
            count = len(self.inbox)
        del self.inbox[:count]
        if count:
            self.guest.send(ACK, self.number, count.to_bytes(4, "big"))
        if self.input_ended and not self.inbox:
            libc.shutdown(self.sink, socket.SHUT_WR)
            os.close(self.sink)
            self.sink = None
            self.input_written()

    def input_written(self) -> None:
        self.guest.send(DONE, self.number)
        self.abort()

    def abort(self) -> None:
        del self.guest.streams[self.number]
        for fd in (self.source, self.sink):
            if fd is not None:
                os.close(fd)


class Process(Stream):
    """A forked operation. The start and end of its output are kept; stdout can go to the host instead."""

    def __init__(self, guest: Guest, number: int, job: Callable[[], object], options: dict[str, Any]) -> None:
        stdin, sink = os.pipe()
        self.log, stderr = os.pipe()
        source, stdout = os.pipe() if options["stream"] else (None, stderr)
        if source is not None:
            libc.fcntl(source, 1031, CHUNK)  # F_SETPIPE_SZ
        try:
            self.pid = os.fork()
            if self.pid == 0:
                run_child(job, stdin, stdout, stderr)
        finally:
            for fd in {stdin, stdout, stderr}:
                os.close(fd)
        super().__init__(guest, number, source, sink)
        self.deadline = time.monotonic() + (options["timeout"] or 1e9)
        self.half, self.kept, self.dropped = options["keep"] // 2, bytearray(), 0
        self.logging, self.timed_out = True, False

    def interests(self) -> Iterator[tuple[int, int, Callable[[], None]]]:
        yield from super().interests()
        if self.logging:
            yield self.log, select.POLLIN, self.collect

    def collect(self) -> None:
        data = take(self.log)
        self.logging = bool(data)
        self.kept += data
        self.dropped += max(0, len(self.kept) - 2 * self.half)
        del self.kept[self.half : -self.half]

    def input_written(self) -> None:
        pass

    def exited(self, code: int) -> None:
        """A command ends with its process, though a server that it started may hold the pipes open."""
        for fd, drain in ((self.source, self.pull), (self.log, self.collect)):
            if fd is not None and select.select([fd], [], [], 0)[0]:
                drain()
        if self.dropped:
            self.kept[self.half : self.half] = b"\n[... %d bytes left out ...]\n" % self.dropped
        self.guest.send(DONE, self.number, EXIT.pack(code, self.timed_out) + self.kept)
        self.forget()

    def abort(self) -> None:
        kill_tree(self.pid)
        self.forget()

    def forget(self) -> None:
        self.guest.strays.update(fd for fd in (self.source, self.log) if fd is not None)
        self.source = None
        super().abort()


def take(fd: int) -> bytes:
    try:
        return os.read(fd, CHUNK)
    except OSError:
        return b""
