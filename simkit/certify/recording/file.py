"""The file of a recording: a header, and then one exchange a line."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any
from xml.etree import ElementTree

import msgspec

from simkit.certify.config import ResourceConfig
from simkit.certify.json_lines import Versioned, header_in, records_in
from simkit.errors import InputError
from simkit.files.json_shapes import is_deeper
from simkit.files.text import UnreadableText, read_text

FORMAT = 1
MAX_BYTES = 64 * 2**20
MAX_DEPTH = 64
TOKEN = "<token>"  # The fake's own takes its place when the request is played.


class Header(Versioned, frozen=True):
    prefix: Annotated[str, msgspec.Meta(min_length=1)]
    adapter: str
    target: str
    date: str
    resource: ResourceConfig


class Exchange(msgspec.Struct, frozen=True, omit_defaults=True):
    clause: str  # Empty during a cleanup.
    at_s: Annotated[float, msgspec.Meta(ge=0, le=1e6)]
    method: Annotated[str, msgspec.Meta(pattern=r"^[A-Z]{1,16}\Z")]
    path: Annotated[str, msgspec.Meta(pattern=r"^(/[!-~]{0,8000})?\Z")]  # Below the adapter's url.
    status: int
    query: list[tuple[str, str]] = []
    headers: dict[str, str] = {}
    json: Any = None
    form: list[tuple[str, str]] = []
    reply: Any = None  # As `document` reads it. None for a stream too.


def document(body: bytes | None) -> Any:
    """JSON or XML as plain values. Anything else, such as a stream of events, is None."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return _if_shallow(msgspec.json.decode(body or b""))
    with contextlib.suppress(ElementTree.ParseError, RecursionError, ValueError, LookupError):
        # Only a DTD can declare entities that grow without end.
        if body and b"<!DOCTYPE" not in body:
            return _if_shallow(_from_xml(ElementTree.fromstring(body)))
    return None


def _from_xml(element: ElementTree.Element) -> Any:
    children = defaultdict(list)
    for child in element:
        children[child.tag.rpartition("}")[2]].append(_from_xml(child))
    if children.keys() & {"item", "member"}:
        return [*children["item"], *children["member"]]
    named = {tag: found[0] if len(found) == 1 else found for tag, found in children.items()}
    return named or (element.text or "").strip() or []


def _if_shallow(value: Any) -> Any:
    return None if is_deeper(value, MAX_DEPTH) else value


def read_recording(path: Path) -> tuple[Header, list[Exchange]]:
    try:
        first, *rest = read_text(path, MAX_BYTES).split("\n")
    except UnreadableText as error:
        raise InputError(str(error)) from None
    header = header_in(first, Header, FORMAT, path, "a recording of exchanges")
    exchanges = []
    for number, exchange in records_in(rest, Exchange, path):
        if is_deeper([exchange.json, exchange.reply], MAX_DEPTH + 1):
            raise InputError(f"{path}: line {number}: it is nested over {MAX_DEPTH} deep")
        exchanges.append(exchange)
    return header, exchanges
