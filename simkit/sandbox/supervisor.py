"""Decides each call that the seccomp filter holds.

It must run in another process than the caller, which may hold the GIL while it waits.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import ipaddress
import os
import re
import socket
import struct
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from simkit.sandbox import calls, linux, procfs, seccomp
from simkit.sandbox.policy import HARMLESS_DEVICES, Attempt, Policy
from simkit.sandbox.seccomp import Syscall

# Nothing can listen there. The odd answer proves that the supervisor can read a call.
SELF_TEST_ADDRESS, SELF_TEST_ERROR = ("127.0.0.1", 0), errno.EDOM
# Libraries try these behind the caller's back, and do without: name services, the system log,
# the source of UUIDs, threads' names and the look for a GPU.
_OPTIONAL = re.compile(
    r"(/var)?/run/(nscd|uuidd|systemd/(userdb|journal|resolve))/|/var/lib/(sss|libuuid)/"
    r"|/dev/(log$|nvidia)|/proc/\d+/(task/\d+/)?comm$|.*/(__pycache__|\.hypothesis)(/|$)"
)
_PIPE = re.compile(r"(/proc/\d+/fd/)?(pipe|socket):\[|/memfd:")
Host = ipaddress.IPv4Address | ipaddress.IPv6Address
_SET_LOCKS = (6, 7, 37, 38)
_DUPLICATES = (0, 1030)
_MMSGHDR_BYTES, _MAX_MESSAGES = 64, 1024


class Inherited(NamedTuple):
    """A descriptor from before the run. Its number may have been closed and used again since."""

    name: str
    inode: tuple[int, int]
    is_file: bool


class Observer(Protocol):
    """What the confined process is doing just now, and who hears of its attempts."""

    @property
    def is_loading_library(self) -> bool: ...

    @property
    def is_starting_server(self) -> bool: ...

    def report(self, attempt: Attempt, thread: int) -> None: ...


class Refused(Exception):
    def __init__(self, attempt: Attempt | None, error: int = errno.EACCES) -> None:
        self.attempt, self.error = attempt, error


class Answered(Exception):
    """The supervisor has done something harmless in the call's place."""


def signed(word: int) -> int:
    return ctypes.c_int(word).value


class Supervisor:
    """`process` is the one that is confined."""

    _outside = "outside the run's disk"

    def __init__(
        self,
        listener: seccomp.SeccompListener,
        policy: Policy,
        process: int,
        inherited: Mapping[int, Inherited],
        observer: Observer,
    ) -> None:
        self.listener = listener
        self._policy = policy
        self._process = process
        self._inherited = inherited
        self._observer = observer
        self._own_listeners: set[str] = set()

    def answer(self) -> None:
        """One call. The listener must be ready to read."""
        if (call := self.listener.receive()) is None:
            return
        error = 0
        try:
            self._check(call)
        except Answered:
            return
        except Refused as refusal:
            error = refusal.error
            if refusal.attempt is not None and self._is_under_test(call):
                self._observer.report(refusal.attempt, call.thread)
        except (OSError, struct.error, OverflowError) as problem:
            # A bad pointer or descriptor, or a caller that has died. What is unread is refused.
            error = errno.EBADF if isinstance(problem, FileNotFoundError) else errno.EFAULT
        self.listener.answer(call, error)

    def _is_under_test(self, call: Syscall) -> bool:
        """A library that looks around as it loads is refused too, but is no finding."""
        return not self._observer.is_loading_library and self._is_own(call.thread)

    def _is_own(self, thread: int) -> bool:
        return os.path.exists(f"/proc/{self._process}/task/{thread}")

    def _check(self, call: Syscall) -> None:
        name, arguments = call.name, call.arguments
        if name in calls.ON_PATHS:
            self._check_paths(call, *calls.ON_PATHS[name])
        elif name in calls.ON_SOCKET:
            self._check_descriptor(call, arguments[0])
            self._check_socket(call)
        elif name in calls.STARTING:
            self._check_start(call)
        elif name in calls.ON_PROCESS:
            self._check_process(call)
        elif name in calls.ON_SYSTEM or (name == "ioctl" and arguments[1] in calls.TERMINAL_IOCTLS):
            raise Refused(Attempt("program", f"act on the real machine with {name}()"))
        elif name == "ioctl":
            self._check_paths(call, *calls.ON_PATHS["fchmod"])
        elif name == "fcntl" and signed(arguments[1]) in calls.SETTING_OWNER:
            if signed(arguments[2]) not in (0, procfs.process_of(call.thread)):
                raise Refused(Attempt("signal", "have a real process signalled, with F_SETOWN"))
        elif name != "fcntl" or self._locks_or_copies(call):
            self._check_descriptor(call, arguments[4 if name == "mmap" else 0])

    def _check_paths(
        self, call: Syscall, verb: str, targets: tuple[calls.PathArgument, ...]
    ) -> None:
        arguments, flag_at = call.arguments, calls.NO_FOLLOW_FLAG_AT.get(call.name)
        for descriptor_at, path_at, follows_link in targets:
            folder = linux.AT_FDCWD if descriptor_at is None else signed(arguments[descriptor_at])
            address = 0 if path_at is None else arguments[path_at]
            path = procfs.resolve(
                call.thread,
                None if folder == linux.AT_FDCWD else folder,
                procfs.read_text(call.thread, address) if address else "",
                follows_link and not (flag_at and arguments[flag_at] & linux.AT_SYMLINK_NOFOLLOW),
            )
            if not (self._policy.may_write(path) or _PIPE.match(path)):
                self._check_outside(call, verb, path)

    def _check_outside(self, call: Syscall, verb: str, path: str) -> None:
        if verb == "write" and path in HARMLESS_DEVICES:
            return
        if verb == "write" and call.name != "truncate" and _is_output(call.thread, path):
            self._share_output(call, path)
            return
        if verb == "make" and os.path.lexists(path):
            raise Refused(None, errno.EEXIST)
        attempt = Attempt("write", f"{verb} {path}, {self._outside}")
        raise Refused(None if _OPTIONAL.match(path) else attempt)

    def _share_output(self, call: Syscall, path: str) -> None:
        """Output may be redirected to a real log, which a fresh open would empty or overwrite."""
        for descriptor in (1, 2):
            theirs = f"/proc/{call.thread}/fd/{descriptor}"
            if os.path.realpath(theirs) == path and os.path.isfile(theirs):
                # Our own shares its position with the rest of the output.
                is_ours = os.path.samestat(os.stat(theirs), os.fstat(descriptor))
                copy = os.dup(descriptor) if is_ours else os.open(theirs, os.O_WRONLY | os.O_APPEND)
                try:
                    self.listener.give(call, copy, call.open_flags)
                finally:
                    os.close(copy)
                raise Answered

    def _locks_or_copies(self, call: Syscall) -> bool:
        command = signed(call.arguments[1])
        if command in _SET_LOCKS:
            (kind,) = struct.unpack("h", procfs.read_memory(call.thread, call.arguments[2], 2))
            return bool(kind == fcntl.F_WRLCK)
        return command in _DUPLICATES

    def _check_descriptor(self, call: Syscall, word: int) -> None:
        held = self._inherited.get(descriptor := signed(word))
        if held is None or (held.is_file and call.name in calls.READING):
            return
        status = os.stat(f"/proc/{call.thread}/fd/{descriptor}")
        if (status.st_dev, status.st_ino) == held.inode:
            what = f"use {held.name}, which was opened before the run"
            raise Refused(Attempt("inherited", what))

    def _check_socket(self, call: Syscall) -> None:
        thread, arguments = call.thread, call.arguments
        may_listen = self._policy.is_command or self._observer.is_starting_server
        if call.name == "listen":
            if not may_listen:
                raise Refused(Attempt("listen", "listen on a real socket"))
            self._own_listeners.add(procfs.open_file(thread, signed(arguments[0])))
            return
        for address, size_bytes in _addresses(call):
            if address and size_bytes:
                data = procfs.read_memory(thread, address, min(size_bytes, 128))
                self._check_address(call, data, may_listen)

    def _check_address(self, call: Syscall, data: bytes, may_listen: bool) -> None:
        (family,) = struct.unpack_from("H", data)
        is_bind = call.name == "bind"
        # With no privilege left, netlink can only ask about routes and interfaces.
        if family in (socket.AF_UNSPEC, socket.AF_NETLINK) and call.name in ("connect", "bind"):
            is_allowed, place = family == socket.AF_NETLINK or not is_bind, "any address"
        elif family == socket.AF_NETLINK:
            is_allowed, place = data[4:12] == bytes(8), "another process, over netlink"
        elif family == socket.AF_UNIX:
            is_allowed, place = self._unix_address(call, data[2:], may_listen)
        elif family in (socket.AF_INET, socket.AF_INET6):
            is_allowed, place = self._internet_address(call, family, data, may_listen)
        else:
            is_allowed, place = False, f"an address of family {family}"
        if is_allowed:
            return
        if is_bind:
            raise Refused(Attempt("listen", f"bind a real socket to {place}"))
        attempt = Attempt("connect", f"connect a real socket to {place}")
        raise Refused(None if _OPTIONAL.match(place) else attempt)

    def _unix_address(self, call: Syscall, name: bytes, may_listen: bool) -> tuple[bool, str]:
        is_bind = call.name == "bind"
        if name[:1] in (b"", b"\0"):
            place = "@" + os.fsdecode(name[1:])
            if is_bind and may_listen:
                self._own_listeners.add(place)
            return place in self._own_listeners, place
        path = procfs.resolve(call.thread, None, os.fsdecode(name.partition(b"\0")[0]), True)
        # Only the scratch folder: a fixture may keep a real server's socket in tmp_path.
        is_own = path.startswith(self._policy.writable[0] + os.sep)
        return is_own and (may_listen or not is_bind), path

    def _internet_address(
        self, call: Syscall, family: int, data: bytes, may_listen: bool
    ) -> tuple[bool, str]:
        port = int.from_bytes(data[2:4], "big")
        host = ipaddress.ip_address(data[4:8] if family == socket.AF_INET else data[8:24])
        host = getattr(host, "ipv4_mapped", None) or host
        place = place_of(host, port)
        if call.name == "bind":
            return may_listen, place
        if (str(host), port) == SELF_TEST_ADDRESS:
            raise Refused(None, SELF_TEST_ERROR)
        is_allowed = (str(host), port) in self._policy.reachable
        return is_allowed or self._may_reach(call, family, host, port), place

    def _may_reach(self, call: Syscall, family: int, host: Host, port: int) -> bool:
        """An address that the policy does not name."""
        if self._own_listeners and (host.is_loopback or host.is_unspecified):
            listeners = procfs.listeners_on(port)
            return bool(listeners) and listeners <= self._own_listeners
        return False

    def _check_start(self, call: Syscall) -> None:
        """A program that a library runs as it loads, such as `uname`, is confined as we are."""
        is_exec = call.name.startswith("exec")
        if not self._is_own(call.thread) or (self._observer.is_loading_library and not is_exec):
            return
        if not is_exec:
            raise Refused(Attempt("program", "start a real process"))
        program = procfs.read_text(call.thread, call.arguments[call.name == "execveat"])
        raise Refused(Attempt("program", f"run the real program {program!r}"))

    def _check_process(self, call: Syscall) -> None:
        name, arguments = call.name, [signed(word) for word in call.arguments]
        target = arguments[1 if name in ("ptrace", *calls.SETTING_PRIORITY) else 0]
        if name in calls.SIGNALLING and not arguments[calls.SIGNALLING[name]]:
            return  # Signal 0 only asks whether the process is there.
        if name == "prlimit64" and not call.arguments[2]:
            return
        if name == "pidfd_send_signal":
            target = procfs.process_behind(call.thread, target)
            targets = [target] if target > 0 else []
        elif name == "kill" and target <= 0:
            group = -target or int(procfs.stat_fields(call.thread)[2])
            targets = [1] if target == -1 else procfs.group_members(group)
        elif arguments[0] != calls.SETTING_PRIORITY.get(name, arguments[0]):
            targets = [1]  # A whole group, or all of a user's processes.
        else:
            targets = [target or call.thread]
        if not all(map(self._is_family, targets)):
            if name not in calls.SIGNALLING and not os.path.exists(f"/proc/{targets[0]}"):
                raise Refused(None, errno.ESRCH)  # It may be a thread of its own that just ended.
            verb = "signal" if name in calls.SIGNALLING else f"use {name}() on"
            raise Refused(Attempt("signal", f"{verb} the real process {target}"), errno.EPERM)

    def _is_family(self, thread: int) -> bool:
        return self._is_own(thread)


def place_of(host: object, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def _is_output(thread: int, path: str) -> bool:
    return any(procfs.resolve(thread, None, f"/dev/fd/{fd}", True) == path for fd in (1, 2))


def _addresses(call: Syscall) -> list[tuple[int, int]]:
    """Where in the caller's memory each address is, and its size."""
    arguments = call.arguments
    if call.name in ("connect", "bind", "sendto"):
        at = 4 if call.name == "sendto" else 1
        return [(arguments[at], signed(arguments[at + 1]))]
    count = min(signed(arguments[2]), _MAX_MESSAGES) if call.name == "sendmmsg" else 1
    starts = (arguments[1] + index * _MMSGHDR_BYTES for index in range(count))
    return [struct.unpack("PI", procfs.read_memory(call.thread, start, 12)) for start in starts]
