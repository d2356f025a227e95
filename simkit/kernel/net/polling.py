"""`select`, `poll` and `epoll`, and so `selectors`, in virtual time."""

from __future__ import annotations

import errno
import select
import selectors
from collections.abc import Iterable
from select import POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI
from typing import Any, Self

from simkit.kernel.context import running
from simkit.kernel.net.descriptors import FIRST_FD, READABLE, STALE_FD, table_of, wait_until
from simkit.kernel.net.streams import Descriptor, error
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches

_USUAL = POLLIN | POLLPRI | POLLOUT
_real_poll = select.poll


def number_of(file: Any) -> int:
    if not (isinstance(file, int) or hasattr(file, "fileno")):
        raise TypeError("argument must be an int, or have a fileno() method.")
    fd = file if isinstance(file, int) else int(file.fileno())
    if fd < 0:
        raise ValueError(f"file descriptor cannot be a negative integer ({fd})")
    return fd


def _poll(thread: SimThread, wanted: dict[int, int], timeout_s: float | None) -> dict[int, int]:
    """What happened to each number. Real ones, such as files, are looked at and not waited on."""
    opened = table_of(thread.kernel).open
    found: dict[int, int] = {}

    def look() -> bool:
        for fd, mask in wanted.items():
            if fd in opened:
                events = opened[fd].events()
            elif fd >= FIRST_FD:
                events = POLLIN | POLLHUP if fd == STALE_FD else POLLNVAL
            else:
                (real := _real_poll()).register(fd, mask & _USUAL)
                events = sum(it for _, it in real.poll(0))
            if events := events & (mask | POLLERR | POLLHUP | POLLNVAL):
                found[fd] = events
        return bool(found)

    if not look():
        watched: list[Descriptor] = [opened[fd] for fd in wanted if fd in opened]
        if timeout_s != 0:
            wait_until(thread, watched, look, "a socket or pipe to be ready", timeout_s)
        else:
            _yield_if_polling(thread)
    return found


def _yield_if_polling(thread: SimThread) -> None:
    """A pool asks once before each request. Only a loop that keeps asking must let others run."""
    table, kernel = table_of(thread.kernel), thread.kernel
    if table.last_poll_step == kernel.steps:
        kernel.preempt(thread)
    table.last_poll_step = kernel.steps


def _select(
    thread: SimThread,
    real: Any,
    reading: Iterable[Any],
    writing: Iterable[Any],
    urgent: Iterable[Any],
    timeout: float | None = None,
) -> tuple[list[Any], ...]:
    if timeout is not None and timeout < 0:
        raise ValueError("timeout must be non-negative")
    groups = [[(it, number_of(it)) for it in group] for group in (reading, writing, urgent)]
    wanted: dict[int, int] = {}
    for group, mask in zip(groups, (POLLIN, POLLOUT, POLLPRI), strict=True):
        for _, fd in group:
            wanted[fd] = wanted.get(fd, 0) | mask
    found = _poll(thread, wanted, timeout)
    if POLLNVAL in found.values():
        raise error(errno.EBADF)
    return tuple(
        [file for file, fd in group if found.get(fd, 0) & mask]
        for group, mask in zip(groups, (READABLE, POLLOUT | POLLERR, POLLPRI), strict=True)
    )


class _Poll:
    def __init__(self) -> None:
        self._wanted: dict[int, int] = {}

    def register(self, fd: Any, eventmask: int = _USUAL) -> None:
        self._wanted[number_of(fd)] = eventmask

    def modify(self, fd: Any, eventmask: int) -> None:
        if number_of(fd) not in self._wanted:
            raise error(errno.ENOENT)
        self._wanted[number_of(fd)] = eventmask

    def unregister(self, fd: Any) -> None:
        del self._wanted[number_of(fd)]

    def poll(self, timeout: float | None = None) -> list[tuple[int, int]]:
        timeout_s = None if timeout is None or timeout < 0 else timeout / 1000
        return list(_poll(running(), self._wanted, timeout_s).items())


class _Epoll(_Poll):
    """It is always level-triggered."""

    closed = False

    def unregister(self, fd: Any) -> None:
        if self._wanted.pop(number_of(fd), None) is None:
            raise error(errno.ENOENT)

    def poll(self, timeout: float | None = None, maxevents: int = -1) -> list[tuple[int, int]]:
        thread = running()
        opened = table_of(thread.kernel).open
        for fd in [fd for fd in self._wanted if fd >= FIRST_FD and fd not in opened]:
            del self._wanted[fd]
        found = _poll(thread, self._wanted, None if timeout is None or timeout < 0 else timeout)
        return list(found.items())[: maxevents if maxevents > 0 else None]

    def close(self) -> None:
        self.closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def install(patches: Patches) -> None:
    patches.seam(select, "select", _select)
    patches.seam(select, "poll", lambda thread, real: _Poll())
    patches.set(selectors.PollSelector, "_selector_cls", staticmethod(select.poll))
    if hasattr(select, "epoll"):
        patches.seam(select, "epoll", lambda thread, real, *args, **options: _Epoll())
        patches.set(selectors.EpollSelector, "_selector_cls", staticmethod(select.epoll))
    else:
        patches.seam(selectors, "DefaultSelector", lambda thread, real: selectors.PollSelector())
    patches.set(
        selectors.SelectSelector, "_select", staticmethod(lambda *args: select.select(*args))
    )
