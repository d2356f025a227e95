"""Tells a seam whether the calling thread is part of a simulation."""

from __future__ import annotations

import threading
from typing import Any

from simkit.kernel.objects import SimThread


class _Local(threading.local):
    sim_thread: SimThread | None = None


local = _Local()


def living() -> SimThread | None:
    """The caller's thread, or None outside a simulation. Dead code gets no further than this."""
    thread = local.sim_thread
    if thread is not None and thread.process.dead:
        thread.unwind()
    return thread


def running() -> SimThread:
    """The caller's thread, for calls that mean nothing outside a simulation."""
    thread = living()
    if thread is None:
        raise RuntimeError("this object belongs to a simulated run, and was used outside it")
    return thread


class real_world:
    """Switches every seam off for the calling thread. A generator would cost four times as much."""

    __slots__ = ("_thread",)

    def __enter__(self) -> None:
        self._thread, local.sim_thread = local.sim_thread, None

    def __exit__(self, *error: object) -> None:
        local.sim_thread = self._thread


def in_the_real_world(thread: SimThread, real: Any, *args: Any, **options: Any) -> Any:
    """A seam for a function whose own calls must meet no seam."""
    with real_world():
        return real(*args, **options)
