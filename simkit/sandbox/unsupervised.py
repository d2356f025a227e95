"""File operations that the caller has checked itself, made without asking the supervisor.

Each says whether it succeeded. If not, make the ordinary call, which gives the error and is
reported. Landlock still applies to all but `set_times`, which must be given a file of the run's.
"""

import ctypes
import os
import struct

from simkit.sandbox import linux
from simkit.sandbox.seccomp import CHECKED_DESCRIPTOR

_CWD = linux.AT_FDCWD & 0xFFFFFFFF


def _call(name: str, descriptor: int, *arguments: str | bytes | int | None) -> bool:
    if not linux.IS_SUPPORTED:
        return False
    words = [
        ctypes.c_long(it) if type(it) is int else os.fsencode(it) if type(it) is str else it
        for it in (linux.NUMBERS[name], descriptor | CHECKED_DESCRIPTOR, *arguments)
    ]
    return bool(linux.libc.syscall(*words) == 0)


def rename(old: str, new: str) -> bool:
    return _call("renameat", _CWD, old, _CWD, new)


def mkdir(path: str, mode: int) -> bool:
    return _call("mkdirat", _CWD, path, mode)


def unlink(path: str) -> bool:
    return _call("unlinkat", _CWD, path, 0)


def rmdir(path: str) -> bool:
    return _call("unlinkat", _CWD, path, linux.AT_REMOVEDIR)


def set_times(file: int | str, time_s: float) -> bool:
    times = struct.pack("qq", *divmod(round(time_s * 1e9), 10**9)) * 2
    if isinstance(file, int):
        return _call("utimensat", file, None, times, 0)
    return _call("utimensat", _CWD, file, times, linux.AT_SYMLINK_NOFOLLOW)
