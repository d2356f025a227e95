"""The server's end of an HTTP/1.1 connection, with no I/O: bytes in, and bytes out.

It serves real sockets and simulated ones alike, which is why it is on h11 and not a web server:
a lost reply must also be able to cut the connection.
"""

from __future__ import annotations

from collections.abc import Callable
from urllib.parse import urlsplit

import h11

from simkit.wire.flight import Breakage, InFlightRequest, Receiver
from simkit.wire.messages import MAX_BODY_BYTES, REASON_PHRASES, WITHOUT_A_BODY, Request, Response

MAX_HEAD_BYTES = 2**16
# Takes a whole request. It returns the flight, or None if it has answered already.
Dispatch = Callable[[Request, Receiver], InFlightRequest | None]


class Connection:
    """`close` gets None for an orderly end, and otherwise how the connection broke.

    `throttle` is told whether so many pipelined requests are waiting that no more should be read.
    """

    def __init__(
        self,
        origin: str,
        dispatch: Dispatch,
        write: Callable[[bytes], object],
        close: Callable[[Breakage | None], object],
        throttle: Callable[[bool], object] | None = None,
    ) -> None:
        self._origin = origin
        self._dispatch = dispatch
        self._write = write
        self._close = close
        self._throttle = throttle
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._head: h11.Request | None = None
        self._body = bytearray()
        self._flight: InFlightRequest | None = None
        self._closed = False
        self._is_reading = False
        self._is_paused = False

    @property
    def is_busy(self) -> bool:
        return self._head is not None

    @property
    def backlog_bytes(self) -> int:
        return 0 if self._closed else len(self._http.trailing_data[0])

    def received(self, data: bytes) -> None:
        if self._closed or not data:
            return
        self._http.receive_data(data)
        self._read()
        if self.backlog_bytes > MAX_BODY_BYTES + MAX_HEAD_BYTES:
            self.broken("reset")

    def finish(self) -> None:
        """The client will send no more. Answer what it has sent, and close."""
        self._http.receive_data(b"")
        self._read()

    def pause(self) -> None:
        """Begin no further request, since the client is behind with the answers."""
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._read()

    def lost(self) -> None:
        """The client has closed its end."""
        self._closed = True
        if self._flight is not None:
            self._flight.abandon()

    def head(self, response: Response) -> None:
        headers = list(response.headers.items())
        if response.stream is None and response.status not in WITHOUT_A_BODY:
            headers.append(("content-length", str(len(response.body))))
        reason = REASON_PHRASES.get(response.status, "")
        self._send(h11.Response(status_code=response.status, headers=headers, reason=reason))
        if response.status not in WITHOUT_A_BODY:
            self.chunk(response.body)

    def chunk(self, data: bytes) -> None:
        if data and not (self._head is not None and self._head.method == b"HEAD"):
            self._send(h11.Data(data))

    def end(self) -> None:
        self._flight = None
        self._send(h11.EndOfMessage())
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
            self._head = None
            self._read()
        elif not self._closed:
            self._closed = True
            self._close(None)

    def broken(self, how: Breakage) -> None:
        if not self._closed:
            self.lost()
            self._close(how)

    def _send(self, event: h11.Event) -> None:
        if (data := self._http.send(event)) and not self._closed:
            self._write(data)

    def _read(self) -> None:
        # An answer given at once comes back here, and the loop that is under way takes the next.
        if self._is_reading:
            return
        self._is_reading = True
        try:
            self._take_events()
        finally:
            self._is_reading = False
        if self._throttle is not None:
            self._throttle(self.backlog_bytes > MAX_HEAD_BYTES)

    def _take_events(self) -> None:
        while not self._closed and (self.is_busy or not self._is_paused):
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError as error:
                status = error.error_status_hint
                self._refuse(status if status < 500 else 400, f"malformed HTTP: {error}"[:200])
                return
            if isinstance(event, h11.Request):
                self._begin(event)
            elif isinstance(event, h11.Data):
                self._body += event.data
                self._check_size(len(self._body))
            elif isinstance(event, h11.EndOfMessage):
                self._hand_over()
            elif isinstance(event, h11.ConnectionClosed) and not self.is_busy:
                self._closed = True
                self._close(None)
            else:
                return

    def _begin(self, head: h11.Request) -> None:
        self._head, self._body = head, bytearray()
        self._check_size(int(dict(head.headers).get(b"content-length", 0)))
        if not self._closed and self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))

    def _check_size(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            self._refuse(413, f"a body may have {MAX_BODY_BYTES:,} bytes at most")

    def _refuse(self, status: int, message: str) -> None:
        if self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            self.broken("reset")
            return
        self.head(Response.json({"error": message}, status, {"connection": "close"}))
        self.end()

    def _hand_over(self) -> None:
        assert self._head is not None
        target, method = self._head.target.decode("latin-1"), self._head.method.decode()
        headers = {name.decode(): value.decode("latin-1") for name, value in self._head.headers}
        path, _, query = target.partition("?")
        url = self._origin + path
        if not path.startswith("/"):
            # The client takes this server for a proxy.
            try:
                url, path = path, urlsplit(path).path
            except ValueError:
                self._refuse(400, "malformed HTTP: the target is not a URL")
                return
        flight = self._dispatch(Request(method, path, query, headers, bytes(self._body), url), self)
        self._flight = flight or self._flight
