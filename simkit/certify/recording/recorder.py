"""Writes a live run's exchanges as they happen, with each secret replaced by a number."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import httpx
import msgspec
from msgspec import structs

from simkit.adapters import Adapter, HttpAdapter
from simkit.certify.recording.file import MAX_BYTES, TOKEN, Exchange, Header, document
from simkit.certify.recording.ownership import Ownership
from simkit.certify.tap import Overheard
from simkit.errors import InputError
from simkit.files.text import write_whole
from simkit.redaction import Redactor
from simkit.redaction.shapes import is_secret_name, words

# Below these, other people's resources hold text of any kind.
_FREE_TEXT = {"env", "environment", "annotations", "args", "cmd", "command", "script", "onstart"}
_SHORTEST_FOLLOWED = 8
_KEPT_HEADERS = ("accept", "content-type", "if-match", "if-none-match", "x-amz-target")


class Recorder:
    def __init__(
        self, path: Path, header: Header, adapter: HttpAdapter, doing: Callable[[], str]
    ) -> None:
        self.path = path
        self._adapter = adapter
        self._doing = doing
        self._root = httpx.URL(adapter.url)
        self._began_s = time.monotonic()
        self._redactor = Redactor()
        self._own_names = re.compile(rf"({re.escape(header.prefix)}[\w.-]*)")
        self._numbers: dict[str, int] = {}
        self._sent: set[str] = set()
        self._header = header
        self._ownership = Ownership(header.prefix)
        self._heard: list[Exchange] = []
        self._heard_bytes = len(msgspec.json.encode(header)) + 1
        try:
            path.touch(0o600, exist_ok=False)
        except OSError as error:
            raise InputError(f"cannot write the recording {path}: {error.strerror}") from None
        self._write([], starts_over=True)

    def note(self, heard: Overheard) -> None:
        request, root = heard.request, self._root.raw_path.decode().rstrip("/")
        path = request.url.raw_path.decode().partition("?")[0]
        if request.url.netloc != self._root.netloc or not f"{path}/".startswith(f"{root}/"):
            return  # Such as a login at another service.
        is_form = "form-urlencoded" in request.headers.get("content-type", "")
        form = heard.sent.decode(errors="replace") if is_form else ""
        self._add(
            Exchange(
                self._doing(),
                round(heard.at_s - self._began_s, 3),
                request.method,
                self._text(path.removeprefix(root)),
                heard.status,
                self._pairs(request.url.params.multi_items()),
                self._headers(request.headers),
                None if is_form else self._walk(document(heard.sent), is_own=True),
                self._pairs(parse_qsl(form, keep_blank_values=True)),
                self._walk(document(heard.body), is_own=False),
            )
        )

    def _headers(self, headers: httpx.Headers) -> dict[str, str]:
        token = self._adapter.token
        return {
            name: self._text(value)
            for name, value in headers.items()
            if name in _KEPT_HEADERS or (token and value in (token, f"Bearer {token}"))
        }

    def _pairs(self, pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        return [
            (self._text(name), self._walk({name: text}, is_own=True).popitem()[1])
            for name, text in pairs
        ]

    def _walk(self, value: Any, *, is_own: bool, is_secret: bool = False) -> Any:
        if isinstance(value, list):
            return [self._walk(item, is_own=is_own, is_secret=is_secret) for item in value]
        if isinstance(value, dict):
            return {
                self._text(name): self._walk(
                    item, is_own=is_own, is_secret=is_secret or _is_secret(name, value, is_own)
                )
                for name, item in value.items()
            }
        if not isinstance(value, str) or not value:
            return value
        if value == self._adapter.token:
            return TOKEN
        if value in self._numbers or (is_secret and value not in self._sent):
            # A short one, such as "1", would otherwise be hidden wherever it came again.
            key = value if len(value) >= _SHORTEST_FOLLOWED else f"\0{value}"
            return f"<secret-{self._numbers.setdefault(key, len(self._numbers) + 1)}>"
        if is_own:
            self._sent.add(value)
        return self._text(value)

    def _text(self, text: str) -> str:
        token = self._adapter.token
        parts = text.split(token) if token else [text]
        return TOKEN.join(self._hidden(Adapter.redacted(self._adapter, it)) for it in parts)

    def _hidden(self, text: str) -> str:
        """A long name of the run's looks like a key, and is none."""
        parts = self._own_names.split(text)
        return "".join(it if at % 2 else self._redactor.text(it) for at, it in enumerate(parts))

    def _add(self, exchange: Exchange) -> None:
        """The file is always as a finished run would leave it, since this one may be killed."""
        self._heard_bytes += len(msgspec.json.encode(exchange)) + 1
        if self._heard_bytes > MAX_BYTES:
            return
        self._heard.append(exchange)
        path = [unquote(part) for part in exchange.path.split("/")]
        sent = _texts([path, exchange.query, exchange.form, exchange.json])
        starts_over = self._ownership.note_exchange(sent, exchange.reply)
        self._write(self._heard if starts_over else [exchange], starts_over=starts_over)

    def _write(self, exchanges: list[Exchange], *, starts_over: bool) -> None:
        kept = [
            structs.replace(it, reply=self._ownership.without_strangers(it.reply))
            if it.status < 400
            else it
            for it in exchanges
        ]
        lines = msgspec.json.Encoder().encode_lines([self._header] * starts_over + kept)
        # A full disk must not stop the run, and least of all its cleanup.
        with contextlib.suppress(OSError):
            if starts_over:
                write_whole(self.path, lines)
            else:
                with self.path.open("ab") as file:
                    file.write(lines)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)


def _is_secret(name: str, fields: dict[str, Any], is_own: bool) -> bool:
    # Beside a value, a key is only a tag's name.
    if name.lower() == "key" and "value" in map(str.lower, fields):
        return False
    return is_secret_name(name) or not (is_own or _is_plain(name))


def _is_plain(name: str) -> bool:
    parts = words(name)
    return _FREE_TEXT.isdisjoint(parts) and parts[-2:] not in (["user", "data"], ["userdata"])
