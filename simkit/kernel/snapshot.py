"""Walks from some objects to all the mutable state that they hold, and saves it."""

from __future__ import annotations

import _random
import _thread
import array
import contextlib
import contextvars
import functools
import gc
import io
import itertools
import queue
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from simkit.kernel.patching import address_of
from simkit.kernel.saved import (
    ChangeDetector,
    Saved,
    SavedCache,
    SavedDict,
    SavedItems,
    SavedIterator,
    SavedNames,
    SavedSlot,
    is_managed,
    saved_buffer,
)
from simkit.sandbox.status import copying_state

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, types.CodeType})
# The modules of what runs a search, and of handles on the world outside it.
_MACHINERY = re.compile(
    r"(logging|_?pytest|pluggy|hypothesis|freezegun|coverage|typing|importlib|_frozen_importlib\w*"
    r"|os|socket|ssl|selectors|asyncio\.\w*events|pathlib"
    r"|simkit(?!\.(kernel\.queues|core|ports|adapters|invariants|fakes|suites|wire\.vendor|_data)\b))(\.|$)"
)
_OF_THE_IMPORT_SYSTEM = ("__builtins__", "__spec__", "__loader__", "__path__", "__annotations__")
# These never change, but what they hold may.
_WRAPPERS = (
    *(tuple, frozenset, staticmethod, classmethod, property, functools.partial, map, filter),
    *(types.MethodType, types.MethodWrapperType, types.BuiltinMethodType, types.MappingProxyType),
    contextvars.ContextVar,
)
_ITERATORS = (itertools.cycle, *(type(iter(each)) for each in ([0], (0,), range(0))))
_SimpleQueue = queue.SimpleQueue
_CELL_CONTENTS = vars(types.CellType)["cell_contents"]
Finder = Callable[[Any], Iterable[Any]]


class Snapshot:
    """It goes into the modules that it `owns`, and stops at other modules' globals."""

    _saved_names = SavedNames

    def __init__(self) -> None:
        self.seen: dict[int, object] = {}
        self._libraries_globals: set[int] = set()
        self._finders: dict[int, tuple[type, list[Finder]]] = {}
        self._new: list[Saved] = []
        self._detector = ChangeDetector(())
        # Those that the detector cannot take, and those that have changed before.
        self._checked_singly: list[Saved] = []

    def owns(self, names: dict[str, Any]) -> bool:
        """Asked of a module's globals."""
        raise NotImplementedError

    def changed(self) -> list[Saved]:
        changed = [saved for saved in self._checked_singly if saved.has_changed()]
        if self._detector.has_changed():
            members = {saved: saved.has_changed() for saved in self._detector.members}
            self._checked_singly += filter(members.get, members)
            changed += filter(members.get, members)
            self._detector = ChangeDetector(itertools.filterfalse(members.get, members))
        return changed

    @copying_state()
    def save(self, roots: Iterable[Any]) -> None:
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            kind = type(value)
            if address_of(value) in self.seen:
                continue
            if address_of(kind) not in self._finders:
                self._finders[address_of(kind)] = kind, list(self._finders_for(kind))
            finders = self._finders[address_of(kind)][1]
            if not finders or self._is_foreign(value):
                continue
            self.seen[address_of(value)] = value
            for find in finders:
                waiting += find(value)
        if self._new:
            self._detector = ChangeDetector([*self._detector.members, *self._new])
            self._checked_singly += self._detector.left_out
            self._new = []

    def _is_foreign(self, value: object) -> bool:
        return address_of(value) in self._libraries_globals and not self._is_defined_here(value)

    def _is_defined_here(self, value: Any) -> bool:
        if type(value) is types.FunctionType:
            return self.owns(value.__globals__)
        return self.owns(globals_of(value if issubclass(type(value), type) else type(value)))

    def _finders_for(self, kind: type) -> Iterator[Finder]:
        """Each saves a part of an object's state, and gives the objects that the part holds."""
        bases = kind.__mro__
        if address_of(kind) in map(address_of, ATOMS):
            return
        if issubclass(kind, types.ModuleType):
            yield lambda module: self._in_globals(object.__getattribute__(module, "__dict__"))
            return
        if issubclass(kind, type):
            yield self._in_class
            return
        if any(_MACHINERY.match(_module_of(base)) for base in bases if _has_state(base)):
            return
        if kind is types.FunctionType:
            yield self._in_function
            return
        if self.owns(globals_of(kind)):
            yield lambda value: [kind]
        yield from self._finders_for_contents(kind)
        for base in bases:
            if "__slots__" in vars(base):
                for slot in vars(base).values():
                    if type(slot) is types.MemberDescriptorType and slot.__objclass__ is base:
                        yield functools.partial(self._in_slot, slot)
        if issubclass(kind, _thread._local):
            yield lambda value: [_thread._local.__getattribute__(value, "__dict__")]
        elif getter := next(filter(None, map(_plain_dict_getter, bases)), None):
            yield lambda value: [getter(value)]

    def _finders_for_contents(self, kind: type) -> Iterator[Finder]:
        if issubclass(kind, dict):
            yield lambda value: self._keep(SavedDict(value)).items
        elif base := next((b for b in (list, set, deque) if issubclass(kind, b)), None):
            yield lambda value: self._keep(SavedItems(value, base)).items
        elif issubclass(kind, _WRAPPERS):
            yield gc.get_referents
            if kind is contextvars.ContextVar:
                yield lambda variable: [variable.get(None)]
        elif kind is functools._lru_cache_wrapper:
            yield self._in_cache
        elif kind is itertools.count or any(kind is each for each in _ITERATORS):
            yield functools.partial(self._in_whole, SavedIterator)
        elif save := _saver_for(kind):
            yield functools.partial(self._in_opaque, save)

    def _keep(self, saved: Any) -> Any:
        self._new.append(saved)
        return saved

    def _in_opaque(self, save: Callable[[Any], Saved], value: object) -> Iterable[Any]:
        # It may be closed, or read-only.
        with contextlib.suppress(ValueError, TypeError):
            self._keep(save(value))
        return ()

    def _in_whole(self, save: Callable[[Any], Saved], value: object) -> Iterable[Any]:
        try:
            return list(self._keep(save(value)).holdings())
        except (TypeError, ValueError):
            return self._cannot_save(value)

    def _cannot_save(self, value: object) -> Iterable[Any]:
        return ()

    def _in_slot(self, slot: object, owner: object) -> Iterable[Any]:
        return [self._keep(SavedSlot(owner, slot)).value]

    def _in_globals(self, names: dict[str, Any]) -> Iterable[Any]:
        if address_of(names) in self.seen or not self.owns(names):
            return ()
        self.seen[address_of(names)] = names
        self._keep(self._saved_names(names))
        return [value for name, value in names.items() if name not in _OF_THE_IMPORT_SYSTEM]

    def _in_class(self, kind: type) -> Iterator[Any]:
        if not self.owns(home := globals_of(kind)):
            return
        attributes = vars(kind)
        self._keep(self._saved_names(attributes, kind))
        yield from (type(kind), *kind.__bases__, *self._in_globals(home))
        for name, value in attributes.items():
            is_code = type(value) in (types.FunctionType, staticmethod, classmethod, property)
            # The rest is what dataclasses, pydantic and their like know about the class.
            if is_code or self._is_defined_here(value) or not _is_bookkeeping(name, value):
                yield value

    def _in_function(self, function: types.FunctionType) -> Iterator[Any]:
        if is_machinery(function.__globals__.get("__name__")):
            yield vars(function).get("__wrapped__")
            return
        yield from self._in_globals(function.__globals__)
        yield from (vars(function), function.__defaults__, function.__kwdefaults__)
        for cell in function.__closure__ or ():
            if address_of(cell) not in self.seen:
                self.seen[address_of(cell)] = cell
                yield from self._in_slot(_CELL_CONTENTS, cell)

    def _in_cache(self, cached: Any) -> Iterable[Any]:
        if cached.cache_info().maxsize is None:
            return gc.get_referents(cached)
        return self._in_whole(SavedCache, cached)


def _saver_for(kind: type) -> Callable[[Any], Saved] | None:
    """For the types that keep their state in C."""
    if issubclass(kind, _random.Random):
        get, put = _random.Random.getstate, _random.Random.setstate
        return lambda value: Saved(functools.partial(get, value), functools.partial(put, value))
    if kind is io.StringIO or kind is io.BytesIO:
        return lambda file: Saved(lambda: (file.getvalue(), file.tell()), _refill(file))
    if kind is _SimpleQueue:
        return lambda waiting: Saved(waiting.qsize, functools.partial(_drain, waiting))
    if kind is bytearray or kind is array.array:
        return saved_buffer
    if kind is vars(sys.modules.get("numpy", sys)).get("ndarray"):
        return _saved_array
    return None


def _saved_array(values: Any) -> Saved:
    flags = values.flags
    if values.dtype.hasobject or not (flags.owndata and flags.writeable and flags.c_contiguous):
        raise TypeError("its bytes are not its own to change")
    return saved_buffer(values)


def _refill(file: Any) -> Callable[[Any], object]:
    return lambda saved: (file.seek(0), file.truncate(), file.write(saved[0]), file.seek(saved[1]))


def _drain(waiting: Any, size: int) -> None:
    while waiting.qsize() > size:
        waiting.get_nowait()


def is_machinery(module: object) -> bool:
    return bool(_MACHINERY.match(str(module)))


def _module_of(kind: type) -> str:
    return str(name if type(name := vars(kind).get("__module__")) is str else "builtins")


def globals_of(kind: type) -> dict[str, Any]:
    module = sys.modules.get(_module_of(kind))
    is_module = issubclass(type(module), types.ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _has_state(base: type) -> bool:
    """`Generic` and `Protocol` do not make an object part of the module that they come from."""
    return vars(base).get("__slots__") != () and base.__name__ not in ("Generic", "Protocol")


def _is_bookkeeping(name: str, value: object) -> bool:
    return (name.startswith("__") and name.endswith("__")) or is_managed(value)


def _plain_dict_getter(base: type) -> Callable[[Any], Any] | None:
    """A lazy proxy answers for `__dict__` by waking what it stands for."""
    descriptor: Any = vars(base).get("__dict__")
    if type(descriptor) not in (types.GetSetDescriptorType, types.MemberDescriptorType):
        return None
    is_pythons = descriptor.__doc__ or base.__module__.partition(".")[0] in sys.stdlib_module_names
    return descriptor.__get__ if is_pythons else None
