"""Reaches the real locks and clocks that the user's modules took hold of at import.

They sit in globals, on classes, in default arguments, and in the closures that dataclasses make.
"""

import _thread
import functools
import sched
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

from simkit.kernel import sources
from simkit.kernel.locks import SimLock, SimRLock
from simkit.kernel.patching import Patches, foreign_modules


class _Rewriter:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._locks: dict[int, SimLock] = {}

    def stand_in(self, value: Any) -> Any:
        if type(value) is _thread.LockType:
            return self._locks.setdefault(id(value), SimLock(real=value))
        if type(value) is _thread.RLock:
            return self._locks.setdefault(id(value), SimRLock())
        if type(value) in (BuiltinFunctionType, type):
            return self._patches.captured.get(value, value)
        return value

    def in_dict(self, namespace: dict[str, Any]) -> None:
        for name, value in list(namespace.items()):
            if (new := self.stand_in(value)) is not value:
                self._patches.on_undo(functools.partial(namespace.__setitem__, name, value))
                namespace[name] = new

    def in_attribute(self, owner: object, name: str, old: Any, new: Any) -> None:
        if new is not old:
            self._patches.on_undo(functools.partial(setattr, owner, name, old))
            setattr(owner, name, new)

    def in_function(self, function: FunctionType) -> None:
        old = function.__defaults__ or ()
        new = tuple(map(self.stand_in, old))
        if any(a is not b for a, b in zip(old, new, strict=True)):
            self.in_attribute(function, "__defaults__", old, new)
        self.in_dict(function.__kwdefaults__ or {})
        for cell, value in _filled_cells(function):
            self.in_attribute(cell, "cell_contents", value, self.stand_in(value))

    def in_class(self, kind: type) -> None:
        for name, value in list(vars(kind).items()):
            if type(value) is FunctionType:
                self.in_function(value)
            elif type(value) is functools.cached_property:
                self.in_dict(vars(value))
            elif (new := self.stand_in(value)) is not value:
                # A built-in function does not bind to an instance, and its stand-in would.
                new = staticmethod(new) if type(new) is FunctionType else new
                self.in_attribute(kind, name, value, new)


def _filled_cells(function: FunctionType) -> Iterator[tuple[Any, Any]]:
    for cell in function.__closure__ or ():
        try:
            yield cell, cell.cell_contents
        except ValueError:
            continue


def install(patches: Patches) -> None:
    rewriter = _Rewriter(patches)
    rewriter.in_class(sched.scheduler)
    if connection := sys.modules.get("multiprocessing.connection"):
        rewriter.in_class(connection.Connection)
    modules = {
        name: namespace
        for name, namespace in foreign_modules()
        if sources.is_local(namespace.get("__file__") or "<frozen>")
    }
    for namespace in modules.values():
        rewriter.in_dict(namespace)
        for value in list(namespace.values()):
            is_definition = issubclass(type(value), type | FunctionType)
            if getattr(value if is_definition else type(value), "__module__", None) not in modules:
                continue
            if type(value) is FunctionType:
                rewriter.in_function(value)
            elif is_definition:
                rewriter.in_class(value)
            else:
                rewriter.in_dict(getattr(value, "__dict__", {}))
