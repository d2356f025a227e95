"""Events as reports show them, and the place where two histories diverge."""

import heapq
import itertools
from collections.abc import Callable, Sequence

from simkit.engine.outcome import StoryLine
from simkit.kernel.history import Event

MAX_HISTORY = 200_000
Places = Callable[[Event], str]


def innermost_place(event: Event) -> str:
    return str(event.where)  # Without the stack that sites.py may have put on it.


def _worded(event: Event) -> str:
    if event.kind == "reply":
        return f"gets {'no' if event.data.abandoned else 'the'} reply: {event.text}"
    return f"sends: {event.text}" if event.kind == "send" else event.text


def line_of(event: Event, text: str, where: str) -> StoryLine:
    operation = "disk" if event.kind == "disk" else getattr(event.data, "operation", "")
    service = "http" if event.kind == "request" else str(operation).partition(".")[0]
    is_fault = event.kind == "fault"
    return StoryLine(event.time_s, event.actor, text, where, is_fault, event.kind, service)


def whole(
    history: Sequence[Event], logs: Sequence[tuple[int, Event]], place_of: Places
) -> tuple[StoryLine, ...]:
    """Every event and log line in order, or the last MAX_HISTORY of them."""
    merged = heapq.merge(logs, enumerate(history), key=lambda pair: pair[0])
    events = [event for _, event in merged][-MAX_HISTORY:]
    return tuple(line_of(event, _worded(event), place_of(event)) for event in events)


def divergence(first: Sequence[Event], second: Sequence[Event]) -> str:
    """Says where two runs of one case first differ."""
    for number, pair in enumerate(itertools.zip_longest(first, second), 1):
        if (one := _said(pair[0])) != (other := _said(pair[1])):
            where = next((f" ({it.where})" for it in pair if it is not None and it.where), "")
            return f"Histories diverge at event {number}{where}: one {one}, and the other {other}."
    return "Their events are the same, and their order of tasks or their ending is not."


def _said(event: Event | None) -> str:
    if event is None:
        return "has ended"
    return f'has "{event.actor} {_worded(event)}" at {event.time_s:.6f} s'
