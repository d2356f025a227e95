"""The state that one import made, saved so that it can be given to a later process."""

from __future__ import annotations

import _thread
import contextlib
import gc
import io
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from operator import is_not
from typing import Any

from simkit.kernel.module_state import is_own
from simkit.kernel.patching import Patches, address_of
from simkit.kernel.saved import Saved, SavedNames
from simkit.kernel.snapshot import ATOMS, Finder, Snapshot, globals_of, is_machinery
from simkit.kernel.weak_tables import WeakNotes, notes_on

_MAX_SHAPE_OBJECTS = 20_000
# An object that has one of these changes as it is used, where no snapshot can see.
_SIGNS_OF_HIDDEN_STATE = ("__next__", "__anext__", "send", "hexdigest", "random_raw", "_b_base_")
_HANDLES = ("socket", "_socket", "mmap", "sqlite3", "numpy.random")
_OF_A_RUN = ("SimLoop", "SimThread", "SimProcess", "Kernel")
_NATIVE = 1 << 8  # The flag of a type that cannot be changed, as only those written in C are.


class _ExactNames(SavedNames):
    def _stays(self, name: str, value: object) -> bool:
        return self._owner is None and super()._stays(name, value)


class ImageState(Snapshot):
    _saved_names = _ExactNames

    def __init__(self, earlier: Sequence[ImageState], namespaces: Iterable[dict[str, Any]]) -> None:
        super().__init__()
        self.problem = ""
        self.holds_streams = False
        self.classes: list[type] = []
        self.thread_locals: list[tuple[Any, dict[str, Any]]] = []
        self._earlier = [it.seen for it in earlier]
        self._namespaces = {id(it): it for it in namespaces}
        self._namespaces |= earlier[-1]._namespaces if earlier else {}
        self._passing: set[int] = set()

    def owns(self, names: dict[str, Any]) -> bool:
        return id(names) in self._namespaces

    def take(self, roots: Iterable[Any], rewritten: list[Saved], passing: Iterable[object]) -> None:
        """`rewritten` is earlier state as it is now. What is `passing` goes with this process."""
        self._passing = set(map(address_of, passing))
        for module in list(sys.modules.values()):
            if issubclass(type(module), types.ModuleType):
                names = object.__getattribute__(module, "__dict__")
                name, file = str(names.get("__name__")), str(names.get("__file__") or "<frozen>")
                if not (self.owns(names) or is_own(name, file)):
                    self._libraries_globals.update(map(address_of, list(names.values())))
        self._libraries_globals.discard(address_of(sys.path))
        self._new += rewritten
        self.save([*roots, *(held for saved in rewritten for held in saved.holdings())])
        self.save(list(notes_on(self.seen.values())))
        self.weak_notes = WeakNotes(self.seen.values())
        self._libraries_globals, self._passing = set(), set()

    def _is_foreign(self, value: object) -> bool:
        address = address_of(value)
        self.holds_streams |= value is sys.stdout or value is sys.stderr or value is sys.stdin
        if super()._is_foreign(value) or any(address in seen for seen in self._earlier):
            return True
        if address in self._passing:
            self.problem = f"holds a {type(value).__name__} that its process made"
        return address in self._passing

    def _in_globals(self, names: dict[str, Any]) -> Iterable[Any]:
        is_earlier = any(address_of(names) in seen for seen in self._earlier)
        return () if is_earlier else super()._in_globals(names)

    def _in_class(self, kind: type) -> Iterator[Any]:
        if not self.owns(globals_of(kind)):
            return
        self.classes.append(kind)
        self._keep(_ExactNames(vars(kind), kind))
        yield from (type(kind), *kind.__bases__)
        for name, value in vars(kind).items():
            if name[:2] != "__" or type(value) not in (dict, list) or self._is_small(value):
                yield value

    def _is_small(self, table: Any) -> bool:
        """What libraries know about a class is large and nested, and they replace it whole."""
        items = table.values() if type(table) is dict else table
        return all(type(it) in ATOMS or issubclass(type(it), type) for it in items)

    def _finders_for(self, kind: type) -> Iterator[Finder]:
        finders = list(super()._finders_for(kind))
        if issubclass(kind, _thread._local):
            finders.append(self._in_thread_local)
        if kind is weakref.ref or issubclass(kind, weakref.ref):
            finders.append(lambda reference: self._if_defined_here(weakref.ref.__call__(reference)))
        is_saved = kind in (io.StringIO, io.BytesIO) or (finders and "__next__" in vars(kind))
        if _has_hidden_state(kind) and (not is_saved or kind in (map, filter, io.TextIOWrapper)):
            finders = [self._cannot_save]
        yield from finders

    def _if_defined_here(self, value: object) -> Iterable[Any]:
        return [value] if self._is_defined_here(value) else ()

    def _in_thread_local(self, value: Any) -> Iterable[Any]:
        self.thread_locals.append((value, _thread._local.__getattribute__(value, "__dict__")))
        return ()

    def _cannot_save(self, value: object) -> Iterable[Any]:
        self.problem = f"holds a {type(value).__name__}, which cannot be put back"
        return ()


def _has_hidden_state(kind: type) -> bool:
    if issubclass(kind, type):
        return False
    for base in kind.__mro__:
        home = str(vars(base).get("__module__", base.__module__))
        if home.startswith("simkit.kernel.") and base.__name__ in _OF_A_RUN:
            return True
        if base.__flags__ & _NATIVE and (
            home.startswith(_HANDLES) or any(name in vars(base) for name in _SIGNS_OF_HIDDEN_STATE)
        ):
            return True
    return False


class Shape:
    """Some saved state in a form that two processes can compare: new objects count by content."""

    def __init__(self, state: dict[Saved, Saved], known: Sequence[dict[int, object]]) -> None:
        self.new: dict[int, object] = {}
        self.parts: list[object] = []
        numbers: dict[int, int] = {}
        waiting: list[Any] = []
        for original in sorted(state, key=id):
            self.parts.append((id(original), len(holdings := state[original].holdings())))
            waiting += holdings
        while waiting and not self.is_too_large:
            kind = type(value := waiting.pop())
            if kind in ATOMS:
                self.parts.append((kind, value))
            elif any(address_of(value) in seen for seen in known):
                self.parts.append(id(value))
            elif address_of(value) in numbers:
                self.parts.append(("again", numbers[address_of(value)]))
            else:
                numbers[address_of(value)] = len(numbers)
                inside, label = _parts_of(value)
                self.parts.append((kind.__qualname__, label, len(inside)))
                self.new[address_of(value)] = value
                waiting += inside

    @property
    def is_too_large(self) -> bool:
        return len(self.new) > _MAX_SHAPE_OBJECTS


def _parts_of(value: Any) -> tuple[list[Any], str]:
    kind = type(value)
    if kind is types.FunctionType:
        return [value.__code__, value.__defaults__, value.__closure__], ""
    if issubclass(kind, type | types.ModuleType):
        return [], value.__name__
    if is_machinery(kind.__module__):
        return [], repr(value) if kind.__module__.startswith(("pathlib", "logging")) else ""
    if kind is dict:
        return [*value, *value.values()], ""
    with contextlib.suppress(AttributeError, TypeError):
        object.__getattribute__(value, "__dict__")  # Python makes it only when it is asked for.
    inside = [it for it in gc.get_referents(value) if it is not kind]
    own_repr: object = kind.__repr__
    return inside, "" if inside or own_repr is object.__repr__ else repr(value)


class Subclasses:
    """Hides from `__subclasses__` the classes that earlier processes derived from an image's."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._hidden: dict[int, weakref.ref[type]] = {}
        self._real: Callable[[type], list[type]] = type.__subclasses__
        self._is_installed = False

    def show_only(self, classes: Sequence[type], seen: Sequence[dict[int, object]]) -> None:
        for kind in classes:
            self._hidden.pop(address_of(kind), None)
            # Hundreds may be hidden already, and wait for the collector.
            for derived in self._shown(kind):
                if not any(address_of(derived) in it for it in seen):
                    self._hidden[address_of(derived)] = weakref.ref(derived)
        if self._hidden and not self._is_installed:
            self._is_installed = True
            self._patches.set_on_builtin(type, "__subclasses__", lambda kind: self._shown(kind))

    def _shown(self, kind: type) -> list[type]:
        # A class has one plain reference, and a dead one's address may be another's by now.
        hidden, derived = self._hidden.get, self._real(kind)
        differ = map(is_not, map(hidden, map(address_of, derived)), map(weakref.ref, derived))
        return list(compress(derived, differ))
