"""The systematic pass: each single fault, at each call and file operation of a clean run."""

import itertools
from collections.abc import Iterable

from simkit.engine.planner import injections_at
from simkit.faults.kinds import Bounds, Fault, Injection, Point, Selection

# A longer sweep would not get past the start of the run, and sampling serves better.
_MAX_SWEPT = 2_000


def single_faults(points: Iterable[Point], selection: Selection, bounds: Bounds) -> list[Injection]:
    """Each pair of fault and operation has a turn before any has a second. None, if too many."""
    pairings: dict[tuple[Fault, str], list[Injection]] = {}
    count = 0
    for point in points if selection else ():
        for single in injections_at(point, selection, bounds):
            pairings.setdefault((single.fault, point.operation), []).append(single)
            count += 1
        if count > _MAX_SWEPT:
            return []
    turns = itertools.zip_longest(*pairings.values())
    return [single for turn in turns for single in turn if single is not None]
