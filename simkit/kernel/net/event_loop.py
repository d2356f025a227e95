"""asyncio's own transports, servers and `sock_*` calls, over simulated descriptors."""

from __future__ import annotations

import asyncio
import functools
import socket
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from simkit.kernel.context import running
from simkit.kernel.net.descriptors import is_simulated, table_of
from simkit.kernel.net.polling import number_of
from simkit.kernel.net.readiness import READ, WRITE, Readiness
from simkit.kernel.objects import Kernel


class SocketLoop(asyncio.SelectorEventLoop):
    """It has no real selector and no pipe to wake itself, and sets up nothing until it is asked."""

    kernel: Kernel

    def __init__(self) -> None:
        asyncio.BaseEventLoop.__init__(self)

    @functools.cached_property
    def _selector(self) -> Readiness:
        return Readiness(self, table_of(self.kernel))

    @functools.cached_property
    def _transports(self) -> weakref.WeakValueDictionary[int, Any]:
        return weakref.WeakValueDictionary()

    @functools.cached_property
    def _unix_server_sockets(self) -> dict[Any, int]:
        return {}

    def close(self) -> None:
        asyncio.BaseEventLoop.close(self)
        if "_selector" in vars(self):
            self._selector.close()

    async def getaddrinfo(self, host: Any, port: Any, **options: int) -> Any:
        return socket.getaddrinfo(host, port, **options)

    async def getnameinfo(self, sockaddr: Any, flags: int = 0) -> tuple[str, str]:
        return socket.getnameinfo(sockaddr, flags)

    def _add_reader(self, fd: Any, callback: Callable[..., Any], *args: Any) -> asyncio.Handle:
        return self._watch(fd, READ, asyncio.Handle(callback, args, self))

    def _add_writer(self, fd: Any, callback: Callable[..., Any], *args: Any) -> asyncio.Handle:
        return self._watch(fd, WRITE, asyncio.Handle(callback, args, self))

    def _remove_reader(self, fd: Any) -> bool:
        return self._selector.remove(fd if isinstance(fd, int) else fd.fileno(), READ)

    def _remove_writer(self, fd: Any) -> bool:
        return self._selector.remove(fd if isinstance(fd, int) else fd.fileno(), WRITE)

    def _watch(self, file: Any, direction: int, handle: asyncio.Handle) -> asyncio.Handle:
        self._check_closed()  # type: ignore[attr-defined]
        if not is_simulated(fd := number_of(file)):
            self.kernel.escape(running(), "connect", "have an event loop watch a real descriptor")
        self._selector.add(fd, direction, handle)
        return handle

    async def _sock_sendfile_native(self, *args: Any) -> NoReturn:
        raise asyncio.SendfileNotAvailableError("a simulated socket has no sendfile")
