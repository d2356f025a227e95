"""A short cut past h11 for ordinary requests, which it makes a tenth dearer in a run."""

from __future__ import annotations

import re

from simkit.wire.connection import MAX_HEAD_BYTES, Connection
from simkit.wire.messages import MAX_BODY_BYTES, REASON_PHRASES, WITHOUT_A_BODY, Request, Response

_ORDINARY_HEAD = re.compile(
    rb"([A-Z]+) (/[!-~]*) HTTP/1\.1\r\n((?:[-\w]+: (?:[!-~](?:[ -~]*[!-~])?)?\r\n)+)\r\n"
)
_UNUSUAL_HEADERS = frozenset(("transfer-encoding", "expect", "upgrade"))
_ORDINARY_FIELDS = re.compile(r"(?:[-\w]+: [ -~]*\r\n)*", re.ASCII)


class QuickConnection(Connection):
    """Anything else, and all that follows it, goes through h11 as on a real socket."""

    _is_quick = True
    _unparsed = b""
    _request: Request | None = None  # While it is being answered.
    _is_chunked = False
    _is_last = False  # Either side has said "Connection: close".
    _has_input_ended = False

    def received(self, data: bytes) -> None:
        if not self._is_quick:
            super().received(data)
        elif not self._closed:
            self._unparsed += data
            if self._request is None:
                self._parse()

    def finish(self) -> None:
        self._has_input_ended = True
        if self._request is None:
            self._leave_to_h11()

    def head(self, response: Response) -> None:
        if self._request is None:
            super().head(response)
            return
        status, fields = response.status, {k.lower(): v for k, v in response.headers.items()}
        self._is_last |= fields.get("connection") == "close"
        self._has_body = status not in WITHOUT_A_BODY and self._request.method != "HEAD"
        self._is_chunked = response.stream is not None and "content-length" not in fields
        lines = [f"{name}: {value}\r\n" for name, value in response.headers.items()]
        if status not in WITHOUT_A_BODY and "content-length" not in fields:
            length = f"content-length: {len(response.body)}\r\n"
            lines.append("transfer-encoding: chunked\r\n" if self._is_chunked else length)
        if self._is_closing and "connection" not in fields:
            lines.append("connection: close\r\n")
        text = "".join(lines)
        if not _ORDINARY_FIELDS.fullmatch(text) or text.count("\n") != len(lines):
            raise ValueError("a response's headers must be plain ASCII, each on one line")
        start = f"HTTP/1.1 {status} {REASON_PHRASES.get(status, '')}\r\n{text}\r\n"
        self._put(start.encode() + self._framed(response.body))

    def chunk(self, data: bytes) -> None:
        if self._request is None:
            super().chunk(data)
        else:
            self._put(self._framed(data))

    def end(self) -> None:
        if self._request is None:
            super().end()
            return
        self._request = self._flight = None
        if self._is_chunked and self._has_body:
            self._put(b"0\r\n\r\n")
        if self._unparsed and not self._is_last:
            self._leave_to_h11()
        elif self._is_closing and not self._closed:
            self._closed = True
            self._close(None)

    @property
    def _is_closing(self) -> bool:
        return self._is_last or (self._has_input_ended and not self._unparsed)

    def _framed(self, data: bytes) -> bytes:
        if not (data and self._has_body):
            return b""
        return b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data

    def _put(self, data: bytes) -> None:
        if data and not self._closed:
            self._write(data)

    def _parse(self) -> None:
        if (head := _ORDINARY_HEAD.match(self._unparsed, 0, MAX_HEAD_BYTES)) is None:
            self._leave_to_h11()
            return
        lines = [line.split(": ", 1) for line in head[3].decode().splitlines()]
        headers = {name.lower(): value for name, value in lines}
        length = headers.get("content-length", "0")
        is_ordinary = len(headers) == len(lines) and _UNUSUAL_HEADERS.isdisjoint(headers)
        is_bounded = length.isdigit() and len(length) < 10 and int(length) <= MAX_BODY_BYTES
        if not (is_ordinary and is_bounded and "host" in headers):
            self._leave_to_h11()
        elif len(self._unparsed) >= (end := head.end() + int(length)):
            body, self._unparsed = self._unparsed[head.end() : end], self._unparsed[end:]
            path, _, query = head[2].decode().partition("?")
            request = Request(head[1].decode(), path, query, headers, body, self._origin + path)
            self._request = request
            options = headers.get("connection", "").lower().split(",")
            self._is_last = "close" in map(str.strip, options)
            flight = self._dispatch(request, self)
            self._flight = flight if self._request is request else self._flight

    def _leave_to_h11(self) -> None:
        self._is_quick, data, self._unparsed = False, self._unparsed, b""
        super().received(data)
        if self._has_input_ended:
            super().finish()
