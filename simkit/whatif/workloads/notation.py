"""Parses numbers, durations and dates. A file's other cells settle an ambiguous notation."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

from dateutil import parser as dateutil_parser

from simkit.files.durations import spelled_s
from simkit.files.tables import EMPTY_CELLS

# A time is a plain number, or a date with or without a zone.
Clock = Literal["number", "local", "zoned"]

_MAX_CHARACTERS = 80
_FULL_WIDTH = {0x3000: 0x20} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
# Slurm and pandas have their own words for a time that is not set.
_UNSET = EMPTY_CELLS | {"unknown", "nat"}
_SPACERS = re.compile(r"(?<=\d)['\u2019 \xa0\u202f](?=\d{3}(?!\d))")
_DOUBTFUL = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?")
_NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)(?!\d),?")
_COMPACT_DATE = re.compile(r"20\d\d[01]\d[0-3]\d(?:\d\d){2,3}")
_NAMES_A_DAY = re.compile(r"\d{4}\W\d\d?\W\d|[a-z]{3}.*\d{4}|\d\W[a-z]{3}\W\d\d", re.I)


class Ambiguous(Exception):
    """A cell could mean two things, and no other cell settles which."""


def is_missing(cell: str) -> bool:
    """Go, and so the GitHub command line, writes an unset time as the year 1."""
    return cell.lower() in _UNSET or cell.startswith("0001-01-01")


def epoch_unit_s(number: float) -> float | None:
    """The unit in which this is a Unix time from 1990 to 2050, if there is one."""
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if 6.3e8 < number * unit < 2.5e9), None)


class Notation:
    """Each reading raises ValueError for a cell that makes no sense."""

    def __init__(
        self,
        columns: Sequence[Sequence[str]] = (),
        separator: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> None:
        self._columns = columns
        self._separator = separator
        self._given_decimal = decimal
        self._given_order = date_order

    def number(self, cell: str) -> float:
        cell = _narrow(cell)
        if "," in cell or cell[-4:-3] == "." or not cell.isascii() or " " in cell or "'" in cell:
            cell = self._plain(_SPACERS.sub("", cell.removeprefix("'")))
        if not math.isfinite(value := float(cell)):
            raise ValueError(cell)
        return value

    def length_s(self, cell: str, unit_s: float = 1.0) -> float:
        """A number of `unit_s`, or such as 1:30:00, 2-01:30:00, 1h 30m or PT90M."""
        try:
            return self.number(cell) * unit_s
        except ValueError:
            text = _narrow(cell).lower()
        if re.fullmatch(r"\d+:\d\d", text):
            raise Ambiguous("could be hours and minutes, or minutes and seconds; write H:MM:SS")
        return spelled_s(text, self.number)

    def moment(self, cell: str, unit_s: float = 1.0) -> tuple[float, Clock]:
        """Seconds since 1970 for a date. One with no zone is read as if it were in UTC."""
        cell = _narrow(cell)
        if cell[4:5] != "-" and not _COMPACT_DATE.fullmatch(cell):
            with contextlib.suppress(ValueError):
                return self.length_s(cell, unit_s), "number"
        date = self._date(cell)
        if date.tzinfo is None:
            return date.replace(tzinfo=UTC).timestamp(), "local"
        return date.timestamp(), "zoned"

    def _date(self, cell: str) -> datetime:
        if found := _NUMERIC_DATE.match(cell):
            cell = self._as_iso(found) + cell[found.end() :]
        elif cell.isdigit():
            cell = f"{cell[:8]}T{cell[8:]}"
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            if len(cell) > _MAX_CHARACTERS or not _NAMES_A_DAY.search(cell):
                raise
        # Go prints the offset and then the zone's name, and JavaScript GMT before the offset.
        cell = re.sub(r"(?:GMT|UTC)?([-+]\d\d:?\d\d)(?: \(?[A-Za-z ]+\)?)?$", r"\1", cell)
        try:
            date: datetime = dateutil_parser.parse(cell, default=datetime(1, 1, 1), tzinfos=_zone)
        except ArithmeticError:
            raise ValueError(cell) from None
        if date.year == 1:
            raise ValueError(cell)
        return date

    def _as_iso(self, date: re.Match[str]) -> str:
        first, second, year = int(date[1]), int(date[3]), int(date[4])
        order = self._given_order or self._date_order or ("dmy" if date[2] == "." else None)
        if order is None and first != second and max(first, second) <= 12:
            raise Ambiguous(
                'could have the day or the month first; set workload.date_order to "dmy" or "mdy"'
            )
        is_day_first = first > 12 if order is None else order == "dmy"
        day, month = (first, second) if is_day_first else (second, first)
        return f"{year + 2000 * (year < 100):04}-{month:02}-{day:02}"

    def _plain(self, cell: str) -> str:
        mark = _decimal_mark(cell)
        if _DOUBTFUL.fullmatch(cell) and (mark := self._decimal) is None:
            if "," in cell or self._separator == ";":
                raise Ambiguous(
                    'could have decimals or thousands; set workload.decimal to "." or ","'
                )
            mark = "."
        if mark is None:
            return cell
        return cell.replace("." if mark == "," else ",", "").replace(",", ".")

    def _cells(self) -> Iterator[str]:
        return (cell for column in self._columns for cell in column)

    @functools.cached_property
    def _decimal(self) -> str | None:
        if self._given_decimal is not None:
            return self._given_decimal
        marks = {_decimal_mark(cell) for cell in self._cells() if "," in cell or "." in cell}
        if not (marks := marks - {None}):
            # Beside a bare 600, the zeros of 1,800 would not have been kept as decimals.
            for column in self._columns:
                padded = [c for c in column if c.endswith("0") and _DOUBTFUL.fullmatch(c)]
                is_odd_mark = padded and (padded[0][-4] == "," or self._separator == ";")
                if is_odd_mark and any(cell.isdigit() and int(cell[:9]) for cell in column):
                    marks.add("." if padded[0][-4] == "," else ",")
        return marks.pop() if len(marks) == 1 else None

    @functools.cached_property
    def _date_order(self) -> str | None:
        dates = [found for cell in self._cells() if (found := _NUMERIC_DATE.match(cell))]
        day_first, month_first = (any(int(date[n]) > 12 for date in dates) for n in (1, 3))
        if day_first and month_first:
            raise Ambiguous("is among dates with the day first and dates with the month first")
        return "dmy" if day_first else "mdy" if month_first else None


def _narrow(cell: str) -> str:
    """East Asian keyboards type digits and punctuation at full width."""
    return cell if cell.isascii() else cell.translate(_FULL_WIDTH)


def _decimal_mark(cell: str) -> str | None:
    """The mark that this number alone proves to be the decimal one."""
    if _DOUBTFUL.fullmatch(cell):
        return None
    if cell.count(".") + cell.count(",") > 1 and (grouped := _GROUPED.fullmatch(cell)):
        return "." if grouped[1] == "," else ","
    plain = re.fullmatch(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?", cell)
    return plain[1] if plain else None


def _zone(name: str | None, offset_s: int | None) -> int | None:
    if name is not None and offset_s is None:
        raise Ambiguous(f"names the zone {name}, as several places do; give an offset or none")
    return offset_s
