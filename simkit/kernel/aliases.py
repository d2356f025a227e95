"""Finds the globals by which loaded modules refer to other modules and to their contents."""

from collections import defaultdict
from collections.abc import Collection
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from simkit.kernel.patching import address_of

_IMMUTABLE = (type(None), bool, int, float, str, bytes, tuple, frozenset)


class Alias(NamedTuple):
    """A global that `from x import attribute` made or, with no attribute, `import x`."""

    namespace: dict[str, Any]
    name: str
    attribute: str | None


def find_aliases(
    names: Collection[str], loaded: dict[str, dict[str, Any]]
) -> dict[str, list[Alias]]:
    """Those of each named module. `loaded` has all modules' globals, in `sys.modules` order.

    It makes one pass, since a program and its libraries can each have thousands of modules.
    """
    found: dict[str, list[Alias]] = {name: [] for name in names}
    # The modules that each value may have come from, with its name there.
    homes: defaultdict[int, list[tuple[str, str | None]]] = defaultdict(list)
    for module in names:
        homes[address_of(loaded[module])].append((module, None))
        for name, value in loaded[module].items():
            if _is_definition(value) and value.__module__ == module:
                homes[address_of(value)].append((module, name))
    for module, namespace in loaded.items() if names else ():
        items = list(namespace.items())
        for name, value in items:
            is_module = type(value) is ModuleType
            for home, attribute in homes.get(address_of(vars(value) if is_module else value), ()):
                if home != module and is_module == (attribute is None):
                    found[home].append(Alias(namespace, name, attribute))
        # An instance has no home address, but only modules that finished loading later can have
        # imported it from this one.
        for name, value in items if module in found else ():
            if _is_instance(value) and not name.startswith("__"):
                homes[address_of(value)].append((module, name))
    return found


def _is_definition(value: object) -> bool:
    return issubclass(type(value), type | FunctionType)


def _is_instance(value: object) -> bool:
    return not issubclass(type(value), (type, FunctionType, ModuleType, *_IMMUTABLE))
