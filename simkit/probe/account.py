"""The resources of one attempt's world, and whose they are."""

from collections.abc import Iterator

from simkit.fakes.inventory import Resource
from simkit.fakes.services import Services
from simkit.invariants.inventory import Resources
from simkit.invariants.launch import Identity, identity, is_up, machine_kind
from simkit.kernel.history import Event
from simkit.probe.stories import BETWEEN_RUNS_S, Snapshot
from simkit.suites.launch_teardown.neighbours import Neighbours
from simkit.suites.launch_teardown.subject import LauncherSubject


class Account:
    """Under the rules of `launch-teardown`, other people use it too."""

    def __init__(self, services: Services, has_down: bool) -> None:
        self.as_created: dict[tuple[str, str], Resource] = {}
        self._inventory = services.inventory
        self._neighbours = Neighbours(services, 1) if has_down else None
        self._foreign: dict[Identity, Resource] = {}
        self._ports_called: set[str] = set()
        self._has_sibling = False
        listeners = services.kernel.listeners
        listeners.setdefault("send", []).append(self._on_send)
        for kind in ("effect", "request"):
            listeners.setdefault(kind, []).append(self._note_new_resources)

    def pauses_s(self, has_succeeded: bool) -> Iterator[float]:
        """The time to let pass after a run. Boots and removals that it promised may end."""
        yield BETWEEN_RUNS_S
        for _ in range(int(LauncherSubject.settle_s / BETWEEN_RUNS_S)):
            is_settled = all(is_up(it) and not it.is_terminating for it in self._own())
            if is_settled or not (self._neighbours and has_succeeded):
                return
            yield BETWEEN_RUNS_S

    def snapshot(self) -> Snapshot:
        """Once the command's names are known, a neighbour gets one like them."""
        own = self._own()
        machines = [it for it in own if it.kind == machine_kind(own)]
        if self._neighbours and machines and not self._has_sibling:
            self._has_sibling = True
            self._neighbours.imitate(machines[0])
            self._admit_strangers(own)
        everything = {identity(it): it for it in self._inventory.resources()}
        return Snapshot(own, [*self._foreign.values()], everything)

    def _own(self) -> Resources:
        return [it for it in self._inventory.resources() if identity(it) not in self._foreign]

    def _on_send(self, event: Event) -> None:
        port = event.data.operation.partition(".")[0]
        if self._neighbours and port not in self._ports_called:
            self._ports_called.add(port)
            own = self._own()
            self._neighbours.move_in(port)
            self._admit_strangers(own)

    def _admit_strangers(self, own: Resources) -> None:
        known = set(map(identity, own))
        self._foreign |= {identity(it): it for it in self._own() if identity(it) not in known}

    def _note_new_resources(self, event: Event) -> None:
        if event.kind == "request" or event.data.writes:
            for resource in self._own():
                self.as_created.setdefault(resource.key, resource)
