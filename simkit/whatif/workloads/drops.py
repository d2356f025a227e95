"""Keeps account of the rows and GPU-hours that are not simulated, and whether they matter."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from simkit.whatif.statistics import Floats, nearest_rank
from simkit.whatif.workloads.cells import Cells
from simkit.whatif.workloads.jobs import Flags

# Of the GPU-hours. Beside a pool's usual headroom, less than this changes no size.
MAX_DROPPED = 0.01
# A p95 is made of this share of the jobs.
_MAX_DROPPED_ROWS = 0.05


class Drops:
    def __init__(self, cells: Cells, duration_s: Floats, gpus: Floats) -> None:
        self._duration_s, self._gpus = duration_s, gpus
        self.kept: Flags = np.ones(len(gpus), bool)
        self.rows: Counter[str] = Counter(cells.not_jobs)
        self.gpu_hours: dict[str, float] = defaultdict(float, dict.fromkeys(self.rows, 0.0))
        by_reason = defaultdict(list)
        for row, reason in cells.left_out.items():
            by_reason[reason].append(row)
        for reason, rows in by_reason.items():
            self.drop(self.flags(rows), reason)

    def flags(self, rows: list[int]) -> Flags:
        flags = np.zeros(len(self.kept), bool)
        flags[rows] = True
        return flags

    def drop(self, rows: Flags, reason: str, *, has_work: bool = True) -> list[int]:
        """Gives those that were still kept. Only work that the row itself states is counted."""
        rows = rows & self.kept
        if rows.any():
            self.rows[reason] += int(rows.sum())
            self.trim(rows, self._duration_s * has_work, reason)
            self.kept &= ~rows
        return [*map(int, np.flatnonzero(rows))]

    def trim(self, rows: Flags, lost_s: Floats, reason: str) -> None:
        gpus = np.nan_to_num(self._gpus[rows], nan=1)
        self.gpu_hours[reason] += float(np.nansum(np.maximum(lost_s[rows], 0) * gpus)) / 3600

    def weigh(
        self, doubts: Mapping[int, str], kept_s: Floats, limit: float | None
    ) -> tuple[str, bool]:
        """What rows that were dropped or guessed at may hold, and whether that could matter.

        An unknown length is taken as the trace's 99th percentile, and unknown GPUs as its most.
        """
        rows, sound = list(doubts), self.kept & ~self.flags(list(doubts))
        if not sound.any():
            return "there is no sound row", not self.kept.any() or limit != 1
        lengths_s, gpus = np.nan_to_num(kept_s[sound], nan=1), self._gpus[sound]
        own_s, own_gpus = self._duration_s[rows], self._gpus[rows]
        unknown_s = np.where(own_s >= 0, own_s, nearest_rank(lengths_s, 99))
        hours = float(np.sum(unknown_s * np.nan_to_num(own_gpus, nan=gpus.max()))) / 3600
        share = hours / ((hours + float(np.sum(lengths_s * gpus)) / 3600) or 1)
        text = f"about {hours:,.{1 if hours >= 1 else 4}f} GPU-hours ({share:.1%} of the work)"
        if limit is not None:
            return text, share > limit
        if (own_gpus > gpus.max()).any():
            return f"{text}, and the largest job", True
        return text, share > MAX_DROPPED or len(rows) > _MAX_DROPPED_ROWS * len(self.kept)
