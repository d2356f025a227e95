"""Ends a run whose code spins or blocks in real time, and turns Ctrl-C into a clean stop."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
import threading
from types import FrameType

from simkit.kernel import sources
from simkit.kernel.context import Killed, local
from simkit.kernel.history import broken
from simkit.kernel.patching import Patches
from simkit.kernel.scheduler import Kernel

HANG_S = 10.0
# Ticks are counted, not seconds, so that a suspended laptop is not a hang.
_TICKS = 40
_TICKS_TO_ABANDON = 4
_SLOW_FOR_GOOD_REASON = ("bdb", "pydevd", "_pydevd_bundle", "importlib._bootstrap")


class Watchdog:
    def __init__(self) -> None:
        self.kernel: Kernel | None = None
        self.interrupted = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="simkit-watchdog", daemon=True)

    def install(self, patches: Patches) -> None:
        self._thread.start()
        patches.on_undo(self._thread.join)
        patches.on_undo(self._stop.set)
        if threading.current_thread() is not threading.main_thread():
            return
        set_handler = signal.signal
        old = set_handler(signal.SIGURG, self._on_hang_signal)
        patches.on_undo(lambda: set_handler(signal.SIGURG, old))
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            set_handler(signal.SIGINT, self._on_interrupt)
            patches.on_undo(lambda: set_handler(signal.SIGINT, signal.default_int_handler))

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        # Remembered as well as raised: a finalizer that it lands in would swallow it.
        self.interrupted = True
        if self.kernel is None or self.kernel.interrupted:
            raise KeyboardInterrupt
        self.kernel.interrupted = True

    def _on_hang_signal(self, number: int, frame: FrameType | None) -> None:
        strand = local.strand
        if strand is not None and strand.kernel.ending and strand is strand.kernel.current:
            raise Killed

    def _watch(self) -> None:
        last, ticks = None, 0
        while not self._stop.wait(HANG_S / _TICKS):
            kernel = self.kernel
            if kernel is None:
                continue
            progress = (kernel, kernel.steps, kernel.current)
            ticks = ticks + 1 if progress == last else 0
            last = progress
            if ticks >= _TICKS or (kernel.interrupted and ticks):
                ticks = max(ticks, _TICKS) if self._interrupt(kernel, ticks - _TICKS) else 0

    def _interrupt(self, kernel: Kernel, overdue_ticks: int) -> bool:
        strand = kernel.current
        frames = list(sources.outward(sys._current_frames().get(strand.ident)))
        modules = [str(frame.f_globals.get("__name__")) for frame in frames]
        if any(module.startswith(_SLOW_FOR_GOOD_REASON) for module in modules):
            return False
        if kernel.interrupted:
            kernel.abort(KeyboardInterrupt())
        what = (
            f"{strand.name} ran or blocked for {HANG_S:g} real seconds"
            f"{sources.first_user_line(frames)}. Look for an endless loop, or for a lock, pipe or "
            "socket that was made before the run"
        )
        kernel.fail(broken("hang", what))
        if strand.ident == threading.main_thread().ident:
            # Only a signal gets the main thread out of a real lock.
            signal.pthread_kill(strand.ident, signal.SIGURG)
        elif overdue_ticks < _TICKS_TO_ABANDON or strand is kernel.main:
            _raise_in(strand.ident, Killed)
        else:
            _withdraw_exception(strand.ident)
            kernel.abandon(strand)
        return True


def _raise_in(thread_ident: int, error: type[BaseException] | None) -> None:
    argument = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_ident), argument)


def _withdraw_exception(thread_ident: int) -> None:
    """Python 3.11 stalls every traced thread until some thread takes delivery of an exception."""
    _raise_in(thread_ident, None)
    with contextlib.suppress(Killed):
        _raise_in(threading.get_ident(), Killed)
        while True:
            pass
