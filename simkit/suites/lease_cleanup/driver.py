"""Drives a weight subject as a training job would, under the weight invariants."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from simkit.core.weights.plan import SOURCES
from simkit.engine.sim import Sim
from simkit.errors import InputError
from simkit.invariants.base import SubjectRequest
from simkit.kernel.context import running
from simkit.ports.weights import EnginePort, WeightRegistryPort
from simkit.suites.host import Host, invoke
from simkit.suites.lease_cleanup import lease_rules, rules
from simkit.suites.lease_cleanup.rules import Errand, Fleet, Generator
from simkit.suites.lease_cleanup.subject import WeightSubject
from simkit.suites.lease_cleanup.trainer import Trainer

# A fault that was waiting to strike when the calm began can spoil a try, and a plan has several.
_CALM_TRIES = 8
_REQUEST_SHARE = 0.5  # Of `calm_s`.


class Rank:
    """One generator, while one caller has it. Its methods say whether the call returned."""

    def __init__(self, sim: Sim, host: Host[WeightSubject], fleet: Fleet, name: str) -> None:
        self.name = name
        self.sources: tuple[str, ...] = ()
        self.last = SubjectRequest("connect", name)
        self._sim, self._host, self._fleet = sim, host, fleet
        self._lives = 0
        self._connected: Generator | None = None
        self._staged: tuple[Generator, str, Any] | None = None

    async def stage(self, version_id: str) -> bool:
        self._staged = None
        if not await self._connect():
            return False
        returned, handle = await self._ask("stage", version_id, version_id)
        if returned and self._connected is not None:
            self._staged = (self._connected, version_id, handle)
        return returned

    async def apply(self) -> bool:
        return await self._with_staged("apply")

    async def release(self) -> bool:
        return await self._with_staged("release")

    async def close(self) -> None:
        """Shut down in good order, if the subject can, and exit."""
        if self._is_up() and self._host.kind.close is not WeightSubject.close:
            await self._ask("close", None)
        self._host.stop(self.name)

    def kill(self) -> None:
        if self._is_up():
            self._host.record(self.name, "process", "is killed")
            self._host.stop(self.name)

    def _is_up(self) -> bool:
        return self._connected is not None and self._connected.died_s is None

    async def _with_staged(self, action: str) -> bool:
        if self._staged is None or self._staged[0].died_s is not None:
            return False
        return (await self._ask(action, *self._staged[1:]))[0]

    async def _connect(self) -> bool:
        async def work(subject: WeightSubject) -> str:
            self._connected = generator = self._boot()
            await invoke(subject.connect, generator.worker_id, self.sources)
            return generator.worker_id

        if self._is_up():
            return True
        self.last = SubjectRequest("connect", self.name, Errand())
        text = f"take weights from: {', '.join(self.sources)}"
        await self._host.request(self.last, text, work, self._deadline_s)
        if self.last.status != "ok":
            self._host.stop(self.name)
        return self._is_up()

    def _boot(self) -> Generator:
        """Give the running process an engine, for as long as it lives."""
        self._lives += 1
        worker_id, engines = f"{self.name}{self._lives}", self._fleet.engines
        engines.boot(worker_id)
        generator = Generator(worker_id, engines.running[worker_id])
        self._fleet.generators[self.name] = generator

        def on_death() -> None:
            generator.died_s = self._sim.now
            engines.shut_down(worker_id)

        running().process.on_death.append(on_death)
        return generator

    async def _ask(self, action: str, version_id: str | None, *args: Any) -> tuple[bool, Any]:
        errand, results = Errand(version_id), [None]

        async def work(subject: WeightSubject) -> str:
            try:
                results[0] = await invoke(getattr(subject, action), *args)
            finally:
                errand.serving = _serving(subject)
            return f"while serving {errand.serving or 'nothing'}"

        self.last = SubjectRequest(action, self.name, errand)
        text = f"{action} {version_id}" if version_id else action
        await self._host.request(self.last, text, work, self._deadline_s)
        return self.last.status == "ok", results[0]

    @property
    def _deadline_s(self) -> float:
        return _REQUEST_SHARE * self._sim.model.bounds.calm_s


def _serving(subject: WeightSubject) -> str | None:
    answer: object = subject.serving()
    if answer is None or isinstance(answer, str):
        return answer
    if asyncio.iscoroutine(answer):
        answer.close()
    raise InputError(
        f"{type(subject).__name__}.serving must be a plain def that returns a version id or None, "
        f"and gave a {type(answer).__name__}"
    )


class WeightDriver:
    """A trainer, and ranks that start when first used and again after they die."""

    def __init__(self, sim: Sim, ranks: Iterable[str]) -> None:
        self._sim = sim
        self._host = Host(sim, WeightSubject)  # type: ignore[type-abstract]
        self.subject = self._host.kind
        _require_orders(self.subject)
        self._sources = self.subject.source_orders[0]
        self._trainer = trainer = Trainer(sim, self.subject.model_name, self._tell)
        registry, engines = sim.truth(WeightRegistryPort), sim.truth(EnginePort)
        cleanup_s = sim.model.weights.cleanup_s
        fleet = Fleet(registry, engines, cleanup_s, trainer.published, trainer.stored_in)
        self._ranks = {name: Rank(sim, self._host, fleet, name) for name in ranks}
        self._turns = {name: asyncio.Lock() for name in self._ranks}
        self._uses: Counter[str] = Counter()
        sim.check(
            rules.WeightsExact(fleet),
            rules.FailedInstallFenced(fleet),
            rules.ServingVersionTrue(fleet),
            rules.StagingReleased(fleet),
            rules.FirstErrorWins(fleet),
            lease_rules.NoLeaseLeak(fleet),
            lease_rules.LeaseCoversUse(fleet, sim.model.bounds.pause_s),
            rules.NoNeedlessFailure(fleet, renews_leases=self.subject.renews_leases),
        )

    def use_sources(self, order: int) -> None:
        """Begin a new job with another of the subject's orders. `order` wraps round."""
        orders = self.subject.source_orders
        if orders[order % len(orders)] != self._sources:
            self._sources = orders[order % len(orders)]
            for rank in self._ranks.values():
                rank.kill()
            self.publish(full=True)

    def publish(self, *, full: bool = False) -> str:
        """The next version, in a form that the ranks' sources can deliver."""
        return self._trainer.publish(stored="storage" in self._sources, full=full)

    def version_id(self, age: int = 0) -> str:
        """The newest is 0, and an age past the oldest means the oldest."""
        if not self._trainer.published:
            self.publish()
        return self._trainer.version_id(age)

    def retire(self, version_id: str) -> None:
        self._trainer.retire(version_id)

    @asynccontextmanager
    async def rank(self, name: str) -> AsyncIterator[Rank]:
        """A rank, once nobody else is using it."""
        async with self._turns[name]:
            self._uses[name] += 1
            self._ranks[name].sources = self._sources
            yield self._ranks[name]

    def audit(self) -> None:
        """Look for leases and buffers that have outlived their updates."""
        self._host.record("scenario", "audit", "looks for leases and buffers that are left")

    async def settle(self) -> None:
        """The calm phase: nothing is left over, and each rank used gets a new version."""
        self._sim.calm()
        await self._audit_when_due()
        version_id = self.publish()
        await asyncio.gather(*(self._bring_to(version_id, name) for name in list(self._uses)))
        await self._audit_when_due()

    async def _audit_when_due(self) -> None:
        await asyncio.sleep(self._sim.model.weights.cleanup_s + 1)
        self.audit()

    async def _bring_to(self, version_id: str, name: str) -> None:
        async with self.rank(name) as rank:
            for _ in range(_CALM_TRIES):
                applied = await rank.stage(version_id) and await rank.apply()
                last = rank.last
                await rank.release()
                if applied:
                    return
                await asyncio.sleep(self._sim.model.weights.lease_ttl_s)
            self._host.record(name, "stuck", f"cannot get to {version_id}", last)

    def _tell(self, text: str) -> None:
        self._host.record("trainer", "note", text)


def _require_orders(subject: type[WeightSubject]) -> None:
    for order in subject.source_orders or ((),):
        if not set(order) <= set(SOURCES) or not {"trainer", "storage"} & set(order):
            raise InputError(
                f"{subject.__name__}.source_orders has {order!r}. Each order is a tuple of "
                f"{', '.join(SOURCES)}, with at least one of the last two"
            )
