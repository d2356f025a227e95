"""Finds known credentials in a text, also escaped, encoded or cut short."""

import base64
import contextlib
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from simkit.redaction.shapes import Span, is_mixed

_GRAM = 3
_SHORTEST_FRAGMENT = 12
# These two bound the work on a credential that repeats itself, which matches at every offset.
_MOST_OFFSETS_OF_A_GRAM = 64
_LONG_STRETCH = 64
_ELLIPSIS = re.compile(r"\.\.\.|…")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{12,}={0,2}")


def _forms(secret: str) -> set[str]:
    data = secret.encode(errors="backslashreplace")
    quoted = {quote(data), quote(data, safe=""), quote_plus(data)}
    forms = {secret, html.escape(secret), repr(data)[2:-1], *quoted}
    forms |= {re.sub("%..", lambda it: it[0].lower(), form) for form in quoted}
    for _ in range(2):
        forms |= {write(form)[1:-1] for form in forms for write in (repr, json.dumps)}
    return forms | {secret.replace("/", "\\/"), secret.replace("'", "\\'"), data.hex()}


class Known:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = set(secrets)
        self._forms = {form for secret in self._secrets for form in _forms(secret)}
        self._places: dict[str, dict[str, list[int]]] = {}  # By gram, and then by form.
        for form in self._forms:
            for at in range(len(form) - _GRAM + 1):
                offsets = self._places.setdefault(form[at : at + _GRAM], {}).setdefault(form, [])
                if len(offsets) < _MOST_OFFSETS_OF_A_GRAM:
                    offsets.append(at)

    def spans(self, text: str) -> Iterator[Span]:
        if self._secrets:
            yield from self._long_and_whole(text)
            yield from self._shared(text)
            yield from self._abbreviated(text)
            yield from self._in_base64(text)

    def _long_and_whole(self, text: str) -> Iterator[Span]:
        """Whatever `_shared` passes over."""
        for form in (it for it in self._forms if len(it) >= _LONG_STRETCH):
            end = 0
            while (start := text.find(form, end)) >= 0:
                yield start, (end := start + len(form))

    def _shared(self, text: str) -> Iterator[Span]:
        """Any stretch of five characters or more holds one of the grams that are looked up."""
        reached: dict[tuple[str, int], int] = {}
        passed: dict[str, int] = {}  # By form, where its latest long stretch ends.
        for at in range(0, len(text), _GRAM):
            for form, offsets in self._places.get(text[at : at + _GRAM], {}).items():
                for offset in offsets if passed.get(form, 0) < at + _GRAM else ():
                    origin = at - offset
                    if reached.get((form, origin), 0) > at:
                        continue
                    before = text[max(origin, 0) : at]
                    start = at - _alike(before[::-1], form[:offset][::-1])
                    end = at + _alike(text[at : origin + len(form)], form[offset:])
                    reached[form, origin] = end
                    if end - start >= _LONG_STRETCH:
                        passed[form] = max(end, passed.get(form, 0))
                    if _gives_away(text, start, end, form):
                        yield start, end

    def _abbreviated(self, text: str) -> Iterator[Span]:
        """As in 'rpa_AB...xyz', where the two ends may be of different credentials."""
        for dots in _ELLIPSIS.finditer(text):
            left, right = dots.span()
            for form in self._forms:
                sizes = range(3, min(len(form), 2 * _SHORTEST_FRAGMENT))
                for size in sizes:
                    start, end = left - size, right + size
                    if text.endswith(form[:size], 0, left) and _is_cut(text[:start][-1:], size):
                        yield start, left
                    if text.startswith(form[-size:], right) and _is_cut(text[end:][:1], size):
                        yield right, end

    def _in_base64(self, text: str) -> Iterator[Span]:
        for found in _BASE64.finditer(text):
            with contextlib.suppress(ValueError):
                plain = base64.urlsafe_b64decode(found[0] + "==").decode(errors="ignore")
                if any(secret in plain for secret in self._secrets):
                    yield found.span()


def _alike(one: str, other: str) -> int:
    """How many characters they begin with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _is_cut(neighbour: str, size: int) -> bool:
    """A few letters beside an ellipsis may be a word of a sentence, unless they open a value."""
    return size >= 8 or not (neighbour.isalnum() or neighbour in ("", " "))


def _gives_away(text: str, start: int, end: int, form: str) -> bool:
    piece = text[start:end]
    if piece == form:
        if len(form) >= _SHORTEST_FRAGMENT or (len(form) >= 8 and is_mixed(form)):
            return True
        # A short one may by chance be part of a name, an id or a path.
        joined = re.search(r"(?:[\w-]|\w[./])\Z", text[max(start - 2, 0) : start])
        return not (joined or re.match(r"[\w-]|[./]\w", text[end : end + 2]))
    if len(piece) >= _SHORTEST_FRAGMENT and re.search(r"[A-Za-z0-9]{8}", piece):
        return is_mixed(piece)
    is_at_a_cut = text[end : end + 1] in ("", "\n", "'", '"')
    return len(piece) >= 6 and is_at_a_cut and form.startswith(piece) and is_mixed(piece)
