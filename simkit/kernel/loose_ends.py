"""Work that a process dropped: coroutines that never ran, and errors that nobody looked at."""

from __future__ import annotations

import asyncio
import weakref
from dataclasses import dataclass, field
from types import CodeType, CoroutineType
from typing import Any


@dataclass
class LooseEnds:
    scenario_file: str = ""  # Of the scenario's own process.
    # What was called and where, for each coroutine that was thrown away before it ran.
    unawaited: list[str] = field(default_factory=list)
    # A task that is cancelled before it starts drops the coroutines that it was given.
    has_cancelled_unstarted_task: bool = False
    failed_futures: list[asyncio.Future[Any]] = field(default_factory=list)
    # Whether each failed job of a thread pool has been looked at.
    failed_jobs: dict[Any, bool] = field(default_factory=dict)
    # Its error leads to a restart, though the run may end before the process has noticed.
    restarted_task: asyncio.Task[Any] | None = None
    # Coroutines that a thread pool's job returned or the scenario left, and the code of each.
    kept: list[tuple[weakref.ref[Any], CodeType]] = field(default_factory=list)
    # Objects that do nothing until they are handed over, and where each was made.
    made: list[tuple[object, str]] = field(default_factory=list)
    # Calls that no port could take, with the error of each, which the caller may have swallowed.
    bad_calls: list[tuple[str, str]] = field(default_factory=list)

    def track_coroutine(self, value: object) -> None:
        """A closure or a cycle can keep a coroutine past the run, when a warning is too late."""
        if type(value) is CoroutineType:
            self.kept.append((weakref.ref(value), value.cr_code))
