"""Finds the line of the user's repository on which to show a finding."""

import contextlib
import filecmp
import glob
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from simkit.engine import token
from simkit.errors import InputError
from simkit.report.causes import Seen
from simkit.sandbox.user_code import is_local

_PLACE_IN_TEXT = re.compile(r"\(([^()\n]+:\d+)\)")
_LAST_RESORTS = ("pyproject.toml", "README.md")


class Location(NamedTuple):
    path: str  # From the root of the repository.
    line: int


def repository_root() -> Path:
    """The current folder, if it is in no repository."""
    here = Path.cwd()
    return next((it for it in (here, *here.parents) if os.path.exists(it / ".git")), here)


def locate(seen: Seen, root: Path) -> Location:
    for place in _places(seen):
        name, _, rest = place.partition(":")
        if (file := _own_file(name)) and file.is_relative_to(root):
            line = int(rest) if rest.isdecimal() else 1
            return Location(file.relative_to(root).as_posix(), max(line, 1))
    return Location(Path.cwd().relative_to(root).as_posix(), 1)


def _places(seen: Seen) -> Iterator[str]:
    """The line that decided, and then ever looser stand-ins for one that is not the user's."""
    finding = seen.finding
    yield from finding.code
    yield from _PLACE_IN_TEXT.findall(finding.message)
    yield from (it.where for it in reversed(finding.events) if it.is_fault)
    yield from (it.where for it in reversed(finding.events))
    yield finding.site
    with contextlib.suppress(InputError):
        yield token.decode(finding.token, restores_secrets=False).subject or ""
    yield from seen.scenarios
    for line in finding.inputs:
        if line.startswith("simkit probe "):
            with contextlib.suppress(ValueError):
                words = shlex.split(line)
                yield from words[words.index("--") :]
    yield from _LAST_RESORTS


def _own_file(name: str) -> Path | None:
    """After `pip install .`, the project's code runs from a copy, and its source is the twin."""
    if os.path.isfile(name):
        return file if is_local(str(file := Path(name).resolve())) else None
    copies = [it for folder in sys.path if os.path.isfile(it := os.path.join(folder, name))]
    sources = sorted(glob.glob(f"*/{glob.escape(name)}")) if copies else []
    return next((_own_file(it) for it in sources if filecmp.cmp(it, copies[0], False)), None)
