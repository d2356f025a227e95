"""One client's state in fakeredis, with blocking commands that wait in virtual time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import redis
from fakeredis import FakeServer
from fakeredis._helpers import OK, NoResponse, SimpleError
from fakeredis._socket import FakeSocket

from simkit.kernel.clock import Clock, Timer


class Session(FakeSocket):
    """`reply` gets each answer and pushed message. `on_timeout` is to call `time_out`."""

    def __init__(
        self,
        data: FakeServer,
        clock: Clock,
        reply: Callable[[Any], object],
        on_timeout: Callable[[], object],
    ) -> None:
        super().__init__(data, 0, client_class=redis.Redis)
        self._clock, self._reply, self._on_timeout = clock, reply, on_timeout
        self._attempt: Callable[[bool], Any] | None = None
        self._shape: Callable[[Any], Any] | None = None
        self._timer: Timer | None = None

    def __hash__(self) -> int:
        """Subscribers are kept in sets, whose order must be the same in every run."""
        return int(self._client_info["id"])

    @property
    def protocol_version(self) -> int:
        return int(self._client_info.protocol_version)

    @property
    def is_blocked(self) -> bool:
        return self._attempt is not None

    @property
    def is_killed(self) -> bool:
        return self._killed

    def carry_out(self, fields: list[bytes]) -> None:
        # A run has no real credentials, so any will do.
        if fields[0].upper() == b"AUTH":
            self._reply(OK)
        else:
            self._process_command(fields)

    def try_again(self) -> bool:
        """Whether the command that blocks it has now been answered."""
        assert self._attempt is not None
        try:
            is_released = self._unblock_reason is not None
            self._take_unblock_reason()
            with self._server.lock:
                result = None if is_released else self._attempt(False)
        except SimpleError as error:
            result, self._shape = error, None
        if result is not None or is_released:
            self._unblock(result)
        return not self.is_blocked

    def time_out(self) -> None:
        self._unblock(None)

    def end(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._attempt = None
        self.kill()

    def _unblock(self, result: Any) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._attempt, self._blocked = None, False
        self._reply(result if self._shape is None else self._shape(result))

    def put_response(self, msg: Any) -> None:
        self._reply(msg)

    def _decode_result(self, result: Any) -> Any:
        return result

    def _blocking(
        self,
        timeout: float | None,
        func: Callable[[bool], Any],
        shape: Callable[[Any], Any] | None = None,
    ) -> Any:
        result = func(True)
        if result is not None or self._in_transaction:
            return result if shape is None else shape(result)
        self._attempt, self._shape, self._blocked = func, shape, True
        self._timer = self._clock.after(timeout, self._on_timeout) if timeout else None
        return NoResponse()
