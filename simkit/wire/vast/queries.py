"""Filters such as {"num_gpus": {"gte": 2}}, and sorting, as searches and listings take them."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from simkit.wire.messages import HttpError, Json

Order = Sequence[tuple[str, str]]  # Each column, with "asc" or "desc".
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_MEMBERSHIPS = {"eq": True, "neq": False, "in": True, "notin": False}


def matcher(filters: Mapping[str, Any]) -> Callable[[Json], bool]:
    """A column that the fake's rows lack holds nothing back."""
    tests = []
    for column, conditions in filters.items():
        if not isinstance(conditions, dict):
            raise HttpError(400, f'the filter on {column[:100]!r} must be like {{"eq": 1}}')
        for name, wanted in conditions.items():
            if name not in _ORDERINGS and name not in _MEMBERSHIPS:
                raise HttpError(400, f"{name[:100]!r} is not an operator")
            if (name in ("in", "notin")) != isinstance(wanted, list):
                raise HttpError(400, "the operators in and notin take a list, and no others do")
            values = wanted if isinstance(wanted, list) else [wanted]
            tests.append((column, name, [_comparable(column, value) for value in values]))
    return lambda row: all(
        _holds(_comparable(column, row[column]), name, values)
        for column, name, values in tests
        if column in row
    )


def sort_key(order: Order) -> Callable[[Json], tuple[Any, ...]]:
    """Ties go by id."""
    columns = [*order, ("id", "asc")]
    return lambda row: tuple(_rank(row.get(column), way == "desc") for column, way in columns)


def search(rows: Iterable[Json], filters: Json, order: Order, limit: int) -> list[Json]:
    return sorted(filter(matcher(filters), rows), key=sort_key(order))[:limit]


def _comparable(column: str, value: Any) -> Any:
    """The command line sends numbers as text, and places by their country alone."""
    if not isinstance(value, str) or column == "label":
        return value
    if column == "geolocation":
        return value[-2:]
    if column == "driver_version" and "." in value:
        value = "".join(part.zfill(3) for part in value.split("."))
    try:
        return float(value)
    except ValueError:
        return value.replace("_", " ")


def _holds(value: Any, name: str, wanted: list[Any]) -> bool:
    if name in _MEMBERSHIPS:
        return (value in wanted) == _MEMBERSHIPS[name]
    try:
        return bool(_ORDERINGS[name](value, wanted[0]))
    except TypeError:
        return False


def _rank(value: Any, is_descending: bool) -> tuple[float, ...]:
    """Numbers that sort as the value does, with null last."""
    if isinstance(value, str):
        rank: tuple[float, ...] = (0, *map(ord, value), -1)
    else:
        rank = (0, value) if isinstance(value, int | float) else (1,)
    return tuple(-part for part in rank) if is_descending else rank
