"""Reads the user's trace into jobs, and keeps account of every row and GPU-hour."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simkit.errors import InputError
from simkit.files.text import UnreadableText
from simkit.report.units import counted
from simkit.whatif.statistics import Floats
from simkit.whatif.workloads import cautions, filters, formats
from simkit.whatif.workloads.cells import Cells
from simkit.whatif.workloads.demands import gpus_and_types
from simkit.whatif.workloads.drops import Drops
from simkit.whatif.workloads.headings import Known
from simkit.whatif.workloads.jobs import Flags, Ints, Jobs, Labels
from simkit.whatif.workloads.notation import is_missing
from simkit.whatif.workloads.spec import COLUMN_KEYS, Workload
from simkit.whatif.workloads.tables import TraceTable, read_table
from simkit.whatif.workloads.times import read_times
from simkit.whatif.workloads.values import Values

_OUTSIDE = "is outside since and until"
_MAX_TOKENS = 1e9


@dataclass(frozen=True)
class Trace:
    """Time 0 is `since`, or else its first job's arrival."""

    name: str
    format: str
    jobs: Jobs
    waits_s: Floats | None  # As recorded, for each job, or NaN.
    rows: int
    columns: dict[str, str]  # By role.
    dropped: dict[str, int]  # By reason.
    dropped_gpu_hours: dict[str, float]  # By reason.
    began: str | None  # The date of time 0, if it has dates.
    warnings: list[str]

    @property
    def gpu_hours(self) -> float:
        return float(np.nansum(self.jobs.duration_s * self.jobs.gpus)) / 3600


def read_trace(path: Path, workload: Workload) -> Trace:
    named = {role: name for role in COLUMN_KEYS if (name := getattr(workload, role))}
    roles = dict.fromkeys([*workload.where, *workload.exclude], "state")
    known = Known(formats.OWN_HEADINGS, roles | {name: role for role, name in named.items()})
    try:
        table = read_table(path, known, workload.sheet)
        return _TraceParser(table, workload, named).trace(path.name)
    except UnreadableText as error:
        raise InputError(str(error)) from None
    except ValueError as error:
        raise InputError(f"{path}, {error}") from None


class _TraceParser:
    def __init__(self, table: TraceTable, workload: Workload, named: dict[str, str]) -> None:
        self._workload, self._header = workload, table.header
        self._cells = cells = Cells(table, workload, named)
        self._warnings, self._has = cells.warnings, cells.by_role.keys()
        values = Values(cells, workload, table.separator)
        self._times = read_times(cells, values, workload)
        self._gpus, self._types = gpus_and_types(cells, values, workload)
        self._tokens = {
            role: values.counts(role, "a number of tokens", _MAX_TOKENS)
            for role in ("input_tokens", "output_tokens")
            if role in self._has
        }
        self._problems = values.problems
        self._drops = Drops(cells, self._times.duration_s, self._gpus)

    def trace(self, name: str) -> Trace:
        times, drops = self._times, self._drops
        rows = len(self._cells.numbers) + self._cells.not_jobs.total()
        self._drop_the_unwanted()
        doubts = self._drop_the_unusable()
        since_s, until_s = -math.inf, math.inf
        if drops.kept.any():
            since_s, until_s = filters.window_s(self._workload, times.arrival_s[drops.kept].min())
        # A job that arrived before the window counts for what was left of it.
        is_early = times.arrival_s < since_s
        is_outside = is_early & ~(times.start_s + times.duration_s > since_s) & ~times.still_running
        is_outside |= times.arrival_s >= until_s
        drops.drop(is_outside, _OUTSIDE)
        was_running = is_early & (times.start_s <= since_s)
        spent_s = np.where(was_running, np.minimum(since_s - times.start_s, times.duration_s), 0)
        if (was_running & drops.kept).any():
            drops.trim(was_running & drops.kept, spent_s, _OUTSIDE)
        duration_s = times.duration_s - spent_s
        # A row of unknown length that arrived earlier could have been running.
        is_unrelated = is_outside & ~(is_early & ~(times.duration_s >= 0))
        self._weigh({row: why for row, why in doubts.items() if not is_unrelated[row]}, duration_s)
        if not drops.kept.any():
            reasons = "; ".join(f"{count:,} {why}" for why, count in drops.rows.items())
            cause = f"no job is left of its {rows:,} rows"
            raise ValueError(f"{cause}: {reasons}" if reasons else cause)
        order = self._order(was_running)
        zero_s = since_s if since_s > -math.inf else float(times.arrival_s[order].min())
        self._warnings += cautions.of_empty_time(times, since_s, until_s)
        jobs = self._jobs(order, zero_s, until_s, duration_s, was_running)
        self._warnings += cautions.of_starts_and_ends(jobs, order, times, self._cells)
        if self._workload.trace is not None:
            unserved = drops.rows[formats.NEVER_STARTED]
            self._warnings += cautions.of_arrivals(jobs, order, times, self._cells, unserved)
        waits_s = None
        if times.waits_s is not None:
            waits_s = np.where(is_early, np.nan, np.maximum(times.waits_s, 0))[order].round(6)
        return Trace(
            name,
            self._cells.format.name,
            jobs,
            waits_s,
            rows,
            {role: self._cells.heading(role) for role in COLUMN_KEYS if role in self._has},
            dict(drops.rows),
            {reason: round(hours, 6) for reason, hours in drops.gpu_hours.items()},
            _date(zero_s),
            self._warnings,
        )

    def _drop_the_unwanted(self) -> None:
        times, drops = self._times, self._drops
        for reason, rows in filters.by_gpu_type(self._workload, self._header, self._types):
            drops.drop(rows, reason)
        is_sound = ~drops.flags(list(self._problems))
        drops.drop(times.never_started & is_sound, formats.NEVER_STARTED)
        if self._cells.format.unique_ids and "id" in self._has:
            drops.drop(self._repeats(drops.kept & is_sound), "is listed twice", has_work=False)
        if self._workload.gpu_jobs_only and (self._gpus[drops.kept] > 0).any():
            drops.drop(self._gpus == 0, "asks for no GPU")

    def _repeats(self, rows: Flags) -> Flags:
        """Two exports may both list a job, and the later one knows more of it."""
        times, ids = self._times, self._cells.by_role["id"]
        shared = np.flatnonzero(rows & _are_shared(np.fromiter(map(hash, ids), np.int64)))
        names, best = {row: ids[row] for row in shared.tolist()}, {}
        worst_first = np.lexsort((times.duration_s[shared], ~times.still_running[shared]))
        for row in shared[worst_first].tolist():
            best[names[row] or row, times.start_s[row]] = row
        return self._drops.flags(list(names.keys() - best.values()))

    def _drop_the_unusable(self) -> dict[int, str]:
        """Gives what is wrong with each row that is dropped against the user's wish, or guessed."""
        times, drops, cells = self._times, self._drops, self._cells
        unreadable = drops.drop(drops.flags(list(self._problems)), "cannot be read")
        doubts = {row: self._problems[row] for row in unreadable}
        for row in drops.drop(times.duration_s < 0, "ends before it starts"):
            doubts[row] = f"{cells.place('end', row)} is before the job began"
        has_no_length = np.isnan(times.duration_s)
        if "output_tokens" in self._has:
            has_no_length &= np.isnan(list(self._tokens.values())).any(axis=0)
        for rows, reason in (
            (np.isnan(times.arrival_s), "has no arrival time"),
            (has_no_length, "has no duration"),
        ):
            for row in drops.drop(rows, reason):
                doubts[row] = f"{cells.line(row)}: it {reason}"
        for row in np.flatnonzero(np.isnan(self._gpus) & drops.kept).tolist():
            doubts[row] = f"{cells.line(row)}: it has no number of GPUs (see workload.default_gpus)"
        return doubts

    def _weigh(self, doubts: dict[int, str], duration_s: Floats) -> None:
        if not doubts:
            return
        work, could_matter = self._drops.weigh(doubts, duration_s, self._workload.max_dropped)
        first, rows = doubts[min(doubts)], counted(len(doubts), "row")
        if could_matter:
            raise ValueError(
                f"{first}. {rows} of {len(duration_s):,} cannot be used as written: {work}, which "
                "could change the answer. Mend such rows, leave them out with workload.exclude, or "
                "set workload.max_dropped to the share of the work that may be lost"
            )
        self._warnings.append(f"{rows} could not be used as written: {work}. The first is {first}.")

    def _order(self, was_running: Flags) -> Ints:
        """Ties keep the file's order, unless sorting it another way has made that meaningless."""
        rows, arrival_s = np.flatnonzero(self._drops.kept), self._times.arrival_s
        steps_s = np.diff(arrival_s[rows])
        if (steps_s < 0).any():
            if "id" in self._has:
                ids, is_tied = self._cells.by_role["id"], _are_shared(arrival_s[rows])
                rows[is_tied] = sorted(rows[is_tied].tolist(), key=lambda row: _naturally(ids[row]))
            elif (steps_s <= 0).all():
                rows = rows[::-1]
        return rows[np.lexsort((arrival_s[rows], ~was_running[rows]))]

    def _jobs(
        self, order: Ints, zero_s: float, until_s: float, duration_s: Floats, was_running: Flags
    ) -> Jobs:
        times, by_role = self._times, self._cells.by_role

        def labels(words: Sequence[str]) -> Labels | None:
            if not words:
                return None
            every = Labels.of(words)[order]
            used, codes = np.unique(every.codes, return_inverse=True)
            names = ["" if is_missing(every.names[code]) else every.names[code] for code in used]
            plain = Labels.of(names)
            return Labels(plain.names, plain.codes[codes]) if any(names) else None

        keys = None
        if "key" in self._has:
            # Rows with no key have nothing in common.
            names = [cell or f"\0{row}" for row, cell in enumerate(by_role["key"])]
            keys = np.unique(np.array(names, object)[order], return_inverse=True)[1]
        # To the microsecond, so that every spelling of a time gives the same number.
        return Jobs(
            np.maximum(times.arrival_s[order] - zero_s, 0).round(6),
            duration_s[order].round(6),
            np.where(self._gpus[order] > 0, self._gpus[order], 1.0),
            keys,
            gpu_types=labels(self._types),
            teams=labels(by_role.get("team", ())),
            priorities=labels(by_role.get("priority", ())),
            was_running=was_running[order] if was_running[order].any() else None,
            still_running=times.still_running[order] if times.still_running[order].any() else None,
            stops_s=round(until_s - zero_s, 6),
            **{role: counts[order] for role, counts in self._tokens.items()},  # type: ignore[arg-type]
        )


def _date(at_s: float) -> str | None:
    if at_s < cautions.YEAR_1990_S:
        return None
    return f"{datetime.datetime.fromtimestamp(at_s, datetime.UTC):%Y-%m-%d %H:%M}"


def _are_shared(values: Ints | Floats) -> Flags:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[places] > 1)


def _naturally(name: str) -> str:
    """So that job-9 comes before job-10."""
    return re.sub(r"\d{1,18}", lambda digits: f"\0{int(digits[0]):018}", name.lower())
