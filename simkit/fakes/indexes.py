"""Lookups that spare a fake, and the rules that read it, a walk over everything that it holds."""

import bisect
import heapq
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
K = TypeVar("K", int, str)
GroupsOf = Callable[[T], Iterable[Hashable]]
Members = Callable[[Hashable], Collection[T]]


class Groups(Generic[T]):
    """Items by the groups that `groups_of` puts them in.

    That function may be a user's, so it runs when a rule asks, and never inside a fake's write.
    """

    def __init__(self, groups_of: GroupsOf[T]) -> None:
        self._groups_of = groups_of
        self._unfiled: dict[Hashable, T | None] = {}
        self._filed_in: dict[Hashable, set[Hashable]] = {}
        self._members: dict[Hashable, dict[Hashable, T]] = {}

    def put(self, key: Hashable, item: T | None) -> None:
        """None removes the item."""
        self._unfiled[key] = item

    def members(self, group: Hashable) -> Collection[T]:
        """In no particular order."""
        for key, item in self._unfiled.items():
            for old in self._filed_in.pop(key, ()):
                del self._members[old][key]
            if item is not None:
                self._filed_in[key] = set(self._groups_of(item))
                for new in self._filed_in[key]:
                    self._members.setdefault(new, {})[key] = item
        self._unfiled.clear()
        return self._members.get(group, {}).values()


class SortedKeys(Generic[K]):
    def __init__(self) -> None:
        self._keys: list[K] = []

    def add(self, key: K) -> None:
        bisect.insort(self._keys, key)

    def remove(self, key: K) -> None:
        del self._keys[bisect.bisect_left(self._keys, key)]

    def after(self, start: K, removed: Iterable[K]) -> Iterator[K]:
        """The keys above `start` in order, with some removed ones back in their places."""
        keys = self._keys
        present = (keys[place] for place in range(bisect.bisect_right(keys, start), len(keys)))
        return heapq.merge(present, sorted(key for key in removed if key > start))


class Roll:
    """The numbers of the things that exist, for a listing that may be of a moment ago."""

    def __init__(self) -> None:
        self._present: SortedKeys[int] = SortedKeys()
        self._removals: list[tuple[float, int]] = []

    def add(self, number: int) -> None:
        self._present.add(number)

    def remove(self, number: int, now_s: float) -> None:
        self._present.remove(number)
        self._removals.append((now_s, number))

    def after(self, number: int, at_s: float) -> Iterator[int]:
        """The higher numbers that had not been removed by `at_s`, in order."""
        since = itertools.takewhile(lambda removal: removal[0] > at_s, reversed(self._removals))
        return self._present.after(number, (removed for _, removed in since))
