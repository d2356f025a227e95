"""ssh's local port forwarding, on the run's sockets."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import threading

from simkit.fakes.machines.rental import Rental
from simkit.fakes.programs.ssh_options import is_port
from simkit.kernel.net.names import is_local

_FORWARD = re.compile(
    r"(?:(?:(?P<bind>\[[^]]*\]|[^:/]*):)?(?P<port>\d+)|(?P<path>[^:]*/[^:]*))"
    r":(?:(?P<host>\[[^]]*\]|[^:/]+):(?P<to>\d+)|/.*)"
)


class Tunnel:
    """It listens from the start. Raises ValueError for a bad `forward`, and OSError."""

    def __init__(self, forward: str, machine: Rental, *, replaces_file: bool) -> None:
        found = _FORWARD.fullmatch(forward)
        if found is None or not all(map(is_port, filter(None, found.group("port", "to")))):
            raise ValueError(f"Bad local forwarding specification '{forward}'")
        self.machine = machine
        self.port = int(found["port"] or 0)
        host = (found["host"] or "").strip("[]")
        is_itself = host == "localhost" or is_local(host)
        self._target = (
            (machine.public_ip if is_itself else host, int(found["to"])) if host else None
        )
        if found["path"] is None:
            self.listener = socket.create_server(("127.0.0.1", self.port))
            return
        if replaces_file:
            with contextlib.suppress(FileNotFoundError):
                os.remove(found["path"])
        self.listener = socket.create_server(found["path"], family=socket.AF_UNIX)

    def start(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        """As with ssh, a client whose target refuses sees only that its connection closes."""
        with client, contextlib.suppress(OSError):
            if self._target is not None:
                with socket.create_connection(self._target) as server:
                    back = threading.Thread(target=_copy, args=(server, client), daemon=True)
                    back.start()
                    _copy(client, server)
                    back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
