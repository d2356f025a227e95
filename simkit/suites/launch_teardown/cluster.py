"""Follows the inventory, and knows which resources are the launcher's and what befell them."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from simkit.engine.sim import Sim
from simkit.fakes.inventory import Resource
from simkit.invariants.inventory import ForeignUntouched, Resources
from simkit.invariants.launch import (
    Audit,
    Identity,
    identity,
    is_up,
    machine_kind,
    tampering,
)
from simkit.kernel.history import Event
from simkit.suites.launch_teardown.command import Action
from simkit.suites.launch_teardown.neighbours import Neighbours
from simkit.suites.launch_teardown.subject import LauncherSubject


class Cluster:
    """The launcher's resources are all those made after this, but for the neighbours'."""

    def __init__(self, sim: Sim, subject: type[LauncherSubject]) -> None:
        self.own: Resources = ()
        self.made: dict[Identity, Resource] = {}
        self.ports_called: set[str] = set()
        self.intended: Resources | None = None
        self._sim = sim
        self._promised = subject.machines
        self._neighbours = (
            Neighbours(sim._services, subject.machines) if subject.neighbours else None
        )
        self._strangers: set[Identity] = set()
        self._protected: list[Resource] = []  # The strangers that no fault has struck.
        self._all: dict[Identity, Resource] = {}
        self._struck: set[Identity] = set()
        self._seen_up: set[Identity] = set()
        self._waits: list[tuple[Callable[[], object], asyncio.Future[None]]] = []
        self._has_sibling = False
        self._admit_strangers()

    @property
    def kind(self) -> str | None:
        return machine_kind([*self.made.values()])

    @property
    def machines(self) -> Resources:
        kind = self.kind
        return [it for it in self.own if it.kind == kind]

    def look(self) -> None:
        self._all = {identity(it): it for it in self._sim.inventory()}
        own = {key: it for key, it in self._all.items() if key not in self._strangers}
        self.own = [*own.values()]
        self.made |= own
        self._seen_up.update(key for key, it in own.items() if is_up(it))
        self._wake()

    def begin_commands(self) -> None:
        """What the cloud took away before now is there for the launcher to see."""
        self._seen_up.clear()
        self.look()

    def audit(
        self,
        command: Action,
        ending: Literal["succeeds", "keeps failing", "still runs"],
        detail: str = "",
    ) -> Audit:
        self.look()
        kind = self.kind or "machine"
        taken = [self.made[key] for key in self._struck & self._seen_up if key[0] == kind]
        return Audit(
            command,
            ending,
            self.own,
            self._promised,
            kind,
            taken=taken,
            intended=None if self._sim._injector.has_struck else self.intended,
            detail=detail,
            foreign=self._protected,
            foreign_now=self._all,
        )

    def add_sibling(self) -> None:
        """Once the launcher's names are known, a neighbour can have one like them."""
        if self._neighbours and self.machines and not self._has_sibling:
            self._has_sibling = True
            self._neighbours.imitate(self.machines[0])
            self._admit_strangers()

    def when(self, condition: Callable[[], object]) -> asyncio.Future[None]:
        """It is done at the event that makes `condition` true, before any reply arrives."""
        self._waits.append((condition, future := asyncio.get_running_loop().create_future()))
        self._wake()
        return future

    def on_send(self, event: Event) -> None:
        port = event.data.operation.partition(".")[0]
        if port not in self.ports_called:
            self.ports_called.add(port)
            self.look()
            if self._neighbours:
                self._neighbours.move_in(port)
                self._admit_strangers()

    def on_effect(self, event: Event) -> None:
        # A poll can tell the launcher only that a machine is up, and most polls come after that.
        if event.data.writes or any(identity(it) not in self._seen_up for it in self.own):
            self.on_request(event)

    def on_request(self, event: Event) -> None:
        self.look()
        if found := tampering(self._protected, self._all):
            ForeignUntouched().fail(found.message)

    def on_fault(self, event: Event) -> None:
        target: Any = event.data.target
        if target is None:
            return
        known = self._all | self.made
        self.look()
        hit = {key for key, it in (known | self._all).items() if target in (it.id, it.name)}
        self._protected = [it for it in self._protected if identity(it) not in hit]
        self._struck |= hit

    def _admit_strangers(self) -> None:
        new = [it for it in self._sim.inventory() if identity(it) not in self._all]
        self._strangers.update(map(identity, new))
        self._protected += new
        self.look()

    def _wake(self) -> None:
        for condition, future in self._waits:
            if not future.done() and condition():
                future.set_result(None)
        self._waits = [wait for wait in self._waits if not wait[1].done()]
