"""Replaces library functions with seams, and puts them back.

A seam behaves as the original on any thread that is not part of a run.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from simkit.kernel.context import local, real_world

# As `id`, which is audited, and so costs a call into simkit's hook.
address_of = object.__hash__
_KEEPS_REAL_CLOCKS = "freezegun.api"


def _loaded_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, module in list(sys.modules.items()):
        # isinstance and vars would wake a lazy module.
        if issubclass(type(module), ModuleType):
            yield name, object.__getattribute__(module, "__dict__")


def _is_foreign(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in sys.stdlib_module_names and package != "simkit"


def foreign_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and globals of each loaded module that is neither Python's nor simkit's."""
    return (it for it in _loaded_modules() if _is_foreign(it[0]))


def _set_on_builtin(kind: type, name: str, value: object) -> None:
    (attributes,) = gc.get_referents(vars(kind))
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._replacements: dict[int, object] = {}
        self._everywhere: dict[int, object] = {}
        # Built-in functions and their stand-ins, for code that captured one; see captures.py.
        self.captured: dict[object, object] = {}
        self._awaited: dict[str, Callable[[], object]] = {}

    def when_imported(self, module: str, install: Callable[[], object]) -> None:
        """Put off a library's seams until something imports it."""
        self._awaited[module] = install

    def catch_up(self) -> None:
        """Install the seams of the libraries that have been imported since the last call."""
        while loaded := next((name for name in self._awaited if name in sys.modules), None):
            with real_world():
                self._awaited.pop(loaded)()

    def set(self, owner: object, name: str, value: object) -> None:
        if name in vars(owner):
            self.on_undo(functools.partial(setattr, owner, name, vars(owner)[name]))
        else:
            self.on_undo(functools.partial(delattr, owner, name))
        setattr(owner, name, value)

    def set_on_builtin(self, kind: type, name: str, value: object) -> None:
        """Like `set`, for a class that is written in C and has that name already."""
        self.on_undo(functools.partial(_set_on_builtin, kind, name, vars(kind)[name]))
        _set_on_builtin(kind, name, value)

    def replace(self, owner: object, name: str, value: object) -> None:
        """Like `set`, and `follow_aliases` will do the same wherever the name was imported."""
        self._replacements.setdefault(address_of(getattr(owner, name)), value)
        self.captured.setdefault(getattr(owner, name), value)
        self.set(owner, name, value)

    def replace_everywhere(self, real: object, value: object) -> None:
        """`follow_aliases` will put in `value`, in Python's and simkit's own modules too."""
        self._everywhere[address_of(real)] = self._replacements[address_of(real)] = value

    def seam(
        self, owner: object, name: str, simulated: Callable[..., Any], *, when_dead: bool = False
    ) -> None:
        """In a run, calls go to `simulated(thread, original, ...)`."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def switch(*args: Any, **kwargs: Any) -> Any:
            thread = local.sim_thread
            if thread is None:
                return real(*args, **kwargs)
            if thread.process.dead and not when_dead:
                thread.unwind()
            if thread.watcher is not None:
                thread.watcher.on_seam(name, switch, args, kwargs)
            return simulated(thread, real, *args, **kwargs)

        if type(owner) is ModuleType:
            switch.__module__ = owner.__name__  # Where pickle looks for it: `os`, and not `posix`.
        self.replace(owner, name, switch)

    def follow_aliases(self) -> None:
        for module, namespace in _loaded_modules():
            replacements = self._replacements if _is_foreign(module) else self._everywhere
            if module == _KEEPS_REAL_CLOCKS or replacements.keys().isdisjoint(
                map(address_of, list(namespace.values()))
            ):
                continue
            for name, value in list(namespace.items()):
                if address_of(value) in replacements:
                    self.on_undo(functools.partial(namespace.__setitem__, name, value))
                    namespace[name] = replacements[address_of(value)]

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        """Every action is taken, even if an earlier one raises."""
        actions, self._undo = self._undo, []
        with contextlib.ExitStack() as stack:
            for action in actions:
                stack.callback(action)
