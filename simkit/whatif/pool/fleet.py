"""One pool's machines. The core's `PoolLimits` decides when one is used, created or ended."""

from __future__ import annotations

import functools
import math
from array import array
from collections import OrderedDict
from collections.abc import Callable

from simkit.core import PoolCensus, PoolLimits
from simkit.whatif.outages import Span, outage_spans
from simkit.whatif.pool.clock import Clock
from simkit.whatif.pool.nodes import WHOLE, Attempt, Gaps, Node
from simkit.whatif.pool.spec import Pool, PoolSpec
from simkit.whatif.streams import Streams

# Ordered sets, from which either end is taken in constant time.
Nodes = OrderedDict[Node, None]


@functools.lru_cache(maxsize=4096)
def _to_create(
    limits: PoolLimits, staying: int, busy: int, terminating: int, count: int
) -> int | None:
    """The decision is a pure function of counts, and a pool comes back to the same ones."""
    new = 0
    for taken in range(busy, busy + count):
        admission = limits.admit(PoolCensus(staying + new - taken, taken, 0, terminating))
        if admission == "wait":
            return None
        new += admission == "new"
    return new


class Fleet:
    def __init__(
        self,
        clock: Clock,
        spec: PoolSpec,
        index: int,
        pool: Pool,
        streams: Streams,
        on_room: Callable[[], None],
        on_lost: Callable[[list[Attempt]], None],
    ) -> None:
        self.index, self.pool, self.machines = index, pool, pool.machines
        self.limits = pool.limits  # A policy moves `warm`.
        self.node_room = WHOLE * (spec.concurrency or pool.gpus)
        self.reserved = pool.machines.reserved or 0
        self.gaps = Gaps(self.node_room)
        self.staying: dict[Node, None] = {}
        self.idle: Nodes = OrderedDict()
        self.booting: Nodes = OrderedDict()  # With no job.
        # Until then only reserved machines can be created, for want of capacity.
        self.outage_until_s = -math.inf
        self.is_awaited = False  # A job that needs more machines waits for this pool.
        self.created_s, self.ready_s, self.gone_s = array("d"), array("d"), array("d")
        self.preempted_s: list[float] = []
        self.outages: list[Span] = []
        self.billed_usd: float | None = None  # For the period, if a cloud has priced it.
        self._clock, self._on_room, self._on_lost = clock, on_room, on_lost
        self._binds_late = spec.binds_late
        self._follows_policy = bool(spec.policy.function)
        self._times_out = self.limits.warm < self.limits.max and not spec.policy.name
        prefix = f"{pool.name} " * bool(spec.pools)
        self._lifetimes = streams(f"{prefix}preemptions")
        self._exposed: Nodes = OrderedDict()  # Those beyond the oldest, which are spared.
        self._overdue: list[tuple[Node, object]] = []
        self._terminating = 0
        for _ in range(self.limits.warm):
            self.add(clock.now_s)
        self._spans = outage_spans(pool.faults, streams, clock.now_s, prefix)
        self._await_outage()

    def census(self) -> PoolCensus:
        unused = len(self.idle) + len(self.booting)
        return PoolCensus(unused, len(self.staying) - unused, 0, self._terminating)

    def shape(self, size: int) -> tuple[int, int]:
        """How many nodes, and the room on each. A job that one cannot hold takes whole ones."""
        if size > self.node_room:
            return -(-size // self.node_room), self.node_room
        return 1, size if self.machines.gpu_sharing else max(size, WHOLE)

    def to_create(self, count: int) -> int | None:
        """How many of `count` whole nodes would be new, or None if the pool has no room."""
        staying = len(self.staying)
        busy = staying - len(self.idle) - len(self.booting)
        return _to_create(self.limits, staying, busy, self._terminating, count)

    def creatable(self) -> int:
        room = self.limits.room(self.census())
        if self._clock.now_s < self.outage_until_s:
            return max(0, min(room, self.reserved - len(self.staying)))
        return room

    def take(self, count: int, ready_s: float) -> list[Node]:
        """As the controller does, it takes the latest used, which lets the others time out."""
        nodes = []
        for _ in range(count):
            unused = self.idle or self.booting
            nodes.append(unused.popitem()[0] if unused else self._create(ready_s))
        return nodes

    def vacate(self, run: Attempt, is_wanted: bool = False) -> None:
        """`is_wanted` keeps the nodes for the job that is about to take them over."""
        for node in run.nodes:
            if node.is_gone:
                continue
            del node.runs[run.job]
            if run.each == self.node_room:
                node.free = run.each
            else:
                self.gaps.empty(node, run)
                if node.runs:
                    continue
            if self.machines.single_use or (
                self._follows_policy and not is_wanted and len(self.staying) > self.limits.warm
            ):
                self.end(node, self.machines.shutdown_s)
            elif self._times_out or node.ready_s > self._clock.now_s:
                self._set_idle(node)
            else:
                self.idle[node] = None

    def add(self, ready_s: float) -> Node:
        node = self._create(ready_s)
        self._set_idle(node)
        return node

    def grow(self, count: int) -> int:
        """Creates as many of `count` as it can, and says how many."""
        count = max(0, min(count, self.creatable()))
        for _ in range(count):
            self.add(self._clock.now_s + self.machines.boot_s)
        if count and not self.machines.boot_s:
            self._clock.at(self._clock.now_s, lambda _: self._on_room())
        return count

    def tend(self) -> None:
        if len(self.staying) < self.limits.warm:
            self.grow(self.limits.shortfall(self.census()))
        if self._overdue and not self.is_awaited:
            overdue, self._overdue = self._overdue, []
            for spell in overdue:
                self._clock.at(self._clock.now_s, self._time_out, spell)

    def keep(self, count: int) -> None:
        """A policy's decision. Busy machines above it go as they come free."""
        least, most = self.pool.limits
        self.limits = PoolLimits(min(max(count, least), most), most)
        while len(self.staying) > self.limits.warm and (self.booting or self.idle):
            spare = next(reversed(self.booting)) if self.booting else next(iter(self.idle))
            self.end(spare, self.machines.shutdown_s)

    def end(self, node: Node, shutdown_s: float) -> None:
        del self.staying[node]
        self.idle.pop(node, None)
        self.booting.pop(node, None)
        self.gaps.forget(node)
        if node in self._exposed:
            del self._exposed[node]
        elif self._exposed:
            self._exposed.popitem(last=False)
        node.is_gone, node.idle_mark = True, None
        self.gone_s[node.index] = gone_s = self._clock.now_s + shutdown_s
        if shutdown_s:
            self._terminating += 1
            self._clock.at(gone_s, self._shut_down)

    def lose(self, node: Node) -> None:
        """The machine is taken away, with whatever runs on it."""
        self.end(node, shutdown_s=0)
        self._on_lost(list(node.runs.values()))

    def _create(self, ready_s: float) -> Node:
        now_s = self._clock.now_s
        node = Node(len(self.created_s), ready_s, self.node_room)
        self.created_s.append(now_s)
        self.ready_s.append(ready_s)
        self.gone_s.append(math.inf)
        self.staying[node] = None
        if (rate := self.pool.preemptions_per_hour) and len(self.staying) > self.pool.spared:
            self._exposed[node] = None
            self._clock.at(now_s + self._lifetimes.exponential(3600 / rate), self._preempt, node)
        return node

    def _set_idle(self, node: Node) -> None:
        clock = self._clock
        idle_from_s = clock.now_s
        if node.ready_s > clock.now_s:
            self.booting[node] = None
            if node.ready_s < math.inf:
                clock.at(node.ready_s, self._booted, node)
            if self._binds_late:
                idle_from_s = node.ready_s
        else:
            self.idle[node] = None
        if self._times_out:
            node.idle_mark = mark = object()
            clock.at(idle_from_s + self.machines.idle_timeout_s, self._time_out, (node, mark))

    def _booted(self, node: Node) -> None:
        if node in self.booting:
            del self.booting[node]
            self.idle[node] = None
            self._on_room()

    def _time_out(self, spell: tuple[Node, object]) -> None:
        node, mark = spell
        if node.idle_mark is not mark or node.runs:
            return
        # Ending it would only have it created again, for a job that needs several.
        if self.is_awaited:
            self._overdue.append(spell)
        elif self.limits.surplus(self.census(), timed_out=1):
            self.end(node, self.machines.shutdown_s)
            self._on_room()

    def _preempt(self, node: Node) -> None:
        if node in self._exposed:
            self._clock.count_setback()
            self.preempted_s.append(self._clock.now_s)
            self.lose(node)

    def _shut_down(self, _: None) -> None:
        self._terminating -= 1
        self._on_room()

    def _await_outage(self) -> None:
        if span := next(self._spans, None):
            self._clock.at(max(span[0], self._clock.now_s), self._begin_outage, span)

    def _begin_outage(self, span: Span) -> None:
        self._clock.count_setback()
        self.outages.append(span)
        self.outage_until_s = span[1]
        self._clock.at(max(span[1], self._clock.now_s), self._end_outage)

    def _end_outage(self, _: None) -> None:
        self._await_outage()
        self._on_room()
