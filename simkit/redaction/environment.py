"""The credentials in the real environment and in .env files."""

import contextlib
import functools
import io
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from simkit.redaction import shapes

ENV_FILE = re.compile(r"\.env(?:rc|[._-].*)?|.*\.env")
_MAX_FILE_BYTES = 2**20
_PATH = re.compile(r"(?:~|\.{0,2})/(?:[\w.-]+/)*(?:[a-z_.-]+|[\w-]*\.\w{1,5})/?")
# Code may take a variable out of the environment once it has read it, or change folder.
_variables = set(os.environ.items())
_folders: set[Path] = set()
_opened: set[str] = set()


def include(variables: Mapping[str, str]) -> None:
    """Count these as part of the real environment."""
    _variables.update(variables.items())


def include_command(line: str) -> None:
    """Count the credentials that a command is given, since it may print them alone."""
    _variables.add(("COMMAND", line))


@functools.cache
def watch() -> None:
    """From now on, count every .env file that this process opens. Call it before user code."""
    with contextlib.suppress(OSError):
        _folders.add(Path.cwd())
    sys.addaudithook(_note_opening)


def _note_opening(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(args[0], int):
        path = os.fsdecode(args[0])
        if ".env" in path and ENV_FILE.fullmatch(os.path.basename(path)):
            _opened.add(path)


def secret_variables() -> dict[tuple[str, str], frozenset[str]]:
    """The credentials in each name and value that has any. A name's current value comes last."""
    found: dict[tuple[str, str], frozenset[str]] = {}
    for pair in (*sorted(_variables), *_in_files(), *os.environ.items()):
        if secrets := found.pop(pair, None) or _secrets_in(*pair):
            found[pair] = secrets
    return found


def _in_files() -> Iterator[tuple[str, str]]:
    paths, folders = set(_opened), set(_folders)
    with contextlib.suppress(OSError):
        folders.add(Path.cwd())
    paths |= {os.path.join(folder, path) for folder in folders for path in paths}
    for folder in {above for start in folders for above in (start, *start.parents)}:
        with contextlib.suppress(OSError):
            paths.update(str(folder / it) for it in os.listdir(folder) if ENV_FILE.fullmatch(it))
    # The nearest plain .env is the likeliest to be in force.
    for path in sorted(paths, key=lambda it: (it.endswith("/.env"), len(it), it)):
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(path):  # Reading a pipe could wait for ever.
                with open(path, encoding="utf-8-sig", errors="replace") as file:
                    yield from _parsed(file.read(_MAX_FILE_BYTES))


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> list[tuple[str, str]]:
    # `dotenv_values` would log a warning for each line that it cannot read.
    from dotenv.parser import parse_stream

    return [(it.key, it.value) for it in parse_stream(io.StringIO(text)) if it.key and it.value]


@functools.lru_cache(maxsize=4096)
def _secrets_in(name: str, value: str) -> frozenset[str]:
    value = value.strip()
    is_secret, is_url = shapes.is_secret_name(name), "://" in value
    if value.startswith("sk1_") or name == "PYTEST_CURRENT_TEST":
        return frozenset()
    spans = [*shapes.in_urls(value, is_secret=is_secret), *shapes.in_headers(value)]
    parts = {value[start:end] for start, end in (*spans, *shapes.in_settings(value))}
    parts |= {unquote(part) for part in parts}
    if is_secret and is_url and not parts and "webhook" in shapes.words(name):
        parts = {value.partition("://")[2].partition("/")[2]}
    if is_secret and not is_url and not (_PATH.fullmatch(value) or os.path.exists(value)):
        # It may be a list, a pair, a scheme and a token, or several lines.
        parts |= {value, *filter(shapes.is_mixed, re.findall(r"[^\s,;:\"']{8,}", value))}
    return frozenset(filter(shapes.is_distinctive, parts))
