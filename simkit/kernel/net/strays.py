"""Attempts to reach what nothing in the run serves. A verdict that rests on one is about nothing.

Few can be judged at once: a server may be about to listen, and a client about to speak HTTP,
which gets a fuller report. So each is noted, and reported if it is still unexplained later.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from simkit.kernel import sources
from simkit.kernel.history import broken
from simkit.kernel.objects import Kernel, SimThread
from simkit.sandbox.policy import Attempt


@dataclass
class Stray:
    thread: SimThread
    what: str  # It completes the words "tried to".
    place: str
    instead: Callable[[], object] | None  # A better report than that of an escape.


class Strays:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._open: dict[object, Stray] = {}
        self._explained: set[object] = set()
        kernel.before_end.append(self._judge)

    def note(
        self, key: object, thread: SimThread, what: str, instead: Callable[[], object] | None = None
    ) -> None:
        if key not in self._explained and key not in self._open:
            self._open[key] = Stray(thread, what, sources.called_at(), instead)

    def explain(self, key: object) -> None:
        self._explained.add(key)
        self._open.pop(key, None)

    def report(self, key: object) -> None:
        """End the run now, unless it has been explained."""
        if (stray := self._open.get(key)) and not self._kernel.ending:
            self._open.clear()
            self._blame(stray)
            self._kernel.end()

    def _blame(self, stray: Stray) -> None:
        if stray.instead is not None:
            stray.instead()
        else:
            message = Attempt("connect", stray.what, stray.place).message(stray.thread.name)
            self._kernel.violation = broken("escape", message)

    def _judge(self) -> None:
        kernel = self._kernel
        if not self._open or kernel.crash is not None:
            return
        # Whoever was to listen may have been stopped first.
        ends = (it.text for it in kernel.history if it.kind == "process")
        if kernel.has_met_fault() or any(not it.startswith("exits") for it in ends):
            return
        for stray in self._open.values():
            if kernel.violation is None or self._was_alone(stray.thread):
                self._blame(stray)
                return

    def _was_alone(self, thread: SimThread) -> bool:
        """If not, the failure may be a true race with a server that had yet to listen."""
        spawned = (it for it in self._kernel.sim_processes if it.handle is not None)
        handle = thread.process.handle
        return len(thread.process.sim_threads) == 1 and all(it.handle is handle for it in spawned)
