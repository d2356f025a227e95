"""One connection to Redis: the order of its commands and replies, and the faults that they meet."""

from __future__ import annotations

import functools
import math
from collections import deque
from typing import TYPE_CHECKING, Any, Protocol

from fakeredis._helpers import SimpleError, SimpleString
from fakeredis.model._command_info import get_command_info

from simkit.fakes.redis import protocol
from simkit.fakes.redis.session import Session
from simkit.faults.caller import Call
from simkit.faults.injector import Injector
from simkit.faults.kinds import Injection
from simkit.faults.local import FAMILIES, LocalExchange
from simkit.kernel.context import running
from simkit.kernel.net.streams import Stream

if TYPE_CHECKING:
    from collections.abc import Callable

    from fakeredis import FakeServer

# One way. It is in the same data centre, and clients set their timeouts accordingly.
_LEGS_S = (0.001, 0.0005, 0.005)
_HANDSHAKE = (b"hello", b"auth", b"client", b"select")
_SCRIPTS = (b"eval", b"evalsha", b"eval_ro", b"evalsha_ro", b"fcall", b"fcall_ro")
_MAX_SHOWN = 4


class Server(Protocol):
    name: str
    data: FakeServer
    injector: Injector
    blocked: list[Connection]

    def act(self, action: Callable[[], object]) -> None: ...

    def restart(self) -> None: ...

    def describe_restart(self) -> str: ...


class _Batch(LocalExchange):
    """The commands that a client sent at once: one, a pipeline or a transaction."""

    wording = {"refused": "tries to {}, and the connection is reset"}  # noqa: RUF012
    is_over_http = True  # As there, the look of a lost reply is settled later.

    def __init__(self, server: Server, commands: list[list[bytes]]) -> None:
        names = [command[0].lower() for command in commands]
        name = "exec" if b"exec" in names else names[0].decode(errors="replace")[:32]
        thread = running()
        call = Call(f"redis.{name}", {}, thread.process.name, not all(map(_only_reads, names)))
        self.shown = ", ".join(map(_shown, commands[:_MAX_SHOWN]))
        self.shown += ", ..." if len(commands) > _MAX_SHOWN else ""
        text = f"send {self.shown} to {server.name}"
        super().__init__(server.injector, thread, call, server.name, text, FAMILIES["redis"])
        self.reply_name = f"the reply to {self.shown}"
        self.commands = deque(commands)
        self.is_handshake = all(it in _HANDSHAKE for it in names)
        self.replies: list[Any] = []
        self._server = server

    def apply_server_fault(self, injection: Injection) -> None:
        self.record(self._server.describe_restart(), actor=self._server.name, where="")
        self._server.restart()


@functools.cache
def _only_reads(name: bytes) -> bool:
    info = get_command_info(name)
    return name == b"ping" or (info is not None and b"readonly" in info.flags)


def _text(value: Any) -> str:
    value = value.value if isinstance(value, SimpleString) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _shown(command: list[bytes]) -> str:
    """Its name and first key. Values may be secret, and often differ from one run to the next."""
    name = command[0].lower()
    key = command[1:2]
    if name in _SCRIPTS:
        key = command[3:4] if command[2:3] != [b"0"] else []
    elif name in (b"auth", b"hello", b"ping", b"echo"):
        key = []
    return " ".join([_text(name).upper(), *map(_text, key)])[:80]


def _summary(reply: Any) -> str:
    if isinstance(reply, SimpleString | SimpleError):
        return _text(reply.value)[:80]
    return "nil" if reply is None else str(reply) if isinstance(reply, int) else "done"


class Connection:
    def __init__(self, server: Server, stream: Stream) -> None:
        self._server, self._stream = server, stream
        self._kernel = server.injector.kernel
        self._unread = bytearray()
        self._arrived: deque[_Batch] = deque()
        self._current: _Batch | None = None
        # Nothing overtakes on one connection, in either direction.
        self._last_arrival_s = self._last_reply_s = 0.0
        self._is_over = False
        self.session = Session(
            server.data, self._kernel.clock, self._reply, lambda: server.act(self._time_out)
        )
        stream.on_data = self._receive

    def _later(self, delay_s: float, action: Callable[[], object]) -> None:
        now_s = self._kernel.clock.now
        self._last_arrival_s = max(self._last_arrival_s, now_s + delay_s)
        self._kernel.clock.after(self._last_arrival_s - now_s, lambda: self._server.act(action))

    def _receive(self, data: bytes) -> None:
        """On the client's thread."""
        if not data:
            if not self._kernel.ending:
                self._later(0, self.close)
            return
        self._unread += data
        try:
            commands = list(filter(None, iter(lambda: protocol.take_command(self._unread), None)))
        except protocol.ProtocolError as error:
            self._stream.push(f"-ERR Protocol error: {error}\r\n".encode())
            self._later(0, self.close)
            return
        if commands:
            batch = _Batch(self._server, commands)
            leg_s = _LEGS_S[0]
            if not batch.is_handshake:
                batch.send()
                leg_s = _LEGS_S[self._kernel.choices.delay(len(_LEGS_S))]
            self._later(leg_s, lambda: self._arrive(batch))

    def _arrive(self, batch: _Batch) -> None:
        if self._is_over:
            return
        if batch.arrive():
            self._arrived.append(batch)
            self.work()
        else:
            self._reset()

    def work(self) -> None:
        """Carry out what has come, until a command blocks."""
        while not (self.session.is_blocked or self._is_over):
            if (batch := self._current) is None:
                if not self._arrived:
                    return
                self._current = self._arrived.popleft()
            elif batch.commands:
                self.session.carry_out(batch.commands.popleft())
            else:
                self._current = None
                self._answer(batch)
        if self.session.is_blocked and self not in self._server.blocked:
            self._server.blocked.append(self)

    def _time_out(self) -> None:
        self._server.blocked.remove(self)
        self.session.time_out()
        self.work()

    def _reply(self, value: Any) -> None:
        if self._current is not None:
            self._current.replies.append(value)
        else:
            self._send([value], 0)

    def _answer(self, batch: _Batch) -> None:
        if not batch.is_handshake:
            said = _summary(batch.replies[-1]) if batch.replies else "done"
            batch.note(f"{self._server.name} {batch.shown}: {said}")
        if not batch.caller.dead:
            batch.act("reply")
        if batch.broken_by is None:
            self._send(batch.replies, batch.reply_delay_s)
            return
        # A client with no timeout of its own would wait for ever, so silence ends in a reset.
        is_silent = self._kernel.choices.choose(2)
        batch.seen_as("hears nothing" if is_silent else "sees the connection reset")
        wait_s = self._server.injector.bounds.late_reply_s if is_silent else _LEGS_S[0]
        self._last_reply_s = math.inf
        self._kernel.clock.after(wait_s, lambda: self._server.act(self._reset))

    def _reset(self) -> None:
        self._stream.reset()
        self.close()

    def _send(self, replies: list[Any], delay_s: float) -> None:
        data = b"".join(protocol.encode(it, self.session.protocol_version) for it in replies)
        clock = self._kernel.clock
        self._last_reply_s = max(self._last_reply_s, clock.now + _LEGS_S[0] + delay_s)
        clock.after(self._last_reply_s - clock.now, lambda: self._stream.push(data))

    def close(self) -> None:
        if not self._is_over:
            self._is_over = True
            self.session.end()
            clock = self._kernel.clock
            clock.after(self._last_reply_s - clock.now, self._stream.close)
            if self in self._server.blocked:
                self._server.blocked.remove(self)
