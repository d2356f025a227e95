"""The program's own stack at each event, and the line in it that decided."""

import inspect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from simkit.engine import sites
from simkit.engine.causes.syntax import only_forwards
from simkit.engine.job import Job
from simkit.engine.statements import Statement, file_name, statement_at
from simkit.kernel import sources
from simkit.kernel.history import Event

CALLS = ("send", "request")
_ID_IN_PATH = re.compile(r"(?<=/)(?!v\d)[^/]*\d[^/]*")


@dataclass(frozen=True)
class Frame:
    filename: str
    line: int
    serial: int  # The same throughout one call of a function.

    @property
    def statement(self) -> Statement:
        return statement_at(self.filename, self.line)

    @property
    def name(self) -> str:
        """The same in every run."""
        return f"{self.statement.function} {self.statement.text}"

    @property
    def function(self) -> str:
        return self.statement.function.rpartition(":")[2]

    @property
    def place(self) -> str:
        return sources.place(self.filename, self.line)


Stack = Sequence[Frame]  # Innermost first.


def whole_stack(event: Event) -> Stack:
    where = event.where
    frames = zip(getattr(where, "stack", ()), getattr(where, "serials", ()), strict=True)
    return [Frame(filename, line, serial) for (filename, line), serial in frames]


def depth_of_decision(stack: Stack) -> int | None:
    """That of the innermost frame that is no shared helper. None if all are."""
    chosen = (at for at, it in enumerate(stack) if not only_forwards(it.filename, it.line))
    return next(chosen, None)


def from_decision(stack: Stack) -> Stack:
    """The frame that decided, and its callers."""
    return stack[depth_of_decision(stack) or 0 :]


class Stacks:
    """Without the glue: the scenario, the subject, and the shims that stand beside them."""

    def __init__(self, job: Job | None, history: Sequence[Event]) -> None:
        self._history = history
        self._files: set[str] = set()
        self._glue: list[str] = []
        self._stacks: dict[int, Stack] = {}
        self._operations: dict[str, dict[str, set[str]]] | None = None
        subjects = job.subject.__mro__ if job and job.subject else ()
        members = [it for subject in subjects for it in vars(subject).values()]
        for member in (inspect.unwrap(job.function), *members) if job else ():
            if inspect.isfunction(member):
                self._files.add(name := file_name(member.__code__.co_filename))
                self._glue.append(f"{name}:{member.__qualname__.replace('.<locals>', '')}")

    def of(self, event: Event) -> Stack:
        if (key := id(event.where)) not in self._stacks:
            self._stacks[key] = self._without_glue(whole_stack(event))
        return self._stacks[key]

    def _without_glue(self, whole: Stack) -> Stack:
        stack = [it for it in whole if not sites.is_kits(it.filename)]
        # With no code of the user's between them, the core's controllers are the program.
        if all(it.statement.function in self._glue for it in stack):
            stack = [it for it in whole if sources.is_in_core(it.filename)] or stack or list(whole)
        beside = [file_name(it.filename) in self._files for it in stack]
        if not all(beside):
            stack = stack[beside.index(False) :]
        own = [it for it in stack if it.statement.function not in self._glue]
        return own if depth_of_decision(own) is not None else stack

    def deciding(self, event: Event) -> Frame | None:
        """For a reader. It also passes over a helper that only this run shows to be shared."""
        stack = self.of(event)
        if event.kind == "disk" or str(getattr(event.data, "operation", "")).startswith("disk."):
            return stack[0] if stack else None
        for frame in stack:
            if not (only_forwards(frame.filename, frame.line) or self._is_shared(frame)):
                return frame
        return stack[0] if stack else None

    def _is_shared(self, frame: Frame) -> bool:
        """Whether the line makes different calls for different callers."""
        if self._operations is None:
            self._operations = {}
            for event in (it for it in self._history if it.kind in CALLS):
                stack = self.of(event)
                for inner, outer in itertools.pairwise(stack):
                    callers = self._operations.setdefault(inner.name, {})
                    callers.setdefault(outer.name, set()).add(operation_of(event))
        made = list(self._operations.get(frame.name, {}).values())
        return any(one.isdisjoint(made[0]) for one in made[1:])


def operation_of(event: Event) -> str:
    """Such as "machines.create", "disk.write" or "GET /stats"."""
    if event.kind == "disk":
        return f"disk.{event.data[0]}"
    request = event.text.rpartition(": ")[0]
    return str(getattr(event.data, "operation", "")) or _ID_IN_PATH.sub("*", request)
