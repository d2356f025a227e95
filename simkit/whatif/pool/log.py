"""What happened to each job. Flat arrays keep a million of them small."""

import math
from array import array
from collections import Counter
from typing import NamedTuple


class CutAttempt(NamedTuple):
    job: int
    pool: int
    start_s: float
    end_s: float
    kept_s: float  # The work that a checkpoint saved.


class JobLog:
    def __init__(self, jobs: int) -> None:
        # Infinity stands for never.
        self.placed_s = array("d", [math.inf]) * jobs  # For the first time.
        # Of the attempt that was not cut short.
        self.start_s = array("d", [math.inf]) * jobs
        self.end_s = array("d", [math.inf]) * jobs
        self.pool = bytearray(jobs)
        # The parts of its first time in the queue that were for these reasons.
        self.outage_wait_s = array("d", [0.0]) * jobs
        self.boot_wait_s = array("d", [0.0]) * jobs
        self.found_a_queue = bytearray(jobs)
        self.rejected: list[int] = []
        self.displaced: list[int] = []  # They ran when the window opened, and found no room.
        self.cut: list[CutAttempt] = []
        self.saved_s: dict[int, float] = {}
        self.machines_lost: Counter[int] = Counter()
        self.abandoned_s: dict[int, float] = {}
