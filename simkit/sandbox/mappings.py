"""Cuts a forked process off from the shared memory that it inherited."""

import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from simkit.sandbox import macos
from simkit.sandbox.linux import SignalAction, libc
from simkit.sandbox.policy import Attempt
from simkit.sandbox.status import Status

_MAP_FIXED = 0x10
_WITH_SIGINFO, _FAULT_ADDRESS_AT = 4, 16
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_handlers: list[Any] = []  # C holds the only other reference.
_written: list[int] = []  # Pages that have been made private in this run.


class Mapping(NamedTuple):
    start: int
    end: int
    path: str

    @property
    def is_named(self) -> bool:
        """The others are locks and counters, which a private copy serves just as well."""
        return os.path.isfile(self.path)


def _shared() -> Iterator[Mapping]:
    if sys.platform == "darwin":
        yield from map(Mapping._make, macos.shared_mappings())
        return
    with open("/proc/self/maps", "rb") as rows:
        for row in rows:
            if b"w-s " in row or b"wxs " in row:
                span, _, _, _, _, *path = row.rstrip(b"\n").split(maxsplit=5)
                start, end = (int(it, 16) for it in span.split(b"-"))
                yield Mapping(start, end, os.fsdecode(b"".join(path)))


def find(status: Status) -> list[Mapping]:
    policy = status.policy
    return [it for it in _shared() if it.start != status.address and not policy.may_write(it.path)]


def detach(status: Status) -> None:
    """A mapping of a file becomes read-only, and a write to it is reported."""
    named = []
    for mapping in find(status):
        if mapping.is_named or mapping.path.startswith("/dev/nvidia"):
            start, end, _ = mapping
            libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)
            named.append(mapping)
        else:
            _make_private(mapping.start, mapping.end - mapping.start)
    if named and sys.platform == "linux":
        _report_writes(named, status)


def _make_private(start: int, size_bytes: int) -> None:
    content = ctypes.string_at(start, size_bytes)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANON | _MAP_FIXED
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    place, size = ctypes.c_void_p(start), ctypes.c_size_t(size_bytes)
    libc.mmap(place, size, protection, flags, -1, ctypes.c_long(0))
    ctypes.memmove(start, content, size_bytes)


def _report_writes(mappings: list[Mapping], status: Status) -> None:
    usual = ctypes.pointer(SignalAction())

    def on_fault(number: int, details: int, context: int) -> None:
        """The instruction is made again when this returns."""
        address = ctypes.c_size_t.from_address(details + _FAULT_ADDRESS_AT).value
        hit = next((it for it in mappings if it.start <= address < it.end), None)
        if hit is None:
            libc.sigaction(number, usual, None)
            return
        what = f"write to a mapping of {hit.path}, which was made before the run"
        status.report(Attempt("inherited", what))
        _make_private(page := address - address % mmap.PAGESIZE, mmap.PAGESIZE)
        _written.append(page)

    _handlers.append(_Handler(on_fault))
    action = SignalAction(ctypes.cast(_handlers[-1], ctypes.c_void_p), flags=_WITH_SIGINFO)
    libc.sigaction(signal.SIGSEGV, ctypes.byref(action), usual)


def protect_again() -> None:
    """Between runs, so that the next write is reported as the first was."""
    while _written:
        page = ctypes.c_void_p(_written.pop())
        libc.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ)
