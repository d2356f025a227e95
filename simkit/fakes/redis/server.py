"""What `sim.redis` starts and returns."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from fakeredis import FakeServer
from fakeredis._helpers import SimpleError, SimpleString

from simkit.errors import InputError
from simkit.fakes.redis.connection import Connection
from simkit.fakes.redis.session import Session
from simkit.faults.injector import Injector
from simkit.kernel import sources
from simkit.kernel.clock import RESOLUTION_S, Timer
from simkit.kernel.context import local
from simkit.kernel.net.network import Service, network_of
from simkit.kernel.net.streams import Stream
from simkit.kernel.objects import Attached, Kernel

_DEFAULT_PORT = 6379
_RESTART_S = 2.0


@Attached
def _addresses(kernel: Kernel) -> set[object]:
    return set()


def _address(url: object) -> tuple[str, int] | str:
    """A host and port, or the path of a Unix socket."""
    try:
        parts = urlsplit(str(url).strip())
        if parts.scheme in ("redis", "rediss") and parts.hostname:
            return parts.hostname, parts.port or _DEFAULT_PORT
        if parts.scheme == "unix" and parts.path:
            return os.path.abspath(unquote(parts.path))
    except ValueError:
        pass
    raise InputError(
        f"sim.redis{sources.called_at()} takes a URL such as 'redis://cache:6379', not {url!r}"
    )


class RedisServer:
    def __init__(self, injector: Injector, url: str, *, persistent: bool) -> None:
        self.injector = injector
        self.blocked: list[Connection] = []  # The longest waiting is served first.
        self._kernel = injector.kernel
        self._address = _address(url)
        if self._address in _addresses(self._kernel):
            raise InputError(f"sim.redis{sources.called_at()} has been given that address before")
        _addresses(self._kernel).add(self._address)
        number = len(_addresses(self._kernel))
        self.name = "redis" if number == 1 else f"redis{number}"
        self._is_persistent = persistent
        self._connections: list[Connection] = []
        self._expiry: Timer | None = None
        self.data = FakeServer()
        self._service = self._listen()

    def execute(self, *command: str | bytes | float, db: int = 0) -> Any:
        """Run a command at once, with no fault. The answer is as in RESP2: bytes, int or list."""
        replies: list[Any] = []

        def run() -> None:
            session = Session(self.data, self._kernel.clock, replies.append, lambda: None)
            for words in (("SELECT", db), command):
                session.carry_out(
                    [it if isinstance(it, bytes) else str(it).encode() for it in words]
                )
            session.end()

        if not command:
            raise InputError(f"execute{sources.called_at()} needs a command, such as 'GET', 'key'")
        self.act(run)
        if errors := [it.value for it in replies if isinstance(it, SimpleError)]:
            raise InputError(f"Redis answers the command{sources.called_at()} with: {errors[0]}")
        answer = replies[1] if len(replies) > 1 else None
        return answer.value if isinstance(answer, SimpleString) else answer

    def restart(self) -> None:
        """Drop every connection and script, and refuse for two seconds."""
        if self._service.is_open:
            self._service.close()
            self.act(self._forget)
            self._kernel.clock.after(_RESTART_S, self._reopen)

    def describe_restart(self) -> str:
        return "restarts" if self._is_persistent else "restarts, and has lost its data"

    def act(self, action: Callable[[], object]) -> None:
        """On the scenario's clock, which never steps, whichever thread it is that asks."""
        kernel, asking = self._kernel, local.sim_thread
        local.sim_thread = kernel.main
        kernel.observing += 1
        try:
            action()
            self._settle()
        finally:
            kernel.observing -= 1
            local.sim_thread = asking

    def _settle(self) -> None:
        while ready := next((it for it in self.blocked if it.session.try_again()), None):
            self.blocked.remove(ready)
            ready.work()
        for connection in [it for it in self._connections if it.session.is_killed]:
            self._connections.remove(connection)
            connection.close()
        if self._expiry is not None:
            self._expiry.cancel()
        # A key expires when it is next looked at. Only a subscriber can tell that from on time.
        if self.data.subscribers or self.data.psubscribers:
            heaps = (db._expiry_heap for db in self.data.dbs.values())
            due_s = min((heap[0][0] for heap in heaps if heap), default=math.inf)
            wait_s = max(due_s - time.time(), 0) + 2 * RESOLUTION_S
            self._expiry = self._kernel.clock.after(wait_s, lambda: self.act(self._expire))

    def _expire(self) -> None:
        with self.data.lock:
            self.data.remove_expired_keys()

    def _listen(self) -> Service:
        network = network_of(self._kernel)
        if isinstance(self._address, str):
            return network.serve_unix(self._address, self._accept)
        return network.serve(*self._address, self._accept)

    def _reopen(self) -> None:
        self._service.is_open = True

    def _accept(self, stream: Stream) -> None:
        self.act(lambda: self._connections.append(Connection(self, stream)))

    def _forget(self) -> None:
        for connection in self._connections:
            connection.close()
        self.data.script_cache.clear()
        if not self._is_persistent:
            self.data = FakeServer()
