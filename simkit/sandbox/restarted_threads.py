"""Stops the threads that a C library, such as gRPC, starts again in each forked process.

They would go on using descriptors that are about to be replaced, and abort the process.
"""

import contextlib
import ctypes
import os
import signal
import threading
import time

from simkit.sandbox import linux, procfs

_PATIENCE_S = 2


def park() -> None:
    """Each is sent a signal whose handler is pause(2), with every other signal blocked."""
    if not linux.IS_SUPPORTED or not _running():
        return
    parked = linux.SignalAction(ctypes.cast(linux.libc.pause, ctypes.c_void_p))
    before = linux.SignalAction()
    linux.libc.sigfillset(parked.mask)
    linux.libc.sigaction(signal.SIGRTMAX, ctypes.byref(parked), ctypes.byref(before))
    deadline_s = time.monotonic() + _PATIENCE_S
    while (threads := _running()) and time.monotonic() < deadline_s:
        for thread in threads:
            with contextlib.suppress(OSError):
                # One that is not asleep may hold a lock of malloc's.
                if _is_asleep(thread):
                    linux.syscall("tgkill", os.getpid(), thread, signal.SIGRTMAX)
        time.sleep(0.0005)
    # To ignore the signal discards any that is still pending.
    for action in (linux.SignalAction(signal.SIG_IGN), before):
        linux.libc.sigaction(signal.SIGRTMAX, ctypes.byref(action), None)


def _running() -> list[int]:
    """Python's own are left out: to stop one that waits for the GIL could stop them all."""
    threads = set(map(int, os.listdir("/proc/self/task")))
    threads -= {threading.get_native_id(), *(it.native_id for it in threading.enumerate())}
    found = []
    for thread in threads:
        with contextlib.suppress(OSError):
            # A new thread has every signal blocked too, until it first runs.
            if not (procfs.blocks_signal(thread, signal.SIGRTMAX) and _is_asleep(thread)):
                found.append(thread)
    return found


def _is_asleep(thread: int) -> bool:
    return procfs.stat_fields(thread)[0] == "S"
