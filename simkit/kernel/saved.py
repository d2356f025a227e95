"""What one mutable object held at some moment, and the way to put that back in place.

Contents are compared by identity and reached through built-in types, so no user's method runs.
"""

from __future__ import annotations

import array
import ast
import contextlib
import copy
import ctypes
import gc
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import chain, count
from operator import call, is_, length_hint
from typing import Any

_EMPTY = object()


class Saved:
    """State that only `read` can show. It must give values that are safe to compare."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        self._read, self._write = read, write
        self.save()

    def save(self) -> None:
        self._value = self._read()

    def has_changed(self) -> bool:
        return bool(self._read() != self._value)

    def put_back(self) -> None:
        self._write(self._value)

    def holdings(self) -> Sequence[Any]:
        """What was saved."""
        return [self._value]

    def again(self) -> Saved:
        """The same object's state, as it is now."""
        return Saved(self._read, self._write)


class SavedItems(Saved):
    """A list, set or deque."""

    def __init__(self, target: Any, base: Any) -> None:
        self._target, self._base = target, base
        self.items = list(base.__iter__(target))
        # Live collections that together list `items`. A subclass could override that.
        self.views: Sequence[Collection[Any]] = [target] if type(target) is base else []

    def has_changed(self) -> bool:
        return _differ(self._base.__iter__(self._target), self.items)

    def put_back(self) -> None:
        # A finalizer must not find the container half filled.
        dropped = list(self._base.__iter__(self._target))
        self._base.clear(self._target)
        (set.update if self._base is set else self._base.extend)(self._target, self.items)
        if self._base is set:
            self.items[:] = set.__iter__(self._target)
        del dropped

    def holdings(self) -> Sequence[Any]:
        return self.items

    def again(self) -> Saved:
        return SavedItems(self._target, self._base)


class SavedDict(SavedItems):
    def __init__(self, target: Any) -> None:
        self._target = target
        self._base = base = OrderedDict if issubclass(type(target), OrderedDict) else dict
        self.views = [base.keys(target), dict.values(target)]
        if base is OrderedDict:
            # Its order can differ from that of the dict beneath it.
            self.views = [base.keys(target), base.values(target)] if type(target) is base else []
        self.save()

    def _pairs(self) -> Iterable[tuple[Any, Any]]:
        if self._base is dict:
            return dict.items(self._target)
        return [(k, dict.__getitem__(self._target, k)) for k in OrderedDict.__iter__(self._target)]

    def _now(self) -> Iterable[Any]:
        return chain.from_iterable(self.views or zip(*self._pairs(), strict=True))

    def save(self) -> None:
        self.items = list(self._now())

    def _saved_pairs(self) -> Iterable[tuple[Any, Any]]:
        half = len(self.items) // 2
        return zip(self.items[:half], self.items[half:], strict=True)

    def has_changed(self) -> bool:
        return _differ(self._now(), self.items)

    def put_back(self) -> None:
        dropped = list(self._now())
        self._base.clear(self._target)
        for key, value in self._saved_pairs():
            self._base.__setitem__(self._target, key, value)
        del dropped

    def again(self) -> Saved:
        return SavedDict(self._target)


class SavedNames(SavedDict):
    """The globals of a module, or with `owner` the attributes of a class."""

    def __init__(self, names: Any, owner: type | None = None) -> None:
        self._target, self._owner = names, owner
        self.views = [names.keys(), names.values()]
        self.save()

    def put_back(self) -> None:
        names, owner = self._target, self._owner
        put = names.__setitem__ if owner is None else partial(type.__setattr__, owner)
        remove = names.pop if owner is None else partial(type.__delattr__, owner)
        dropped, saved = dict(names), dict(self._saved_pairs())
        for name, value in dropped.items():
            if name not in saved and not self._stays(name, value):
                remove(name)
        for name, value in saved.items():
            if dropped.get(name, _EMPTY) is not value:
                put(name, value)
        self.save()

    def again(self) -> Saved:
        return type(self)(self._target, self._owner)

    def _stays(self, name: str, value: object) -> bool:
        """Whether a library added it, and will not add it again."""
        if self._owner is not None:
            return is_managed(value)
        return sys.modules.get(f"{self._target.get('__name__')}.{name}", _EMPTY) is value


class SavedSlot(Saved):
    """A slot of an instance, or the cell of a closure."""

    def __init__(self, target: object, descriptor: Any) -> None:
        self._target, self._descriptor = target, descriptor
        self.value = self._now()

    def _now(self) -> object:
        try:
            return self._descriptor.__get__(self._target)
        except (AttributeError, ValueError):
            return _EMPTY

    def has_changed(self) -> bool:
        return self._now() is not self.value

    def put_back(self) -> None:
        if self.value is _EMPTY:
            self._descriptor.__delete__(self._target)
        else:
            self._descriptor.__set__(self._target, self.value)

    def holdings(self) -> Sequence[Any]:
        return [self.value]

    def again(self) -> Saved:
        return SavedSlot(self._target, self._descriptor)


class SavedIterator(Saved):
    """An iterator written in C cannot be wound back, so it trades insides with a new one."""

    def __init__(self, target: Any) -> None:
        self._target, self._body = target, _body(target)
        if type(target) is count:
            self._held = ast.literal_eval(repr(target).removeprefix("count")[:-1] + ",)")
            self._make = partial(count, *self._held)
        else:
            if type(original := _copy(target)) is not type(target):
                raise TypeError("it is used up")
            self._held = [*gc.get_referents(original), length_hint(original)]
            self._make = partial(_copy, original)
        self.put_back()

    def holdings(self) -> Sequence[Any]:
        return list(self._held)

    def again(self) -> Saved:
        return SavedIterator(self._target)

    def has_changed(self) -> bool:
        return bool(bytes(self._body) != self._value)

    def put_back(self) -> None:
        new = self._make()
        assert type(new) is type(self._target)
        body = _body(new)
        self._value = bytes(body)
        # These stay alive, or another object could take the address that the bytes hold.
        self._parts = gc.get_referents(new)
        body.raw, self._body.raw = bytes(self._body), self._value


class SavedCache(Saved):
    """A bounded `lru_cache` links its entries in C. So it is emptied, and then asked for each."""

    def __init__(self, cached: Any) -> None:
        self._cached, self._parts = cached, gc.get_referents(cached)
        table = next(p for p in reversed(self._parts) if type(p) is dict and p is not vars(cached))
        self._entries = [(key, self._ask(key, None)) for key in list(table)]
        self._parts = gc.get_referents(cached)

    def _ask(self, key: Any, answer: object) -> Any:
        """The cache's value for a key. If it has none, `answer` stands in for its function's."""
        cached, words = self._cached, list(key) if type(key) is tuple else [key]
        # A key is the arguments, then a mark and the named ones, and perhaps the type of each.
        mark = next(it for it in reversed(self._parts) if type(it) is object)
        at = next((index for index, it in enumerate(words) if it is mark), None)
        is_typed = cached.cache_parameters()["typed"]
        if at is None:
            at, named = len(words) // (1 + is_typed), []
        else:
            named = words[at + 1 :][: (len(words) - 1 - at - at * is_typed) // (2 + is_typed) * 2]

        def stand_in(*args: object, **options: object) -> object:
            return answer

        pointers = memoryview(_body(cached)).cast("B").cast("P")
        place = pointers.tolist().index(function := id(cached.__wrapped__))
        pointers[place] = id(stand_in)
        try:
            return cached(*words[:at], **dict(zip(named[::2], named[1::2], strict=True)))
        finally:
            pointers[place] = function

    def has_changed(self) -> bool:
        return _differ(gc.get_referents(self._cached), self._parts)

    def put_back(self) -> None:
        self._cached.cache_clear()
        for key, answer in self._entries:
            self._ask(key, answer)
        self._parts = gc.get_referents(self._cached)

    def holdings(self) -> Sequence[Any]:
        return [vars(self._cached), *chain.from_iterable(self._entries)]

    def again(self) -> Saved:
        return SavedCache(self._cached)


def _copy(iterator: Any) -> Any:
    with warnings.catch_warnings():
        # Newer Pythons warn of copying a cycle, or cannot do it.
        warnings.simplefilter("ignore")
        return copy.copy(iterator)


def _body(target: object) -> Any:
    size = type(target).__basicsize__ - object.__basicsize__
    return (ctypes.c_char * size).from_address(id(target) + object.__basicsize__)


def saved_buffer(target: Any) -> Saved:
    def write(content: bytes) -> None:
        if type(target) is array.array:
            target[:] = array.array(target.typecode, content)
        elif type(target) is bytearray:
            target[:] = content
        else:
            memoryview(target).cast("B")[:] = content

    return Saved(lambda: memoryview(target).tobytes(), write)


def is_managed(attribute: object) -> bool:
    """Whether a class's attribute is a field that some library looks after, as an ORM does."""
    return any("__set__" in vars(kind) for kind in type(attribute).__mro__)


def _differ(now: Iterable[Any], before: list[Any]) -> bool:
    now = list(now)
    return len(now) != len(before) or not all(map(is_, now, before))


class ChangeDetector:
    """Tells with a few loops in C that none of many objects has changed."""

    def __init__(self, members: Iterable[Saved]) -> None:
        self.members: list[Saved] = []
        self.left_out: list[Saved] = []
        self._views: list[Collection[Any]] = []
        self._items: list[Any] = []
        self._getters: list[Any] = []
        self._owners: list[object] = []
        self._values: list[object] = []
        for saved in members:
            if isinstance(saved, SavedItems) and saved.views:
                self._views += saved.views if saved.items else saved.views[:1]
                self._items += saved.items
            elif isinstance(saved, SavedSlot) and saved.value is not _EMPTY:
                self._getters.append(saved._descriptor.__get__)
                self._owners.append(saved._target)
                self._values.append(saved.value)
            else:
                self.left_out.append(saved)
                continue
            self.members.append(saved)
        self._sizes = list(map(len, self._views))
        self._filled = list(filter(len, self._views))

    def has_changed(self) -> bool:
        with contextlib.suppress(AttributeError, ValueError):
            return not (
                list(map(len, self._views)) == self._sizes
                and all(map(is_, chain.from_iterable(self._filled), self._items))
                and all(map(is_, map(call, self._getters, self._owners), self._values))
            )
        return True
