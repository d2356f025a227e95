"""The kernel's side of a socket: its address, and how it listens and connects. None of it waits."""

from __future__ import annotations

import errno
import os
import socket
import stat
import struct
from collections import deque
from select import POLLIN, POLLOUT
from socket import AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_STREAM, SOL_SOCKET
from typing import Any

from simkit.kernel.context import real_world
from simkit.kernel.net import names
from simkit.kernel.net.network import Network, Reached, Service
from simkit.kernel.net.streams import TCP_BYTES, UNIX_BYTES, Stream, error
from simkit.kernel.objects import SimThread

# The waits between Linux's tries to open a connection. It gives up after the last.
_SYN_WAITS_S = (1, 2, 4, 8, 16, 32, 64)
_MAX_DATAGRAM_BYTES = 65_507
_MAX_DATAGRAMS = 256


class Endpoint(Stream):
    """An address is (IP address, port), or for a Unix socket its path as it was given."""

    address: Any = None
    remote: Any = None
    is_opening = False
    backlog: deque[Endpoint] | None = None  # Set once it listens.
    _backlog_size = 0
    _path = ""

    def __init__(self, network: Network, family: int, kind: int, protocol: int = 0) -> None:
        super().__init__(UNIX_BYTES if family == AF_UNIX else TCP_BYTES)
        self.network = network
        self.family, self.kind, self.protocol = family, kind, protocol
        self.is_tcp = family != AF_UNIX and kind == SOCK_STREAM
        self.options: dict[tuple[int, int], int | bytes] = {}

    def covers(self, address: str) -> bool:
        own = self.address[0]
        if own == "::":
            return ":" in address or not self._has(socket.IPV6_V6ONLY, socket.IPPROTO_IPV6)
        return bool(own == address or (own == "0.0.0.0" and ":" not in address))

    def clashes_with(self, other: Endpoint) -> bool:
        if other is self or not (self.covers(other.address[0]) or other.covers(self.address[0])):
            return False
        if self._has(socket.SO_REUSEPORT) and other._has(socket.SO_REUSEPORT):
            return False
        both_reuse = self._has(socket.SO_REUSEADDR) and other._has(socket.SO_REUSEADDR)
        return not both_reuse or other.backlog is not None

    def bind(self, address: Any) -> None:
        if self.address is not None:
            raise error(errno.EINVAL)
        if self.family == AF_UNIX:
            self._bind_path(address or b"\0%05x" % len(self.network.paths))
            return
        if not names.is_local(address[0]):
            raise error(errno.EADDRNOTAVAIL)
        self.address = address
        try:
            self.address = address[0], self.network.bind(self, self.kind, address[1])
        except OSError:
            self.address = None
            raise

    def listen(self, size: int) -> None:
        if self.kind != SOCK_STREAM:
            raise error(errno.EOPNOTSUPP)
        if self.peer is not None or (self.family == AF_UNIX and self.address is None):
            raise error(errno.EINVAL)
        if self.address is None:
            self.bind((names.ANY[self.family == AF_INET6], 0))
        if self.is_tcp and any(map(self.clashes_with, self._sharing(self.address[1]))):
            raise error(errno.EADDRINUSE)
        self.backlog, self._backlog_size = self.backlog or deque(), max(size, 0)

    def accept(self) -> Endpoint:
        if self.backlog is None or self.has_ended:
            raise error(errno.EINVAL if self.kind == SOCK_STREAM else errno.EOPNOTSUPP)
        if not self.backlog:
            raise error(errno.EAGAIN)
        return self.backlog.popleft()

    def connect(self, thread: SimThread, address: Any, *, only_asks: bool = False) -> None:
        """Afterwards it is connected, is still opening, or has an error pending."""
        if self.is_opening:
            raise error(errno.EALREADY)
        if self.peer is not None or self.backlog is not None:
            raise error(errno.EISCONN)
        if self.family == AF_UNIX:
            self._connect_path(thread, address)
            return
        self._aim(address)
        self.network.strays.explain(self.network.names.host_at(address[0]))
        self._open(thread, only_asks, 0)

    def events(self) -> int:
        if self.backlog is not None and not self.has_ended:
            return POLLIN if self.backlog else 0
        return 0 if self.is_opening else super().events()

    def receive(self, size: int, *, peek: bool = False) -> bytes:
        if self.is_opening:
            raise error(errno.EAGAIN)
        return super().receive(size, peek=peek)

    def send(self, data: bytes) -> int:
        if self.is_opening:
            raise error(errno.EAGAIN)
        return super().send(data)

    def stop_reading(self) -> None:
        self.has_ended = True
        self.changed()

    def close(self) -> None:
        self.is_opening = False
        if self._path and self.network.paths.get(self._path) is self:
            del self.network.paths[self._path]
        elif self.family != AF_UNIX and self.address is not None:
            self.network.unbind(self, self.kind, self.address[1])
        while self.backlog:
            self.backlog.popleft().reset()
        linger = self.options.get((SOL_SOCKET, socket.SO_LINGER))
        if self.is_tcp and linger == struct.pack("ii", 1, 0):
            self.reset()
        super().close()

    def _has(self, option: int, level: int = SOL_SOCKET) -> bool:
        return bool(self.options.get((level, option)))

    def _sharing(self, port: int) -> list[Any]:
        return self.network.sharing(self.kind, port)

    def _aim(self, address: Any) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address[0], address[0])
        own = host if host in ("::1", names.OWN_ADDRESS) else "127.0.0.1"
        own = own if names.is_local(host) else names.OWN_ADDRESS
        if self.address is None:
            self.bind((own, 0))
        elif self.address[0] in names.ANY:
            self.address = own, self.address[1]
        self.remote = host, address[1]

    def _open(self, thread: SimThread, only_asks: bool, tries: int) -> None:
        if self.is_closed:
            return
        network, (host, port) = self.network, self.remote
        found: Reached | Endpoint = "silent"
        if tries < len(_SYN_WAITS_S):
            found = (
                network.cuts.in_the_way(host, port)
                or self._listener(host, port)
                or network.reach(host, port)
                or network.stray(thread, host, port, only_asks=only_asks)
            )
        self.is_opening = found == "silent" and tries < len(_SYN_WAITS_S)
        if self.is_opening:
            again = lambda: self._open(thread, True, tries + 1)  # noqa: E731
            network.kernel.clock.after(_SYN_WAITS_S[tries], again)
        elif isinstance(found, str):
            self.pending_errno = errno.ECONNREFUSED if found == "refused" else errno.ETIMEDOUT
        else:
            network.cuts.follow(self, host, port)
            self._meet(found)
        self.changed()

    def _listener(self, host: str, port: int) -> Reached | Endpoint:
        sharing = self._sharing(port) if names.is_local(host) else ()
        found = [it for it in sharing if it.backlog is not None and it.covers(host)]
        if not (found := [it for it in found if not it.has_ended]):
            return None
        listener: Endpoint = found[self.address[1] % len(found)]
        return "silent" if len(listener.backlog or ()) > listener._backlog_size else listener

    def _meet(self, server: Any) -> None:
        is_socket = isinstance(server, Endpoint)
        end = Endpoint(self.network, server.family if is_socket else self.family, SOCK_STREAM)
        end.address, end.remote = self.remote, self.address
        self.join(end)
        if is_socket:
            end.options = dict(server.options)
            server.backlog.append(end)
            server.changed()
        else:
            server(end)

    def _is_on_disk(self, path: str) -> bool:
        return path.startswith(self.network.kernel.root + os.sep)

    def _bind_path(self, address: str | bytes) -> None:
        path = _absolute(address)
        if self._is_on_disk(path):
            # The file outlives its socket, and programs look for one that was left behind.
            try:
                with real_world():
                    os.mknod(path, stat.S_IFSOCK | 0o755)
            except FileExistsError:
                raise error(errno.EADDRINUSE) from None
        elif path in self.network.paths:
            raise error(errno.EADDRINUSE)
        self.address, self._path = address, path
        self.network.paths[path] = self
        self.network.strays.explain(path)

    def _at_path(self, thread: SimThread, address: str | bytes) -> Any:
        path = _absolute(address)
        found = self.network.paths.get(path)
        if isinstance(found, Service):
            return found if found.is_open else None
        if self._is_on_disk(path):
            with real_world():
                os.stat(path)
        elif found is None:
            self.network.strays.note(path, thread, f"connect a real socket to {address!r}")
            raise error(errno.ECONNREFUSED if path[0] == "\0" else errno.ENOENT)
        return found

    def _connect_path(self, thread: SimThread, address: str | bytes) -> None:
        found = self._at_path(thread, address)
        if found is None or (isinstance(found, Endpoint) and found.backlog is None):
            raise error(errno.ECONNREFUSED)
        self.remote = found.address if isinstance(found, Endpoint) else address
        self._meet(found)


class DatagramEndpoint(Endpoint):
    """Datagrams pass between the run's own sockets, in order."""

    def __init__(self, network: Network, family: int, kind: int, protocol: int = 0) -> None:
        super().__init__(network, family, kind, protocol)
        self.datagrams: deque[tuple[bytes, Any]] = deque()

    def connect(self, thread: SimThread, address: Any, *, only_asks: bool = False) -> None:
        """It sends nothing, and is how programs ask which address is their own."""
        if self.family != AF_UNIX:
            self.network.strays.explain(self.network.names.host_at(address[0]))
            self._aim(address)
        elif self._at_path(thread, address) is None:
            raise error(errno.ECONNREFUSED)
        else:
            self.remote = address

    def events(self) -> int:
        return POLLOUT | (POLLIN if self.datagrams or self.pending_errno or self.has_ended else 0)

    def receive(self, size: int, *, peek: bool = False) -> bytes:
        if self.pending_errno:
            raise error(self.take_errno())
        if self.datagrams:
            return (self.datagrams[0] if peek else self.datagrams.popleft())[0][:size]
        if self.has_ended:
            return b""
        raise error(errno.EAGAIN)

    def send_to(self, thread: SimThread, data: bytes, address: Any) -> int:
        if self.pending_errno:
            raise error(self.take_errno())
        if self.family != AF_UNIX and len(data) > _MAX_DATAGRAM_BYTES:
            raise error(errno.EMSGSIZE)
        target: Any = self.peer or self._target(thread, address or self.remote)
        if target is None:
            self.pending_errno = errno.ECONNREFUSED if self.remote else 0
            self.changed()
        elif len(target.datagrams) < _MAX_DATAGRAMS:
            sender = self.address
            if self.family != AF_UNIX and sender[0] in names.ANY:
                sender = (address or self.remote)[0], sender[1]
            target.datagrams.append((data, sender))
            target.changed()
        return len(data)

    def _target(self, thread: SimThread, address: Any) -> Any:
        if address is None:
            raise error(errno.ENOTCONN if self.family == AF_UNIX else errno.EDESTADDRREQ)
        if self.family == AF_UNIX:
            if not isinstance(found := self._at_path(thread, address), DatagramEndpoint):
                raise error(errno.ECONNREFUSED)
            return found
        host, port = address
        what = f"send a real datagram to {(self.network.names.host_at(host), port)!r}"
        if not names.is_local(host):
            self.network.kernel.escape(thread, "connect", what)
        if self.address is None:
            self.bind((names.ANY[self.family == AF_INET6], 0))
        self.network.strays.note(port, thread, what)
        return next((it for it in self._sharing(port) if it.covers(host)), None)


def new_endpoint(network: Network, family: int, kind: int, protocol: int = 0) -> Endpoint:
    return (DatagramEndpoint if kind == SOCK_DGRAM else Endpoint)(network, family, kind, protocol)


def _absolute(address: str | bytes) -> str:
    path = os.fsdecode(address)
    return path if path.startswith("\0") else os.path.abspath(path)
