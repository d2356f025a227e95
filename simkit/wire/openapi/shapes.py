"""Finds fields in schemas and values, by paths such as `instance_type.name`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from simkit.errors import InputError, suggestion
from simkit.wire.messages import Json
from simkit.wire.openapi.description import Description
from simkit.wire.openapi.schemas import Filler, types_of

EACH = "[]"  # In a path, the step into a list.
Path = tuple[str, ...]
_SEARCH_DEPTH = 3


def locate(description: Description, schema: Any, dotted: str) -> tuple[Path, Json]:
    """A field's full path and its schema. Raises InputError if the schema has no such field."""
    filler, path = Filler(description), list[str]()
    flat = filler.flat(schema)
    for name in dotted.split("."):
        if "array" in types_of(flat):
            flat = filler.flat(flat.get("items"))
            path.append(EACH)
        known = flat["properties"]
        if known and name not in known:
            raise InputError(f"the schema has no field {name!r}. {suggestion(name, known)}")
        flat = filler.flat(known.get(name))
        path.append(name)
    return tuple(path), flat


def search(
    description: Description, schema: Any, is_wanted: Callable[[Path, Json], object]
) -> tuple[Path, Json] | None:
    """The shallowest part of a schema that is wanted."""
    filler, pending = Filler(description), deque([(Path(), schema)])
    while pending:
        path, inner = pending.popleft()
        flat = filler.flat(inner)
        if is_wanted(path, flat):
            return path, flat
        if len(path) < _SEARCH_DEPTH:
            steps = {EACH: flat.get("items")} if "array" in types_of(flat) else flat["properties"]
            pending += [((*path, step), it) for step, it in steps.items()]
    return None


def nested(path: Sequence[str], values: list[Any]) -> Any:
    """The values at that path. Unless it steps into a list, there is room for the first only."""
    if not path:
        return values[0]
    if path[0] == EACH:
        return [nested(path[1:], [value]) for value in values]
    return {path[0]: nested(path[1:], values)}


def merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {name: merged(under.get(name), value) for name, value in over.items()}


def values_at(value: Any, dotted: str) -> list[Any]:
    """Every value at that path, through any lists."""
    if isinstance(value, list):
        return [found for item in value for found in values_at(item, dotted)]
    if not dotted:
        return [] if value is None else [value]
    name, _, rest = dotted.partition(".")
    return values_at(value.get(name), rest) if isinstance(value, dict) else []
