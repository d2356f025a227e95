"""RESP, in versions 2 and 3."""

from __future__ import annotations

from typing import Any

from fakeredis._helpers import PushMessage, SimpleError, SimpleString

# Redis's own limits.
_MAX_BULK_BYTES = 512 * 2**20
_MAX_LINE_BYTES = 2**16


class ProtocolError(Exception):
    pass


def take_command(unread: bytearray) -> list[bytes] | None:
    """Remove the first command, if all of it has come."""
    if (end := unread.find(b"\n")) < 0:
        if len(unread) > _MAX_LINE_BYTES:
            raise ProtocolError("too big inline request")
        return None
    fields, at = [], end + 1
    if unread[:1] != b"*":
        fields = bytes(unread[:end]).split()
    for _ in range(_length(unread[1:end]) if unread[:1] == b"*" else 0):
        if (end := unread.find(b"\n", at)) < 0:
            return None
        if unread[at : at + 1] != b"$":
            raise ProtocolError("expected '$'")
        stop = end + 1 + _length(unread[at + 1 : end])
        if len(unread) < stop + 2:
            return None
        fields.append(bytes(unread[end + 1 : stop]))
        at = stop + 2
    del unread[:at]
    return fields


def _length(digits: bytearray) -> int:
    if not digits.strip().isdigit() or len(digits) > 12 or int(digits) > _MAX_BULK_BYTES:
        raise ProtocolError("invalid length")
    return int(digits)


def encode(value: Any, version: int) -> bytes:
    if value is None:
        return b"_\r\n" if version == 3 else b"$-1\r\n"
    if isinstance(value, SimpleString):
        return b"+%s\r\n" % value.value
    if isinstance(value, SimpleError):
        return b"-%s\r\n" % " ".join(value.value.splitlines()).encode()
    if isinstance(value, bool) and version == 3:
        return b"#t\r\n" if value else b"#f\r\n"
    if isinstance(value, int):
        return b":%d\r\n" % value
    if isinstance(value, float) and version == 3:
        return b",%r\r\n" % value
    if isinstance(value, bytes | str | float):
        data = value if isinstance(value, bytes) else str(value).encode()
        return b"$%d\r\n%s\r\n" % (len(data), data)
    mark, count = b">" if isinstance(value, PushMessage) else b"*", len(value)
    if isinstance(value, dict):
        value = [item for pair in value.items() for item in pair]
        mark, count = (b"%", count) if version == 3 else (b"*", len(value))
    return b"%s%d\r\n" % (mark, count) + b"".join(encode(item, version) for item in value)
