"""Machines, the jobs on them, and the room that is left.

Room is counted in thousandths of a GPU, or of a place where each job takes one.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left, insort
from collections.abc import Container, Iterable

WHOLE = 1000


class SharedGpu:
    """One GPU that jobs with fractions share. A fraction is never split over two."""

    __slots__ = ("free", "gap")

    def __init__(self) -> None:
        self.free = WHOLE
        self.gap: Gap | None = None


class Node:
    __slots__ = ("free", "gap", "idle_mark", "index", "is_gone", "ready_s", "runs", "shared")

    def __init__(self, index: int, ready_s: float, room: int) -> None:
        self.index = index
        self.ready_s = ready_s
        self.free = room  # In GPUs that nothing uses.
        self.runs: dict[int, Attempt] = {}
        self.shared: tuple[SharedGpu, ...] = ()
        self.gap: Gap | None = None
        self.idle_mark: object = None  # Tells one idle spell from the next.
        self.is_gone = False


class Attempt:
    """One attempt at a job. It holds `each` on each of its nodes, even as they boot."""

    __slots__ = ("each", "end_s", "gpu", "job", "nodes", "pool")

    def __init__(self, job: int, pool: int, nodes: list[Node], each: int, end_s: float) -> None:
        self.job = job
        self.pool = pool
        self.nodes = nodes  # Empty once it has been cut short.
        self.each = each
        self.end_s = end_s
        self.gpu: SharedGpu | None = None


# Its size, when it was last changed, and where it is.
Gap = tuple[int, int, Node]


class Gaps:
    """The room on partly used nodes and GPUs, smallest first."""

    def __init__(self, node_room: int) -> None:
        self.all: list[Gap] = []
        self._node_room = node_room
        self._order = itertools.count()

    def tightest(self, size: int, now_s: float, avoid: Container[Node] = ()) -> Node | None:
        """The fullest node that has room, and has booted if any has."""
        gaps, booting = self.all, None
        for at in range(bisect_left(gaps, (size,)), len(gaps)):
            node = gaps[at][2]
            if node not in avoid:
                if node.ready_s <= now_s:
                    return node
                booting = booting or node
        return booting

    def fill(self, node: Node, run: Attempt) -> None:
        if run.each >= WHOLE:
            self._resize(node, node, -run.each, self._node_room)
            return
        fitting = [gpu for gpu in node.shared if gpu.free >= run.each]
        if fitting:
            run.gpu = min(fitting, key=lambda gpu: gpu.free)
        else:
            run.gpu = SharedGpu()
            node.shared += (run.gpu,)
            self._resize(node, node, -WHOLE, self._node_room)
        self._resize(node, run.gpu, -run.each, WHOLE)

    def empty(self, node: Node, run: Attempt) -> None:
        if run.gpu is None:
            self._resize(node, node, run.each, self._node_room)
            return
        self._resize(node, run.gpu, run.each, WHOLE)
        if run.gpu.free == WHOLE:
            node.shared = tuple(gpu for gpu in node.shared if gpu is not run.gpu)
            self._resize(node, node, WHOLE, self._node_room)

    def forget(self, node: Node) -> None:
        for gap in (node.gap, *(gpu.gap for gpu in node.shared)):
            if gap is not None:
                del self.all[bisect_left(self.all, gap)]
        node.gap, node.shared = None, ()

    def _resize(self, node: Node, part: Node | SharedGpu, change: int, whole: int) -> None:
        if part.gap is not None:
            del self.all[bisect_left(self.all, part.gap)]
            part.gap = None
        part.free += change
        if 0 < part.free < whole:
            part.gap = (part.free, next(self._order), node)
            insort(self.all, part.gap)


def making_room(node: Node, size: int, runs: Iterable[Attempt]) -> list[Attempt] | None:
    """The first of `runs` that must leave the node for `size` to fit. None if all are too few."""
    free = node.free
    gone: list[Attempt] = []
    shared = {gpu: gpu.free for gpu in node.shared}
    if free >= size or any(room >= size for room in shared.values()):
        return gone
    for run in runs:
        gone.append(run)
        if run.gpu is None:
            free += run.each
        else:
            shared[run.gpu] += run.each
            if shared[run.gpu] >= size:
                return gone
            free += WHOLE * (shared[run.gpu] == WHOLE)
        if free >= size:
            return gone
    return None
