"""Finds the jobs in nested data, and gives each as cells with dotted names."""

import datetime
import math
from collections.abc import Iterator
from typing import Any

from simkit.whatif.workloads.exports import derived_cells
from simkit.whatif.workloads.headings import Known

_ENVELOPES = ("data", "items", "records", "results", "rows")
# A spreadsheet keeps a long length of time as a date, counted from here.
_SPREADSHEET_ZERO = datetime.datetime(1899, 12, 31)


def records_in(value: Any, known: Known) -> Iterator[dict[str, Any]]:
    """The jobs, out of whichever pages, envelopes and lists hold them."""
    if isinstance(value, list):
        # Beside jobs, an object with hardly any keys is a job too, and must be accounted for.
        are_jobs = any(_is_job(item, known) for item in value)
        for item in value:
            if are_jobs and isinstance(item, dict) and _jobs_held(item, known) is None:
                yield item
            else:
                yield from records_in(item, known)
    elif isinstance(value, dict):
        inner = {key: item for key, item in value.items() if isinstance(item, list | dict)}
        if (held := _jobs_held(value, known)) is not None:
            yield from records_in(held, known)
        elif not inner or _is_job(value, known):
            yield value
        elif isinstance(inner.get("columns"), list) and isinstance(inner.get("data"), list):
            yield from _from_rows(value["columns"], value["data"])
        elif len(inner) == len(value) and known.has_times(list(inner)):
            yield from _from_columns(inner)
        else:
            lists = [item for item in inner.values() if isinstance(item, list)]
            yield from records_in(lists or list(inner.values()), known)


def _jobs_held(value: dict[str, Any], known: Known) -> list[Any] | None:
    """A build or a report has times of its own, and is no job for that."""
    if isinstance(held := value.get("jobs"), list):
        return held
    for key in _ENVELOPES:
        held = value.get(key)
        if isinstance(held, list) and any(_is_job(item, known) for item in held[:1]):
            return held
    return None


def _is_job(value: Any, known: Known) -> bool:
    if not isinstance(value, dict):
        return False
    cells = flattened(value, known)
    return known.has_times([key for key in cells if not isinstance(value.get(key), list)])


def _from_columns(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A data frame's export: a list or a mapping of values for each column."""
    values = [list(c.values()) if isinstance(c, dict) else c for c in columns.values()]
    if len(set(map(len, values))) > 1:
        raise ValueError("top level: its columns have different lengths")
    return _from_rows(list(columns), [list(row) for row in zip(*values, strict=True)])


def _from_rows(header: list[Any], rows: list[Any]) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(header):
            raise ValueError(f"record {number}: it does not have one value for each column")
        yield dict(zip(map(str, header), row, strict=True))


def flattened(record: dict[str, Any], known: Known) -> dict[str, str]:
    """A list's objects are numbered from 0, and are only entered to reach a key that was named."""
    cells: dict[str, str] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                add(f"{name}.{key}", item)
            return
        cells[name] = as_cell(value)
        if isinstance(value, list) and known.leads_to_named(name):
            for place, item in enumerate(value):
                add(f"{name}.{place}", item)

    for key, value in record.items():
        add(key, value)
    return cells | derived_cells(record)


def as_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        return ",".join(item for item in value if isinstance(item, str))
    if isinstance(value, float) and math.isfinite(value) and "e" not in repr(value):
        # With an exponent, 1.234 cannot be taken for thousands.
        return str(int(value)) if value.is_integer() else f"{value!r}e0"
    if isinstance(value, datetime.datetime) and value.year == 1900 and not value.tzinfo:
        value = value - _SPREADSHEET_ZERO
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return "" if value is None else str(value)
