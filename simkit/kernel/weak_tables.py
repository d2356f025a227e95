"""What libraries note about an image's objects in tables of their own, under weak keys."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from operator import ne
from typing import Any

from simkit.kernel.module_state import is_own


class WeakNotes:
    def __init__(self, objects: Iterable[object]) -> None:
        self._objects = [it for it in objects if type(it).__weakrefoffset__]
        self.accept()

    def accept(self) -> None:
        """The notes that there are now belong to the image."""
        references = chain.from_iterable(map(weakref.getweakrefs, self._objects))
        self._accepted = {id(it): it for it in references}
        self._counts = list(map(weakref.getweakrefcount, self._objects))

    def drop_new(self) -> None:
        """Tell whoever has made a note since that its object has gone, as with its process."""
        grown = map(ne, map(weakref.getweakrefcount, self._objects), self._counts)
        for reference in chain(*map(weakref.getweakrefs, compress(self._objects, grown))):
            if id(reference) not in self._accepted and (forget := _librarys_callback(reference)):
                with contextlib.suppress(Exception):
                    forget(reference)


def _librarys_callback(reference: Any) -> Any:
    if not issubclass(type(reference), weakref.ref):
        return None
    callback = reference.__callback__
    names = getattr(callback, "__globals__", None)
    is_users = names is None or is_own(str(names.get("__name__")), names.get("__file__") or "")
    return None if is_users else callback


def notes_on(objects: Iterable[object]) -> Iterator[object]:
    """The values that any `WeakKeyDictionary` has for them."""
    for reference in chain.from_iterable(map(weakref.getweakrefs, objects)):
        for held in getattr(_librarys_callback(reference), "__defaults__", None) or ():
            table = held() if type(held) is weakref.ref else None
            if isinstance(table, weakref.WeakKeyDictionary):
                yield vars(table)["data"].get(reference)
