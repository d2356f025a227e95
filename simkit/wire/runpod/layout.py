"""Translates between a REST body and a flat record, by a table of fields."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from simkit.ports import InvalidRequest
from simkit.wire.messages import Unsupported
from simkit.wire.runpod.records import Record, split

# GraphQL must be able to show whatever REST stores, and its integers have 32 bits.
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Field:
    name: str  # In the record.
    shape: Any = str
    inward: Callable[[Any], Any] = _same
    outward: Callable[[Any], Any] = _same


def commas(name: str) -> Field:
    """A list in REST, and one text in GraphQL."""
    return Field(name, list[str], ",".join, split)


def choice(name: str, stored_as: Mapping[Any, Any]) -> Field:
    def inward(value: Any) -> Any:
        if value not in stored_as:
            raise ValueError(f"expected one of {', '.join(map(str, stored_as))}")
        return stored_as[value]

    shown_as = {stored: value for value, stored in stored_as.items()}
    return Field(name, type(next(iter(stored_as))), inward, shown_as.get)


@dataclass(frozen=True)
class Layout:
    """One kind of resource in one REST version. A dot in a path steps into an object."""

    collection: str  # The account's attribute.
    fields: Mapping[str, Field]
    required: tuple[str, ...] = ()
    # Fields of replies only: a record's field by name, or a function of the record.
    shown: Mapping[str, str | Callable[[Record], Any]] = field(default_factory=dict)
    list_key: str = ""
    created_status: int = 201

    def read(self, body: Mapping[str, Any], *, is_new: bool) -> Record:
        values = dict(self._flattened(body, ""))
        if is_new and (missing := [path for path in self.required if values.get(path) is None]):
            raise InvalidRequest(f"{missing[0]} is required")
        record = {}
        for path, value in values.items():
            known = self.fields[path]
            try:
                if value is not None or _may_be_null(known.shape):
                    record[known.name] = known.inward(msgspec.convert(value, known.shape))
            except (ValueError, msgspec.ValidationError) as error:
                raise InvalidRequest(f"{path}: {error}") from None
        return record

    def show(self, record: Record) -> Record:
        values = {"id": record["id"]}
        for path, known in self.fields.items():
            if record.get(known.name) is not None:
                values[path] = known.outward(record[known.name])
        for path, source in self.shown.items():
            values[path] = source(record) if callable(source) else record.get(source)
        body: Record = {}
        for path, value in values.items():
            outer, _, inner = path.rpartition(".")
            if value is not None:
                (body.setdefault(outer, {}) if outer else body)[inner] = value
        return body

    def _flattened(self, body: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in body.items():
            path = prefix + name
            if "." not in name and path in self.fields:
                yield path, value
            elif not any(known.startswith(f"{path}.") for known in self.fields):
                raise Unsupported(f"the field {path} of RunPod's {self.collection}")
            elif isinstance(value, dict):
                yield from self._flattened(value, f"{path}.")
            elif value is not None:
                raise InvalidRequest(f"{path} must be an object")


def _may_be_null(shape: Any) -> bool:
    return type(None) in getattr(shape, "__args__", ())


def hidden(record: Record) -> None:
    """For a field that requests have and replies do not."""
