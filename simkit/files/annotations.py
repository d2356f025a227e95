"""What a type annotation allows: a union's alternatives, and a struct's fields."""

import functools
import types
import typing
from typing import Any

import msgspec


def shapes_of(shape: Any) -> list[Any]:
    """The alternatives of a union, without their annotations."""
    if typing.get_origin(shape) is typing.Annotated:
        return shapes_of(typing.get_args(shape)[0])
    if typing.get_origin(shape) in (typing.Union, types.UnionType):
        return [each for inner in typing.get_args(shape) for each in shapes_of(inner)]
    return [shape]


def fields_of(shape: Any) -> dict[str, Any]:
    """A struct's keys and their types. Anything else has none."""
    return _struct_fields(shape) if hasattr(shape, "__struct_fields__") else {}


@functools.cache
def _struct_fields(struct: Any) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(struct)}
