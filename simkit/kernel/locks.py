"""Thread locks that wait in the scheduler. Conditions, events and queues are built on them."""

from __future__ import annotations

import _thread
import functools
import logging
import queue
import threading
from typing import Any

from simkit.kernel.context import living, local
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.queues import SimQueue, let_others_run


class SimLock:
    """Wraps a real lock, so that one that outlives its run goes on working."""

    def __init__(self, *, preempts: bool = True, real: Any = None) -> None:
        self._real = real or _thread.allocate_lock()
        self._preempts = preempts
        self._waiters: list[SimThread] = []
        self._holder: SimThread | None = None

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        thread = living()
        if thread is None:
            return bool(self._real.acquire(blocking, timeout))
        kernel = thread.kernel
        if self._preempts:
            let_others_run(thread)
        if not self._real.acquire(False):
            attempt = functools.partial(self._real.acquire, False)
            holder = self._holder
            what = f"a lock held by {holder.name}" if holder and holder is not thread else "a lock"
            limit_s = None if timeout < 0 else timeout
            if not blocking or not kernel.wait(thread, attempt, self._waiters, what, limit_s):
                return False
        self._holder = thread
        thread.process.held_locks[self] = self.unlock
        return True

    def release(self) -> None:
        thread = local.sim_thread
        if thread is None or not thread.process.dead:
            self.unlock()

    def unlock(self) -> None:
        self._real.release()
        holder, self._holder = self._holder, None
        if holder is not None:
            holder.process.held_locks.pop(self, None)
            holder.kernel.wake_all(self._waiters)

    def locked(self) -> bool:
        return bool(self._real.locked())

    def _at_fork_reinit(self) -> None:
        self._real = _thread.allocate_lock()

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()


class SimRLock(SimLock):
    _owner = 0
    _depth = 0

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if not self._is_owned():
            if not super().acquire(blocking, timeout):
                return False
            self._owner = _thread.get_ident()
        self._depth += 1
        return True

    def release(self) -> None:
        thread = local.sim_thread
        if thread is not None and thread.process.dead:
            return
        if not self._is_owned():
            raise RuntimeError("cannot release un-acquired lock")
        self._depth -= 1
        if not self._depth:
            self.unlock()

    def unlock(self) -> None:
        self._owner = self._depth = 0
        super().unlock()

    # threading.Condition uses these three.
    def _is_owned(self) -> bool:
        return self._owner == _thread.get_ident()

    def _release_save(self) -> int:
        depth = self._depth
        self.unlock()
        return depth

    def _acquire_restore(self, depth: int) -> None:
        self.acquire()
        self._depth = depth


def _factory(real: Any, simulated: Any) -> type:
    """A class, because the names it stands in for are subscripted and used in `X | None`."""

    class Meta(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return type(instance) in (real, simulated)

    class Factory(metaclass=Meta):
        def __new__(cls) -> Any:
            return real() if local.sim_thread is None else simulated()

        def __class_getitem__(cls, item: object) -> type:
            return cls

    return Factory


def install(patches: Patches) -> None:
    patches.replace(threading, "Lock", _factory(threading.Lock, SimLock))
    patches.set(threading, "_CRLock", _factory(_thread.RLock, SimRLock))
    # Condition.wait takes this one while it holds another, which may be real: never switch there.
    waiter = functools.partial(SimLock, preempts=False)
    patches.set(threading, "_allocate_lock", _factory(_thread.allocate_lock, waiter))
    patches.replace(queue, "SimpleQueue", _factory(queue.SimpleQueue, SimQueue))
    # logging holds this while it opens a log file, which is a point where threads switch.
    patches.set(logging, "_lock", SimRLock(preempts=False))
