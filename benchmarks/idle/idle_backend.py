"""A back end that runs nothing: each lease answers the guest's protocol in the actor's own process."""

import asyncio
import marshal
import os

from quadrat.sandboxes.backend import Backend, Image, Lease
from quadrat.sandboxes.guest.frames import DATA, DONE, EXIT, HEADER, OPEN, PING

SUCCESS = EXIT.pack(0, False)
ANSWERS = {"clock": b"0", "home": b"/root", "listen": b"1"} | dict.fromkeys(
    ("execute", "unpack", "pack", "pack_changes"), SUCCESS
)


class IdleLease(Lease):
    def __init__(self):
        self._replies, self._sent, self._has_source = asyncio.Queue(), 0, False

    async def read(self):
        return await self._replies.get()

    async def write(self, data):
        at, self._has_source = 0 if self._has_source else 8 + int(data[:8]), True
        while at < len(data):
            kind, stream, _, length = HEADER.unpack_from(data, at)
            at += HEADER.size + length
            if kind == PING:
                self._reply(PING, 0, b"")
            elif kind == OPEN:
                operation = marshal.loads(data[at - length : at])[0]
                if operation == "pack":
                    self._reply(DATA, stream, bytes(1024))  # an empty tar archive
                self._reply(DONE, stream, ANSWERS.get(operation, b""))

    async def renew(self): ...

    async def end(self): ...

    def _reply(self, kind, stream, payload):
        self._replies.put_nowait(HEADER.pack(kind, stream, self._sent, len(payload)) + payload)
        self._sent += 1


class Idle(Backend):
    default_network, usd_per_hour = "none", (0, 0)

    async def probe(self):
        return "nothing"

    async def find(self, spec):
        return "idle"

    async def prepare(self, spec):
        return Image("idle", "python3")

    async def start(self, spec, image, labels):
        await asyncio.sleep(float(os.environ.get("IDLE_SECONDS", "0")))
        return IdleLease()

    async def leases(self, labels):
        return {}
