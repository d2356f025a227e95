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


def is_served_at(address: str, timeout_s: float) -> bool:
    """Whether this fake is what listens there. No other refuses an RPC in these words."""
    try:
        import grpc
    except ModuleNotFoundError:
        return False
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary("/simkit.Fake/Identify")(b"", timeout=timeout_s)
        except grpc.RpcError as error:
            return str(error.details()).startswith("simkit does not support")
    return False
