"""What a line of code is about to touch: attributes, globals, closures and containers."""

from __future__ import annotations

import dis
import functools
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from simkit.kernel import sources

_MISSING = object()
_CONTAINERS = (dict, list, set, deque, bytearray)
_UNCHANGING = (type(None), int, float, str, bytes, tuple, frozenset, type, ModuleType, FunctionType)
_BY_NAME = frozenset(("getattr", "setattr", "hasattr", "delattr", "vars", "__dict__"))
_MAX_ITEMS, _MAX_DEPTH = 24, 3
_WRITES = ("STORE", "DELETE")


class _Chain(NamedTuple):
    """Such as `self.pool.size`."""

    scope: str  # "FAST", "DEREF" or "GLOBAL".
    names: list[str]
    is_write: bool


class Access(NamedTuple):
    owner: object  # An object, a module's globals, or the file name of a closure.
    name: str  # "" for the contents of a container.
    state: list[object]  # What is there now. It has changed if any of these is another object.
    is_write: bool = False


@functools.lru_cache(maxsize=4096)
def _chains(code: CodeType) -> dict[int | None, list[_Chain]]:
    """By line."""
    found: dict[int | None, list[_Chain]] = {}
    chains: list[_Chain] = []
    is_open = False
    for step in dis.get_instructions(code):
        verb, _, rest = step.opname.partition("_")
        scope = rest.partition("_")[0].replace("NAME", "GLOBAL")
        if scope in ("ATTR", "METHOD") and is_open:
            chains[-1].names.append(step.argval)
            chains[-1], is_open = chains[-1]._replace(is_write=verb in _WRITES), verb == "LOAD"
        elif scope in ("FAST", "DEREF", "GLOBAL") and verb in ("LOAD", *_WRITES):
            chains = found.setdefault(step.positions and step.positions.lineno, [])
            # From Python 3.13 one instruction may name two variables.
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            chains += [_Chain(scope, [name], verb in _WRITES and scope != "FAST") for name in names]
            is_open = "LOAD" in step.opname
        elif step.opname not in ("COPY", "EXTENDED_ARG"):
            is_open = False
    return found


def accesses(frame: FrameType) -> Iterator[Access]:
    """None of the user's code is run to find them."""
    code = frame.f_code
    chains = _chains(code).get(frame.f_lineno, ())
    variables = frame.f_locals if chains else {}
    is_by_name = any(not _BY_NAME.isdisjoint(chain.names) for chain in chains)
    for scope, (name, *attributes), is_write in chains:
        value = (frame.f_globals if scope == "GLOBAL" else variables).get(name, _MISSING)
        if scope != "FAST" and (is_write or value is not _MISSING):
            owner: object = frame.f_globals if scope == "GLOBAL" else code.co_filename
            yield Access(owner, name, [value], is_write and not attributes)
        for left, attribute in zip(range(len(attributes), 0, -1), attributes, strict=True):
            owner, inner = _look_up(value, attribute)
            if owner is None:
                break
            value = inner
            yield Access(owner, attribute, [value], is_write and left == 1)
        if issubclass(type(value), _CONTAINERS) or _is_a_librarys(value):
            yield Access(value, "", list(islice(_contents(value, _MAX_DEPTH), 4 * _MAX_ITEMS)))
        if is_by_name:
            for attribute, inner in islice(_attributes(value).items(), _MAX_ITEMS):
                yield Access(value, attribute, [inner])


def _attributes(value: Any) -> Mapping[str, Any]:
    if issubclass(type(value), type):
        return type.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    if not type(value).__dictoffset__:
        return {}
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _look_up(value: Any, name: str) -> tuple[object, Any]:
    """Who holds the attribute, and its value. Nobody holds a method or a property."""
    if value is _MISSING:
        return None, None
    own = _attributes(value)
    if name in own:
        return own if type(value) is ModuleType else value, own[name]
    for kind in type(value).__mro__:
        found = _attributes(kind).get(name, _MISSING)
        if type(found) is MemberDescriptorType:
            try:
                return value, found.__get__(value)
            except AttributeError:
                break
        if found is not _MISSING:
            if hasattr(type(found), "__get__"):
                return None, None
            return kind if issubclass(type(found), _CONTAINERS) else value, found
    return value, _MISSING


def _is_a_librarys(value: object) -> bool:
    """Such as a queue or an event. Its methods are not watched, so it counts as a container."""
    kind = type(value)
    if issubclass(kind, _UNCHANGING) or str(kind.__module__).startswith(("simkit.", "logging")):
        return False
    code = getattr(kind.__init__, "__code__", None)
    return code is not None and not sources.is_local(code.co_filename)


def _contents(value: Any, depth: int) -> Iterator[object]:
    kind: Any
    for kind in _CONTAINERS:
        if issubclass(type(value), kind):
            yield kind.__len__(value) % 256  # A small number is always the same object.
            # The order of a set's members may rest on their addresses.
            members: Any = () if kind is set else getattr(kind, "values", kind.__iter__)(value)
            break
    else:
        is_opaque = issubclass(type(value), _UNCHANGING) or "simkit." in str(type(value).__module__)
        members = () if is_opaque else _attributes(value).values()
    for member in list(islice(members, _MAX_ITEMS)):
        yield member
        if depth > 1 and not issubclass(type(member), _UNCHANGING):
            yield from _contents(member, depth - 1)
