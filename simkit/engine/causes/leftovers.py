"""Which of the resources that are still billed the program lost track of."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from simkit.engine.causes.evidence import Evidence
from simkit.engine.causes.listings import id_of, ids_in
from simkit.fakes.inventory import Resource
from simkit.kernel.history import Event

_MAX_TOLD = 3
_LATENCY_S = 1.0


@dataclass(frozen=True)
class Leftovers:
    message: str  # The broken rule's, blaming the right ones.
    lines: tuple[str, ...] = ()
    events: tuple[Event, ...] = ()  # Where each was made, and last named.


def leftovers(evidence: Evidence) -> Leftovers:
    violation = evidence.violation
    if not violation.usd_per_hour:
        return Leftovers(violation.message)
    live = {it.id: it for it in evidence.run.resources}
    blamed = [live[id] for id in violation.resources if id in live]
    troubled = [live[id] for id in _last_named_in_trouble(evidence) if id in live]
    message = violation.message
    if violation.is_surplus:
        for forgotten in (it for it in troubled if it not in blamed):
            alike = (it for it in blamed if it not in troubled and _are_alike(it, forgotten))
            if innocent := next(alike, None):
                message = message.replace(_label(innocent), _label(forgotten))
                blamed[blamed.index(innocent)] = forgotten
    told = [(it, _calls_since_made(evidence, it)) for it in (blamed or troubled)[:_MAX_TOLD]]
    told = [(it, calls) for it, calls in told if calls]
    lines = tuple(_line(evidence, it, calls) for it, calls in told)
    return Leftovers(message, lines, tuple(it for _, calls in told for it in (calls[0], calls[-1])))


def _calls_since_made(evidence: Evidence, resource: Resource) -> Sequence[Event]:
    """The one that made it, and those that name it. None if the program did not make it."""
    if resource.value is not None:
        calls = evidence.calls_about(resource.id)
        return calls if calls and id_of(calls[0].data.result) == resource.id else ()
    # It is a vendor's own, such as a volume, so its requests call no port.
    later = (it for it in evidence.run.history if it.time_s >= resource.created_s)
    requests = [it for it in later if it.kind == "request"]
    if not requests or requests[0].actor != resource.created_by:
        return ()
    path = re.compile(rf"/{re.escape(resource.id)}[/:]")
    is_its = requests[0].time_s - resource.created_s < _LATENCY_S
    return [requests[0], *(it for it in requests[1:] if path.search(it.text))] if is_its else ()


def _last_named_in_trouble(evidence: Evidence) -> list[str]:
    """Those that no call names after one that met a fault, or a listing that left them out."""
    history = evidence.run.history
    troubled = evidence.handling.calls_in_trouble
    is_in_trouble: dict[str, bool] = {}
    omitted = {it.listing: it.ids for it in evidence.omissions if it.reason == "fault"}
    for event in history:
        if event.kind in ("send", "effect"):
            is_in_trouble.update(dict.fromkeys(ids_in(event), event.data in troubled))
            is_in_trouble.update(dict.fromkeys(omitted.get(event, ()), True))
    return [id for id, is_so in is_in_trouble.items() if is_so]


def _are_alike(one: Resource, other: Resource) -> bool:
    first, second = ((it.kind, getattr(it.value, "status", "")) for it in (one, other))
    return first == second


def _label(resource: Resource) -> str:
    return str(resource.value or resource)


def _line(evidence: Evidence, resource: Resource, calls: Sequence[Event]) -> str:
    frame = evidence.stacks.deciding(calls[0])
    line = f"{resource}, made at {calls[0].time_s:.3f} s" + (f" by {frame.place}" if frame else "")
    if len(calls) == 1:
        return f"{line}, and named by no later call"
    return f"{line}, and last named by a call at {calls[-1].time_s:.3f} s"
