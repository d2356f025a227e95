"""Learns the shape of a JSON document from the way in which a program takes it apart."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal


class Code(str):
    """An expression, which stands in a literal as it is."""


def literal(value: object, separator: str = ": ") -> str:
    """As Python writes it, or with the separator " = " as TOML does."""
    if isinstance(value, dict):
        pairs = (literal(key) + separator + literal(it, separator) for key, it in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(literal(it, separator) for it in value)}]"
    return value if isinstance(value, Code) else json.dumps(value, ensure_ascii=False)


@dataclass(eq=False)
class Shape:
    """An "array" is read by position. A "repeated" one is counted, or looped over."""

    kind: Literal["number", "text", "object", "array", "repeated"] = "number"
    parts: dict[Any, Shape] = field(default_factory=dict)
    text: str = "dummy"

    def amounts(self) -> Iterator[Shape]:
        """Its numbers and its lengths, any of which may be the demand."""
        if self.kind in ("number", "repeated"):
            yield self
        for part in self.parts.values():
            yield from part.amounts()

    def value(self, filler: int, demand: Shape | None = None, amount: str = "") -> object:
        """With the expression `amount` for the part `demand`, and `filler` for other amounts."""
        parts = {key: it.value(filler, demand, amount) for key, it in self.parts.items()}
        match self.kind:
            case "number":
                return Code(amount) if self is demand else filler
            case "text":
                return self.text
            case "object":
                return parts
            case "array":
                return [parts.get(at, parts.get(-1, filler)) for at in range(max(*parts, 0) + 1)]
        item = parts.get(0, {})
        return Code(f"[{literal(item)}] * ({amount})") if self is demand else [item] * filler


class Spy(int):
    """Stands for a part of a document: a number, until the program treats it as something else."""

    _shape: Shape

    def __new__(cls, shape: Shape, filler: int) -> Spy:
        spy = super().__new__(cls, filler)
        spy._shape = shape
        return spy

    def __getitem__(self, key: object) -> Spy:
        shape = self._shape
        if isinstance(key, slice):
            return self
        if isinstance(key, str):
            shape.kind = "object"
        elif shape.kind == "repeated":
            key = 0
        else:
            shape.kind = "array"
        return Spy(shape.parts.setdefault(key, Shape()), int(self))

    def get(self, key: str, default: object = None) -> Spy:
        return self[key]

    def values(self) -> list[Spy]:
        return [self["dummy"]]

    def __contains__(self, key: object) -> bool:
        return key in self._shape.parts or int(self) > 0

    def __len__(self) -> int:
        if self._shape.kind == "number":
            self._shape.kind = "repeated"
        return 1

    def __iter__(self) -> Iterator[Spy]:
        len(self)
        return iter([] if self._shape.kind == "object" else [self[0]])

    def __bool__(self) -> bool:
        return self._shape.kind != "number" or int(self) > 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return int(self) == other
        if self._shape.kind == "number":
            self._shape.kind, self._shape.text = "text", other
        return self._shape.text == other

    def __ne__(self, other: object) -> bool:
        """A program that asks this is after the other values, so the text is not taken up."""
        return self._shape.text != other if isinstance(other, str) else int(self) != other

    __hash__ = int.__hash__

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._shape.text, name)
        self._shape.kind = "text"
        return method
