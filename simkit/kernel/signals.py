"""Signals between simulated processes. As in Python, handlers run on the main thread.

They run when that thread next waits, or between two callbacks of its event loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import errno
import functools
import inspect
import operator
import os
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Any

from simkit.errors import InputError
from simkit.kernel import sources
from simkit.kernel.context import running
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches

_UNCATCHABLE = (signal.SIGKILL, signal.SIGSTOP)
_HARMLESS = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_AS_PYTHON_STARTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGPIPE: signal.SIG_IGN,
    signal.SIGXFSZ: signal.SIG_IGN,
}
_MAIN_ONLY = "{} only works in main thread of the main interpreter"


class Signals:
    """One process's handlers, and the signals that it has yet to handle."""

    def __init__(self, process: SimProcess) -> None:
        self.handlers = dict(_AS_PYTHON_STARTS)
        # asyncio hears of a signal by another way, so its callback outlasts a change of handler.
        self.loop_handlers: dict[int, tuple[Any, Callable[[], object]]] = {}
        # The main thread's mask stands for the process's.
        self.masks: dict[SimThread, set[int]] = {}
        self.pending: list[int] = []
        self.waiters: list[SimThread] = []
        self.handled = 0
        self.wakeup_fd = -1
        self.is_stopped = False
        # Set where code that was written for a main thread is given another one.
        self.on_any_thread = False
        self._process = process

    def is_handled(self, number: int) -> bool:
        return self.handlers.get(number, signal.SIG_DFL) is not signal.SIG_DFL

    def mask(self, thread: SimThread) -> set[int]:
        if thread not in self.masks:
            self.masks[thread] = set(self.masks.get(self._process.sim_threads[0], ()))
        return self.masks[thread]

    def receive(self, number: int) -> None:
        """If that ends the caller's own process, the caller goes on until it calls `settle`."""
        process = self._process
        if process.dead:
            return
        kernel, main = process.kernel, process.sim_threads[0]
        handler = self.handlers.get(number, signal.SIG_DFL)
        if number == signal.SIGCONT and self.is_stopped:
            self.is_stopped = False
            kernel.resume(process)
        is_blocked = number in self.masks.get(main, ())
        if is_blocked or (callable(handler) and main.native_id):
            if number not in self.pending:
                self.pending.append(number)
            kernel.wake_all(self.waiters)
            if not is_blocked:
                kernel.interrupt(main, self._handle)
        elif handler is signal.SIG_IGN or number in _HARMLESS:
            pass
        elif number in _STOPPING:
            if not self.is_stopped:
                self.is_stopped = True
                kernel.stop(process)
        elif process.handle is None:
            kernel.abort(InputError(f"the scenario gets {name(number)} and has no handler"))
        else:
            how = "" if number == signal.SIGKILL else f" by {name(number)}"
            kernel.record(process.name, "process", f"is killed{how}")
            process.kill(number)

    def _handle(self) -> None:
        process = self._process
        main = process.sim_threads[0]
        due = set(self.pending).difference(self.masks.get(main, ()))
        if not due:
            return
        self.pending.remove(number := min(due))
        if len(due) > 1:
            process.kernel.interrupt(main, self._handle)
        if not callable(handler := self.handlers.get(number)):
            return
        self.handled += 1
        process.kernel.touched = True
        if self.wakeup_fd >= 0:
            with contextlib.suppress(OSError):
                os.write(self.wakeup_fd, bytes([number]))
        if number in self.loop_handlers:
            self.loop_handlers[number][1]()
        frames = sources.outward(sys._getframe())
        handler(int(number), next(filter(sources.is_users, frames), sys._getframe()))


signals_of = Attached(Signals)


def name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def checked(number: int) -> int:
    if not 0 < operator.index(number) < signal.NSIG:
        raise ValueError("signal number out of range")
    return number


def handles(process: SimProcess, number: int) -> bool:
    return signals_of in process.attached and signals_of(process).is_handled(number)


def settle(thread: SimThread) -> None:
    """Let what the caller has just sent take effect on the caller itself."""
    if not thread.kernel.observing:
        if thread.process.dead or thread.process.paused:
            thread.kernel.preempt(thread)
        thread.kernel.take_interrupts(thread)


def _require_main(thread: SimThread, what: str, error: type[Exception] = ValueError) -> Signals:
    signals = signals_of(thread.process)
    if thread is not thread.process.sim_threads[0] and not signals.on_any_thread:
        raise error(_MAIN_ONLY.format(what))
    return signals


def _signal(thread: SimThread, real: Any, signalnum: int, handler: Any) -> Any:
    signals = _require_main(thread, "signal")
    before = _getsignal(thread, real, signalnum)
    if not callable(handler):
        if not isinstance(handler, int) or handler not in (signal.SIG_DFL, signal.SIG_IGN):
            raise TypeError(
                "signal handler must be signal.SIG_IGN, signal.SIG_DFL, or a callable object"
            )
        handler = signal.Handlers(handler)
    if signalnum in _UNCATCHABLE:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    signals.handlers[signalnum] = handler
    return before


def _getsignal(thread: SimThread, real: Any, signalnum: int) -> Any:
    return signals_of(thread.process).handlers.get(checked(signalnum), signal.SIG_DFL)


def _set_wakeup_fd(thread: SimThread, real: Any, fd: int, **options: Any) -> int:
    signals = _require_main(thread, "set_wakeup_fd")
    if fd != -1 and os.get_blocking(fd):
        raise ValueError(f"the fd {fd} must be in non-blocking mode")
    before, signals.wakeup_fd = signals.wakeup_fd, fd
    return before


def add_loop_handler(loop: Any, number: int, callback: Any, args: tuple[Any, ...]) -> None:
    if asyncio.iscoroutine(callback) or inspect.iscoroutinefunction(callback):
        raise TypeError("coroutines cannot be used with add_signal_handler()")
    if not isinstance(number, int):
        raise TypeError(f"sig must be an int, not {number!r}")
    if number not in signal.valid_signals():
        raise ValueError(f"invalid signal number {number}")
    loop._check_closed()
    signals = _require_main(running(), "set_wakeup_fd", RuntimeError)
    if number in _UNCATCHABLE:
        raise RuntimeError(f"sig {number:d} cannot be caught")
    call = functools.partial(loop.call_soon, callback, *args, context=contextvars.copy_context())
    signals.loop_handlers[number] = (loop, call)
    signals.handlers[number] = lambda number, frame: None


def remove_loop_handlers(loop: Any, numbers: Iterable[int] | None = None) -> bool:
    """With no `numbers`, all of the loop's. False if it had none of them."""
    signals = signals_of(loop.process)
    own = [number for number, (owner, _) in signals.loop_handlers.items() if owner is loop]
    removed = own if numbers is None else [number for number in numbers if number in own]
    for number in removed:
        del signals.loop_handlers[number]
        is_int = number == signal.SIGINT
        signals.handlers[number] = signal.default_int_handler if is_int else signal.SIG_DFL
    return bool(removed)


def _as_set(numbers: Iterable[int]) -> set[Any]:
    return {signal._int_to_enum(number, signal.Signals) for number in numbers}  # type: ignore[attr-defined]


def _pthread_sigmask(thread: SimThread, real: Any, how: int, mask: Iterable[int]) -> set[Any]:
    signals, given = signals_of(thread.process), set(map(checked, mask)).difference(_UNCATCHABLE)
    before = signals.mask(thread)
    masks = {
        signal.SIG_BLOCK: before | given,
        signal.SIG_UNBLOCK: before - given,
        signal.SIG_SETMASK: given,
    }
    if how not in masks:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    signals.masks[thread] = masks[signal.Sigmasks(how)]
    waiting, signals.pending = signals.pending, []
    for number in waiting:
        signals.receive(number)
    settle(thread)
    return _as_set(before)


def _pause(thread: SimThread, real: Any) -> None:
    signals = signals_of(thread.process)
    before = signals.handled
    thread.kernel.wait(thread, lambda: signals.handled > before, [], "a signal")


def _sigtimedwait(
    thread: SimThread, real: Any, sigset: Iterable[int], timeout: float | None = None
) -> Any:
    signals, wanted = signals_of(thread.process), set(sigset)

    def has_come() -> bool:
        return not wanted.isdisjoint(signals.pending)

    if not thread.kernel.wait(thread, has_come, signals.waiters, "a signal", timeout):
        return None
    signals.pending.remove(number := min(wanted.intersection(signals.pending)))
    return signal.struct_siginfo((int(number), 0, 0, 0, 0, 0, 0))


def _sigwait(thread: SimThread, real: Any, sigset: Iterable[int]) -> Any:
    return _as_set([_sigtimedwait(thread, real, sigset).si_signo]).pop()


def _sigpending(thread: SimThread, real: Any) -> set[Any]:
    return _as_set(signals_of(thread.process).pending)


def install(patches: Patches) -> None:
    seams: dict[str, Callable[..., Any]] = {
        "signal": _signal,
        "getsignal": _getsignal,
        "set_wakeup_fd": _set_wakeup_fd,
        "siginterrupt": lambda thread, real, number, flag: None,
        "pthread_sigmask": _pthread_sigmask,
        "sigpending": _sigpending,
        "pause": _pause,
        "sigwait": _sigwait,
        "sigwaitinfo": _sigtimedwait,
        "sigtimedwait": _sigtimedwait,
    }
    for function, simulated in seams.items():
        if hasattr(signal, function):
            patches.seam(signal, function, simulated)
