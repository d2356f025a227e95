"""The queue, kept as a line for each set of jobs that can use the same pools and quota."""

from __future__ import annotations

import heapq
import itertools
from bisect import insort
from collections import Counter, deque
from collections.abc import Container, Iterator, Sequence

import numpy as np

from simkit.whatif.pool.demand import Quota, quotas_of, ranks_of, sizes_of, suitable_pools
from simkit.whatif.pool.fleet import Fleet
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.workloads.jobs import Jobs

# What a line is waiting for.
FULL, OUTAGE, BOOT = range(3)


class Line:
    __slots__ = ("_since_s", "_spent_s", "cause", "fleets", "is_held", "quota", "sizes", "tickets")

    def __init__(self, fleets: tuple[Fleet, ...], quota: Quota | None) -> None:
        self.fleets = fleets
        self.quota = quota
        self.tickets: deque[int] = deque()  # In order. A ticket is a job's rank and its number.
        self.sizes: Counter[int] = Counter()
        self.is_held = False  # By its team's quota.
        self.cause = FULL
        self._since_s = 0.0
        self._spent_s = [0.0, 0.0, 0.0]

    def spent_s(self, cause: int, now_s: float) -> float:
        return self._spent_s[cause] + (now_s - self._since_s) * (cause == self.cause)

    def blame(self, cause: int, now_s: float) -> None:
        self._spent_s[self.cause] += now_s - self._since_s
        self.cause, self._since_s = cause, now_s


class JobQueue:
    def __init__(self, spec: PoolSpec, jobs: Jobs, fleets: Sequence[Fleet]) -> None:
        self.jobs = len(jobs)
        sizes, ranks = sizes_of(spec, jobs), ranks_of(spec, jobs)
        quotas, teams = quotas_of(spec, jobs)
        suited, kinds = suitable_pools(fleets, jobs, sizes)
        # Jobs that no quota could hold go with those that no pool could.
        most = np.array([quota.most if quota else np.inf for quota in quotas])
        self.over_quota = (sizes > most[teams]) & ~jobs.running_at_start
        keys = np.where(self.over_quota, len(suited), kinds) * len(quotas) + teams
        used = np.flatnonzero(np.bincount(keys))
        choices = [*suited, ()]
        self.lines = [
            Line(choices[key // len(quotas)], quotas[key % len(quotas)]) for key in used.tolist()
        ]
        # For each job.
        self.size, self.rank = sizes.data, ranks.data
        self.line = np.searchsorted(used, keys).data
        self.quotas = quotas
        self.active: dict[Line, None] = {}
        self.length = 0
        self._counts_sizes = spec.binds_late

    def line_of(self, job: int) -> Line:
        return self.lines[int(self.line[job])]

    def push(self, job: int, line: Line) -> None:
        ticket, tickets = self.rank[job] * self.jobs + job, line.tickets
        if not tickets:
            self.active[line] = None
            tickets.append(ticket)
        elif ticket > tickets[-1]:
            tickets.append(ticket)
        else:
            insort(tickets, ticket)
        self.length += 1
        if self._counts_sizes:
            line.sizes[self.size[job]] += 1

    def remove(self, job: int, line: Line) -> None:
        ticket, tickets = self.rank[job] * self.jobs + job, line.tickets
        if tickets[0] == ticket:
            tickets.popleft()
        elif tickets[-1] == ticket:
            tickets.pop()
        else:
            tickets.remove(ticket)
        if not tickets:
            del self.active[line]
        self.length -= 1
        if self._counts_sizes:
            line.sizes[size := self.size[job]] -= 1
            if not line.sizes[size]:
                del line.sizes[size]

    def first(self, passed: Container[Line]) -> Line:
        return min((line for line in self.active if line not in passed), key=self.turn)

    def turn(self, line: Line) -> tuple[bool, int]:
        """A job within its team's quota goes before one that would borrow."""
        quota, ticket = line.quota, line.tickets[0]
        return quota is not None and quota.used + self.size[ticket % self.jobs] > quota.own, ticket

    def in_order(self, depth: int) -> list[int]:
        """The first jobs of the lines that their quotas let move."""
        lines = [line.tickets for line in self.active if not line.is_held]
        tickets = lines[0] if len(lines) == 1 else heapq.merge(*lines)
        return [ticket % self.jobs for ticket in itertools.islice(tickets, depth)]

    def __iter__(self) -> Iterator[int]:
        return (ticket % self.jobs for line in self.active for ticket in line.tickets)
