"""Enforcing an allow-list. A sandbox's TCP connections arrive here, and those to listed hosts are passed on."""

import asyncio
import contextlib
import re
import socket
import ssl
import struct
from collections.abc import Sequence

from .channel import Stream
from .fence import is_fenced_off
from .network import Network

GREETING_BYTES, GREETING_SECONDS = 2**16, 10


async def admit(stream: Stream, policy: Network, reach: Sequence[str]) -> None:
    """A name is looked up here, so that a listed name on a connection to another address gains nothing."""
    port, packed = struct.unpack_from("!2xH4s", stream.opening.ljust(8))
    host, greeting = socket.inet_ntoa(packed), b""
    if not policy.lists_address(host):
        async with asyncio.timeout(GREETING_SECONDS):
            while (host := _name_in(greeting)) is None and len(greeting) < GREETING_BYTES:
                greeting += await stream.read() or b"\r\n\r\n".ljust(GREETING_BYTES)
        if not (host and re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", host, re.ASCII) and policy.lists_name(host)):
            raise PermissionError
    found = await asyncio.get_running_loop().getaddrinfo(host, port, family=socket.AF_INET, type=socket.SOCK_STREAM)
    for address in (str(each[4][0]) for each in found):
        if not is_fenced_off(address, reach):
            return await stream.splice(address, port, greeting)
    raise PermissionError


def _name_in(greeting: bytes) -> str | None:
    """The host that a TLS or HTTP client asks for: empty if it names none, and None if it may yet."""
    if not greeting.startswith(b"\x16"):
        head, is_whole, _ = greeting.partition(b"\r\n\r\n")
        named = re.search(rb"^host:[ \t]*([\w.-]+)", head, re.IGNORECASE | re.MULTILINE)
        return (named[1].decode() if named else "") if is_whole else None
    names: list[str] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, name, __: names.append(name or "")
    incoming.write(greeting)
    with contextlib.suppress(ssl.SSLError):  # with no certificate, the handshake ends after the name
        try:
            context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
        except ssl.SSLWantReadError:
            return None
    return "".join(names[:1])
