"""A trace's columns as numbers. Each column has one unit, which is settled before it is read."""

import itertools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from simkit.files.durations import UNITS_S
from simkit.whatif.spec import DAY_S, MAX_S
from simkit.whatif.statistics import Floats
from simkit.whatif.workloads import headings
from simkit.whatif.workloads.cells import Cells
from simkit.whatif.workloads.jobs import Flags
from simkit.whatif.workloads.notation import Ambiguous, Clock, Notation, epoch_unit_s, is_missing
from simkit.whatif.workloads.packed import Packed
from simkit.whatif.workloads.spec import Workload

_NUMERIC = (*headings.MOMENTS, "duration", "wait", "gpus", "input_tokens", "output_tokens")
_COMPACT_DAY = re.compile(r"20[0-4]\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_COMPACT_MOMENT = re.compile(rf"{_COMPACT_DAY.pattern}(?:\d\d){{2,3}}")
_SPREADSHEET_DAYS = (40_000, 55_000)  # The years 2009 to 2050.
_SPREADSHEET_1970 = 25_569
# Past these, bare numbers are more likely to count something smaller than seconds.
_LONGEST_TRACE_S = 2 * 365 * DAY_S
_LONGEST_USUAL_JOB_S = 90 * DAY_S
_UNIT_NAMES = {1.0: "seconds", 1e-3: "milliseconds", 1e-6: "microseconds", 1e-9: "nanoseconds"}
_UNITS = 'to "s", "ms", "us", "ns", "min", "h" or "days"'


class Values:
    """NaN stands for a cell that is missing or cannot be read. Rows that filters drop are read too,
    for their GPU-hours, but settle nothing and raise nothing."""

    def __init__(self, cells: Cells, workload: Workload, separator: str | None) -> None:
        self._cells, self._workload = cells, workload
        self.is_wanted: Flags = np.ones(len(cells.numbers), bool)
        self.is_wanted[list(cells.left_out)] = False
        self.problems: dict[int, str] = {}  # The first in each wanted row.
        self._clocks: dict[Clock, str] = {}
        self._is_finer_than_seconds = False
        columns = [self._wanted(role) for role in _NUMERIC]
        self.notation = Notation(columns, separator, workload.decimal, workload.date_order)

    def _wanted(self, role: str) -> Sequence[str]:
        cells, left_out = self._cells.by_role.get(role, ()), self._cells.left_out
        return Packed(itertools.compress(cells, self.is_wanted)) if left_out else cells

    def read(self, role: str, read: Callable[[str, int], float], what: str, most: float) -> Floats:
        values = np.full(len(self.is_wanted), np.nan)
        for row, cell in enumerate(self._cells.by_role.get(role, ())):
            if is_missing(cell):
                continue
            try:
                value = read(cell, row)
            except Ambiguous as error:
                if self.is_wanted[row]:
                    raise ValueError(f"{self._cells.place(role, row)} {error}") from None
                continue
            except ValueError:
                value = math.nan
            if 0 <= value <= most:
                values[row] = value
            elif self.is_wanted[row]:
                problem = "is negative" if value < 0 else f"is not {what}"
                self.problems.setdefault(row, f"{self._cells.place(role, row)} {problem}")
        return values

    def counts(self, role: str, what: str, most: float) -> Floats:
        return self.read(role, lambda cell, _: self.notation.number(cell), what, most)

    def _bare(self, role: str) -> Floats:
        """The wanted cells that are plain numbers."""
        values = np.full(len(self.is_wanted), np.nan)
        for row, cell in enumerate(self._cells.by_role.get(role, ())):
            if cell and cell[4:5] != "-" and not _COMPACT_MOMENT.fullmatch(cell):
                try:
                    values[row] = self.notation.number(cell)
                except (ValueError, Ambiguous):
                    continue
        values[~self.is_wanted] = np.nan
        return values

    def _stated_unit_s(self, role: str, given: str | None) -> float | None:
        """A unit given for the arrival or the duration does not overrule another heading's own."""
        if role not in self._cells.by_role:
            return 1.0
        own_s = headings.stem_and_unit(self._cells.heading(role))[1]
        if given is None or (own_s and role not in ("arrival", "duration")):
            return own_s or (1.0 if self._cells.format.in_seconds else None)
        return UNITS_S[given]

    def lengths_s(self, role: str, *, has_a_check: bool = False) -> Floats:
        """`has_a_check` if a start and an end will show whether the unit is right."""
        unit_s = self._stated_unit_s(role, self._workload.duration_unit)
        length_s = self.notation.length_s
        values = self.read(role, lambda c, _: length_s(c, unit_s or 1.0), "a length of time", MAX_S)
        if unit_s is None and not has_a_check:
            self._require_seconds(role, values)
        return values

    def _require_seconds(self, role: str, values: Floats) -> None:
        bare, cells = self._bare(role), self._cells.by_role[role]
        if not len(rows := np.flatnonzero(bare > 0)):
            return
        advice = f"set workload.duration_unit {_UNITS}"
        for row in np.flatnonzero(np.isnan(bare) & (values > 0) & self.is_wanted).tolist():
            if not re.fullmatch(r"[\d.,]+ ?s(ec(ond)?s?)?", cells[row].lower()):
                raise ValueError(
                    f"{self._cells.place(role, rows[0])} has no unit, where "
                    f"{self._cells.line(row)} has {cells[row]!r}; {advice}"
                )
        longest_s = DAY_S if self._is_finer_than_seconds else _LONGEST_USUAL_JOB_S
        if np.median(bare[rows]) > longest_s:
            row = rows[bare[rows] > longest_s][0]
            raise ValueError(
                f"{self._cells.place(role, row)} would be {bare[row] / DAY_S:,.0f} days in "
                f"seconds, and most rows are as long; {advice}"
            )

    def moments_s(self) -> Floats:
        """Arrivals, starts and ends."""
        moments_s = np.array([self._moments_s(role) for role in headings.MOMENTS])
        if len(self._clocks) > 1:
            first, second = list(self._clocks.values())[:2]
            raise ValueError(f"{second} and {first} differ in having a date or a time zone")
        wanted_s = moments_s[:, self.is_wanted]
        is_zero, is_dated = wanted_s < DAY_S, wanted_s > 6e8
        if is_dated.any() and (is_zero | is_dated | np.isnan(wanted_s)).all():
            # Among dates, the first day of 1970 is how databases write a time that is not set.
            moments_s[moments_s < DAY_S] = np.nan
        return moments_s

    def _moments_s(self, role: str) -> Floats:
        stated_s, bare = self._stated_unit_s(role, self._workload.time_unit), self._bare(role)
        is_days = stated_s is None and all(
            map(_COMPACT_DAY.fullmatch, filter(None, self._wanted(role)))
        )
        midnight = "0000" if is_days else ""
        unit_s = stated_s or (1.0 if is_days else self._evident_unit_s(role, bare))
        self._is_finer_than_seconds |= unit_s < 1

        def read(cell: str, row: int) -> float:
            at_s, clock = self.notation.moment(cell + midnight, unit_s)
            if clock not in self._clocks and self.is_wanted[row]:
                self._clocks[clock] = self._cells.place(role, row)
            return at_s

        times_s = self.read(role, read, "a time", 2 * MAX_S)
        known = bare[~np.isnan(bare)]
        low, high = _SPREADSHEET_DAYS
        if len(known) and low < known.min() and known.max() < min(high, known.min() + 2000):
            if stated_s == DAY_S:
                return np.round(times_s - _SPREADSHEET_1970 * DAY_S, 3)
            if stated_s is None and (known % 1).any():
                raise ValueError(
                    f"{self._clocks['number']} could be seconds or a spreadsheet's date; "
                    'set workload.time_unit to "s" or "days"'
                )
        return times_s

    def _evident_unit_s(self, role: str, bare: Floats) -> float:
        """Unix times show their unit by their size. Times from a trace's own start do not."""
        if not len(rows := np.flatnonzero(bare > 0)):
            return 1.0
        least, most = rows[bare[rows].argmin()], rows[bare[rows].argmax()]
        if bare[most] <= _LONGEST_TRACE_S:
            return 1.0
        first_s, last_s = epoch_unit_s(bare[least]), epoch_unit_s(bare[most])
        if first_s and first_s == last_s and (bare[most] - bare[least]) * first_s < 1.6e8:
            return first_s
        place = self._cells.place(role, most)
        if first_s and last_s and first_s != last_s and bare[least] * first_s > 1.4e9:
            raise ValueError(
                f"{place} is a date in {_UNIT_NAMES[last_s]}, and {self._cells.line(least)} has "
                f"one in {_UNIT_NAMES[first_s]}; a column must keep to one unit"
            )
        years = (bare[most] - np.nanmin(np.abs(bare))) / (365 * DAY_S)
        doubt = f"would be {years:,.0f} years after the first" if years > 2 else "would be no date"
        raise ValueError(f"{place} {doubt} in seconds; set workload.time_unit {_UNITS}")
