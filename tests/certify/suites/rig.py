"""An adapter with a fake for its service, on a clock that moves only when a run moves it."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from msgspec.structs import replace

from simkit.adapters import Adapter
from simkit.certify.budget import CapTracker
from simkit.certify.config import Caps, Config, Deadlines, ResourceConfig
from simkit.certify.context import ClauseContext
from simkit.certify.contracts import contract_of
from simkit.certify.guard import Guard
from simkit.certify.ledger import FORMAT, Header, RunLedger, new_prefix
from simkit.certify.limits import RateLimits
from simkit.certify.suites import clauses
from simkit.certify.tap import Tap
from simkit.certify.targets import Target
from simkit.fakes.model import load_model
from simkit.fakes.registry import FAKES
from simkit.fakes.world import World
from simkit.faults.link import operations_of
from simkit.ports import EndpointPort, MachinePort, TaskPort

TOPICS = ("concurrency", "lost-reply", "cancellation", "restart")
_SIZES = {EndpointPort: "L4", MachinePort: "gpu-h100x1-80gb", TaskPort: "MetaX_c-500"}
_STANDING_STILL = 1e-9


class Service(Adapter):
    """`twists` has, by method, a function that is called in its place and is given the real one."""

    name = "rig"
    ownership = "name-prefix"

    def __init__(self, protocol, twists=None, *, lag_s=0.0, clock=None, **sections):
        super().__init__()
        model = load_model()
        changes = {name: replace(getattr(model, name), **keys) for name, keys in sections.items()}
        model = replace(model, bounds=replace(model.bounds, stale_read_s=lag_s), **changes)
        self.protocol, self.now_s, self.calls = protocol, 0.0, []
        self.fake = FAKES[protocol](World(model, clock or (lambda: self.now_s), lambda n: 0, None))
        self.capabilities = getattr(self.fake, "capabilities", None)
        self.twists, self._lag_s = twists or {}, lag_s

    def skip(self, seconds):
        self.now_s += seconds

    def __getattr__(self, method):
        if method not in operations_of(self.protocol):
            raise AttributeError(method)

        async def call(*args, **kwargs):
            self.calls.append(method)
            real = getattr(self.fake, method)
            if self.protocol is TaskPort:
                args = (self.fake.token, *args[1:])
            reads = not operations_of(self.protocol)[method][0].writes
            with self.fake.lagging(self._lag_s) if reads else contextlib.nullcontext():
                twist = self.twists.get(method)
                return twist(real, *args, **kwargs) if twist else real(*args, **kwargs)

        return call


@dataclass
class Rig:
    service: Service
    folder: object
    live: bool = True
    real_clock: bool = False
    allow_permanent: bool = True
    caps: Caps = field(default_factory=lambda: Caps(creates=1000, usd=1e6))
    seed: int = 0

    def __post_init__(self):
        protocol = self.service.protocol
        image = "https://models.example/acme" if protocol is TaskPort else "vendor/image:7"
        resource = ResourceConfig(_SIZES.get(protocol), image, options={"bucket": "mine"})
        config = Config(resource=resource, deadlines=Deadlines(ready_s=60), caps=self.caps)
        prefix = new_prefix()
        self.ledger = RunLedger.begin(self.folder / prefix, Header(FORMAT, prefix, "rig"))
        target = Target(config, "", time_scale=_STANDING_STILL, skip=self.service.skip)
        target = Target(config, "") if self.real_clock else target
        guard = Guard(
            self.service,
            protocol,
            contract_of(protocol).tracker,
            self.ledger,
            CapTracker(config, self.ledger.entries),
            config.deadlines,
            limits=RateLimits(config, target.pace),
            pace=target.pace,
            allow_permanent=self.allow_permanent,
        )
        tap = Tap(self.service)
        self.context = ClauseContext(self.service, guard, target, self.live, tap, self.seed)

    def clause(self, name):
        return next(clause for clause in clauses(self.service.protocol) if clause.id == name)

    def play(self, name):
        return asyncio.run(self.clause(name).check(self.context))
