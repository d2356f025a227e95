"""ModelExpress's RefitService over the version registry."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simkit.adapters.extras import missing_extra
from simkit.errors import InputError

if TYPE_CHECKING:
    from simkit.wire.modelexpress.listener import RefitListener
    from simkit.wire.server import Server


def listen(server: Server, port: int = 0) -> RefitListener:
    """A context manager that serves the service on loopback, from the server's world."""
    try:
        from simkit.wire.modelexpress.listener import RefitListener
    except ModuleNotFoundError:
        raise InputError(missing_extra("serving gRPC", "grpc")) from None
    return RefitListener(server, port)
