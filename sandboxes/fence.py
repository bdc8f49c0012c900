"""Firewall rules that hold a container to its network policy.

They are nftables' own netlink messages, which the guest hands to the kernel, so that no image needs a firewall tool.
The numbers are those of linux/netfilter/nf_tables.h.
"""

import re
import socket
import struct
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network

import psutil

from .network import Network

PRIVATE = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24"),
    *("192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"),
    "168.63.129.16/32",  # Azure's host agent
)
LOOPBACK = "127.0.0.0/8"
_NAME = b"quadrat\0"


def _private() -> list[str]:
    """With this machine's own addresses."""
    cards = psutil.net_if_addrs().values()
    return [*PRIVATE, *(each.address for card in cards for each in card if each.family == socket.AF_INET)]


def is_fenced_off(address: str, reach: Iterable[str]) -> bool:
    def is_in(networks: Iterable[str]) -> bool:
        return any(IPv4Address(address) in IPv4Network(each, strict=False) for each in networks)

    return is_in([LOOPBACK]) or (is_in(_private()) and not is_in(reach))


def rules(policy: Network, reach: Iterable[str], peers: Iterable[str], relay_port: int, resolv_conf: str) -> bytes:
    """`peers` are always open, and the resolvers unless the policy is `none`. IPv6 never is.

    `public` opens all but private addresses, and of those the ones in `reach`. An allow-list sends TCP to the relay.
    """
    resolvers = re.findall(r"^nameserver\s+(\d+\.\d+\.\d+\.\d+)", resolv_conf, re.MULTILINE)
    accept = _expression(b"immediate", _number(1, 0), _nest(2, _nest(2, _number(1, 1))))
    reject = _expression(b"reject", _number(1, 2), _field(2, b"\3"))
    is_ipv6, is_dns = _meta(15) + _equals(b"\x0a"), _load(2, 2, 2) + _equals(struct.pack("!H", 53))
    on_loopback = _meta(5) + _equals(struct.pack("=I", 1)) + accept
    near = [_to(address) + accept for address in (LOOPBACK, *peers)]
    near += [_to(address) + is_dns + accept for address in resolvers if policy.mode != "none"]
    public = [*(_to(network) + accept for network in reach), *(_to(network) + reject for network in _private())]
    chains = {
        (b"filter\0", 0): [on_loopback, is_ipv6 + reject, *near, *(public if policy.mode == "public" else [reject])]
    }
    if policy.mode == "allowlist":
        port = _expression(b"immediate", _number(1, 1), _nest(2, _field(1, struct.pack("!H", relay_port))))
        redirect = _meta(16) + _equals(b"\x06") + port + _expression(b"redir", _number(1, 1))  # all of TCP
        chains[b"nat\0", -100] = [on_loopback, is_ipv6 + accept, *near, redirect]
    changes = [(kind, _field(1, _NAME)) for kind in (0, 2, 0)]  # add the table, delete it with its rules, add it
    for (name, priority), chain in chains.items():
        output_hook = _nest(4, _number(1, 3), _number(2, priority % 2**32))
        changes.append((3, _field(1, _NAME) + _field(3, name) + output_hook + _field(7, name)))
        changes += ((6, _field(1, _NAME) + _field(2, name) + _nest(4, rule)) for rule in chain)
    # One batch, in which only the last change is acknowledged; any that fails answers first, and undoes them all.
    last = len(changes) - 1
    body = (_message(10 << 8 | kind, 0xC01 | 4 * (n == last), 1, 0, data) for n, (kind, data) in enumerate(changes))
    return _message(16, 1, 0, 10, b"") + b"".join(body) + _message(17, 1, 0, 10, b"")


def _message(kind: int, flags: int, family: int, subsystem: int, data: bytes) -> bytes:
    return struct.pack("=IHHII", 20 + len(data), kind, flags, 0, 0) + struct.pack("!BBH", family, 0, subsystem) + data


def _field(kind: int, data: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def _nest(kind: int, *fields: bytes) -> bytes:
    return _field(0x8000 | kind, b"".join(fields))


def _number(kind: int, value: int) -> bytes:
    return _field(kind, struct.pack("!I", value))


def _expression(name: bytes, *fields: bytes) -> bytes:
    return _nest(1, _field(1, name + b"\0"), _nest(2, *fields))


def _meta(key: int) -> bytes:
    return _expression(b"meta", _number(1, 1), _number(2, key))


def _load(header: int, offset: int, length: int) -> bytes:
    return _expression(b"payload", _number(1, 1), _number(2, header), _number(3, offset), _number(4, length))


def _equals(value: bytes) -> bytes:
    return _expression(b"cmp", _number(1, 1), _number(2, 0), _nest(3, _field(1, value)))


def _to(address: str) -> bytes:
    network = IPv4Network(address, strict=False)
    mask = _nest(4, _field(1, network.netmask.packed)), _nest(5, _field(1, bytes(4)))
    masked = _expression(b"bitwise", _number(1, 1), _number(2, 1), _number(3, 4), *mask)
    return _load(1, 16, 4) + masked + _equals(network.network_address.packed)
