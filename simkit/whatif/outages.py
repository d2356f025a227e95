"""When a service is out: at the times that the file gives, and at random."""

import heapq
import math
from collections.abc import Iterator

from simkit.whatif.spec import DAY_S, Outages
from simkit.whatif.streams import Streams

Span = tuple[float, float]


def outage_spans(
    faults: Outages, streams: Streams, from_s: float = 0.0, prefix: str = ""
) -> Iterator[Span]:
    """In order, and perhaps without end. Outages that overlap become one."""
    planned = sorted((each.start_s, each.start_s + each.duration_s) for each in faults.outages)
    current: Span | None = None
    for start_s, end_s in heapq.merge(planned, _random_spans(faults, streams, from_s, prefix)):
        if current is not None and start_s <= current[1]:
            current = (current[0], max(current[1], end_s))
            continue
        if current is not None:
            yield current
        current = (start_s, end_s)
    if current is not None:
        yield current


def _random_spans(faults: Outages, streams: Streams, at_s: float, prefix: str) -> Iterator[Span]:
    gaps, lengths = streams(f"{prefix}outage gaps"), streams(f"{prefix}outage lengths")
    while faults.outages_per_day and faults.outage_s:
        at_s += gaps.exponential(DAY_S / faults.outages_per_day)
        yield at_s, at_s + lengths.exponential(faults.outage_s)


class Availability:
    """For a simulation that asks, at times that never go back, whether the service is out."""

    def __init__(self, spans: Iterator[Span]) -> None:
        self.seen: list[Span] = []
        self._spans = spans
        self._next = next(spans, (math.inf, math.inf))

    def is_out(self, now_s: float) -> bool:
        while self._next[0] <= now_s:
            self.seen.append(self._next)
            self._next = next(self._spans, (math.inf, math.inf))
        return bool(self.seen) and now_s < self.seen[-1][1]
