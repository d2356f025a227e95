"""Finds the globals by which loaded modules refer to other modules and to their contents."""

from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from simkit.kernel.patching import address_of

_IMMUTABLE = (type(None), bool, int, float, str, bytes, tuple, frozenset)
Globals = dict[str, Any]
# By a value's address, each global that holds it: its module's position and globals, and its name.
_Places = dict[int, list[tuple[int, Globals, str]]]


class AliasIndex:
    """Who imported each of `modules`, or something from it, as things stand now.

    `loaded` is in the order of `sys.modules`. It is read once, since a program and its libraries
    can each have thousands of modules.
    """

    def __init__(self, modules: Iterable[str], loaded: dict[str, Globals]) -> None:
        self._positions = {module: at for at, module in enumerate(loaded)}
        self._originals = {module: loaded[module] for module in modules}
        self._exports = {module: _exports(module, loaded[module]) for module in self._originals}
        self._importers: _Places = {address_of(it): [] for it in self._originals.values()}
        self._holders: _Places = {
            address_of(it): [] for exports in self._exports.values() for it in exports.values()
        }
        for at, namespace in enumerate(loaded.values() if self._originals else ()):
            for name, value in list(namespace.items()):
                if type(value) is ModuleType:
                    holders = self._importers.get(address_of(vars(value)))
                else:
                    holders = self._holders.get(address_of(value))
                if holders is not None:
                    holders.append((at, namespace, name))

    def redirections(self, module: str, copy: Any) -> Iterator[tuple[Globals, str, object]]:
        """Each global that must change for `copy` to take the module's place, with its value."""
        if module not in self._originals:
            return
        home = self._positions[module]
        for at, namespace, name in self._importers[address_of(self._originals[module])]:
            if at != home:
                yield namespace, name, copy
        for attribute, original in self._exports[module].items():
            # What both took from a library, such as `typing.Optional`, is everywhere and stays.
            if (value := vars(copy).get(attribute, original)) is original:
                continue
            for at, namespace, name in self._holders[address_of(original)]:
                # An instance has no home address, but only modules that finished loading later
                # can have imported it from this one.
                if at > home or (at < home and _is_definition(original)):
                    yield namespace, name, value


def _exports(module: str, namespace: Globals) -> Globals:
    """What may have been made there."""
    return {
        name: value
        for name, value in namespace.items()
        if (value.__module__ == module if _is_definition(value) else _is_instance(name, value))
    }


def _is_definition(value: object) -> bool:
    return issubclass(type(value), type | FunctionType)


def _is_instance(name: str, value: object) -> bool:
    return not (issubclass(type(value), (ModuleType, *_IMMUTABLE)) or name[:2] == "__")
