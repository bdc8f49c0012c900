"""The host's end of the byte stream to a guest. Nothing that the guest sends is trusted."""

import asyncio
import contextlib
import copy
import functools
import marshal
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from .backend import Lease
from .errors import SandboxError
from .guest import MODULES
from .guest.frames import ABORT, ACK, CHUNK, DATA, DONE, EOF, FAIL, HEADER, LEASE_SECONDS, OPEN, PING, WINDOW

MAX_FRAME = 32 * 2**20
MAX_CONNECTIONS = 512
PING_SECONDS = 20


@functools.cache
def guest_source() -> bytes:
    folder = Path(__file__).with_name("guest")
    return marshal.dumps([(name, (folder / f"{name}.py").read_text()) for name in MODULES], 2)


def guest_command(python: str) -> list[str]:
    """The main process of a sandbox. It reads the guest from stdin: a length, then each module's source or code."""
    load = """import marshal,sys
f=open(0,'rb',0,closefd=False)
def get(n,s=b''):
 while len(s)<n:s+=f.read(n-len(s)) or 1/0
 return s
CODE=[(n,compile(c,n,'exec',optimize=2) if type(c) is str else c) for n,c in marshal.loads(get(int(get(8))))]
g=sys.modules['guest']=type(sys)('guest')
for n,c in CODE:
 m=vars(g)[n]=sys.modules['guest.'+n]=type(sys)('guest.'+n);m.__package__='guest';exec(c,vars(m))
m.main()"""
    return [python, "-ISB", "-Xutf8", "-c", load]


class Stream:
    """One request to the guest, or one connection from inside the sandbox."""

    def __init__(self, channel: "Channel", number: int, opening: bytes = b"") -> None:
        self._channel, self._number = channel, number
        self.opening = opening
        """For a connection that the firewall redirected, where it was going, as a sockaddr_in."""
        self._chunks: deque[bytes] = deque()
        self._unread, self._credit, self._at_end = 0, WINDOW, False
        self._outcome: bytes | SandboxError | None = None
        self._changed = asyncio.Event()
        channel.streams[number] = self

    @property
    def has_ended(self) -> bool:
        return self._outcome is not None

    async def write(self, data: bytes) -> None:
        """Send data, as fast as the other end takes it. What is sent after the stream's end is dropped."""
        for start in range(0, len(data), CHUNK):
            await self._until(lambda: self._credit > 0)
            if self._outcome is not None:
                return
            chunk = data[start : start + CHUNK]
            self._credit -= len(chunk)
            self._channel.send(DATA, self._number, chunk)

    def end_input(self) -> None:
        self._channel.send(EOF, self._number)

    async def read(self) -> bytes:
        """The data that has arrived, or nothing at its end."""
        await self._until(lambda: bool(self._chunks) or self._at_end)
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._unread = 0
        if data and self._outcome is None:
            self._channel.send(ACK, self._number, len(data).to_bytes(4))
        return data

    async def result(self) -> bytes:
        await self._until(lambda: False)
        if not isinstance(self._outcome, bytes):
            raise copy.copy(self._outcome or SandboxError())
        return self._outcome

    async def splice(self, host: str, port: int, first: bytes = b"") -> None:
        """Join it to a TCP connection from this machine, until that ends."""
        reader, writer = await asyncio.open_connection(host, port, limit=CHUNK)
        writer.write(first)

        async def upstream() -> None:
            with contextlib.suppress(OSError), contextlib.closing(writer):
                while data := await self.read():
                    writer.write(data)
                    await writer.drain()

        self._channel.spawn(upstream())
        while data := await reader.read(CHUNK):
            await self.write(data)
        self.end_input()

    def abort(self) -> None:
        """Kill the process tree or drop the connection, unless it has ended."""
        if self._outcome is None:
            self._channel.send(ABORT, self._number)
            self.finish(SandboxError("aborted"))

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == DATA and payload:
            self._chunks.append(payload)
            self._unread += len(payload)
            if self._unread > WINDOW + 2 * CHUNK:
                raise SandboxError("the guest sent more than it was allowed to")
        elif kind == EOF:
            self._at_end = True
        elif kind == ACK:
            self._credit = min(WINDOW, self._credit + int.from_bytes(payload[:4]))
        elif kind in (DONE, FAIL):
            self.finish(payload if kind == DONE else SandboxError(payload[:1000].decode(errors="replace")))
        self._changed.set()

    def finish(self, outcome: bytes | SandboxError) -> None:
        self._outcome = outcome
        del self._channel.streams[self._number]
        self._changed.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while self._outcome is None and not condition():
            self._changed.clear()
            await self._changed.wait()


class Channel:
    def __init__(self, lease: Lease, bytecode: bytes | None = None) -> None:
        self.streams: dict[int, Stream] = {}
        self.on_connection: Callable[[Stream], Awaitable[None]] | None = None
        self.failure: SandboxError | None = None
        self.lease = lease
        self._outbox = [b"%8d" % len(guest := bytecode or guest_source()), guest]
        self._has_mail = asyncio.Event()
        self._sent = self._received = self._silent_pings = 0
        self._last_stream = -1
        self._tasks: set[asyncio.Task[None]] = set()
        for loop in (self._read, self._write, self._keep_alive):
            self.spawn(loop())

    def open(self, operation: str, *arguments: Any, **options: Any) -> Stream:
        if self.failure:
            raise copy.copy(self.failure)
        self._last_stream += 2
        self.send(OPEN, self._last_stream, marshal.dumps((operation, arguments, options), 2))
        return Stream(self, self._last_stream)

    def send(self, kind: int, stream: int, payload: bytes = b"") -> None:
        self._outbox += HEADER.pack(kind, stream, self._sent, len(payload)), payload
        self._sent += 1
        self._has_mail.set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` for as long as the channel is open. If it fails, so does the channel."""

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.close(error if isinstance(error, SandboxError) else SandboxError(str(error) or repr(error)))

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)

    def drop_connections(self) -> None:
        for stream in [stream for number, stream in self.streams.items() if not number % 2]:
            stream.abort()

    def close(self, reason: SandboxError | None = None) -> None:
        self.failure = self.failure or reason or SandboxError("the sandbox was released")
        for stream in list(self.streams.values()):
            stream.finish(self.failure)
        for task in self._tasks:
            task.cancel()

    async def _write(self) -> None:
        while True:
            await self._has_mail.wait()
            self._has_mail.clear()
            data, self._outbox = b"".join(self._outbox), []
            try:
                await self.lease.write(data)
            except OSError:
                return  # the reader learns the reason

    async def _read(self) -> None:
        buffer = bytearray()
        while True:
            buffer += await self.lease.read()
            self._silent_pings = 0
            while len(buffer) >= HEADER.size:
                kind, number, sequence, length = HEADER.unpack_from(buffer)
                if sequence != self._received or length > MAX_FRAME or kind > PING:
                    raise SandboxError(f"the guest sent a broken frame: {bytes(buffer[:200])!r}")
                if len(buffer) < (end := HEADER.size + length):
                    break
                self._received += 1
                self._dispatch(kind, number, bytes(memoryview(buffer)[HEADER.size : end]))
                del buffer[:end]

    def _dispatch(self, kind: int, number: int, payload: bytes) -> None:
        if number in self.streams:
            self.streams[number].receive(kind, payload)
        elif kind == OPEN:
            if not self.on_connection or number % 2 or len(self._tasks) > MAX_CONNECTIONS:
                raise SandboxError("the guest opened a connection that it may not")
            self.spawn(self._serve(self.on_connection, Stream(self, number, payload)))

    async def _serve(self, handler: Callable[[Stream], Awaitable[None]], stream: Stream) -> None:
        try:
            await handler(stream)
        except OSError:
            stream.abort()

    async def _keep_alive(self) -> None:
        while self._silent_pings * PING_SECONDS < LEASE_SECONDS:
            await asyncio.sleep(PING_SECONDS)
            self._silent_pings += 1
            self.send(PING, 0)
            with contextlib.suppress(SandboxError, TimeoutError):  # one that is missed does no harm
                await asyncio.wait_for(self.lease.renew(), PING_SECONDS / 2)
        raise SandboxError(f"the sandbox has not answered for {LEASE_SECONDS} seconds")
