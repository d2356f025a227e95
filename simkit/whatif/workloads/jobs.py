"""A workload, as arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from simkit.errors import InputError
from simkit.whatif.statistics import Floats, nearest_rank

MAX_JOBS = 10_000_000
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
# Between the GPU types of a job that accepts several, as in "h100|a100".
TYPE_SEPARATOR = "|"


@dataclass(frozen=True)
class Labels:
    """A word for each job, such as its team. The empty word stands for none."""

    names: tuple[str, ...]
    codes: Ints  # Places in `names`.

    @classmethod
    def of(cls, words: Iterable[str]) -> Labels:
        places: dict[str, int] = {}
        codes = np.fromiter((places.setdefault(word, len(places)) for word in words), np.int64)
        return cls(tuple(places), codes)

    def __getitem__(self, which: Flags | Ints) -> Labels:
        return Labels(self.names, self.codes[which])

    def tolist(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]

    def used(self) -> list[str]:
        """The words that some job has."""
        return [self.names[code] for code in np.flatnonzero(np.bincount(self.codes)).tolist()]


@dataclass(frozen=True)
class Jobs:
    """In order of arrival. Those that arrive before 0 are the warm-up, and are not measured."""

    arrival_s: Floats
    duration_s: Floats  # NaN where only token counts are known.
    gpus: Floats  # Below 1, a share of one GPU.
    keys: Ints | None = None  # Jobs with one key ask for the same thing.
    gpu_types: Labels | None = None  # Those that it accepts, in lower case.
    teams: Labels | None = None
    priorities: Labels | None = None  # As written: a number, or a name that the file ranks.
    input_tokens: Floats | None = None
    output_tokens: Floats | None = None
    # It had its GPUs when the window opened. It arrives first, with the rest of its duration.
    was_running: Flags | None = None
    # It had not ended when the trace did, so it holds its GPUs at least until the period ends.
    still_running: Flags | None = None
    warmup_s: float = 0.0
    # Of a generated stream: the arrival rate times the mean duration.
    nominal_load: float | None = None
    # When the period ends, if that is stated or arrivals are generated until then.
    stops_s: float = math.inf
    # The period as it was before the jobs were scaled or cut, which cases do in different ways.
    settled_period_s: float | None = None

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def running_at_start(self) -> Flags:
        return np.zeros(len(self), bool) if self.was_running is None else self.was_running

    @property
    def period_s(self) -> float:
        """What every case is billed over. A batch, whose jobs arrive together, has no end.

        Nothing is known of demand after the last arrival, so only a typical job's time is added.
        """
        if self.settled_period_s is not None:
            return self.settled_period_s
        if self.stops_s < math.inf or not len(self):
            return self.stops_s
        durations_s = np.nan_to_num(self.duration_s)
        is_cut = self.running_at_start | (
            False if self.still_running is None else self.still_running
        )
        typical_s = float(nearest_rank(durations_s if is_cut.all() else durations_s[~is_cut], 50))
        last_s = float(self.arrival_s[-1])
        if last_s - self.arrival_s[0] <= typical_s:
            return math.inf
        return min(last_s + typical_s, float((self.arrival_s + durations_s).max()))

    def taken(self, which: Flags | Ints) -> Jobs:
        columns = {
            name: column[which]
            for name, column in vars(self).items()
            if isinstance(column, np.ndarray | Labels)
        }
        return replace(self, **columns)  # type: ignore[arg-type]

    def moved(self, which: Ints, arrival_s: Floats) -> Jobs:
        """Those jobs, with new arrival times."""
        order = np.argsort(arrival_s, kind="stable")
        return replace(self.taken(which[order]), arrival_s=arrival_s[order])


def accepted_types(label: str) -> frozenset[str]:
    """Empty if any will do."""
    return frozenset(name.strip().lower() for name in label.split(TYPE_SEPARATOR)) - {""}


def within_limit(jobs: float) -> int:
    if jobs > MAX_JOBS:
        raise InputError(f"the workload has about {jobs:,.0f} jobs; the limit is {MAX_JOBS:,}")
    return round(jobs)
