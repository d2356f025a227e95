"""Whether a queue would grow without end."""

import numpy as np

from simkit.whatif.statistics import Floats
from simkit.whatif.workloads.jobs import Jobs

# Fewer jobs than this are a batch, of which stability says nothing.
MIN_JOBS = 100


def offered_load(jobs: Jobs, sizes: Floats | float = 1.0) -> float | None:
    """The capacity that the arriving work would keep busy. Each job takes its size of it."""
    if not len(jobs):
        return None
    if jobs.nominal_load is not None:
        return jobs.nominal_load * float(np.mean(sizes))
    span_s = jobs.arrival_s[-1] - jobs.arrival_s[0]
    if len(jobs) < MIN_JOBS or not span_s:
        return None
    return float(np.sum(jobs.duration_s * sizes) / span_s)


def why_unstable(
    load: float | None, capacity: int, noun: str, waits_s: Floats, found_a_queue: Floats
) -> str | None:
    """Boots, lost work and gaps in packing use capacity too, so the waits are also looked at."""
    if load is None:
        return None
    if load >= capacity * (1 - 1e-9):
        return f"the work that arrives needs {load:,.1f} {noun}, with none to spare"
    if len(waits_s) < MIN_JOBS or not found_a_queue[len(waits_s) // 2 :].all():
        return None
    _, second, third, fourth = (quarter.mean() for quarter in np.array_split(waits_s, 4))
    return (
        "it never emptied in the second half, and waits grew" if second < third < fourth else None
    )
