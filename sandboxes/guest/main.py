"""The guest's one loop, and the requests that it answers."""

from __future__ import annotations

import _signal as signal  # pyright: ignore[reportMissingImports]
import _socket as socket
import marshal
import os
import select
import sys
import time

from . import archives, commands, files, kernel
from .frames import ABORT, ACK, DATA, DONE, EOF, EXIT, FAIL, HEADER, LEASE_SECONDS, OPEN, PING
from .kernel import Int, libc
from .streams import Process, Stream, take

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def bytecode() -> bytes:
    """Its own, for the next sandbox of the same image: compiling takes as long as the rest of its start."""
    return marshal.dumps(sys.modules["__main__"].CODE)


IMMEDIATE: dict[str, Any] = {
    f.__name__: f
    for f in (
        *(files.settle, files.reset, files.write, files.read, files.kind, files.home, files.place),
        *(kernel.fence, kernel.clock, archives.apply_deletions, commands.process_states, bytecode),
    )
}
FORKED: dict[str, Any] = {
    f.__name__: f for f in (commands.execute, archives.pack, archives.pack_one, archives.pack_changes, archives.unpack)
}


class Guest:
    def __init__(self) -> None:
        self.input, self.output = os.dup(0), os.dup(1)
        self.received, self.expected, self.sent = bytearray(), 0, 0
        self.unsent: list[bytes | bytearray] = []
        self.streams: dict[int, Stream] = {}
        self.strays: set[int] = set()  # pipes of ended commands, drained so that their servers never block
        self.listener: Any = None
        self.connections = 0

    def send(self, kind: int, stream: int, payload: bytes | bytearray = b"") -> None:
        self.unsent += HEADER.pack(kind, stream, self.sent, len(payload)), payload
        self.sent += 1

    def flush(self) -> None:
        """Once for each turn of the loop, since on Docker every write wakes three more processes."""
        frames, self.unsent = memoryview(b"".join(self.unsent)), []
        while frames:
            frames = frames[os.write(self.output, frames) :]

    def receive(self) -> None:
        data = take(self.input)
        if not data:
            os._exit(0)
        signal.alarm(LEASE_SECONDS)
        self.received += data
        while len(self.received) >= HEADER.size:
            kind, stream, sequence, length = HEADER.unpack_from(self.received)
            end = HEADER.size + length
            if len(self.received) < end:
                break
            if sequence != self.expected:
                os._exit(1)
            self.expected += 1
            self.handle(kind, stream, bytes(self.received[HEADER.size : end]))
            del self.received[:end]

    def handle(self, kind: int, number: int, payload: bytes) -> None:
        stream = self.streams.get(number)
        if kind == PING:
            self.send(PING, 0)
        elif kind == OPEN:
            try:
                self.start(number, *marshal.loads(payload))
            except (OSError, ValueError) as error:
                self.send(FAIL, number, os.fsencode(str(error)))
        elif stream and kind == DATA:
            stream.inbox += payload
        elif stream and kind == EOF:
            stream.input_ended = True
        elif stream and kind == ACK:
            stream.credit += int.from_bytes(payload, "big")
        elif stream and kind == ABORT:
            stream.abort()

    def start(self, number: int, name: str, arguments: list[Any], options: dict[str, Any]) -> None:
        if name in ("pack", "pack_changes"):
            try:
                archive = FORKED[name](*arguments, if_small=True)
            except (archives.NotSmall, OSError):
                pass
            else:
                self.send(DATA, number, archive)
                self.send(DONE, number, EXIT.pack(0, False))
                return
        if name in FORKED:
            Process(self, number, lambda: FORKED[name](*arguments), options)
        else:
            operation = self.listen if name == "listen" else IMMEDIATE[name]
            self.send(DONE, number, operation(*arguments) or b"")

    def listen(self, is_redirected: bool = False) -> bytes:
        self.is_redirected = is_redirected
        self.listener = socket.socket()
        self.listener.bind(("127.0.0.1", 0))
        self.listener.listen(512)
        return b"%d" % self.listener.getsockname()[1]

    def accept(self) -> None:
        connection = socket.socket(fileno=self.listener._accept()[0])
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        destination = (Int * 4)()
        if self.is_redirected:  # SO_ORIGINAL_DST
            libc.getsockopt(connection.fileno(), 0, 80, destination, (Int * 1)(16))
        self.connections += 2  # the host's streams have odd numbers
        Stream(self, self.connections, os.dup(connection.fileno()), connection.detach())
        self.send(OPEN, self.connections, bytes(destination))

    def drain(self, fd: int) -> None:
        if not take(fd):
            self.strays.remove(fd)
            os.close(fd)

    def reap(self, wakeup: int) -> None:
        take(wakeup)
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            for process in self.running():
                if process.pid == pid:
                    process.exited(code)

    def running(self) -> list[Process]:
        return [stream for stream in self.streams.values() if isinstance(stream, Process)]

    def serve(self, wakeup: int) -> None:
        while True:
            self.flush()
            wanted = [interest for stream in self.streams.values() for interest in stream.interests()]
            wanted += [(fd, select.POLLIN, lambda fd=fd: self.drain(fd)) for fd in self.strays]
            if self.listener and len(self.streams) < 256:
                wanted.append((self.listener.fileno(), select.POLLIN, self.accept))
            wanted += [
                (self.input, select.POLLIN, self.receive),
                (wakeup, select.POLLIN, lambda: self.reap(wakeup)),
            ]
            poll = select.poll()
            for fd, events, _ in wanted:
                poll.register(fd, events)
            ready = {fd for fd, _ in poll.poll(100 if self.running() else None)}
            count = len(self.streams)
            for fd, _, handler in wanted:
                if fd in ready and len(self.streams) == count:  # a stream that ended took its descriptors along
                    handler()
            for process in self.running():
                if not process.timed_out and time.monotonic() > process.deadline:
                    process.timed_out = True
                    commands.kill_tree(process.pid)


def main() -> None:
    guest = Guest()
    # Keep the channel away from other processes: `echo > /proc/1/fd/1` is a common idiom in containers.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    libc.prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    libc.prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
    kernel.limit_capabilities(0)
    os.umask(0o022)
    wakeup, ring = os.pipe()
    os.set_blocking(ring, False)
    signal.set_wakeup_fd(ring)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    signal.alarm(LEASE_SECONDS)
    guest.serve(wakeup)
