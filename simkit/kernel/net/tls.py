"""TLS that passes through. The two ends exchange one greeting, and then bytes go as they are.

Only OpenSSL's own object is replaced, so `ssl`, asyncio and anyio keep their code above it.
"""

from __future__ import annotations

import os
import ssl
import weakref
from typing import Any

from simkit.kernel.net import names
from simkit.kernel.net.sockets import SimSocket
from simkit.kernel.net.streams import TLS_HELLO
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches

_CIPHER = ("TLS_AES_256_GCM_SHA384", "TLSv1.3", 256)


def _want_read() -> ssl.SSLError:
    return ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "The operation did not complete (read)")


class _Session:
    """Stands in for `_ssl._SSLSocket`."""

    session = None
    session_reused = False

    def __init__(self, context: ssl.SSLContext, server_side: bool, hostname: str | None) -> None:
        self.context = context
        self.server_side = server_side
        self.server_hostname = hostname
        self._has_greeted = False
        self._heard = b""

    def write(self, data: Any) -> int:
        self.do_handshake()
        return self._send(data)

    def read(self, size: int = 1024, buffer: Any = None) -> Any:
        self.do_handshake()
        if buffer is None:
            if size < 0:
                raise ValueError("size should not be negative")
            return self._receive(size)
        with memoryview(buffer) as whole, whole.cast("B") as view:
            data = self._receive(min(size, len(view)) if size > 0 else len(view))
            view[: len(data)] = data
        return len(data)

    def do_handshake(self) -> None:
        if self._heard == TLS_HELLO:
            return
        if not (self.server_side or self._has_greeted):
            self._has_greeted = bool(self._send(TLS_HELLO))
        while self._heard != TLS_HELLO:
            if not (more := self._receive(len(TLS_HELLO) - len(self._heard))):
                raise ssl.SSLEOFError(ssl.SSL_ERROR_EOF, "EOF occurred in violation of protocol")
            self._heard += more
            if not TLS_HELLO.startswith(self._heard):
                failure = ssl.SSLError(1, "[SSL: WRONG_VERSION_NUMBER] wrong version number")
                failure.library, failure.reason = "SSL", "WRONG_VERSION_NUMBER"
                raise failure
        if self.server_side:
            self._send(TLS_HELLO)

    def getpeercert(self, binary_form: bool = False) -> Any:
        """One that fits whichever name was asked for."""
        if self.server_side:
            return None
        if binary_form:
            return b""
        if self.context.verify_mode == ssl.CERT_NONE:
            return {}
        name = self.server_hostname or "localhost"
        kind = "IP Address" if names.numeric(name) else "DNS"
        return {"subject": ((("commonName", name),),), "subjectAltName": ((kind, name),)}

    def cipher(self) -> tuple[str, str, int]:
        return _CIPHER

    def version(self) -> str:
        return _CIPHER[1]

    def pending(self) -> int:
        return 0

    def get_unverified_chain(self) -> list[Any]:
        return []

    def _nothing(self, *args: object) -> Any:
        return None

    get_verified_chain = get_unverified_chain
    selected_alpn_protocol = compression = shared_ciphers = get_channel_binding = _nothing
    verify_client_post_handshake = shutdown = _nothing

    def _send(self, data: Any) -> int:
        raise NotImplementedError

    def _receive(self, size: int) -> bytes:
        raise NotImplementedError


class _OnSocket(_Session):
    socket: weakref.ref[Any]  # A dropped socket must close at once, as a real one does.

    def shutdown(self, *args: object) -> Any:
        return self.socket()

    def _send(self, data: Any) -> int:
        sock: Any = self.socket()
        try:
            return int(sock._send(data, 0, whole=True))
        except BlockingIOError:
            text = "The operation did not complete (write)"
            raise ssl.SSLWantWriteError(ssl.SSL_ERROR_WANT_WRITE, text) from None

    def _receive(self, size: int) -> bytes:
        sock: Any = self.socket()
        try:
            return bytes(sock._receive(size, 0)[0])
        except BlockingIOError:
            raise _want_read() from None
        except TimeoutError:
            step = "read" if self._heard == TLS_HELLO else "handshake"
            raise TimeoutError(f"The {step} operation timed out") from None


class _InMemory(_Session):
    incoming: ssl.MemoryBIO
    outgoing: ssl.MemoryBIO

    def _send(self, data: Any) -> int:
        return self.outgoing.write(data)

    def _receive(self, size: int) -> bytes:
        if size and not (self.incoming.pending or self.incoming.eof):
            raise _want_read()
        return self.incoming.read(size)


def _wrap_socket(
    thread: SimThread,
    real: Any,
    context: ssl.SSLContext,
    sock: Any,
    server_side: bool,
    server_hostname: str | None = None,
    **options: Any,
) -> Any:
    if not isinstance(sock, SimSocket):
        return real(context, sock, server_side, server_hostname, **options)
    session = _OnSocket(context, server_side, server_hostname)
    session.socket = weakref.ref(sock)
    return session


def _wrap_bio(
    thread: SimThread,
    real: Any,
    context: ssl.SSLContext,
    incoming: ssl.MemoryBIO,
    outgoing: ssl.MemoryBIO,
    server_side: bool,
    server_hostname: str | None = None,
    **options: Any,
) -> _Session:
    session = _InMemory(context, server_side, server_hostname)
    session.incoming, session.outgoing = incoming, outgoing
    return session


def _load_certificates(
    thread: SimThread, real: Any, context: Any, cafile: Any = None, *args: Any, **kwargs: Any
) -> None:
    """Nothing is verified, and reading a bundle costs more than the rest of most runs."""
    if cafile is not None and not os.path.exists(cafile):
        real(context, cafile, *args, **kwargs)


def install(patches: Patches) -> None:
    patches.seam(ssl.SSLContext, "_wrap_socket", _wrap_socket)
    patches.seam(ssl.SSLContext, "_wrap_bio", _wrap_bio)
    patches.seam(ssl.SSLContext, "load_verify_locations", _load_certificates)
    patches.seam(ssl.SSLContext, "set_default_verify_paths", _load_certificates)
