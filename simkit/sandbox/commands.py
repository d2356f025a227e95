"""Supervises a whole command: a family of processes, in any language, that descend from this one.

Ordinary programs do much that looks like reaching outside and is not. That is told apart here.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import sys
from collections.abc import Callable, Mapping, Sequence

from simkit.sandbox import procfs
from simkit.sandbox.datagrams import DatagramSink
from simkit.sandbox.policy import NEW_TERMINAL, SHARED_MEMORY, TERMINALS, Attempt, Policy
from simkit.sandbox.seccomp import SeccompListener, Syscall
from simkit.sandbox.supervisor import Answered, Host, Refused, Supervisor, place_of, signed

# Programs do without these: caches, Java's counters and a process's own settings.
_OPTIONAL = re.compile(
    r".*/node_modules/\.(cache|vite)(/|$)|/tmp/hsperfdata_|/proc/\d+/(oom_|coredump_filter)"
)
# Git gives a new date to an object that it has already, or else writes its own.
_GIT_OBJECT = re.compile(r".*/objects/(pack/pack-|[0-9a-f]{2}/)[0-9a-f]{38}")
_SEMAPHORE_OR_BUFFER = re.compile(rf"{SHARED_MEMORY}/(sem\.|psm_|pym-|torch_)[^/]+$")
FIXED_PORT = "fixed port"  # Told as an attempt is, though it is allowed.
_START_WORDS = 5  # Of a supervisor's command line, which are the same for all.
# The kind of an attempt, what it was, the command line that made it, and any host that it was for.
OnAttempt = Callable[[str, str, str, str], object]


class _AttemptForwarder:
    is_loading_library = is_starting_server = False

    def __init__(self, on_attempt: OnAttempt) -> None:
        self._on_attempt = on_attempt

    def report(self, attempt: Attempt, thread: int) -> None:
        self._on_attempt(attempt.kind, attempt.what, _who(thread), "")


class CommandSupervisor(Supervisor):
    _outside = "outside the scratch copy"

    def __init__(
        self,
        listener: SeccompListener,
        policy: Policy,
        addresses: Mapping[str, Sequence[str]],
        proxy_port: int,
        on_attempt: OnAttempt,
    ) -> None:
        super().__init__(listener, policy, os.getpid(), {}, _AttemptForwarder(on_attempt))
        self.sink = DatagramSink(addresses)
        self._on_attempt = on_attempt
        self._proxy_port = proxy_port
        self._shared_files: set[str] = set()
        self._bound: dict[str, int] = {}
        self._own_ports: set[int] = set()
        # Ports where nothing listened. The command may have been waiting for a server of its own.
        self._refused_ports: dict[int, tuple[str, str, str, str]] = {}

    def read_datagrams(self) -> None:
        for place, who in self.sink.receive():
            self._on_attempt("connect", f"send a datagram to {place}", who, "")

    def finish(self) -> None:
        """Once the command has ended."""
        self.read_datagrams()
        for port, attempt in self._refused_ports.items():
            if port not in self._own_ports:
                self._on_attempt(*attempt)
        for path in self._shared_files:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _is_under_test(self, call: Syscall) -> bool:
        return True

    def _check_outside(self, call: Syscall, verb: str, path: str) -> None:
        if _SEMAPHORE_OR_BUFFER.match(path) and not os.path.lexists(path):
            self._shared_files.add(path)
        if path in self._shared_files or self._is_own_terminal(path):
            return
        flags = call.open_flags
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            # C's tmpfile() ignores TMPDIR. The file has no name, so it can be anywhere.
            nameless = os.open(self._policy.writable[0], signed(flags), 0o600)
            try:
                self.listener.give(call, nameless, flags)
            finally:
                os.close(nameless)
            raise Answered
        if verb == "link" and os.path.lexists(path):
            raise Refused(None, errno.EXDEV)  # As from another disk, so that it copies instead.
        if _OPTIONAL.match(path) or (call.name.startswith("utime") and _GIT_OBJECT.match(path)):
            raise Refused(None)
        super()._check_outside(call, verb, path)

    def _is_own_terminal(self, path: str) -> bool:
        makers = (NEW_TERMINAL, f"{TERMINALS}/ptmx")
        if path in makers or not path.startswith(f"{TERMINALS}/"):
            return path in makers
        return any(
            name in makers and path == f"{TERMINALS}/{procfs.terminal_behind(process, descriptor)}"
            for process in procfs.descendants([self._process])
            for descriptor, name in procfs.open_files(process).items()
        )

    def _check_socket(self, call: Syscall) -> None:
        super()._check_socket(call)
        if call.name == "listen":
            self._own_ports.add(port := self._bound.pop(_socket_of(call), 0))
            if port:
                self._on_attempt(FIXED_PORT, "", "", "")

    def _check_address(self, call: Syscall, data: bytes, may_listen: bool) -> None:
        super()._check_address(call, data, may_listen)
        if call.name == "bind" and int.from_bytes(data[:2], sys.byteorder) != socket.AF_UNIX:
            self._bound[_socket_of(call)] = int.from_bytes(data[2:4], "big")

    def _may_reach(self, call: Syscall, family: int, host: Host, port: int) -> bool:
        thread, descriptor = call.thread, signed(call.arguments[0])
        is_udp = procfs.is_udp(thread, descriptor)
        is_local = host.is_loopback or host.is_unspecified
        protocol = "udp" if is_udp else "tcp"
        listeners = procfs.listeners_on(port, protocol) if is_local else set()
        if listeners and listeners <= _held_by(self._supervisors(same_folder=True)):
            self._own_ports.add(port)
            return True
        name = self.sink.name_of(str(host))
        place, who = place_of(name, port), _who(thread)
        if is_udp and call.name == "connect":
            flags = procfs.open_flags(thread, descriptor)
            with self.sink.stand_in(family, flags, place, who) as stand_in:
                self.listener.give(call, stand_in.fileno(), flags, descriptor)
            raise Answered
        if call.name == "connect" and name != str(host) and not is_local:
            self._try_the_proxy(call, family, place)
        attempt = ("connect", f"{'send a datagram' if is_udp else 'connect'} to {place}", who, name)
        if is_local and not is_udp:
            # "localhost" is two addresses, and another attempt may have taken a fixed port.
            if listeners and (
                self._is_other_loopback(host, port) or listeners <= _held_by(self._supervisors())
            ):
                raise Refused(None, errno.ECONNREFUSED)
            # Asked again, since a server of its own may have been closing.
            if not procfs.listeners_on(port):
                self._refused_ports.setdefault(port, attempt)
                raise Refused(None, errno.ECONNREFUSED)
        self._on_attempt(*attempt)
        raise Refused(None)

    def _try_the_proxy(self, call: Syscall, family: int, place: str) -> None:
        """For a client that ignores the proxy's variables: its socket is swapped for a tunnel."""
        descriptor = signed(call.arguments[0])
        host = "127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1"
        with socket.socket(family) as tunnel:
            if tunnel.connect_ex((host, self._proxy_port)):
                return
            tunnel.sendall(f"CONNECT {place} HTTP/1.1\r\n\r\n".encode())
            if tunnel.recv(1024).startswith(b"HTTP/1.1 200"):
                flags = procfs.open_flags(call.thread, descriptor)
                tunnel.setblocking(not flags & os.O_NONBLOCK)
                tunnel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.listener.give(call, tunnel.fileno(), flags, descriptor)
                raise Answered

    def _is_other_loopback(self, host: Host, port: int) -> bool:
        return str(host) == "::1" and ("127.0.0.1", port) in self._policy.reachable

    def _is_family(self, thread: int) -> bool:
        """With a run beside it in the same folder, which Landlock may still keep it from."""
        try:
            # Go signals its own threads all the time, so the usual answer must be cheap.
            if self._process in procfs.lineage(thread):
                return True
            family = procfs.descendants(self._supervisors(same_folder=True))
            return procfs.process_of(thread) in family
        except OSError:
            return True  # It has gone, and the call will say so.

    def _supervisors(self, *, same_folder: bool = False) -> list[int]:
        """This process, and those that its parent has started in the same way."""
        found, start = [], procfs.command_line(self._process)[:_START_WORDS]
        for process, parent in procfs.parents().items():
            with contextlib.suppress(OSError):
                if parent != os.getppid() or procfs.command_line(process)[:_START_WORDS] != start:
                    continue
                if not same_folder or os.path.samefile(f"/proc/{process}/cwd", "."):
                    found.append(process)
        return found


def _held_by(supervisors: list[int]) -> set[str]:
    processes = procfs.descendants(supervisors)
    return {name for process in processes for name in procfs.open_files(process).values()}


def _socket_of(call: Syscall) -> str:
    return procfs.open_file(call.thread, signed(call.arguments[0]))


def _who(thread: int) -> str:
    with contextlib.suppress(OSError):
        program, *arguments = procfs.command_line(thread)
        return " ".join([os.path.basename(program), *arguments])
    return ""
