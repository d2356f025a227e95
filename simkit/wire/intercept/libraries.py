"""The little that an HTTP library must be told beyond what its sockets say.

A fault is aimed at a request, so a refusal is known only once that has been sent and routed. It
reaches the socket as ECONNREFUSED on a read, which no real socket gives. Here it becomes the
error that the library has for a connection that never opened.
"""

from __future__ import annotations

import asyncio
import errno
import functools
import itertools
import sys
import time
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from simkit.kernel.context import local
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches

HTTP_CLIENTS = ("http.client", "urllib3", "httpcore", "httpcore2", "aiohttp")
_HTTPCORE_BACKOFF_S = 0.5


def _refusal_in(error: BaseException | None) -> OSError | None:
    while error is not None and getattr(error, "errno", None) != errno.ECONNREFUSED:
        error = error.__cause__
    return error if isinstance(error, OSError) else None


def _urllib(patches: Patches, module: ModuleType) -> None:
    def do_open(thread: SimThread, real: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return real(*args, **kwargs)
        except ConnectionRefusedError as error:
            raise module.URLError(error) from error

    patches.seam(module.AbstractHTTPHandler, "do_open", do_open)


def _urllib3(patches: Patches, module: ModuleType) -> None:
    def getresponse(thread: SimThread, real: Any, connection: Any, **kwargs: Any) -> Any:
        try:
            return real(connection, **kwargs)
        except ConnectionRefusedError as error:
            message = f"Failed to establish a new connection: {error}"
            raise module.exceptions.NewConnectionError(connection, message) from error

    patches.seam(module.connection.HTTPConnection, "getresponse", getresponse)


def _aiohttp(patches: Patches, module: ModuleType) -> None:
    async def start(thread: SimThread, real: Any, response: Any, connection: Any) -> Any:
        try:
            return await real(response, connection)
        except module.ClientOSError as error:
            if error.errno != errno.ECONNREFUSED:
                raise
            raise module.ClientConnectorError(connection._key, OSError(*error.args)) from error

    def use_the_loop(
        thread: SimThread, real: Any, resolver: Any, *args: Any, **kwargs: Any
    ) -> None:
        # aiodns asks real name servers, from C.
        resolver.__class__ = module.ThreadedResolver
        resolver.__init__()

    patches.seam(module.ClientResponse, "start", start)
    patches.seam(module.AsyncResolver, "__init__", use_the_loop)


@Attached
def _pools_of(process: SimProcess) -> weakref.WeakKeyDictionary[Any, dict[str, list[Any]]]:
    return weakref.WeakKeyDictionary()


def _list_for_each_process(name: str) -> property:
    """A client that processes share would otherwise keep the place of a request that was killed."""

    def home(pool: Any) -> Any:
        thread = local.sim_thread
        return vars(pool) if thread is None else _pools_of(thread.process).setdefault(pool, {})

    def put(pool: Any, value: list[Any]) -> None:
        vars(pool).setdefault(name, [])
        home(pool)[name] = value

    return property(lambda pool: home(pool).setdefault(name, []), put)


def _httpcore(patches: Patches, module: ModuleType) -> None:
    send = module.HTTPConnection.handle_request
    send_async = module.AsyncHTTPConnection.handle_async_request

    def delays_s(connection: Any) -> Iterator[float]:
        backoff = (_HTTPCORE_BACKOFF_S * 2**doublings for doublings in itertools.count())
        return itertools.islice(itertools.chain([0.0], backoff), connection._retries)

    def delay_after(error: Exception, connection: Any, left: Iterator[float]) -> float:
        if (refusal := _refusal_in(error)) is None:
            raise error
        if (delay_s := next(left, None)) is None:
            raise module.ConnectError(refusal) from refusal
        connection._connection = None
        return delay_s

    # respx wraps these two, and goes by their names and those of their parameters.
    def handle_request(self: Any, request: Any) -> Any:
        left = delays_s(self)
        while True:
            try:
                return send(self, request)
            except module.ReadError as error:
                time.sleep(delay_after(error, self, left))

    async def handle_async_request(self: Any, request: Any) -> Any:
        left = delays_s(self)
        while True:
            try:
                return await send_async(self, request)
            except module.ReadError as error:
                await asyncio.sleep(delay_after(error, self, left))

    patches.set(module.HTTPConnection, "handle_request", handle_request)
    patches.set(module.AsyncHTTPConnection, "handle_async_request", handle_async_request)
    for pool in (module.ConnectionPool, module.AsyncConnectionPool):
        for name in ("_connections", "_requests"):
            patches.set(pool, name, _list_for_each_process(name))


def install(patches: Patches) -> None:
    seams = {
        "urllib.request": _urllib,
        "urllib3": _urllib3,
        "aiohttp": _aiohttp,
        "httpcore": _httpcore,
        "httpcore2": _httpcore,
    }

    def put_in(name: str) -> None:
        seams[name](patches, sys.modules[name])

    for name in seams:
        patches.when_imported(name, functools.partial(put_in, name))
