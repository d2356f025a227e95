"""Holds runs that did without an import to what they would have done with it.

State that lies in C, or in a library, is not put back with a package's own. Where that shows,
the rest of the search imports the package each time.
"""

from __future__ import annotations

from collections.abc import Callable

from simkit.engine.executor import Case, RunResult
from simkit.kernel import images

Rerun = Callable[[Case], RunResult]


def _seen(run: RunResult) -> object:
    return run.digest, run.marks, run.violation and run.violation.invariant


class ReuseCheck:
    def __init__(self) -> None:
        self._first: tuple[Case, object] | None = None
        self._has_compared = False
        self._confirmed: set[str] = set()

    def confirmed(self, run: RunResult, rerun: Rerun) -> RunResult:
        """Call it straight after `run`. It gives that run, or the one to believe instead."""
        if not images.has_reused():
            self._first = self._first or (run.case, _seen(run))
            return run
        is_doubted = run.violation is not None and run.violation.invariant not in self._confirmed
        if self._first and not self._has_compared and not is_doubted:
            # This needs no import, so a search that passes pays little.
            self._has_compared = True
            case, seen = self._first
            is_doubted = _seen(rerun(case)) != seen
        if not is_doubted:
            return run
        images.switch(on=False)
        fresh = rerun(run.case)
        if _seen(fresh) != _seen(run):
            return fresh
        images.switch(on=True)
        if run.violation is not None:
            self._confirmed.add(run.violation.invariant)
        return run
