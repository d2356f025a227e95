"""Gives each process that uses `multiprocessing` its own set of that library's globals."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from simkit.kernel import exits
from simkit.kernel.objects import Attached, SimProcess, SimThread


class Ordered(dict[Any, None]):
    """A set that does not go by addresses."""

    def add(self, item: Any) -> None:
        self[item] = None

    def discard(self, item: Any) -> None:
        self.pop(item, None)


class _Globals:
    def __init__(self) -> None:
        self.variables: list[tuple[object, str, Callable[[], Any]]] = []
        self.finalizers: dict[Any, Any] = {}  # The library never looks this one up again.
        self.real: dict[str, Any] = {}
        self.active = self.real

    def activate(self, values: dict[str, Any]) -> None:
        for owner, name, make in self.variables:
            self.active[name] = getattr(owner, name)
            setattr(owner, name, values[name] if name in values else make())
        self.active["finalizers"] = dict(self.finalizers)
        self.finalizers.clear()
        self.finalizers.update(values.get("finalizers", ()))
        self.active = values

    def add(self, owner: object, **makers: Callable[[], Any]) -> None:
        active = self.active
        self.activate(self.real)
        self.variables += [(owner, name, make) for name, make in makers.items()]
        self.activate(active)

    def forget(self, values: dict[str, Any]) -> None:
        """So that no finalizer runs for a dead process."""
        if self.active is values:
            self.activate(self.real)
        values.clear()


library_globals = _Globals()


@Attached
def own_globals(process: SimProcess) -> dict[str, Any]:
    """First called on one of the process's own threads."""
    values: dict[str, Any] = {}
    process.on_enter.append(lambda: library_globals.activate(values))
    process.on_leave.insert(0, lambda: library_globals.activate(library_globals.real))
    process.on_death.append(lambda: library_globals.forget(values))
    functions = exits.exit_functions_of(process)
    functions.before_threads.insert(0, functools.partial(_stop_executors))
    functions.after_threads.insert(0, functools.partial(join_children))
    library_globals.activate(values)
    return values


def join_children() -> None:
    if util := sys.modules.get("multiprocessing.util"):
        util._exit_function()


def _stop_executors() -> None:
    if executors := sys.modules.get("concurrent.futures.process"):
        executors._python_exit()


def with_own_globals(thread: SimThread, real: Any, *args: Any, **kwargs: Any) -> Any:
    own_globals(thread.process)
    return real(*args, **kwargs)
