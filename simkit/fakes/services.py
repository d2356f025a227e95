"""The services of one world, each made on first use behind the fault proxy."""

from collections.abc import Callable
from typing import Any

from simkit.errors import InputError
from simkit.fakes.inventory import Inventory, ResourceSource
from simkit.fakes.model import Model, overlaid
from simkit.fakes.registry import FAKES
from simkit.fakes.world import Builder, Fake, World
from simkit.faults.injector import Injector
from simkit.faults.kinds import Injection, parse_fault
from simkit.faults.link import Link
from simkit.ports.operations import PORT_NAMES


class Services:
    def __init__(self, injector: Injector, model: Model) -> None:
        self.injector = injector
        self.kernel = injector.kernel
        self.model = model
        # By name, since a process that imports a port's module again gets another class.
        self.links: dict[str, Link] = {}
        self.inventory = Inventory()
        # Each gets every HTTP request as it is sent, and whether that may change something.
        self.request_observers: list[Callable[[Any, bool], object]] = []
        self._in_use: set[str] = set()
        self._before_vendors: frozenset[str] | None = None
        self._substitutes: dict[Any, Builder] = {}

    def link(self, protocol: Any) -> Link:
        link = self.prepare(protocol)
        self._in_use.add(link.name)
        return link

    def prepare(self, protocol: Any) -> Link:
        """As `link`, but `adopt` may yet replace the fake."""
        if protocol not in FAKES:
            known = ", ".join(sorted({port.__name__ for port in FAKES}))
            raise InputError(f"{protocol!r} is not a port with a fake. These are: {known}")
        name = PORT_NAMES[protocol]
        if name not in self.links:
            self.links[name] = self._new_link(protocol)
        if (first := self.links[name].protocol.__qualname__) != protocol.__qualname__:
            raise InputError(f"{first} and {protocol.__qualname__} are both the port {name!r}")
        return self.links[name]

    def _new_link(self, protocol: Any) -> Link:
        clock, choose = self.kernel.clock, self.kernel.choices.choose
        world = World(self.model, lambda: clock.now, choose, self.truth)
        fake = self._substitutes.get(protocol, FAKES[protocol])(world)
        self.kernel.secrets += fake.secrets
        if isinstance(fake, ResourceSource | Fake):
            source = fake if isinstance(fake, ResourceSource) else world.inventory
            self.inventory.ports[PORT_NAMES[protocol]] = source
        return Link(protocol, fake, self.injector, self.model.latency)

    def adopt(self, vendor: str, vendors_model: Model) -> None:
        """A fake in use before any vendor keeps its numbers: the scenario may rely on them."""
        if self._before_vendors is None:
            self._before_vendors = frozenset(self._in_use)
        self.model = overlaid(self.model, vendors_model, self._in_use)
        for name, link in list(self.links.items()):
            if name in self._in_use:
                link.backend.extend_catalog(self.model)
                if name not in self._before_vendors:
                    link.backend.add_vendor(vendor, vendors_model)
            else:
                self.links[name] = self._new_link(link.protocol)

    def substitute(self, protocol: Any, builder: Builder) -> None:
        """Put something other than its fake behind a port, before the port's first use."""
        self._substitutes[protocol] = builder

    def truth(self, protocol: Any) -> Any:
        return self.link(protocol).backend

    def inject(self, fault: str, at: str, seconds: float | None, target: str | None) -> None:
        kind = parse_fault(fault)
        length_s = self.model.bounds.longest_s(kind) if seconds is None else seconds
        able = [link for link in self.links.values() if kind in link.backend.server_faults]
        if at:
            self.injector.arm(kind, at, length_s)
        elif able and not kind.has_place:
            for link in able:
                self._in_use.add(link.name)
                link.apply_server_fault(Injection(kind, -1, "", 0, length_s), target)
        else:
            raise InputError(f"say where {kind} should strike, as in at='endpoints.create'")
