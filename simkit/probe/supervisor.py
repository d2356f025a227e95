"""Runs a command, and ends all that it started. This is a script, and imports nothing of simkit.

The command is killed when standard input closes, which also happens if simkit itself is killed.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_RUN = 127


def _children() -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(name)


def _end_strays() -> None:
    """Those that left the process group. Each that dies leaves its own children to us."""
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        killed = 0
        for pid in list(_children()):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                killed += 1
        if not killed:
            return


def _kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _kill_when_told(pid: int) -> None:
    os.read(0, 1)
    _kill_group(pid)


def main(command: list[str]) -> int:
    if is_linux := sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return _CANNOT_RUN
    threading.Thread(target=_kill_when_told, args=(child.pid,), daemon=True).start()
    # Strays that end are reaped as they go, or the command would take them for alive.
    while (ended := os.wait())[0] != child.pid:
        pass
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    _kill_group(child.pid)
    if is_linux:
        _end_strays()
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
