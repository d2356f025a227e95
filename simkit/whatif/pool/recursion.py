"""Like jobs that take turns on a pool of fixed size need no events.

Each starts when it arrives or when the first place comes free (Kiefer and Wolfowitz's recursion).
"""

from heapq import heapreplace

import numpy as np

from simkit.whatif.pool.nodes import WHOLE
from simkit.whatif.pool.scheduler import JobScheduler
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.workloads.jobs import Jobs


def places_of(spec: PoolSpec, scheduler: JobScheduler, jobs: Jobs) -> int:
    """How many jobs run at once, or 0 if anything else has a say in when one starts."""
    (fleet, *others), queue = scheduler.fleets, scheduler.queue
    pool, sizes = fleet.pool, np.asarray(queue.size)
    if others or len(queue.lines) != 1 or not queue.lines[0].fleets or spec.teams:
        return 0
    if pool.has_faults or pool.limits.warm < pool.limits.max or pool.machines.single_use:
        return 0
    if spec.binds_late or spec.horizon_s or spec.pool.queue_limit is not None:
        return 0
    if jobs.running_at_start.any() or np.ptp(queue.rank) or np.ptp(sizes) or sizes[0] < WHOLE:
        return 0
    nodes, each = fleet.shape(int(sizes[0]))
    return pool.limits.max // nodes * (fleet.node_room // each)


def run(scheduler: JobScheduler, jobs: Jobs, places: int) -> float:
    """Fills in the scheduler's log, and gives the time at which the last job ends."""
    log, latency_s = scheduler.log, scheduler.fleets[0].machines.api_latency_s
    placed_s, free_s = log.placed_s, [-np.inf] * min(places, len(jobs))
    times_s = zip(jobs.arrival_s.data, jobs.duration_s.data, strict=True)
    for job, (arrival_s, duration_s) in enumerate(times_s):
        placed_s[job] = at_s = arrival_s if arrival_s > free_s[0] else free_s[0]
        heapreplace(free_s, at_s + latency_s + duration_s)
    np.add(placed_s, latency_s, out=np.asarray(log.start_s))
    np.add(log.start_s, jobs.duration_s, out=np.asarray(log.end_s))
    np.frombuffer(log.found_a_queue, np.uint8)[1:] = np.asarray(placed_s)[:-1] > jobs.arrival_s[1:]
    scheduler.left = 0
    return float(max(free_s))
