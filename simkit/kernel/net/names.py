"""A run's DNS. Every process is on one host, and each other name gets an address of its own."""

from __future__ import annotations

import socket
from ipaddress import IPv4Address

OWN_ADDRESS = "10.255.255.1"
ANY = ("0.0.0.0", "::")
# Set aside for benchmarks, so no real host has one.
_FIRST_ADDRESS = int(IPv4Address("198.19.128.1"))
_MAPPED = "::ffff:"


def numeric(host: str) -> str | None:
    """The usual spelling of an IP address. None for a name."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.inet_ntop(family, socket.inet_pton(family, host.partition("%")[0]))
    except (OSError, ValueError):
        return None


def unmapped(address: str) -> str:
    return address.removeprefix(_MAPPED) if "." in address else address


def mapped(address: str) -> str:
    """As an IPv6 socket shows it."""
    return address if ":" in address else _MAPPED + address


def is_local(address: str) -> bool:
    return address.startswith("127.") or address in ("::1", OWN_ADDRESS, *ANY)


def unknown_name() -> socket.gaierror:
    return socket.gaierror(socket.EAI_NONAME, "Name or service not known")


def plain(name: str) -> str:
    return name.lower().rstrip(".")


class Names:
    def __init__(self) -> None:
        own = plain(socket.gethostname())
        self._addresses = {own: OWN_ADDRESS, "localhost": "127.0.0.1"}
        self._names = {OWN_ADDRESS: own, "127.0.0.1": "localhost", "::1": "localhost"}

    def find(self, host: str) -> str | None:
        name = "localhost" if host.endswith(".localhost") else host
        return self._addresses.get(name) or numeric(name)

    def add(self, name: str) -> str:
        address = self._addresses[name] = str(IPv4Address(_FIRST_ADDRESS + len(self._addresses)))
        self._names[address] = name
        return address

    def name_of(self, address: str) -> str | None:
        return self._names.get(address)

    def host_at(self, address: str) -> str:
        """The name that a client must have asked for, or else the address."""
        return address if is_local(address) else self._names.get(address, address)
