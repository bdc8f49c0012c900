"""A network policy: what a sandbox may reach during one phase."""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Literal


def as_range(entry: str) -> IPv4Network | IPv6Network | None:
    try:
        return ip_network(entry)
    except ValueError:
        return None


@dataclass(frozen=True)
class Network:
    mode: Literal["none", "allowlist", "public"]
    hosts: tuple[str, ...] = ()
    """For an allow-list: names, `*.suffix`, addresses and ranges."""

    def __str__(self) -> str:
        return " ".join([self.mode, *self.hosts])

    @property
    def names(self) -> list[str]:
        return [host for host in self.hosts if not as_range(host)]

    @property
    def ranges(self) -> list[str]:
        return [str(each) for each in map(as_range, self.hosts) if each]

    def lists_name(self, name: str) -> bool:
        name = name.lower().rstrip(".")
        return any(name.endswith(each[1:]) if each.startswith("*.") else name == each for each in self.names)

    def lists_address(self, address: str) -> bool:
        return any(ip_address(address) in ip_network(each) for each in self.ranges)


NONE, PUBLIC = Network("none"), Network("public")
