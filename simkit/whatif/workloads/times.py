"""When each row of a trace arrived and how long it ran, from whichever columns it has."""

import functools
from dataclasses import dataclass

import numpy as np

from simkit.core.submitter.keys import folded
from simkit.whatif.statistics import Floats
from simkit.whatif.workloads.cells import Cells
from simkit.whatif.workloads.jobs import Flags
from simkit.whatif.workloads.spec import Workload
from simkit.whatif.workloads.values import Values

# Durations this many times more or less than end less start are in another unit.
_OTHER_UNIT_RATIO = 20
_PHASES = {
    word: phase
    for phase, words in {
        "waiting": "pending queued waiting scheduled created held blocked skipped pd q",
        "running": "running inprogress active started processing suspended completing canceling r",
        "succeeded": "completed complete succeeded succeed success passed finished done cd",
        "cancelled": "cancelled canceled ca 5",  # The last is SWF's.
        "failed": "failed error errored timeout timedout nodefail outofmemory preempted killed "
        "terminated evicted requeued f to",
    }.items()
    for word in words.split()
}


@dataclass(frozen=True)
class Times:
    arrival_s: Floats
    start_s: Floats  # As recorded, or else the arrival.
    duration_s: Floats
    waits_s: Floats | None  # As recorded.
    never_started: Flags
    still_running: Flags
    ends_s: Floats  # As recorded.


def read_times(cells: Cells, values: Values, workload: Workload) -> Times:
    has = cells.by_role.keys()
    arrival_s, start_s, end_s = values.moments_s()
    duration_s = values.lengths_s("duration", has_a_check=has >= {"start", "end"})
    waits_s = values.lengths_s("wait")
    if workload.duration_unit is None:
        _require_one_unit(cells, duration_s, np.where(values.is_wanted, end_s - start_s, np.nan))
    phase_of = functools.cache(lambda cell: _PHASES.get(folded(cell.partition(" by ")[0]), ""))
    phases = np.array([*map(phase_of, cells.by_role.get("state", [""] * len(end_s)))], object)
    says_running = phases == "running"
    if cells.format.end_is_last_update:
        end_s[says_running] = np.nan
    has_not_run = np.isnan(start_s) & ~(duration_s > 0) & ~says_running
    if "start" in has:
        never_started = has_not_run & (phases != "succeeded")
    else:
        never_started = has_not_run & (phases == "waiting")
        never_started |= np.isnan(duration_s) & np.isnan(end_s) & (phases == "cancelled")

    if "arrival" not in has:
        arrival_s = start_s - np.nan_to_num(waits_s) if "start" in has else np.zeros_like(end_s)
    elif "wait" not in has:
        waits_s = start_s - arrival_s
    began_s = np.where(np.isnan(start_s), arrival_s + np.nan_to_num(waits_s), start_s)
    known_s = began_s if "start" not in has else start_s
    duration_s = np.where(np.isnan(duration_s), end_s - known_s, duration_s)
    duration_s[never_started] = 0

    is_open = np.isnan(end_s) & ~never_started & ~np.isnan(began_s)
    has_no_verdict = np.isin(phases, ("", "waiting"))
    # With no end column, a state may be stale, and a stated duration is the better evidence.
    still_running = is_open & (
        (says_running | has_no_verdict) if "end" in has else says_running & ~(duration_s > 0)
    )
    still_running &= says_running | ~(duration_s > 0)
    still_running[list(values.problems)] = False
    seen_s = [
        arrival_s,
        start_s,
        end_s,
        np.where(is_open & ~has_no_verdict, began_s + duration_s, 0),
    ]
    last_s = np.fmax.reduce(np.ravel(seen_s), initial=0)
    duration_s = np.where(still_running, np.fmax(duration_s, last_s - began_s), duration_s)
    is_recorded = "wait" in has or has >= {"arrival", "start"}
    recorded_s = waits_s if is_recorded else None
    return Times(arrival_s, began_s, duration_s, recorded_s, never_started, still_running, end_s)


def _require_one_unit(cells: Cells, duration_s: Floats, spans_s: Floats) -> None:
    rows = np.flatnonzero((duration_s > 0) & (spans_s > 0))
    ratios = spans_s[rows] / duration_s[rows]
    is_off = (ratios > _OTHER_UNIT_RATIO) | (ratios < 1 / _OTHER_UNIT_RATIO)
    if 2 * is_off.sum() > len(rows):
        row = rows[is_off][0]
        raise ValueError(
            f"{cells.place('duration', row)} does not fit the {spans_s[row]:,.6g} s from start "
            "to end, nor do most rows; set workload.duration_unit"
        )
