"""What Python does between the end of a program's main code and the end of its process."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from simkit.errors import InputError
from simkit.kernel import sources, threads
from simkit.kernel.context import living
from simkit.kernel.disk import disk_of
from simkit.kernel.history import is_failed_check
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.scheduler import Killed
from simkit.kernel.signals import settle


class ExitFunctions:
    def __init__(self, process: SimProcess) -> None:
        self.before_threads: list[functools.partial[Any]] = []
        self.after_threads: list[functools.partial[Any]] = []


exit_functions_of = Attached(ExitFunctions)


def shut_down(main: SimThread) -> None:
    """Wait for the threads that are no daemons, run the exit functions, and flush the files."""
    process = main.process
    functions = exit_functions_of(process)
    _attempt(process, functools.partial(main.kernel.take_interrupts, main))
    while functions.before_threads:
        _attempt(process, functions.before_threads.pop())
    _attempt(process, functools.partial(threads.wait_for_others, main))
    for function in functions.after_threads[::-1]:
        if function in functions.after_threads:
            _attempt(process, function)
    disk_of(process.kernel).flush_all(process)


def _attempt(process: SimProcess, step: Callable[[], object]) -> None:
    """Python prints an error in any of these steps, and goes on with the next."""
    kernel = process.kernel
    try:
        step()
    except Killed:
        raise
    except BaseException as error:
        if isinstance(error, InputError) or is_failed_check(error):
            kernel.fail_with(error, f"an exit function of {process.name}")
        kernel.record(process.name, "process", f"ignores, as it exits, {kernel.headline(error)}")
    living()


def _register(thread: SimThread, real: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # This one is registered once, for the finalizers of the whole interpreter.
    if getattr(function, "__self__", None) is weakref.finalize:
        return real(function)
    if not callable(function):
        raise TypeError("the first argument must be callable")
    call = functools.partial(_call, function, args, kwargs)
    exit_functions_of(thread.process).after_threads.append(call)
    return function


def _call(function: Any, args: Any, kwargs: Any) -> None:
    function(*args, **kwargs)


def _unregister(thread: SimThread, real: Any, function: Any) -> None:
    functions = exit_functions_of(thread.process)
    functions.after_threads = [it for it in functions.after_threads if it.args[:1] != (function,)]


def _register_first(thread: SimThread, real: Any, function: Any, *args: Any, **kwargs: Any) -> None:
    call = functools.partial(_call, function, args, kwargs)
    exit_functions_of(thread.process).before_threads.append(call)


def _finalize(thread: SimThread, real: Any, finalizer: Any, /, *args: Any, **kwargs: Any) -> None:
    real(finalizer, *args, **kwargs)
    # A library's object may be shared with other processes, which still need it.
    if sources.is_users(sys._getframe(2)):
        _register(thread, None, lambda: finalizer.atexit and finalizer())


def _exit(thread: SimThread, real: Any, status: int) -> None:
    _end_now(thread, status & 0xFF)


def _end_now(thread: SimThread, returncode: int) -> None:
    if thread.process.handle is None:
        thread.kernel.escape(thread, "exit", "end the interpreter")
    thread.kernel.record(thread.process.name, "process", "is killed")
    thread.process.handle._on_kill(returncode)
    settle(thread)


def install(patches: Patches) -> None:
    patches.seam(atexit, "register", _register)
    patches.seam(atexit, "unregister", _unregister)
    patches.seam(threading, "_register_atexit", _register_first)
    patches.seam(weakref.finalize, "__init__", _finalize, when_dead=True)
    patches.seam(os, "_exit", _exit)
    patches.seam(os, "abort", lambda thread, real: _end_now(thread, -signal.SIGABRT))
