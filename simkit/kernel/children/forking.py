"""What a fork copies. All processes share one interpreter, so the copy is made object by object.

Containers, closures and instances of Python classes are copied, and so are the globals of the
user's modules. Classes, installed modules and whatever keeps its state in C stay shared.
"""

from __future__ import annotations

import asyncio
import collections
import copyreg
import enum
import functools
import logging
import socket
import sys
import threading
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

from simkit.kernel import sources
from simkit.kernel.locks import SimLock
from simkit.kernel.modules import modules_of
from simkit.kernel.net.descriptors import is_simulated, table_of
from simkit.kernel.objects import SimProcess
from simkit.kernel.patching import foreign_modules
from simkit.sandbox.status import copying_state

_PLAIN = frozenset({type(None), bool, int, float, str, bytes, type, ModuleType})
_SHARED = (
    *(type, enum.Enum, threading.Thread, asyncio.AbstractEventLoop),
    *(logging.Filterer, logging.Manager),
)
_CONTAINERS = (dict, list, set, bytearray, collections.deque)
_IN_C_TOO = (object, collections.OrderedDict, collections.defaultdict, *_CONTAINERS)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Copier:
    def __init__(self) -> None:
        # By id. The original is kept too, so that its id is not used again.
        self.copies: dict[int, tuple[Any, Any]] = {}
        # Filled in later, so that a long chain of objects needs no deep recursion.
        self._unfilled: collections.deque[tuple[Any, Any]] = collections.deque()
        self._hashed: list[tuple[Any, list[Any]]] = []
        self._kinds: dict[int, tuple[Any, set[int]]] = {}

    @copying_state()
    def copy_of(self, value: Any) -> Any:
        copy = self._begin(value)
        while self._unfilled:
            self._fill(*self._unfilled.popleft())
        # A key can be hashed only once it has its attributes.
        while self._hashed:
            container, items = self._hashed.pop()
            if isinstance(container, set):
                set.update(container, items)
            else:
                for key, item in items:
                    _dict_class(container).__setitem__(container, key, item)
        return copy

    def _begin(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) not in self.copies:
            self.copies[id(value)] = (value, self._new(value))
        return self.copies[id(value)][1]

    def _new(self, value: Any) -> Any:
        kind = type(value)
        copy: Any
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            items = list(map(self._begin, value))
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else tuple.__new__(kind, items)
        if kind is MethodType:
            return MethodType(value.__func__, self._begin(value.__self__))
        if kind is BuiltinMethodType:
            owner = self._begin(value.__self__)
            return value if owner is value.__self__ else getattr(owner, value.__name__)
        if kind is functools.partial:
            named = {name: self._begin(it) for name, it in value.keywords.items()}
            return kind(*self._begin((value.func, *value.args)), **named)
        if kind is FunctionType:
            return self._function(value)
        if issubclass(kind, SimLock):
            return kind()
        if issubclass(kind, socket.socket) and is_simulated(value.fileno()):
            copy = socket.socket(fileno=value.fileno())
            copy.settimeout(value.gettimeout())
            return copy
        if kind is CellType:
            copy = CellType()
        elif base := self._base_for(value):
            copy = base.__new__(kind)
        else:
            return value
        self._unfilled.append((value, copy))
        return copy

    def _base_for(self, value: Any) -> Any:
        kind = type(value)
        if id(kind) not in self._kinds:
            base = _base_to_copy(kind)
            self._kinds[id(kind)] = base, _singletons_of(kind) if base else set()
        base, singletons = self._kinds[id(kind)]
        return None if id(value) in singletons else base

    def _function(self, function: FunctionType) -> FunctionType:
        """One with a name at the top of a module stays itself, as pickle requires."""
        is_ours = str(function.__module__).startswith("simkit.")
        if is_ours or "<locals>" not in function.__qualname__:
            return function
        cells = tuple(map(self._begin, function.__closure__ or ()))
        defaults = self._begin(function.__defaults__)
        copy = FunctionType(function.__code__, function.__globals__, None, defaults, cells)
        copy.__kwdefaults__ = self._begin(function.__kwdefaults__)
        for name in (*functools.WRAPPER_ASSIGNMENTS[:4], "__dict__"):
            setattr(copy, name, getattr(function, name))
        return copy

    def _fill(self, value: Any, copy: Any) -> None:
        kind = type(value)
        if kind is CellType:
            if value != CellType():
                copy.cell_contents = self._begin(value.cell_contents)
            return
        if isinstance(value, dict):
            pairs = _dict_class(value).items(value)
            self._hashed.append((copy, [tuple(map(self._begin, it)) for it in pairs]))
            if isinstance(value, collections.defaultdict):
                copy.default_factory = value.default_factory
        elif isinstance(value, set):
            self._hashed.append((copy, list(map(self._begin, value))))
        elif isinstance(value, collections.deque):
            collections.deque.__init__(copy, map(self._begin, value), value.maxlen)
        elif isinstance(value, list | bytearray):
            (list if isinstance(value, list) else bytearray).extend(copy, map(self._begin, value))
        if kind.__dictoffset__:
            old, new = (object.__getattribute__(it, "__dict__") for it in (value, copy))
            new.update({name: self._begin(item) for name, item in old.items()})
        for name in copyreg._slotnames(kind):  # type: ignore[attr-defined]
            try:
                item = object.__getattribute__(value, name)
            except AttributeError:
                continue
            object.__setattr__(copy, name, self._begin(item))


def _dict_class(mapping: object) -> Any:
    """Its methods do not run a subclass's code."""
    return collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict


def _base_to_copy(kind: type) -> Any:
    """The built-in class that makes its instances, or None if they stay shared."""
    if kind is object or issubclass(kind, _SHARED) or str(kind.__module__).startswith("simkit."):
        return None
    built_in = [
        it
        for it in kind.__mro__
        if (it.__flags__ & _IMMUTABLE_TYPE or not it.__flags__ & _HEAP_TYPE)
        and it.__name__ != "Generic"
    ]
    if any(it not in _IN_C_TOO for it in built_in):
        return None
    # A class that an extension made keeps its state out of sight, in a larger instance.
    has_c_constructor = any(
        type(vars(it).get("__new__")) is BuiltinMethodType
        for it in kind.__mro__
        if it not in _IN_C_TOO
    )
    return None if has_c_constructor else built_in[0]


def _singletons_of(kind: type) -> set[int]:
    """By id. A library compares these with its own globals, which are not copied."""
    home = getattr(sys.modules.get(str(kind.__module__)), "__dict__", {})
    if kind in _IN_C_TOO or _is_users(home):
        return set()
    return {id(it) for it in home.values() if type(it) is kind}


def _is_users(namespace: dict[str, Any]) -> bool:
    return sources.is_local(namespace.get("__file__") or "<frozen>")


class Fork:
    """A copy of a process's memory. It takes the place of `PrivateModules` in the child."""

    def __init__(self, parent: SimProcess, *values: object) -> None:
        self._parent = parent
        found = [it for name, it in foreign_modules() if name != "__main__" and _is_users(it)]
        found += [vars(sys.modules["__main__"])] if has_own_main(parent) else []
        self._namespaces = list({id(it): it for it in found}.values())
        named = [
            {name: value for name, value in namespace.items() if name[:2] != "__"}
            for namespace in self._namespaces
        ]
        self.copier = Copier()
        self.values, copies = self.copier.copy_of((values, named))
        self._globals = [old | new for old, new in zip(self._namespaces, copies, strict=True)]

    def attach(self, process: SimProcess) -> None:
        parent = self._parent
        modules_of.set(process, modules_of(parent))
        process.packages, process.argv = parent.packages, list(sys.argv)
        process.is_forked = True
        process.on_enter += [*parent.on_enter, self._swap]
        process.on_leave += [self._swap, *parent.on_leave]
        table = table_of(parent.kernel)
        for fd in table.held_by(parent):
            table.share(fd, process)

    def _swap(self) -> None:
        for index, namespace in enumerate(self._namespaces):
            own, self._globals[index] = self._globals[index], dict(namespace)
            for name in namespace.keys() - own.keys():
                del namespace[name]
            namespace.update(own)


def has_own_main(process: SimProcess) -> bool:
    """Whether `__main__` is the process's script, and not the test runner."""
    return modules_of(process).has_own("__main__")
