"""Process ids and groups, and the calls that send a signal to one."""

from __future__ import annotations

import errno
import operator
import os
import signal
from typing import Any

from simkit.kernel.context import real_world
from simkit.kernel.objects import FIRST_PID, SimProcess, SimThread
from simkit.kernel.patching import Patches
from simkit.kernel.signals import name, settle, signals_of


def _no_such_process() -> OSError:
    return ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))


def _own_id(thread: SimThread, pid: int) -> int:
    """A shared library is told the real id, so that one means the caller."""
    with real_world():
        return thread.process.pid if pid in (0, os.getpid()) else pid


def find(thread: SimThread, pid: int) -> SimProcess:
    """A process exists until its parent has waited for it."""
    processes, index = thread.kernel.sim_processes, _own_id(thread, pid) - FIRST_PID
    if not 0 <= index < len(processes) or not processes[index].exists:
        raise _no_such_process()
    return processes[index]


def send(thread: SimThread, targets: list[SimProcess], number: int) -> None:
    if not 0 <= number < signal.NSIG:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    if not targets:
        raise _no_such_process()
    kernel = thread.kernel
    for target in targets if number else ():
        if not target.dead and number != signal.SIGKILL:
            whom = "itself" if target is thread.process else target.name
            text = f"sends {name(number)} to {whom}"
            kernel.record(thread.process.name, "process", text, None, kernel.where())
        target.is_told_to_stop |= number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        signals_of(target).receive(number)
    settle(thread)


def _kill(thread: SimThread, real: Any, pid: int, number: int) -> None:
    if operator.index(pid) <= 0:
        return _killpg(thread, real, -pid, number)
    if number and _own_id(thread, pid) < FIRST_PID:
        thread.kernel.escape(thread, "signal", f"signal the real process {pid}")
    return send(thread, [find(thread, pid)], number)


def _killpg(thread: SimThread, real: Any, pgid: int, number: int) -> None:
    group = _own_id(thread, pgid) if pgid else thread.process.group
    if number and group < FIRST_PID:
        thread.kernel.escape(thread, "signal", f"signal the real process group {pgid}")
    members = [it for it in thread.kernel.sim_processes if it.group == group and it.exists]
    send(thread, members, number)


def _pthread_kill(thread: SimThread, real: Any, thread_id: int, signalnum: int) -> None:
    if all(other.ident != thread_id for other in thread.process.sim_threads):
        thread.kernel.escape(thread, "signal", "signal a real thread")
    send(thread, [thread.process], signalnum)


def _setpgid(thread: SimThread, real: Any, pid: int = 0, group: int = 0) -> None:
    process = find(thread, pid)
    process.group = _own_id(thread, group) if group else process.pid


def _setsid(thread: SimThread, real: Any) -> None:
    thread.process.group = thread.process.session = thread.process.pid


def _getppid(thread: SimThread, real: Any) -> int:
    parent = thread.process.parent
    return 1 if parent is None or parent.dead else parent.pid


def _raise_signal(thread: SimThread, real: Any, number: int) -> None:
    send(thread, [thread.process], number)


def install(patches: Patches) -> None:
    patches.seam(signal, "raise_signal", _raise_signal)
    patches.seam(signal, "pthread_kill", _pthread_kill)
    patches.seam(os, "kill", _kill)
    patches.seam(os, "killpg", _killpg)
    patches.seam(os, "getppid", _getppid)
    patches.seam(os, "getpgid", lambda thread, real, pid: find(thread, pid).group)
    patches.seam(os, "getsid", lambda thread, real, pid: find(thread, pid).session)
    patches.seam(os, "getpgrp", lambda thread, real: thread.process.group)
    patches.seam(os, "setpgid", _setpgid)
    patches.seam(os, "setpgrp", _setpgid)
    patches.seam(os, "setsid", _setsid)
