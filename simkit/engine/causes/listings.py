"""What each listing left out of what the program had made, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from simkit.fakes.model import Model
from simkit.faults.kinds import Fault
from simkit.kernel.history import Event
from simkit.ports import Page
from simkit.wording import listed

_REMOVING = ("destroy", "delete", "cancel")
_HIDING = {"empty-list": "it is wrongly empty", "shifted-page": "a row slips between two pages"}


@dataclass(frozen=True)
class Omission:
    listing: Event
    ids: tuple[str, ...]
    reason: Literal["fault", "lag", "page", "filter"]
    why: str

    def __str__(self) -> str:
        return f"leaves out {listed(self.ids, 3)}: {self.why}"


def id_of(item: object) -> str:
    return str(getattr(item, "id", None) or getattr(item, "name", ""))


def ids_in(event: Event) -> set[str]:
    """Of the resources that a call named or made."""
    call = event.data
    # A vendor whose requests act on several machines at once names them all.
    texts = (it.split(", ") for it in call.arguments.values() if isinstance(it, str))
    return ({id_of(call.result)} - {""}).union(*texts)


def omissions(history: Sequence[Event], model: Model) -> Iterator[Omission]:
    made: dict[str, dict[str, float]] = {}  # By port: when each that still exists was made.
    removed: set[str] = set()
    pages: dict[str, list[Event]] = {}  # By actor: the listing that it is reading.
    faults: list[Event] = []

    def ended(actor: str) -> Iterator[Omission]:
        if listing := pages.pop(actor, None):
            port = _port(listing[0])
            shown = {id_of(item) for page in listing for item in page.data.result.items} | removed
            missing = {id: at_s for id, at_s in made.get(port, {}).items() if id not in shown}
            yield from _explained(listing, missing, faults, model)

    for event in history:
        if event.kind == "fault":
            faults.append(event)
            if event.data.fault in (Fault.SERVER_DELETE, Fault.PREEMPTION):
                removed.add(str(event.data.target))
        if event.kind != "effect" or (call := event.data).error is not None:
            continue
        port, _, method = call.operation.partition(".")
        if isinstance(call.result, Page):
            pages.setdefault(event.actor, []).append(event)
            if call.result.next_cursor is None:
                yield from ended(event.actor)
            continue
        yield from ended(event.actor)
        if call.writes and method.startswith(_REMOVING):
            removed |= ids_in(event)
        elif call.writes and method in ("create", "add") and (id := id_of(call.result)):
            made.setdefault(port, {})[id] = event.time_s
            removed.discard(id)


def _port(event: Event) -> str:
    return str(event.data.operation).partition(".")[0]


def _explained(
    listing: Sequence[Event], missing: dict[str, float], faults: Sequence[Event], model: Model
) -> Iterator[Omission]:
    last, began_s = listing[-1], listing[0].time_s
    missing = {id: made_s for id, made_s in missing.items() if made_s <= began_s}
    if not missing:
        return
    ids, operation = tuple(missing), last.data.operation
    for fault in reversed(faults):
        kind = fault.data.fault
        is_during = began_s <= fault.time_s <= last.time_s
        if is_during and fault.data.operation == operation and kind in _HIDING:
            yield Omission(last, ids, "fault", _HIDING[kind])
            return
        if kind is Fault.STALE_READ and fault.actor == _port(last):
            lasts_s = model.bounds.stale_read_s
            if began_s <= fault.time_s + lasts_s and max(missing.values()) > began_s - lasts_s:
                yield Omission(last, ids, "fault", "the replica lags")
                return
    lag_s = getattr(getattr(model, _port(last), None), "visibility_delay_s", 0)
    if young := tuple(id for id, made_s in missing.items() if began_s - made_s < lag_s):
        age_s = began_s - missing[young[0]]
        why = f"made {age_s:.3g} s ago, and the model's listings lag by {lag_s:g} s"
        yield Omission(last, young, "lag", why)
    elif last.data.result.next_cursor is not None:
        yield Omission(last, ids, "page", "the next page is never fetched")
    else:
        yield Omission(last, ids, "filter", "outside what was asked for")
