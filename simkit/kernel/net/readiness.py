"""An event loop's readers and writers. A descriptor tells the loop when it changes."""

from __future__ import annotations

import asyncio
import functools
import selectors
from contextvars import Context
from typing import Any

from simkit.kernel.net.descriptors import READABLE, WRITABLE, Table
from simkit.kernel.net.streams import Descriptor

READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
_EVENTS = {READ: READABLE, WRITE: WRITABLE}


class Readiness:
    """It takes the place of the loop's selector."""

    def __init__(self, loop: asyncio.AbstractEventLoop, table: Table) -> None:
        self._loop = loop
        self._table = table
        self._watches: dict[tuple[int, int], tuple[asyncio.Handle, Descriptor, Any]] = {}
        self._due: dict[tuple[int, int], None] = {}
        self._context = Context()

    def add(self, fd: int, direction: int, handle: asyncio.Handle) -> None:
        key, descriptor = (fd, direction), self._table.get(fd)
        self.remove(fd, direction)
        watcher = functools.partial(self._notice, key)
        self._watches[key] = handle, descriptor, watcher
        descriptor.watchers.append(watcher)
        watcher()

    def remove(self, fd: int, direction: int) -> bool:
        if (watch := self._watches.pop((fd, direction), None)) is None:
            return False
        handle, descriptor, watcher = watch
        handle.cancel()
        descriptor.watchers.remove(watcher)
        return True

    def close(self) -> None:
        for key in list(self._watches):
            self.remove(*key)

    def get_key(self, fd: int) -> selectors.SelectorKey:
        """A transport's repr asks."""
        events = sum(direction for direction in _EVENTS if (fd, direction) in self._watches)
        return selectors.SelectorKey(fd, fd, events, None)

    def _is_ready(self, key: tuple[int, int]) -> bool:
        watch = self._watches.get(key)
        is_open = watch is not None and key[0] in self._table.open
        return bool(is_open and watch and watch[1].events() & _EVENTS[key[1]])

    def _notice(self, key: tuple[int, int]) -> None:
        if key not in self._due and self._is_ready(key):
            self._due[key] = None
            # A real loop polls after its batch, so what that batch schedules still comes first.
            self._loop.call_soon(self._poll, key, context=self._context)

    def _poll(self, key: tuple[int, int]) -> None:
        self._loop.call_soon(self._run, key, context=self._context)

    def _run(self, key: tuple[int, int]) -> None:
        try:
            if self._is_ready(key):
                self._watches[key][0]._run()
        finally:
            del self._due[key]
            self._notice(key)
