"""Other people's machines that look like the daemon's, in all but what marks those as its own."""

import re
from urllib.parse import unquote_plus

from simkit.engine.sim import Sim
from simkit.kernel.history import Event
from simkit.suites.autoscaler.clouds import Worker
from simkit.suites.autoscaler.fleet import Fleet
from simkit.wire import Request

_MOST_LISTINGS = 100
_MOST_NEIGHBOURS = 3
_BY_NAME = (
    "Only its name is like the daemon's. If the daemon has the account to itself, "
    "return [] from the subject's foreign_machines"
)


class Neighbours:
    def __init__(self, sim: Sim, fleet: Fleet, shared_tags: tuple[str, ...] | None) -> None:
        self._sim = sim
        self._fleet = fleet
        self._shared_tags = shared_tags
        self._latest: Request | None = None
        self._listings: set[tuple[str, bytes]] = set()
        sim._services.request_observers.append(self._on_request)
        sim._kernel.listeners.setdefault("send", []).append(self._on_send)

    def move_in(self) -> None:
        if not (own := self._fleet.own()) or self._fleet.likeness:
            return
        like = own[0]
        name = _name_like(like, is_shared=sum(it.name == like.name for it in own) > 1)
        for number, tags in enumerate(self._tag_sets(like)[:_MOST_NEIGHBOURS], 1):
            shared = ", ".join(tag for tag in tags if tag in like.tags)
            likeness = f"It has the daemon's {shared}, and not all of its other tags. "
            likeness += "If that is enough to make it the daemon's, set the subject's shared_tags"
            self.add(f"{name}{number}", tags, likeness if shared else _BY_NAME)

    def add(self, name: str, tags: tuple[str, ...], likeness: str = "") -> None:
        fleet = self._fleet
        own = fleet.own()
        if not own:
            return
        # A daemon may have more than its maximum for a moment, and that is to show.
        if key := fleet.cloud.add_neighbour(name, tags, own[0], 2 * fleet.most - len(own)):
            fleet.foreign[key], fleet.likeness[key] = name, likeness
            text = f"someone else has the {fleet.cloud.kind} {name}, tagged {', '.join(tags)}"
            self._sim._kernel.record("scenario", "note", text.removesuffix(", tagged "))

    def _tag_sets(self, like: Worker) -> list[tuple[str, ...]]:
        """Each differs in one tag that the daemon lists by. With none known, no tag is shared."""
        if self._shared_tags is not None:
            return [tuple(self._shared_tags)]
        selectors = {_selected(like.tags, *listing) for listing in self._listings} - {frozenset()}
        # A tag that every listing asks for is the mark. If there is none, any may be.
        marks = selectors and (frozenset.intersection(*selectors) or frozenset.union(*selectors))
        varied = [tuple(f"{t}2" if t == mark else t for t in like.tags) for mark in sorted(marks)]
        return varied or [()]

    def _on_request(self, request: Request, writes: bool) -> None:
        self._latest = request

    def _on_send(self, event: Event) -> None:
        is_listing = event.data.operation.endswith((".list", ".watch"))
        if is_listing and self._latest and len(self._listings) < _MOST_LISTINGS:
            self._listings.add((self._latest.query_string, self._latest.body))


def _selected(tags: tuple[str, ...], query: str, body: bytes) -> frozenset[str]:
    """The tags that a request spells out, as each vendor does in its own way."""
    words = set(re.findall(r"[\w./-]+", unquote_plus(f"{query}&{body.decode(errors='replace')}")))
    return frozenset(tag for tag in tags if words.issuperset(re.findall(r"[\w./-]+", tag)))


def _name_like(own: Worker, is_shared: bool) -> str:
    """With no tags the name is the only mark, so "pool-" is exact enough and "pool" is not."""
    if is_shared:
        return f"{own.name}-staging"
    if own.tags:
        stem = re.match(r".*[-_.]|\D*", own.name)
        return f"{stem and stem[0]}staging"
    first = re.match(r"[^-_.]+(?=[-_.])", own.name)
    return f"{first[0]}s{own.name[first.end() :]}" if first else "colleague-notebook"
