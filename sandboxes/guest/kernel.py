"""The system calls that `os` lacks: capabilities, the firewall and the clock of file times."""

from __future__ import annotations

import _ctypes  # pyright: ignore[reportMissingImports]
import _socket as socket
import os
import time
from _struct import unpack_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NET_ADMIN = 12
ctypes: Any = _ctypes  # the package around it would add a quarter to the guest's start
Int: Any = type("Int", (ctypes._SimpleCData,), {"_type_": "i"})
Function: Any = type("Function", (ctypes.CFuncPtr,), {"_flags_": ctypes.FUNCFLAG_CDECL, "_restype_": Int})


class Libc:
    _handle = ctypes.dlopen(None, 0)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, Function((name, self)))
        return getattr(self, name)


libc = Libc()


def fence(rules: bytes, is_final: bool) -> None:
    """Hand firewall rules to the kernel and, if they are final, give up the right to change them."""
    netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)  # NETLINK_NETFILTER
    netlink.settimeout(30)
    netlink.send(rules)
    (error,) = unpack_from("=i", netlink.recv(65536), 16)
    netlink.close()
    if error or (is_final and libc.prctl(24, NET_ADMIN, 0, 0, 0)):  # PR_CAPBSET_DROP
        raise OSError(os.strerror(-error))
    limit_capabilities(is_final << NET_ADMIN)


def limit_capabilities(dropped: int) -> None:
    """Also empties the inheritable set, through which commands would get GRADER_CAPABILITY back."""
    version, sets = (Int * 2)(0x20080522, 0), (Int * 6)()
    libc.capget(version, sets)
    sets[0], sets[1], sets[2], sets[5] = sets[0] & ~dropped, sets[1] & ~dropped, 0, 0
    libc.capset(version, sets)


def clock() -> bytes:
    """A time after that of every file so far, and before that of any later one. File times lag by a tick."""
    now = time.time()
    while time.clock_gettime(5) <= now:  # CLOCK_REALTIME_COARSE
        time.sleep(0.001)
    return b"%f" % now
