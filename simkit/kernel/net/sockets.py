"""`socket.socket` in a run. Each class of socket gets a subclass that opens nothing real."""

from __future__ import annotations

import _socket
import errno
import functools
import io
import math
import operator
import socket
import struct
import sys
from collections.abc import Iterable
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_STREAM, SOL_SOCKET
from typing import Any

from simkit.kernel.context import local, running
from simkit.kernel.net import addresses
from simkit.kernel.net.descriptors import (
    READABLE,
    STALE_FD,
    WRITABLE,
    is_simulated,
    table_of,
    wait_for,
)
from simkit.kernel.net.endpoints import DatagramEndpoint, Endpoint, new_endpoint
from simkit.kernel.net.network import network_of
from simkit.kernel.net.reader import Reader
from simkit.kernel.net.streams import bytes_of, error
from simkit.kernel.objects import Attached, SimProcess, SimThread
from simkit.kernel.patching import Patches

_SOCKET = socket.socket  # Users' mocks may rebind the name.
_NONBLOCK = getattr(socket, "SOCK_NONBLOCK", 0)
_TYPE_FLAGS = _NONBLOCK | getattr(socket, "SOCK_CLOEXEC", 0)


@Attached
def _default_timeout_s(process: SimProcess) -> float | None:
    return _socket.getdefaulttimeout()


def _seconds(timeout: Any) -> float | None:
    if timeout is None:
        return None
    seconds = timeout if isinstance(timeout, float) else float(operator.index(timeout))
    if not 0 <= seconds < math.inf:
        raise (OverflowError if seconds > 0 else ValueError)("Timeout value out of range")
    return seconds


def _writable(buffer: Any) -> memoryview:
    if (view := memoryview(buffer).cast("B")).readonly:
        raise TypeError("the buffer must be read-write")
    return view


class SimSocket(socket.socket):
    _fd = -1
    _end: Endpoint

    def __init__(
        self, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None
    ) -> None:
        process = running().process
        self._io_refs, self._closed, self._is_inheritable = 0, False, False
        self._table = table_of(process.kernel)
        self._timeout_s = _default_timeout_s(process)
        if fileno is None:
            family, type = AF_INET if family == -1 else family, SOCK_STREAM if type == -1 else type
            end = new_endpoint(
                network_of(process.kernel), family, type & ~_TYPE_FLAGS, max(proto, 0)
            )
            self._timeout_s = 0.0 if type & _NONBLOCK else self._timeout_s
            fileno = self._table.add(end, process)
        if not isinstance(found := self._table.get(fileno), Endpoint):
            raise error(errno.ENOTSOCK)
        self._end, self._fd = found, fileno
        found.is_blocking &= self._timeout_s is None

    def __del__(self) -> None:
        if self._fd >= 0:
            self._real_close()

    family = property(lambda self: socket.AddressFamily(self._end.family))
    type = property(lambda self: socket.SocketKind(self._end.kind))
    proto = property(lambda self: self._end.protocol)
    timeout = property(lambda self: self._timeout_s)

    def fileno(self) -> int:
        return self._fd if self._fd < 0 or self._fd in self._table.open else STALE_FD

    def detach(self) -> int:
        fd, self._fd, self._closed = self._fd, -1, True
        return fd

    def get_inheritable(self) -> bool:
        self._open_end()
        return self._is_inheritable

    def set_inheritable(self, inheritable: bool) -> None:
        self._open_end()
        self._is_inheritable = bool(inheritable)

    def gettimeout(self) -> float | None:
        return self._timeout_s

    def settimeout(self, timeout: float | None, /) -> None:
        self._timeout_s = _seconds(timeout)
        self._open_end().is_blocking = self._timeout_s is None

    def getblocking(self) -> bool:
        return self._timeout_s != 0

    def setblocking(self, flag: bool, /) -> None:
        self.settimeout(None if flag else 0)

    def getsockname(self) -> Any:
        return addresses.shown(self._end.family, self._open_end().address)

    def getpeername(self) -> Any:
        end = self._open_end()
        is_connected = end.peer is not None or (end.kind == SOCK_DGRAM and end.remote is not None)
        if not is_connected or (end.is_tcp and end.is_reset):
            raise error(errno.ENOTCONN)
        return addresses.shown(end.family, end.remote)

    def setsockopt(self, level: int, option: int, value: Any, size: Any = None, /) -> None:
        setting = value if isinstance(value, int) else bytes(memoryview(value or b""))
        self._open_end().options[level, option] = setting

    def getsockopt(self, level: int, option: int, size: int = 0, /) -> Any:
        end = self._open_end()
        value = end.options.get((level, option), 0)
        if level == SOL_SOCKET:
            if option == socket.SO_ERROR:
                value = end.take_errno()
            elif option == socket.SO_TYPE:
                value = int(end.kind)
            elif option == socket.SO_ACCEPTCONN:
                value = int(end.backlog is not None)
            elif option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
                value = value or end.capacity_bytes
        packed = struct.pack("i", value) if isinstance(value, int) else value
        return (
            packed.ljust(size, b"\0")[:size] if size else int.from_bytes(packed[:4], sys.byteorder)
        )

    def bind(self, address: Any, /) -> None:
        self._end.bind(addresses.parse(self._user(), self._end.family, address, "bind"))

    def listen(self, backlog: int = 128, /) -> None:
        self._user()
        self._end.listen(operator.index(backlog))

    def _accept(self) -> tuple[int, Any]:
        thread = self._user()
        wait_for(thread, self._end, READABLE | WRITABLE, "a connection", self._timeout_s)
        end = self._end.accept()
        return self._table.add(end, thread.process), addresses.shown(end.family, end.remote)

    def connect(self, address: Any, /) -> None:
        self._connect(address, only_asks=False)

    def connect_ex(self, address: Any, /) -> int:
        try:
            self._connect(address, only_asks=True)
        except socket.gaierror:
            raise
        except OSError as failure:
            return failure.errno or errno.EAGAIN
        return 0

    def shutdown(self, how: int, /) -> None:
        end = self._open_end()
        if how not in (socket.SHUT_RD, socket.SHUT_WR, socket.SHUT_RDWR):
            raise error(errno.EINVAL)
        is_over = end.peer is None or end.is_reset or (end.is_shut and end.has_ended)
        if end.is_tcp and end.backlog is None and is_over:
            raise error(errno.ENOTCONN)
        if how != socket.SHUT_RD:
            end.shutdown()
        if how != socket.SHUT_WR:
            end.stop_reading()

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        return self._receive(size, flags)[0]

    def recvfrom(self, size: int, flags: int = 0, /) -> tuple[bytes, Any]:
        return self._receive(size, flags)

    def recvmsg(self, size: int, ancillary_size: int = 0, flags: int = 0, /) -> Any:
        if min(size, ancillary_size) < 0:
            raise ValueError("negative buffer size in recvmsg()")
        if self._end.kind == SOCK_STREAM:
            data, sender = self._receive(size, flags)
        else:
            data, sender = self._receive(sys.maxsize, flags)
        return data[:size], [], socket.MSG_TRUNC if len(data) > size else 0, sender

    def recvmsg_into(
        self, buffers: Iterable[Any], ancillary_size: int = 0, flags: int = 0, /
    ) -> Any:
        views = [_writable(buffer) for buffer in buffers]
        data, *details = self.recvmsg(sum(map(len, views)), ancillary_size, flags)
        left = io.BytesIO(data)
        return sum(map(left.readinto, views)), *details

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        return self._receive_into(buffer, nbytes, flags)[0]

    def recvfrom_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> tuple[int, Any]:
        return self._receive_into(buffer, nbytes, flags)

    def send(self, data: Any, flags: int = 0, /) -> int:
        return self._send(data, flags, whole=self._timeout_s is None)

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        if self._send(data, flags, whole=True) < memoryview(data).nbytes:
            raise error(errno.EAGAIN)

    def sendto(self, data: Any, *flags_and_address: Any) -> int:
        if not 1 <= len(flags_and_address) <= 2:
            raise TypeError(f"sendto() takes 2 or 3 arguments ({len(flags_and_address) + 1} given)")
        *flags, address = flags_and_address
        to = addresses.parse(self._user(), self._end.family, address, "sendto")
        return self._send(data, operator.index(flags[0]) if flags else 0, whole=False, to=to)

    def sendmsg(
        self, buffers: Iterable[Any], ancillary: Any = (), flags: int = 0, address: Any = None, /
    ) -> int:
        if list(ancillary):
            raise error(errno.EOPNOTSUPP)
        data = b"".join(buffers)
        return self.send(data, flags) if address is None else self.sendto(data, flags, address)

    def makefile(self, mode: Any = "r", buffering: Any = None, **text: Any) -> Any:
        if mode not in ("r", "rb", "br") or buffering == 0:
            return super().makefile(mode, buffering, **text)
        reader: Any = Reader(super().makefile("rb", 0), io.DEFAULT_BUFFER_SIZE)
        if "b" not in mode:
            reader = io.TextIOWrapper(reader, **text)
            reader.mode = mode
        return reader

    def _real_close(self) -> None:
        fd, self._fd = self._fd, -1
        thread = local.sim_thread
        # Dead code that unwinds must not close what has passed to the living.
        if fd in self._table.open and not (thread and thread.process.dead):
            self._table.close(fd)

    def _open_end(self) -> Endpoint:
        if self._fd < 0:
            raise error(errno.EBADF)
        return self._end

    def _user(self) -> SimThread:
        """A socket that processes share belongs to the one that used it last."""
        thread = running()
        if self._fd not in self._table.open:
            raise error(errno.EBADF if self._fd < 0 else errno.ECONNRESET)
        self._table.owners[self._fd] = thread.process
        return thread

    def _connect(self, address: Any, *, only_asks: bool) -> None:
        thread, end = self._user(), self._end
        end.connect(
            thread, addresses.parse(thread, end.family, address, "connect"), only_asks=only_asks
        )
        if end.peer is not None and end.peer.on_data is not None:
            return
        thread.kernel.touched = True
        thread.kernel.preempt(thread)
        if end.is_tcp and self._timeout_s == 0:
            raise error(errno.EINPROGRESS)
        wait_for(thread, end, WRITABLE, "a connection to open", self._timeout_s)
        if end.peer is None and end.pending_errno:
            raise error(end.take_errno())

    def _receive(self, size: int, flags: int) -> tuple[bytes, Any]:
        thread, end = self._user(), self._end
        if size < 0:
            raise ValueError("negative buffersize in recv")
        if not size:
            return b"", None
        if not end.unread and end.backlog is None:
            what = "a response" if end.peer and end.peer.on_data else "data on a socket"
            timeout_s = 0 if flags & socket.MSG_DONTWAIT else self._timeout_s
            wait_for(thread, end, READABLE, what, timeout_s)
        sender = None if end.is_tcp else end.remote
        if isinstance(end, DatagramEndpoint) and end.datagrams:
            sender = end.datagrams[0][1]
        data = end.receive(size, peek=bool(flags & socket.MSG_PEEK))
        if flags == socket.MSG_WAITALL and end.kind == SOCK_STREAM and self._timeout_s is None:
            while len(data) < size and (more := self._receive(size - len(data), 0)[0]):
                data += more
        return data, sender and addresses.shown(end.family, sender)

    def _receive_into(self, buffer: Any, size: int, flags: int) -> tuple[int, Any]:
        with _writable(buffer) as view:
            if size > len(view):
                raise ValueError("buffer too small for requested bytes")
            data, sender = self._receive(size or len(view), flags)
            view[: len(data)] = data
        return len(data), sender

    def _send(self, data: Any, flags: int, *, whole: bool, to: Any = None) -> int:
        thread, end = self._user(), self._end
        data = data if type(data) is bytes else bytes_of(data)
        if end.peer is not None and end.peer.on_data is not None:
            end.sender, end.is_sender_async = thread, self._timeout_s == 0
            return end.send(data)
        self._table.note_transfer(thread)
        if isinstance(end, DatagramEndpoint):
            return end.send_to(thread, data, to)
        clock, sent = thread.kernel.clock, 0
        timeout_s = 0 if flags & socket.MSG_DONTWAIT else self._timeout_s
        began_s = clock.now
        while True:
            if timeout_s != 0 and end.backlog is None:
                left_s = timeout_s and max(timeout_s - (clock.now - began_s), 1e-9)
                wait_for(thread, end, WRITABLE, "room in a socket", left_s)
            sent += end.send(data[sent : sent + end.capacity_bytes])
            if sent == len(data) or not whole or timeout_s == 0:
                return sent


@functools.cache
def _simulated(kind: type) -> type:
    if issubclass(kind, SimSocket):
        return kind
    bases = (SimSocket,) if kind is _SOCKET else (kind, SimSocket)
    return type(kind.__name__, bases, {"__module__": kind.__module__})


def _new(kind: type, *args: Any, **named: Any) -> Any:
    if local.sim_thread is not None:
        given = dict(zip(("family", "type", "proto", "fileno"), args, strict=False)) | named
        if (fd := given.get("fileno")) is not None:
            is_ours = is_simulated(fd)
        else:
            its_type = given.get("type", -1)
            is_ours = given.get("family", -1) in (-1, AF_INET, AF_INET6, AF_UNIX) and (
                its_type == -1 or its_type & ~_TYPE_FLAGS in (SOCK_STREAM, SOCK_DGRAM)
            )
        kind = _simulated(kind) if is_ours else kind
    return _socket.socket.__new__(kind)


def _socketpair(
    thread: SimThread, real: Any, family: int | None = None, type: int = SOCK_STREAM, proto: int = 0
) -> tuple[socket.socket, socket.socket]:
    if family not in (None, AF_UNIX):
        raise error(errno.EOPNOTSUPP)
    first, second = (_simulated(_SOCKET)(AF_UNIX, type, proto) for _ in range(2))
    first._end.join(second._end)
    return first, second


def _set_default_timeout(thread: SimThread, real: Any, timeout: Any) -> None:
    _default_timeout_s.set(thread.process, _seconds(timeout))


def install(patches: Patches) -> None:
    patches.set(_SOCKET, "__new__", staticmethod(_new))
    patches.seam(socket, "socketpair", _socketpair)
    patches.seam(socket, "setdefaulttimeout", _set_default_timeout)
    patches.seam(socket, "getdefaulttimeout", lambda thread, _: _default_timeout_s(thread.process))
