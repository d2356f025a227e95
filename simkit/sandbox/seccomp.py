"""The seccomp filter, which holds each call that could reach outside until a supervisor answers."""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Collection
from typing import NamedTuple

from simkit.sandbox import calls, linux

_Instruction = tuple[int, int, int, int]
_LOAD, _AND, _JUMP, _IF_EQUAL, _IF_ABOVE, _IF_ANY, _RETURN = 0x20, 0x54, 5, 0x15, 0x25, 0x45, 6
_ALLOW: _Instruction = (_RETURN, 0, 0, 0x7FFF0000)
_ASK: _Instruction = (_RETURN, 0, 0, 0x7FC00000)
_MISSING: _Instruction = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CLONE_THREAD, _PROT_WRITE, _MAP_SHARED = 0x10000, 2, 1
_MAX_LISTED_DESCRIPTORS = 500

_SET_FILTER = 1
_ALL_THREADS, _NEW_LISTENER, _WAIT_KILLABLE = 0b10001, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_GIVE, _AT_NUMBER, _AS_RESULT = 0x40182103, 1, 2
_CONTINUE = _SAME_CORE = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_NAMES = {number: name for name, number in linux.NUMBERS.items()}

# Asking costs a switch to another process, so simkit marks the calls that it has checked itself.
# These flags do nothing to a file, and Landlock still applies to it.
CHECKED_OPEN = os.O_NOCTTY | os.O_ASYNC
# The kernel ignores the upper half of a descriptor.
CHECKED_DESCRIPTOR = 0x51D0C4EC << 32
_MARKABLE = ("utimensat", "renameat", "mkdirat", "unlinkat")
# For the one message that is sent before there is a supervisor to ask.
_HANDOVER = socket.MSG_DONTROUTE | socket.MSG_EOR | socket.MSG_PEEK


def _argument(index: int, *, upper_half: bool = False) -> _Instruction:
    return (_LOAD, 0, 0, 16 + 8 * index + 4 * upper_half)


def _when(test: int, value: int, then: _Instruction) -> list[_Instruction]:
    return [(test, 0, 1, value), then]


def _unless(test: int, value: int, then: _Instruction) -> list[_Instruction]:
    return [(test, 1, 0, value), then]


def _opening(flags_at: int) -> list[_Instruction]:
    return [
        _argument(flags_at),
        *_unless(_IF_ANY, WRITE_FLAGS, _ALLOW),
        (_AND, 0, 0, CHECKED_OPEN),
        *_when(_IF_EQUAL, CHECKED_OPEN, _ALLOW),
        _ASK,
    ]


def _asking_about(index: int, values: Collection[int]) -> list[_Instruction]:
    return [_argument(index), *(it for value in values for it in _when(_IF_EQUAL, value, _ASK))]


def _rules(is_command: bool) -> dict[str, list[_Instruction]]:
    """A rule that ends with no answer has loaded a descriptor, to ask about if it is inherited."""
    rules = {name: [_argument(0)] for name in calls.ON_DESCRIPTOR}
    rules |= {name: [_ASK] for name in (*calls.ON_PATHS, *calls.ON_SOCKET, *calls.ON_PROCESS)}
    rules |= {name: [_ASK] for name in (*calls.ON_SYSTEM, *(() if is_command else calls.STARTING))}
    rules |= {name: [_MISSING] for name in calls.UNINSPECTABLE}
    for name in calls.SETTING_ON_PROCESS:
        rules[name] = [_argument(0), *_when(_IF_EQUAL, 0, _ALLOW), _ASK]
    if not is_command:
        rules["clone"] = [_argument(0), *_when(_IF_ANY, _CLONE_THREAD, _ALLOW), _ASK]
    checked = _when(_IF_EQUAL, CHECKED_DESCRIPTOR >> 32, _ALLOW)
    return rules | {
        "open": _opening(1),
        "openat": _opening(2),
        **{name: [_argument(0, upper_half=True), *checked, _ASK] for name in _MARKABLE},
        "ioctl": [*_asking_about(1, calls.IOCTLS), _ALLOW],
        "fcntl": [*_asking_about(1, calls.SETTING_OWNER), _argument(0)],
        "sendmsg": [_argument(2), *_when(_IF_EQUAL, _HANDOVER, _ALLOW), _ASK],
        "sendto": [_argument(5), *_unless(_IF_EQUAL, 0, _ASK), _argument(0)],
        "mmap": [
            *(_argument(2), *_unless(_IF_ANY, _PROT_WRITE, _ALLOW)),
            *(_argument(3), *_unless(_IF_ANY, _MAP_SHARED, _ALLOW)),
            _argument(4),
        ],
    }


def _program(inherited: Collection[int], is_command: bool) -> list[_Instruction]:
    program = [(_LOAD, 0, 0, 4), *_unless(_IF_EQUAL, linux.AUDIT_ARCH, _MISSING)]
    program += [(_LOAD, 0, 0, 0), *_when(_IF_ABOVE, linux.LAST_KNOWN, _MISSING)]
    jumps = []
    for name, rule in _rules(is_command).items():
        if name in linux.NUMBERS:
            goes_on = rule[-1][0] != _RETURN
            program += [(_IF_EQUAL, 0, len(rule) + goes_on, linux.NUMBERS[name]), *rule]
            if goes_on:
                jumps.append(len(program))
                program.append(_MISSING)
    program.append(_ALLOW)
    for at in jumps:
        program[at] = (_JUMP, 0, 0, len(program) - at - 1)
    if len(inherited) > _MAX_LISTED_DESCRIPTORS:
        return [*program, *_when(_IF_ABOVE, max(inherited), _ALLOW), _ASK]
    return [*program, *(it for fd in inherited for it in _when(_IF_EQUAL, fd, _ASK)), _ALLOW]


def install(
    supervisor: socket.socket, inherited: Collection[int], *, is_command: bool, all_threads: bool
) -> None:
    """Filter the calling thread, and send the supervisor its end."""
    program = _program(inherited, is_command)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    flags = _NEW_LISTENER | _WAIT_KILLABLE | (_ALL_THREADS if all_threads else 0)
    listener = linux.syscall("seccomp", _SET_FILTER, flags, header)
    try:
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
        supervisor.sendmsg([b"."], [rights], _HANDOVER)
    finally:
        os.close(listener)


class Syscall(NamedTuple):
    cookie: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    @property
    def open_flags(self) -> int:
        at = {"open": 1, "openat": 2}.get(self.name)
        return 0 if at is None else self.arguments[at]


class SeccompListener:
    """The supervisor's end. Once it is closed, every call that would be asked about fails."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        os.set_inheritable(descriptor, False)
        with contextlib.suppress(OSError):  # Linux has it from 6.6.
            fcntl.ioctl(descriptor, _SET_FLAGS, _SAME_CORE)

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> Syscall | None:
        """None if the caller has died meanwhile."""
        try:
            data = fcntl.ioctl(self._descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
        except (FileNotFoundError, InterruptedError):
            return None
        cookie, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(data)
        return Syscall(cookie, thread, _NAMES[number], tuple(arguments))

    def answer(self, call: Syscall, error: int) -> None:
        """With no error, the call goes ahead."""
        response = _RESPONSE.pack(call.cookie, 0, -error, 0 if error else _CONTINUE)
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, response)

    def give(
        self, call: Syscall, descriptor: int, flags: int, instead_of: int | None = None
    ) -> None:
        """End the call with a copy of our descriptor: as its result, or in place of one of its."""
        how = _AS_RESULT if instead_of is None else _AT_NUMBER
        request = (call.cookie, how, descriptor, instead_of or 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._descriptor, _GIVE, struct.pack("QIIII", *request))
        if instead_of is not None:
            fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(call.cookie, 0, 0, 0))

    def close(self) -> None:
        os.close(self._descriptor)
