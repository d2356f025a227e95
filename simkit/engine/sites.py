"""Tells apart bugs that share an id, by the code in which a run broke and met its faults."""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType

from simkit.engine import loading
from simkit.engine.job import Job
from simkit.engine.statements import Statement, file_name, statement_at
from simkit.files.shipped import SUITE_SCENARIOS
from simkit.kernel import sources
from simkit.kernel.history import (
    ENDS_SEARCH,
    KERNEL_RULES,
    Event,
    Violation,
    error_behind,
    short_hash,
)
from simkit.kernel.objects import Kernel

# Files and lines, innermost first.
Stack = Sequence[tuple[str, int]]

_KIT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLACE = re.compile(r"\(([^()\n]+\.py):(\d+)\)")
_RESOURCE_ID = re.compile(r"\b[a-z][\w-]*\d[\w-]*")
# These are noticed at whichever line the code has reached by then.
_AT_ANY_LINE = ("hang", "livelock")
_MAX_CAUSES = 10


@dataclass(frozen=True)
class BugSite:
    """The fingerprint has no line number, value or absolute path, so it is the same in any run."""

    fingerprint: str = ""
    function: str = ""  # The one to show to people.
    place: str = ""  # The file and line of `breach`.
    breach: str = ""  # The statement that failed or made the offending call, if there is one.
    skips_checks: bool = False  # An error kept the scenario from reaching its last line.
    owners: tuple[str, ...] = ()  # The subject, and the scenario or its file.


class _Where(str):
    """The `where` of an event while its run lasts."""

    stack: Stack
    serials: Sequence[int]  # Of those frames, if the run is traced.


def locate_calls(kernel: Kernel) -> None:
    """Have each call and fault remember the user's stack. Only failing searches pay for it."""
    usual = kernel.where

    def where() -> str:
        text = _Where(usual())
        frames = list(filter(sources.is_users, sources.callers(sys._getframe(1))))
        text.serials = [getattr(frame.f_trace, "serial", 0) for frame in frames]
        text.stack = [(_file_of(frame), frame.f_lineno) for frame in frames]
        return text

    kernel.where = where


def site_of(
    job: Job, violation: Violation | None, history: Sequence[Event], packages: Collection[str]
) -> BugSite:
    """`packages` are the installed ones that are under test."""
    assert violation is not None
    rule, error = violation.invariant, error_behind(violation, history)
    raised = list(_errors(error)) if isinstance(error, BaseException) else []
    thrown = [_traceback(it, packages) for it in raised]
    broke = [] if violation.__cause__ else _named_in(violation)
    if rule not in KERNEL_RULES and not raised and (call := _offending_call(violation, history)):
        broke.insert(0, _stack(call))
    # A run that ends the search is not made again to see where its faults fired.
    faults = [_stack(it) for it in history if it.kind == "fault" and rule not in ENDS_SEARCH]
    # The line that calls a helper such as `expect(...)` says as much as the helper's own.
    depth = 0 if rule in _AT_ANY_LINE else 2 if rule == "assertion" else 1
    paths = [path for path in map(_path, (*thrown, *broke)) if path]
    fault_paths = [path for path in map(_path, faults) if path]
    owners = tuple(_owners(job, is_placed=bool(paths or fault_paths)))
    parts = [
        *owners,
        *sorted({type(it).__qualname__ for it in raised}),
        *sorted({_spelled(path, depth) for path in paths}),
        *sorted({f"fault in {_spelled(path, 1)}" for path in fault_paths}),
    ]
    breach = paths[0][: max(depth, 1)] if paths else []
    is_at_end = bool(paths) and all(it.is_last for it in paths[0]) and _is_body(job, paths[0][-1])
    return BugSite(
        short_hash("\n".join(parts))[:10],
        next((path[0].function for path in (*paths, *fault_paths)), job.subject_name or job.name),
        " from ".join(statement.place for statement in breach),
        _spelled(breach, depth),
        violation.__cause__ is not None and not is_at_end,
        owners,
    )


def _owners(job: Job, *, is_placed: bool) -> Iterator[str]:
    """A bug in known code is the same for each scenario of a file, and for each stock suite."""
    if job.subject is not None:
        file, _, name = loading.reference_to(job.subject).rpartition(":")
        yield f"{file_name(file)}:{name}"
    file, colon, name = job.name.partition(":")
    if colon:
        yield file_name(file)
        yield name.partition("[")[2] if is_placed else name


def _is_body(job: Job, statement: Statement) -> bool:
    return statement.function.endswith(getattr(job.function, "__name__", "?"))


def _errors(error: BaseException, depth: int = 0) -> Iterator[BaseException]:
    """It, and those that it only wraps."""
    if isinstance(error, BaseExceptionGroup):
        # The later ones are often the first one's consequences.
        yield from _errors(error.exceptions[0], depth)
    elif error.__cause__ is not None and depth < _MAX_CAUSES:
        yield error
        yield from _errors(error.__cause__, depth + 1)
    else:
        yield error


def _traceback(error: BaseException, packages: Collection[str]) -> Stack:
    return [
        (_file_of(frame), line)
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__)))
        if sources.is_users(frame)
        or str(frame.f_globals.get("__name__")).partition(".")[0] in packages
    ]


def _named_in(violation: Violation) -> list[Stack]:
    """The places in its first line, or else those of everyone who waits."""
    first, _, rest = violation.message.partition("\n")
    places = _PLACE.findall(first)
    if not places and violation.invariant in KERNEL_RULES:
        places = sorted(_PLACE.findall(rest))
    return [[(file, int(line))] for file, line in places]


def _offending_call(violation: Violation, history: Sequence[Event]) -> Event | None:
    """The one that broke the rule on the spot, or else the one that made what the rule names."""
    if history and history[-1].kind in ("effect", "disk"):
        return history[-1]
    named = set(_RESOURCE_ID.findall(violation.message)) - {event.actor for event in history}
    writes = (event for event in history if event.kind == "effect" and event.data.writes)
    return next((it for it in writes if named.intersection(_RESOURCE_ID.findall(it.text))), None)


def _stack(event: Event) -> Stack:
    return getattr(event.where, "stack", ())


def _file_of(frame: FrameType) -> str:
    """pytest's cached code keeps the path that it had before a checkout was moved."""
    compiled, loaded = frame.f_code.co_filename, str(frame.f_globals.get("__file__"))
    is_moved = loaded != compiled and os.path.basename(loaded) == os.path.basename(compiled)
    return loaded if is_moved else compiled


@functools.cache
def is_kits(filename: str) -> bool:
    return filename.startswith(_KIT) or os.path.dirname(filename) == str(SUITE_SCENARIOS)


def _path(stack: Stack) -> list[Statement]:
    """Without simkit's core and suites, which change with an upgrade, unless that is all."""
    own = [frame for frame in stack if not is_kits(frame[0])] or stack[:1]
    return list(dict.fromkeys(statement_at(*frame) for frame in own))


def _spelled(path: Sequence[Statement], depth: int) -> str:
    """Every function on the way, and the innermost `depth` statements."""
    functions = dict.fromkeys(statement.function for statement in path)
    return " < ".join([*(statement.text for statement in path[:depth]), *functions])
