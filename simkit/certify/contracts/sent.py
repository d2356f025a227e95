"""Looks for a field's value in an adapter's requests, in each form that APIs give text."""

from __future__ import annotations

import base64
import contextlib
import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from urllib.parse import unquote_plus

from simkit.certify.tap import Overheard

_BASE64 = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")
_JSON_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')


def in_requests(value: str, heard: Iterable[Overheard]) -> bool:
    return _is_in(value, (part for it in heard for part in (it.request.url.raw_path, it.sent)))


def in_replies(value: str, heard: Iterable[Overheard]) -> bool:
    return _is_in(value, (it.body or b"" for it in heard))


def _is_in(value: str, parts: Iterable[bytes]) -> bool:
    whole = re.compile(rf"(?<![\w-]){re.escape(value)}" + r"(?![\w-])" * value[-1].isalnum())
    return any(whole.search(text) for part in parts for text in _readings(part))


def _readings(data: bytes) -> Iterator[str]:
    text = data.decode(errors="replace")
    plain = [text, unquote_plus(text)]
    for quoted in _JSON_TEXT.findall(text):
        with contextlib.suppress(ValueError):
            plain.append(json.loads(quoted))
    yield from plain
    for encoded in {found for each in plain for found in _BASE64.findall(each)}:
        with contextlib.suppress(ValueError, OSError, EOFError, zlib.error):
            yield (decoded := base64.b64decode(encoded)).decode(errors="replace")
            yield gzip.decompress(decoded).decode(errors="replace")
