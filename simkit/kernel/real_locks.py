"""Tells whether code holds a lock that is not simulated, such as one that a library made at import.

A thread that stopped while it held one would hang the next thread to ask for it.
"""

from __future__ import annotations

import _thread
import functools
import gc
import sys
from collections.abc import Iterable
from itertools import compress
from typing import Any

from simkit.kernel.locks import SimLock
from simkit.kernel.objects import Kernel

_REAL = frozenset((_thread.LockType, _thread.RLock))


def _locks_among(objects: list[Any]) -> list[Any]:
    return list(compress(objects, map(_REAL.__contains__, map(type, objects))))


@functools.lru_cache(maxsize=1)
def _old_locks(modules: int) -> list[Any]:
    """They are looked for again when the number of `modules` has changed."""
    if not gc.get_freeze_count():
        return _locks_among(gc.get_objects())
    # What a fork has inherited is frozen, and so unlisted. It must never be collected.
    is_collecting = gc.isenabled()
    gc.disable()
    gc.unfreeze()
    objects = gc.get_objects()
    gc.freeze()
    if is_collecting:
        gc.enable()
    return _locks_among(objects)


def _held(locks: Iterable[Any]) -> set[Any]:
    return {it for it in locks if (it._is_owned() if hasattr(it, "_is_owned") else it.locked())}


class RealLocks:
    """Make it before the run begins."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._old = _old_locks(len(sys.modules))
        self._held_before = _held(self._old + _locks_among(gc.get_objects(0)))

    def is_any_held(self) -> bool:
        # The collector is off during a run, so all that the run has made is still young.
        held = _held(self._old + _locks_among(gc.get_objects(0))) - self._held_before
        for process in self._kernel.sim_processes:
            held -= {thread.baton for thread in process.sim_threads}
            held -= {it._real for it in process.held_locks if isinstance(it, SimLock)}
        return bool(held)
