"""Reads and writes text files."""

import codecs
import os
import re
import shutil
from pathlib import Path
from typing import Any

# Nearly any bytes decode as Windows-1252, but Western text has its accents inside words, one or two
# at a time. GBK and its like give longer runs or lone pairs, and damaged UTF-8 the last pattern.
_HIGH = r"[^\x00-\x7f\xa0\xab\xbb\u2013\u2014\u2018\u2019\u201c-\u201e\u2026]"
_MOJIBAKE = re.compile(
    rf"{_HIGH}{{3}}|(?<![A-Za-z]){_HIGH}{{2}}(?![A-Za-z])|[\xc2\xc3][\xa0-\xbf]|\ufffd"
)


class UnreadableText(ValueError):
    """The message names the file and the cause."""


def read_text(path: Path, max_bytes: int) -> str:
    """The text with Unix line ends and no byte-order mark."""
    return decoded(read_bytes(path, max_bytes), path)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UnreadableText(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UnreadableText(f"{path} is larger than the limit of {max_bytes:,} bytes")
    return data


def decoded(data: bytes, path: Path) -> str:
    try:
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text, garbled = data.decode("utf-16" if is_utf16 else "utf-8-sig"), None
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
        garbled = _MOJIBAKE.search(text)
    if garbled or "\0" in text:
        line = text.count("\n", 0, garbled.start() if garbled else text.index("\0")) + 1
        raise UnreadableText(
            f"{path}, line {line}: it is not text in UTF-8, UTF-16 or Windows-1252; "
            "save it as UTF-8"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_whole(path: Path, data: bytes) -> None:
    """If the write fails, as on a full disk, the old content stays. So do a link and the mode."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A device or a pipe must not be replaced by a file.
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.touch(0o600 if target.exists() else 0o666)  # The old file may be private.
        draft.write_bytes(data)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def encodable(value: Any) -> Any:
    """JSON data with each lone surrogate spelled out, since UTF-8 cannot hold one."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    return [*map(encodable, value)] if isinstance(value, list | tuple) else value


def strip_paste_artifacts(text: str) -> str:
    """Without what pasting adds: a terminal's colours, and a code fence around everything."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    if text.count("```") == 2 and text.lstrip().startswith("```") and text.rstrip().endswith("```"):
        return re.sub("```.*", "", text)
    return text
