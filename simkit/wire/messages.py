"""HTTP requests and responses, as a vendor's routes see them."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from simkit.files.json_shapes import is_deeper

T = TypeVar("T")
Json = dict[str, Any]
MAX_BODY_BYTES = 2**20
MAX_JSON_DEPTH = 64
REASON_PHRASES = {status.value: status.phrase for status in HTTPStatus}
WITHOUT_A_BODY = (204, 304)
DEFAULT_PORTS = {"http": 80, "https": 443}


class HttpError(Exception):
    """Raised by a route to refuse a request. The vendor puts it into its own error body."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})


class Unsupported(HttpError):
    """The real service may well offer this, and the fake does not. It is never the client's bug."""

    place = ""  # The user's line that sent the request, where that is known.

    def __init__(self, *lacking: str) -> None:
        # Not a 404, which a client that deletes would take for success.
        super().__init__(400, f"simkit does not support {', or '.join(lacking)}")
        self.gaps = [f"simkit does not support {what}" for what in lacking]


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # Below the vendor's root, and still percent-encoded.
    query_string: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # Names in lower case.
    body: bytes = field(default=b"", repr=False)
    url: str = ""  # As the client gave it, less the query: for links to further pages.

    @property
    def query(self) -> dict[str, str]:
        """The last value of each parameter."""
        return dict(parse_qsl(self.query_string, keep_blank_values=True))

    def json(self, shape: type[T] | Any = dict) -> T | Any:
        """The body, checked against a type that msgspec knows. Anything else is a 400."""
        try:
            value = msgspec.json.decode(self.body)
            if is_deeper(value, MAX_JSON_DEPTH):
                raise RecursionError
            return msgspec.convert(value, shape)
        except RecursionError:
            raise HttpError(400, f"the body is nested over {MAX_JSON_DEPTH} deep") from None
        except msgspec.ValidationError as error:
            raise HttpError(400, f"the body is not as expected: {error}") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise HttpError(400, f"the body is not JSON: {error}") from None


@dataclass
class Response:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    # Sent after `body`, piece by piece. It may await what a route may.
    stream: AsyncIterator[bytes] | None = None

    @classmethod
    def json(
        cls, value: object, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Response:
        body = json.dumps(value, separators=(",", ":")).encode()
        return cls(status, body, {"content-type": "application/json", **(headers or {})})


def authorization(request: Request) -> tuple[str, str]:
    """The header's scheme, in lower case, and its key. Either may be empty."""
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return scheme.lower(), key.strip()


def unknown_route(request: Request, vendor: str) -> Unsupported:
    return Unsupported(f"the route {request.method} {request.path} of {vendor}")


def origin_of(scheme: str, host: str, port: int | None) -> str:
    host = host.lower().rstrip(".").strip("[]")
    host = f"[{host}]" if ":" in host else host
    usual = port is None or port == DEFAULT_PORTS.get(scheme)
    return f"{scheme}://{host}" if usual else f"{scheme}://{host}:{port}"


def timestamp(moment: datetime) -> str:
    """A time in UTC, as the vendors' bodies give it."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
