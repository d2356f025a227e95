"""How many machines a shared queue calls for, where no job has one of its own on the way."""

import math

from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.nodes import WHOLE
from simkit.whatif.pool.queue import JobQueue, Line

_ROUNDING = 1e-9


def nodes_for(line: Line, fleet: Fleet) -> float:
    """What the line's jobs would fill, as far as their quota lets them run."""
    if line.is_held:
        return 0.0
    nodes = total = 0.0
    for size, jobs in line.sizes.items():
        count, each = fleet.shape(size)
        room = fleet.node_room
        on_one = room // each if each >= WHOLE else WHOLE // each * (room // WHOLE)
        nodes += jobs * count / on_one
        total += jobs * size
    quota = line.quota
    return nodes * min(1.0, max(0.0, quota.most - quota.used) / total) if quota else nodes


def wanted(queue: JobQueue, fleet: Fleet) -> int:
    """The machines that are busy, and enough more for the jobs that wait for this pool."""
    lines = [line for line in queue.active if fleet in line.fleets and not line.is_held]
    first = max((_first_needs(queue, line, fleet) for line in lines), default=0)
    more = math.ceil(sum(nodes_for(line, fleet) for line in lines) - _ROUNDING)
    return fleet.census().busy + max(first, more)


def grow(queue: JobQueue) -> None:
    """Starts machines for the waiting jobs that those on their way will not hold."""
    claimed: dict[Fleet, float] = {}
    for line in sorted(queue.active, key=queue.turn):
        if line.is_held:
            continue
        left = 1.0
        # First what is on its way, then what is reserved, then whatever can be had.
        for stage in range(3):
            for fleet in line.fleets:
                if left <= _ROUNDING or not (nodes := nodes_for(line, fleet)):
                    break
                spare = len(fleet.idle) + len(fleet.booting) - claimed.get(fleet, 0.0)
                if stage:
                    lacking = math.ceil(left * nodes - spare - _ROUNDING)
                    paid_for = fleet.reserved - len(fleet.staying)
                    spare += fleet.grow(min(lacking, paid_for) if stage == 1 else lacking)
                taken = min(spare, left * nodes)
                claimed[fleet] = claimed.get(fleet, 0.0) + taken
                left -= taken / nodes
        _gather(queue, line)


def _gather(queue: JobQueue, line: Line) -> None:
    """A job that takes several machines needs them all in one pool."""
    lacking = {
        fleet: _first_needs(queue, line, fleet) - len(fleet.idle) - len(fleet.booting)
        for fleet in line.fleets
    }
    if min(lacking.values()) > 0 and queue.size[line.tickets[0] % queue.jobs] > WHOLE:
        for fleet, count in lacking.items():
            if fleet.creatable() >= count and _first_needs(queue, line, fleet) > 1:
                fleet.grow(count)
                return


def _first_needs(queue: JobQueue, line: Line, fleet: Fleet) -> int:
    return fleet.shape(queue.size[line.tickets[0] % queue.jobs])[0]
