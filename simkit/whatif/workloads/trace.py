"""Reads the user's trace into jobs, and keeps account of every row."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simkit.core.submitter.keys import folded
from simkit.errors import InputError
from simkit.files.text import UnreadableText
from simkit.whatif.spec import DAY_S, MAX_S
from simkit.whatif.statistics import Floats
from simkit.whatif.workloads import formats
from simkit.whatif.workloads.cells import Cells
from simkit.whatif.workloads.filters import window_s
from simkit.whatif.workloads.jobs import Jobs
from simkit.whatif.workloads.notation import UNITS_S, Ambiguous, Clock, Notation, is_missing
from simkit.whatif.workloads.spec import COLUMN_KEYS, Workload
from simkit.whatif.workloads.tables import TraceTable, read_table

# With more unreadable rows than this, the file is not what it was taken for.
_MAX_UNREADABLE_SHARE = 0.2
# Durations this many times more or less than end less start are in another unit.
_OTHER_UNIT_RATIO = 20
_YEAR_2001_S = 1e9
_COMPACT_DAY = re.compile(r"20[0-4]\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_MIN_CUT_OFF = 10
_MAX_GPUS = 100_000
_SPREADSHEET_DAYS = (40_000, 55_000)  # The years 2009 to 2050.
_SPREADSHEET_1970 = 25_569


@dataclass(frozen=True)
class Trace:
    """Its first job arrives at 0."""

    name: str
    format: str
    jobs: Jobs
    waits_s: Floats | None  # As recorded, for each job, or NaN.
    rows: int
    columns: dict[str, str]  # By role.
    dropped: dict[str, int]  # By reason.
    warnings: list[str]


def read_trace(path: Path, workload: Workload) -> Trace:
    named = {role: name for role in COLUMN_KEYS if (name := getattr(workload, role))}
    count_known = functools.partial(formats.count_known, named=[*map(folded, named.values())])
    try:
        return _TraceParser(read_table(path, count_known), workload, named).trace(path.name)
    except UnreadableText as error:
        raise InputError(str(error)) from None
    except ValueError as error:
        raise InputError(f"{path}, {error}") from None


class _TraceParser:
    def __init__(self, table: TraceTable, workload: Workload, named: dict[str, str]) -> None:
        cells = Cells(table, workload, named)
        self._workload, self._format, self._cells = workload, cells.format, cells.by_role
        self._numbers, self._dropped, self._warnings = cells.numbers, cells.dropped, cells.warnings
        self._heading, self._place = cells.heading, cells.place
        self._problems: dict[int, str] = {}
        self._clocks: dict[Clock, str] = {}
        self._kept = np.ones(len(self._numbers), bool)
        columns = [each for role, each in self._cells.items() if role not in ("id", "key")]
        self._notation = Notation(columns, table.separator, workload.decimal, workload.date_order)

    def trace(self, name: str) -> Trace:
        rows = len(self._numbers) + self._dropped.total()
        arrival_s, duration_s, waits_s = self._times()
        gpus = self._gpus()
        self._account_for_problems()
        if self._kept.any():
            since_s, until_s = window_s(self._workload, arrival_s[self._kept].min())
            self._drop((arrival_s < since_s) | (arrival_s >= until_s), "is outside since and until")
        if not self._kept.any():
            reasons = "; ".join(f"{count:,} {why}" for why, count in self._dropped.items())
            cause = f"no job is left of its {rows:,} rows"
            raise ValueError(f"{cause}: {reasons}" if reasons else cause)
        order = self._order(arrival_s)
        keys = None
        if "key" in self._cells:
            # Rows with no key have nothing in common.
            names = [cell or f"\0{row}" for row, cell in enumerate(self._cells["key"])]
            keys = np.unique(np.array(names, object)[order], return_inverse=True)[1]
        # To the microsecond, so that every spelling of a time gives the same number.
        since_first_s = np.round(arrival_s[order] - arrival_s[order[0]], 6)
        jobs = Jobs(since_first_s, np.round(duration_s[order], 6), gpus[order], keys)
        self._warn_of_oddities(jobs, arrival_s[order])
        return Trace(
            name,
            self._format.name,
            jobs,
            None if waits_s is None else np.round(waits_s[order], 6),
            rows,
            {role: self._heading(role) for role in COLUMN_KEYS if role in self._cells},
            dict(self._dropped),
            self._warnings,
        )

    def _drop(self, rows: NDArray[np.bool_], reason: str) -> None:
        if count := int((rows & self._kept).sum()):
            self._dropped[reason] += count
            self._kept &= ~rows

    def _read(self, role: str, read: Callable[[str, int], float], what: str, most: float) -> Floats:
        """NaN where the cell or the column is missing, or the cell cannot be read."""
        values = np.full(len(self._numbers), np.nan)
        for row, cell in enumerate(self._cells.get(role, ())):
            if is_missing(cell):
                continue
            try:
                value = read(cell, row)
            except Ambiguous as error:
                raise ValueError(f"{self._place(role, row)} {error}") from None
            except ValueError:
                value = math.nan
            if 0 <= value <= most:
                values[row] = value
            else:
                problem = "is negative" if value < 0 else f"is not {what}"
                self._problems.setdefault(row, f"{self._place(role, row)} {problem}")
        return values

    def _unit_s(self, role: str, given: str | None) -> float | None:
        """A unit given for the arrival or the duration does not overrule another heading's own."""
        own_s = formats.stem_and_unit(self._heading(role))[1] if role in self._cells else None
        if given is None or (own_s and role not in ("arrival", "duration")):
            return own_s
        return UNITS_S[given]

    def _lengths_s(self, role: str) -> Floats:
        unit_s = self._unit_s(role, self._workload.duration_unit) or 1.0
        read = self._notation.length_s
        return self._read(role, lambda cell, _: read(cell, unit_s), "a length of time", MAX_S)

    def _moments_s(self, role: str) -> Floats:
        unit_s = self._unit_s(role, self._workload.time_unit)
        cells = (cell for cell in self._cells.get(role, ()) if cell)
        midnight = "0000" if unit_s is None and all(map(_COMPACT_DAY.fullmatch, cells)) else ""

        def read(cell: str, row: int) -> float:
            at_s, clock = self._notation.moment(cell + midnight, unit_s)
            if clock not in self._clocks:
                self._clocks[clock] = self._place(role, row)
            return at_s

        times_s = self._read(role, read, "a time", 2 * MAX_S)
        known = times_s[~np.isnan(times_s)] / (unit_s or 1)
        low, high = _SPREADSHEET_DAYS
        if len(known) and low < known.min() and known.max() < min(high, known.min() + 2000):
            if unit_s == DAY_S:
                return np.round(times_s - _SPREADSHEET_1970 * DAY_S, 3)
            if unit_s is None and (known % 1).any():
                raise ValueError(
                    f"{self._clocks['number']} could be seconds or a spreadsheet's date; "
                    'set workload.time_unit to "s" or "days"'
                )
        return times_s

    def _times(self) -> tuple[Floats, Floats, Floats | None]:
        """Each row's arrival, duration and recorded wait."""
        has = self._cells.keys()
        moments_s = np.array([self._moments_s(role) for role in formats.MOMENTS])
        is_zero, is_dated = moments_s < DAY_S, moments_s > _YEAR_2001_S
        if is_dated.any() and (is_zero | is_dated | np.isnan(moments_s)).all():
            # Among dates, the first day of 1970 is how databases write a time that is not set.
            moments_s[is_zero] = np.nan
        arrival_s, start_s, end_s = moments_s
        duration_s, waits_s = map(self._lengths_s, ("duration", "wait"))
        if len(self._clocks) > 1:
            first, second = list(self._clocks.values())[:2]
            raise ValueError(f"{second} and {first} differ in having a date or a time zone")
        self._drop(np.isin(np.arange(len(self._kept)), list(self._problems)), "cannot be read")
        if "start" in has:
            self._drop(np.isnan(start_s), "never started")
        if "end" in has:
            self._drop(np.isnan(end_s), "had not finished")
        if "arrival" not in has:
            arrival_s = start_s - np.nan_to_num(waits_s) if "start" in has else np.zeros_like(end_s)
        elif "wait" not in has:
            waits_s = start_s - arrival_s
        if "duration" not in has:
            began_s = start_s if "start" in has else arrival_s + np.nan_to_num(waits_s)
            duration_s = end_s - began_s
            for row in np.flatnonzero((duration_s < 0) & self._kept).tolist():
                self._problems[row] = f"{self._place('end', row)} is before the job began"
            self._drop(duration_s < 0, "ends before it starts")
        elif self._workload.duration_unit is None:
            self._require_one_unit(duration_s, end_s - start_s)
        self._drop(np.isnan(arrival_s), "has no arrival time")
        self._drop(np.isnan(duration_s), "has no duration")
        if self._format.unique_ids and "id" in has:
            firsts = {self._cells["id"][row]: row for row in np.flatnonzero(self._kept)[::-1]}
            self._drop(~np.isin(np.arange(len(self._kept)), [*firsts.values()]), "is listed twice")
        self._warn_of_times(waits_s, end_s[self._kept])
        is_recorded = "wait" in has or has >= {"arrival", "start"}
        return arrival_s, duration_s, np.maximum(waits_s, 0) if is_recorded else None

    def _require_one_unit(self, duration_s: Floats, spans_s: Floats) -> None:
        rows = np.flatnonzero(self._kept & (duration_s > 0) & (spans_s > 0))
        ratios = spans_s[rows] / duration_s[rows]
        is_off = (ratios > _OTHER_UNIT_RATIO) | (ratios < 1 / _OTHER_UNIT_RATIO)
        if 2 * is_off.sum() > len(rows):
            row = rows[is_off][0]
            raise ValueError(
                f"{self._place('duration', row)} does not fit the {spans_s[row]:,.6g} s from start "
                "to end, nor do most rows; set workload.duration_unit"
            )

    def _warn_of_times(self, waits_s: Floats, ends_s: Floats) -> None:
        if (cut := int((ends_s == ends_s.max(initial=0)).sum())) >= _MIN_CUT_OFF:
            self._warnings.append(
                f"{cut:,} jobs end at its last instant, so they were probably still running."
            )
        # Two clocks may differ by a second.
        if len(early := np.flatnonzero(self._kept & (waits_s < -1))):
            self._warnings.append(
                f"Jobs that start before they arrive count as not waiting: {len(early):,}, "
                f"first at {self._place('start', early[0])}."
            )

    def _gpus(self) -> Floats:
        if "gpus" not in self._cells:
            return np.ones(len(self._kept))

        def read(cell: str, _: int) -> float:
            is_tres = "=" in cell or ":" in cell
            return formats.gpus_in_tres(cell) if is_tres else self._notation.number(cell)

        gpus = np.ceil(self._read("gpus", read, "a number of GPUs", _MAX_GPUS))
        self._drop(np.isin(np.arange(len(self._kept)), list(self._problems)), "cannot be read")
        if self._workload.gpu_jobs_only and (gpus[self._kept] > 0).any():
            self._drop(gpus == 0, "asks for no GPU")
        if blank := int(np.isnan(gpus[self._kept]).sum()):
            self._warnings.append(f"Rows with no number of GPUs count as one GPU: {blank:,}.")
        return np.asarray(np.fmax(gpus, 1))

    def _account_for_problems(self) -> None:
        if not (count := len(self._problems)):
            return
        first = self._problems[min(self._problems)]
        if count > max(1, _MAX_UNREADABLE_SHARE * len(self._kept)) or not self._kept.any():
            raise ValueError(f"{first}; {count:,} of {len(self._kept):,} rows cannot be read")
        rows = "1 row was" if count == 1 else f"{count:,} rows were"
        self._warnings.append(f"{rows} dropped as unreadable, first at {first}.")

    def _order(self, arrival_s: Floats) -> NDArray[np.int64]:
        """Ties keep the file's order, unless sorting it another way has made that meaningless."""
        rows = np.flatnonzero(self._kept)
        steps_s = np.diff(arrival_s[rows])
        if (steps_s < 0).any():
            if "id" in self._cells:
                rows = np.array(sorted(rows, key=lambda row: _naturally(self._cells["id"][row])))
            elif (steps_s <= 0).all():
                rows = rows[::-1]
        return rows[np.argsort(arrival_s[rows], kind="stable")]

    def _warn_of_oddities(self, jobs: Jobs, arrival_s: Floats) -> None:
        if self._workload.trace is None:
            return
        has = self._cells.keys()
        if not has & {"arrival", "wait"}:
            self._warnings.append(
                "The trace has no arrival times, so each job arrives when it started. That hides "
                "the peaks that the real pool smoothed out, and waits will look too short."
            )
        elif not has & {"duration", "start", "wait"} and not self._format.caveat:
            self._warnings.append(
                "Durations run from arrival to end, so they include any wait that the jobs had."
            )
        if len(jobs) > 1 and arrival_s[0] > _YEAR_2001_S and not (arrival_s % DAY_S).any():
            self._warnings.append(
                "Arrivals have no time of day, so each day's jobs arrive together at midnight."
            )
        quiet_s = jobs.arrival_s[len(jobs) // 100]
        if len(jobs) >= 100 and quiet_s > jobs.arrival_s[-1] / 4:
            self._warnings.append(
                f"Only 1% of the jobs arrive in the first {quiet_s / DAY_S:.3g} of "
                f"{jobs.arrival_s[-1] / DAY_S:.3g} days. Idle time then counts toward cost and "
                "utilisation; workload.since cuts it off."
            )


def _naturally(name: str) -> list[int | str]:
    """So that job-9 comes before job-10."""
    parts = re.split(r"(\d{1,18})", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
