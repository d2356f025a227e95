"""The hosts outside a run's own, as its sockets meet them."""

from __future__ import annotations

import functools
import socket
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from simkit.fakes.machines.reach import address_in, machine_at, reach
from simkit.fakes.machines.rental import Rental
from simkit.fakes.services import Services
from simkit.kernel import sources
from simkit.kernel.context import running
from simkit.kernel.net import names
from simkit.kernel.net.network import Reached
from simkit.kernel.net.streams import Stream
from simkit.wire.intercept.libraries import HTTP_CLIENTS
from simkit.wire.intercept.network import Network

if TYPE_CHECKING:
    from simkit.wire.intercept.servers import HttpServer

_SSH_PORT = 22
_SSH_BANNER = b"SSH-2.0-OpenSSH_9.6\r\n"


class Hosts:
    def __init__(self, services: Services, network: Network) -> None:
        self._services = services
        self._network = network

    def knows(self, name: str) -> bool:
        return self.address_of(name) is not None or self._network.serves(name, None)

    def address_of(self, name: str) -> str | None:
        return address_in(name) if self._machine_at(name) else None

    def reach(self, host: str, port: int) -> Reached:
        if rental := self._machine_at(host):
            state = reach(rental, self._services.kernel.clock.now)
            return (
                functools.partial(self._on_machine, rental, host, port)
                if state == "open"
                else state
            )
        aliases = ("localhost", socket.gethostname()) if names.is_local(host) else ()
        if any(self._network.serves(name, port) for name in (host, *aliases)):
            return functools.partial(self._serve, host, port)
        return None

    def overhear(
        self, host: str, port: int, stream: Stream, verdict: Callable[[bool], None]
    ) -> None:
        self._serve(host, port, stream).on_first_word = verdict

    def report_for(self, host: str, port: int) -> Callable[[], object] | None:
        modules = (f"{it.f_globals.get('__name__')}." for it in sources.callers(sys._getframe()))
        if not any(it.startswith(f"{name}.") for it in modules for name in HTTP_CLIENTS):
            return None
        what = f"{running().process.name} sent a request to {host}:{port}{sources.called_at()}"
        return functools.partial(self._network.note_unserved, what, "GET")

    def _machine_at(self, host: str) -> Rental | None:
        link = self._services.links.get("machines")
        return machine_at(getattr(link and link.backend, "rentals", {}), host)

    def _serve(self, host: str, port: int, stream: Stream) -> HttpServer:
        from simkit.wire.intercept.servers import HttpServer  # Not every search needs h11.

        return HttpServer(stream, host, port, self._network.send)

    def _on_machine(self, rental: Rental, host: str, port: int, stream: Stream) -> None:
        clock = self._services.kernel.clock
        opened_s = clock.now

        def is_up() -> bool:
            if clock.now < rental.goes_down_s(opened_s):
                return True
            if reach(rental, clock.now) != "silent":
                stream.reset()  # It is back, and knows nothing of this connection.
            return False

        def judge(is_http: bool) -> None:
            if not is_http and not stream.has_ended:
                sender = stream.peer and stream.peer.sender
                who, place = sender.process.name if sender else "a client", sources.called_at()
                what = f"{who} spoke something other than HTTP to {host}:{port}{place}"
                self._network.note_gap(what, "A fake machine answers only HTTP and the ssh program")

        server = self._serve(host, port, stream)
        server.is_up, server.on_first_word = is_up, judge
        if port == _SSH_PORT:
            stream.push(_SSH_BANNER)
