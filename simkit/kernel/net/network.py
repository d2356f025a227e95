"""Who is at which address in a run: its processes' sockets, its fakes, and the world outside."""

from __future__ import annotations

import errno
import itertools
import os
from collections.abc import Callable
from typing import Any, Literal, Protocol

from simkit.kernel.net import names
from simkit.kernel.net.cuts import Cuts
from simkit.kernel.net.strays import Strays
from simkit.kernel.net.streams import Stream, error
from simkit.kernel.objects import Attached, Kernel, SimThread

Accept = Callable[[Stream], object]
# What a new connection meets. None means that nothing is known to be there.
Reached = Accept | Literal["refused", "silent"] | None
_EPHEMERAL_PORTS = range(32768, 61000)


class Outside(Protocol):
    """The hosts that a higher layer simulates."""

    def knows(self, name: str) -> bool: ...

    def address_of(self, name: str) -> str | None:
        """For a name whose address is already settled, such as a machine's."""

    def reach(self, host: str, port: int) -> Reached: ...

    def overhear(
        self, host: str, port: int, stream: Stream, verdict: Callable[[bool], None]
    ) -> None:
        """Take a connection that nothing serves, and say if a report of its own will follow."""

    def report_for(self, host: str, port: int) -> Callable[[], object] | None:
        """Likewise for one that the caller is about to be refused."""


class Bound(Protocol):
    """A socket that has a port on the run's own host."""

    def covers(self, address: str) -> bool: ...

    def clashes_with(self, other: Any) -> bool: ...


class Service:
    """A fake that listens. It has no process and no thread."""

    def __init__(self, accept: Accept) -> None:
        self.is_open = True
        self._accept = accept
        self._streams: list[Stream] = []

    def __call__(self, stream: Stream) -> None:
        self._streams = [*(it for it in self._streams if not it.is_closed), stream]
        self._accept(stream)

    def close(self) -> None:
        """Refuse from now on, and reset the connections that are open."""
        self.is_open = False
        while self._streams:
            self._streams.pop(0).reset()


class Network:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.names = names.Names()
        self.cuts = Cuts(kernel.clock)
        self.strays = Strays(kernel)
        self.outside: Outside | None = kernel.outside
        self.paths: dict[str, Any] = {}  # Of Unix sockets.
        self._ports: dict[tuple[int, int], list[Any]] = {}  # By type of socket and number.
        self._services: dict[tuple[str, int], Service] = {}
        self._next_ports = itertools.cycle(_EPHEMERAL_PORTS)

    def serve(self, host: str, port: int, accept: Accept) -> Service:
        """`accept` gets the server's end of each connection, on the client's thread."""
        address = self.address_for(host)
        self.strays.explain(names.plain(host))
        self.strays.explain(port if names.is_local(address) else address)
        service = self._services[_host_key(address), port] = Service(accept)
        return service

    def serve_unix(self, path: str, accept: Accept) -> Service:
        service = self.paths[os.path.abspath(path)] = Service(accept)
        self.strays.explain(os.path.abspath(path))
        return service

    def address_for(self, host: str) -> str:
        name = names.plain(host)
        known = self.names.find(name) or (self.outside and self.outside.address_of(name))
        return known or self.names.add(name)

    def look_up(self, thread: SimThread, host: str) -> str:
        name = names.plain(host)
        if address := self.names.find(name):
            return address
        is_known = self.outside is not None and self.outside.knows(name)
        if not is_known:
            if not name or name.rpartition(".")[2] == "invalid" or not _could_be_name(name):
                raise names.unknown_name()
            self.strays.note(name, thread, f"look up the real host {host!r}")
        return self.address_for(name)

    def bind(self, bound: Bound, kind: int, port: int) -> int:
        """Returns the port, which is a free one if it was 0."""
        if not port:
            tried = itertools.islice(self._next_ports, len(_EPHEMERAL_PORTS))
            port = next((it for it in tried if (kind, it) not in self._ports), 0)
        if not port or any(bound.clashes_with(it) for it in self._ports.get((kind, port), ())):
            raise error(errno.EADDRINUSE)
        self._ports.setdefault((kind, port), []).append(bound)
        self.strays.explain(port)
        return port

    def unbind(self, bound: Bound, kind: int, port: int) -> None:
        if bound in (sharing := self._ports.get((kind, port), [])):
            sharing.remove(bound)
            if not sharing:
                del self._ports[kind, port]

    def sharing(self, kind: int, port: int) -> list[Any]:
        return self._ports.get((kind, port), [])

    def reach(self, address: str, port: int) -> Reached:
        """The fake at an address."""
        if service := self._services.get((_host_key(address), port)):
            return service if service.is_open else "refused"
        return self.outside.reach(self.names.host_at(address), port) if self.outside else None

    def stray(self, thread: SimThread, address: str, port: int, *, only_asks: bool) -> Reached:
        """What a connection meets where nothing listens."""
        host, outside = self.names.host_at(address), self.outside
        what = f"connect a real socket to {(host, port)!r}"
        if names.is_local(address):
            if not only_asks:
                instead = outside.report_for(host, port) if outside else None
                self.strays.note(port, thread, what, instead)
            return "refused"
        if outside is None:
            self.kernel.escape(thread, "connect", what)

        def overhear(stream: Stream) -> None:
            def verdict(is_reported: bool) -> None:
                (self.strays.explain if is_reported else self.strays.report)(stream)

            self.strays.note(stream, thread, what)
            # Timers wait until nothing can run. By then a client of HTTP has sent its request.
            self.kernel.clock.after(0, lambda: verdict(thread.process.dead))
            outside.overhear(host, port, stream, verdict)

        return overhear


network_of = Attached(Network)


def _host_key(address: str) -> str:
    return "localhost" if names.is_local(address) else address


def _could_be_name(name: str) -> bool:
    is_number = name.replace(".", "").isdigit()
    return not is_number and all(it.isalnum() or it in "-._" for it in name)
