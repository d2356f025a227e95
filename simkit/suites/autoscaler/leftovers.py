"""Finds the volumes, addresses and the like that have outlived their machines."""

from collections import Counter

from simkit.engine.sim import Sim
from simkit.fakes.inventory import Resource
from simkit.suites.autoscaler.fleet import Fleet
from simkit.wire import Request


class Leftovers:
    """Until the demand first falls, the daemon shows how many of each kind a machine takes."""

    def __init__(self, sim: Sim, fleet: Fleet) -> None:
        self._sim = sim
        self._fleet = fleet
        self._seen: set[tuple[str, str]] = set()
        self._names: dict[str, str] = {}  # Of every machine so far, by key.
        self._made_first: Counter[str] = Counter()  # Before any machine, by kind.
        self._each: dict[str, int] | None = None
        sim._services.request_observers.append(self._on_request)

    def before_a_fall(self) -> None:
        if self._each is None and (own := self._fleet.own()):
            counts = Counter(it.kind for it in self._billed())
            self._each = {kind: count // len(own) for kind, count in counts.items()}

    def found(self) -> list[Resource]:
        billed, own, found = self._billed(), self._fleet.own(), []
        self._names |= {it.key: it.name for it in own}
        names = Counter(self._names.values())
        in_use = [it.name for it in own if names[it.name] == 1]
        deleted = {kind for kind, _ in self._seen - {it.key for it in billed}}
        for kind in dict.fromkeys(it.kind for it in billed) if self._each is not None else ():
            each = max(1, (self._each or {}).get(kind, 1))
            shared = max(0, self._made_first[kind] - each)
            of_kind = [it for it in billed if it.kind == kind][shared:]
            # One that never deletes any may be keeping them for the next machines.
            machines = len(own) if kind in deleted else self._fleet.most
            unnamed = [it for it in of_kind if not any(name in it.name for name in in_use)]
            found += unnamed[: max(0, len(of_kind) - each * machines)]
        return found

    def _billed(self) -> list[Resource]:
        tables = self._sim._services.inventory.vendors.values()
        return [
            it for table in tables for it in table.resources() if it.usd_per_hour and it.created_by
        ]

    def _on_request(self, request: Request, writes: bool) -> None:
        if writes and (billed := self._billed()):
            self._seen.update(it.key for it in billed)
            self._names |= {it.key: it.name for it in self._fleet.own()}
            if not self._fleet.ever_own():
                self._made_first = Counter(it.kind for it in billed)
