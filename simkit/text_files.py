"""Reads a text file that a person saved, in whichever encoding their editor chose."""

import codecs
from pathlib import Path


class UnreadableText(ValueError):
    """The message names the file and the cause."""


def read_text(path: Path, max_bytes: int) -> str:
    """The text with Unix line ends and no byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UnreadableText(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UnreadableText(f"{path} is larger than the limit of {max_bytes:,} bytes")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if is_utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UnreadableText(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
