"""The numbers of a run's pipes and sockets, who holds each, and how a thread waits on them."""

from __future__ import annotations

import errno
import functools
from collections.abc import Callable, Iterable
from select import POLLERR, POLLHUP, POLLIN, POLLOUT

from simkit.kernel.net.streams import Descriptor, error
from simkit.kernel.objects import Attached, Kernel, SimProcess, SimThread

# Linux gives out no number this high, so one that slips past a seam reaches nothing real.
FIRST_FD = 2**20
# What a socket of a dead process gives as its number. Pools that outlive it then drop it.
STALE_FD = FIRST_FD
READABLE = POLLIN | POLLHUP | POLLERR
WRITABLE = POLLOUT | POLLHUP | POLLERR
# Up to here, traffic at one instant is progress. After that it is polling, and time creeps on.
_TRANSFERS_PER_INSTANT = 20_000


class Table:
    """One for the whole run, since processes may share objects. No number is used twice."""

    def __init__(self, kernel: Kernel) -> None:
        self.open: dict[int, Descriptor] = {}
        self.owners: dict[int, SimProcess] = {}
        # The processes that have one number in common, as after a fork. The last one closes it.
        self._sharers: dict[int, list[SimProcess]] = {}
        self._kernel = kernel
        self.last_poll_step = -1
        self._last_fd = STALE_FD
        self._instant_s, self._transfers = 0.0, 0
        kernel.on_process_death.append(self._close_all)

    def add(self, descriptor: Descriptor, owner: SimProcess) -> int:
        fd = self._last_fd = self._last_fd + 1
        self.open[fd], self.owners[fd] = descriptor, owner
        descriptor.holders += 1
        return fd

    def get(self, fd: int) -> Descriptor:
        if fd not in self.open:
            raise error(errno.EBADF)
        return self.open[fd]

    def share(self, fd: int, process: SimProcess) -> None:
        self.get(fd)
        self._sharers.setdefault(fd, [self.owners[fd]]).append(process)

    def held_by(self, process: SimProcess) -> list[int]:
        shared = self._sharers
        return [fd for fd, owner in self.owners.items() if process in shared.get(fd, (owner,))]

    def close(self, fd: int, process: SimProcess | None = None) -> None:
        descriptor = self.get(fd)
        if fd in self._sharers:
            closer = process or self._kernel.current.process
            self._sharers[fd] = [it for it in self._sharers[fd] if it is not closer]
            if self._sharers[fd]:
                return
        del self.open[fd], self.owners[fd]
        descriptor.holders -= 1
        if not descriptor.holders:
            descriptor.close()

    def note_transfer(self, thread: SimThread) -> None:
        """Before one process reaches another. Any other thread may run first."""
        kernel = self._kernel
        if self._instant_s != kernel.clock.now:
            self._instant_s, self._transfers = kernel.clock.now, 0
        self._transfers += 1
        if self._transfers < _TRANSFERS_PER_INSTANT:
            kernel.stalled_steps = 0
        kernel.touched = True
        kernel.preempt(thread)

    def _close_all(self, process: SimProcess) -> None:
        for fd in self.held_by(process):
            if fd in self.open:
                self.close(fd, process)


table_of = Attached(Table)


def is_simulated(fd: object) -> bool:
    return isinstance(fd, int) and fd >= FIRST_FD


def wait_until(
    thread: SimThread,
    descriptors: Iterable[Descriptor],
    ready: Callable[[], object],
    what: str,
    timeout_s: float | None = None,
) -> bool:
    """Block until `ready()`, which is asked whenever one of them changes. False on a timeout."""
    wake, watched = functools.partial(thread.kernel.wake, thread), list(descriptors)
    for descriptor in watched:
        descriptor.watchers.append(wake)
    try:
        return thread.kernel.wait(thread, lambda: bool(ready()), [], what, timeout_s)
    finally:
        for descriptor in watched:
            descriptor.watchers.remove(wake)


def wait_for(
    thread: SimThread, descriptor: Descriptor, events: int, what: str, timeout_s: float | None
) -> None:
    """With a timeout of 0, the call that follows is left to say that it would block."""
    if descriptor.events() & events:
        return
    if timeout_s == 0:
        thread.kernel.preempt(thread)
    elif not wait_until(
        thread, (descriptor,), lambda: descriptor.events() & events, what, timeout_s
    ):
        raise TimeoutError("timed out")
