"""`os.waitpid` and its relatives."""

from __future__ import annotations

import errno
import os
import resource
from typing import Any

from simkit.kernel.children.child import Child, family_of
from simkit.kernel.objects import SimThread
from simkit.kernel.patching import Patches


def wait_status(returncode: int) -> int:
    return -returncode if returncode < 0 else returncode << 8


def _waitpid(thread: SimThread, real: Any, pid: int = -1, options: int = 0) -> tuple[int, int]:
    family, kernel = family_of(thread.process), thread.kernel
    group = -pid or thread.process.group

    def meant() -> list[Child]:
        children = family.children.values()
        return [it for it in children if pid in (-1, it.pid) or it.process.group == group]

    def is_settled() -> bool:
        return not meant() or any(it.process.dead for it in meant())

    if options & os.WNOHANG:
        kernel.preempt(thread)
    else:
        kernel.wait(thread, is_settled, family.waiters, "a child to exit")
    if not meant():
        raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
    ended = next((it for it in meant() if it.process.dead), None)
    return (0, 0) if ended is None else (ended.pid, wait_status(ended.reap()))


def _wait4(thread: SimThread, real: Any, pid: int, options: int) -> tuple[int, int, Any]:
    return *_waitpid(thread, real, pid, options), resource.struct_rusage((0,) * 16)


def install(patches: Patches) -> None:
    patches.seam(os, "waitpid", _waitpid)
    patches.seam(os, "wait", _waitpid)
    patches.seam(os, "wait4", _wait4)
    patches.seam(os, "wait3", lambda thread, real, options: _wait4(thread, real, -1, options))
