"""Socket addresses as Python takes and gives them, and the functions that look names up."""

from __future__ import annotations

import operator
import os
import socket
from socket import AF_INET, AF_INET6, AF_UNIX
from typing import Any

from simkit.kernel.net import names
from simkit.kernel.net.network import network_of
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches

_MAX_PATH_BYTES = 108
_PORTS = {"ftp": 21, "ssh": 22, "smtp": 25, "domain": 53, "http": 80, "https": 443}
_PROTOCOLS = {
    socket.SOCK_STREAM: socket.IPPROTO_TCP,
    socket.SOCK_DGRAM: socket.IPPROTO_UDP,
    socket.SOCK_RAW: 0,
}


def parse(thread: SimThread, family: int, given: Any, call: str) -> Any:
    if family == AF_UNIX:
        path = os.fsencode(given) if isinstance(given, str) else bytes(memoryview(given))
        # The run's disk has a longer name than the folder that it stands for.
        size = len(path.removeprefix(os.fsencode(thread.kernel.root)).removeprefix(b"\0"))
        if size >= _MAX_PATH_BYTES:
            raise OSError("AF_UNIX path too long")
        return path if path.startswith(b"\0") else os.fsdecode(path)
    name = socket.AddressFamily(family).name
    if not isinstance(given, tuple):
        raise TypeError(f"{call}(): {name} address must be tuple, not {type(given).__name__}")
    if not 2 <= len(given) <= (4 if family == AF_INET6 else 2):
        raise TypeError(f"{name} address must be a pair (host, port)")
    host, port = _text(given[0]), operator.index(given[1])
    if not 0 <= port <= 0xFFFF:
        raise OverflowError(f"{call}(): port must be 0-65535.")
    address = _resolve(thread, host, family) if host else names.ANY[family == AF_INET6]
    return names.unmapped(address), port


def shown(family: int, address: Any) -> Any:
    if family == AF_UNIX:
        return address or ""
    host, port = address or (names.ANY[family == AF_INET6], 0)
    return (names.mapped(host), port, 0, 0) if family == AF_INET6 else (host, port)


def _text(host: object) -> str:
    if isinstance(host, bytes | bytearray):
        return host.decode("latin-1")
    if not isinstance(host, str):
        raise TypeError(f"str, bytes or bytearray expected, not {type(host).__name__}")
    return host if host.isascii() else host.encode("idna").decode()


def _resolve(thread: SimThread, host: str, family: int) -> str:
    if family == AF_INET6 and names.plain(host) == "localhost":
        return "::1"
    address = network_of(thread.kernel).look_up(thread, host)
    if family and (":" in address) != (family == AF_INET6):
        raise socket.gaierror(socket.EAI_ADDRFAMILY, "Address family for hostname not supported")
    return address


def _port(service: object) -> int:
    if not isinstance(service, int | str | bytes | None):
        raise OSError("Int or String expected")
    text = (service if isinstance(service, bytes) else str(service or 0).encode()).decode()
    if not (text.isdigit() or text in _PORTS):
        raise socket.gaierror(socket.EAI_SERVICE, "Servname not supported for ai_socktype")
    return _PORTS.get(text) or int(text) & 0xFFFF


def _getaddrinfo(
    thread: SimThread,
    real: Any,
    host: Any,
    port: Any,
    family: int = 0,
    type: int = 0,
    proto: int = 0,
    flags: int = 0,
) -> list[Any]:
    if host is None:
        if port is None:
            raise names.unknown_name()
        both = names.ANY if flags & socket.AI_PASSIVE else ("::1", "127.0.0.1")
        found = [it for it in both if not family or (":" in it) == (family == AF_INET6)]
    elif flags & socket.AI_NUMERICHOST and not names.numeric(_text(host)):
        raise names.unknown_name()
    else:
        found = [_resolve(thread, _text(host), family)]
    name = _text(host) if host and flags & socket.AI_CANONNAME else ""
    return [
        (its_family, kind, protocol, name, shown(its_family, (address, _port(port))))
        for address in found
        for its_family in [AF_INET6 if ":" in address else AF_INET]
        for kind, protocol in _PROTOCOLS.items()
        if type in (0, kind) and proto in (0, protocol)
    ]


def _gethostbyname(thread: SimThread, real: Any, host: Any) -> str:
    return _resolve(thread, _text(host), AF_INET) if host else names.ANY[0]


def _gethostbyname_ex(thread: SimThread, real: Any, host: Any) -> tuple[str, list[str], list[str]]:
    return _text(host), [], [_gethostbyname(thread, real, host)]


def _gethostbyaddr(thread: SimThread, real: Any, host: Any) -> tuple[str, list[str], list[str]]:
    address = _resolve(thread, _text(host), 0)
    if (name := network_of(thread.kernel).names.name_of(address)) is None:
        raise socket.herror(1, "Unknown host")
    return name, [], [address]


def _getnameinfo(thread: SimThread, real: Any, address: Any, flags: int) -> tuple[str, str]:
    if not isinstance(address, tuple):
        raise TypeError("getnameinfo() argument 1 must be a tuple")
    host, port = names.numeric(address[0]), address[1]
    name = (
        None
        if flags & socket.NI_NUMERICHOST
        else network_of(thread.kernel).names.name_of(host or "")
    )
    if host is None or (name is None and flags & socket.NI_NAMEREQD):
        raise names.unknown_name()
    services = {} if flags & socket.NI_NUMERICSERV else {v: k for k, v in _PORTS.items()}
    return name or host, services.get(port, str(port))


def install(patches: Patches) -> None:
    patches.seam(socket, "getaddrinfo", _getaddrinfo)
    patches.seam(socket, "gethostbyname", _gethostbyname)
    patches.seam(socket, "gethostbyname_ex", _gethostbyname_ex)
    patches.seam(socket, "gethostbyaddr", _gethostbyaddr)
    patches.seam(socket, "getnameinfo", _getnameinfo)
