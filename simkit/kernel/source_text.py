"""Keeps the text of programs on a run's disk, since findings are told after it has been wiped."""

import ast
import functools
import importlib.util
import io
import linecache
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Reader = TypeVar("_Reader", bound=Callable[..., Any])
_latest: dict[str, bytes] = {}


def keep(file: str, source: bytes) -> None:
    """Afterwards `linecache` has it."""
    if _latest.get(file) != source or file not in linecache.cache:
        _latest[file] = source
        lines = io.StringIO(importlib.util.decode_source(source)).readlines()
        linecache.cache[file] = (len(source), None, lines, file)


def cache(read: _Reader) -> _Reader:
    """As `functools.cache`, for a function of a file to which a later run may give other text."""
    cached = functools.cache(lambda source, *arguments: read(*arguments))

    @functools.wraps(read)
    def read_once(file: str, *arguments: object) -> Any:
        return cached(_latest.get(file), file, *arguments)

    return cast(_Reader, read_once)


@cache
def tree(file: str) -> ast.Module:
    """Empty if the file cannot be parsed."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
