"""Reads a file that a run adds to: a header with its format, and then one record a line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from simkit.errors import InputError

T = TypeVar("T")
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Versioned(msgspec.Struct, frozen=True):
    format: int


def header_in(line: bytes | str, shape: type[T], known_format: int, path: Path, what: str) -> T:
    try:
        if (version := msgspec.json.decode(line, type=Versioned).format) != known_format:
            raise InputError(f"{path} has format {version}; this simkit reads {known_format}")
        return msgspec.json.decode(line, type=shape)
    except _UNREADABLE as error:
        raise InputError(f"{path} is not {what}: line 1: {error}") from None


def records_in(lines: Sequence[bytes | str], shape: type[T], path: Path) -> Iterator[tuple[int, T]]:
    """Of the lines below the header, each with its number in the file."""
    for number, line in enumerate(lines, start=2):
        try:
            yield number, msgspec.json.decode(line, type=shape)
        except _UNREADABLE as error:
            # A kill can cut the last line short, and that one was never acted on.
            if line.strip() and number <= len(lines):
                raise InputError(f"{path}: line {number}: {error}") from None
