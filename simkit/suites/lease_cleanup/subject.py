"""The subject for `lease-cleanup`, and the one for simkit's own updater."""

import logging
from abc import abstractmethod
from typing import Any, ClassVar

from simkit.core import RetryPolicy, StagedWeights, WeightSettings, WeightUpdater
from simkit.engine.sim import Sim
from simkit.ports.weights import (
    EnginePort,
    ObjectStoragePort,
    WeightRegistryPort,
    WeightTransferPort,
)
from simkit.suites.subject import Subject

# Under faults the updater has much to warn of, and a run's story already tells it.
logging.getLogger("simkit.weights").addHandler(logging.NullHandler())


class WeightSubject(Subject):
    """One generator's weight controller. Synchronous code uses `sim.blocking_port`."""

    suites = ("lease-cleanup",)
    # The model that the suite's trainer publishes versions of.
    model_name: ClassVar[str] = "policy"
    # The orders of sources that the controller can be set up with. The suite uses each.
    source_orders: ClassVar[tuple[tuple[str, ...], ...]] = (
        ("peer", "storage"),
        ("peer", "trainer"),
        ("storage",),
        ("trainer",),
    )
    # Turn this on for one that can apply a staged version however long it has been held.
    renews_leases: ClassVar[bool] = False

    def __init__(self, sim: Sim) -> None:
        super().__init__(sim)
        self.registry: WeightRegistryPort = sim.port(WeightRegistryPort)
        self.transfer: WeightTransferPort = sim.port(WeightTransferPort)
        self.storage: ObjectStoragePort = sim.port(ObjectStoragePort)
        self.engine: EnginePort = sim.port(EnginePort)

    @abstractmethod
    def connect(self, worker_id: str, sources: tuple[str, ...]) -> Any:
        """Build the controller for this worker's engine. If it raises, the process exits."""

    @abstractmethod
    def stage(self, version_id: str) -> Any:
        """Prepare a version, and return whatever `apply` and `release` need."""

    @abstractmethod
    def apply(self, staged: Any) -> Any:
        """Install it. The suite may call this again, and after `release`."""

    @abstractmethod
    def release(self, staged: Any) -> Any:
        """Let go of it. The suite calls this after each `stage` that returned, perhaps twice."""

    @abstractmethod
    def serving(self) -> str | None:
        """The version that the controller says is live, or None. A plain `def`, with no I/O."""

    def close(self) -> Any:
        """Shut down, perhaps with a version staged. Define it only if the controller can."""
        raise NotImplementedError


class UpdaterSubject(WeightSubject):
    """`simkit.core.WeightUpdater`."""

    modules = ()
    renews_leases = True
    updater: WeightUpdater

    def settings(self, worker_id: str, sources: tuple[str, ...]) -> WeightSettings:
        model = self.sim.model
        round_trip_s = 2 * model.latency.slowest_s
        work_s = max(model.weights.transfer_s, model.weights.install_s)
        return WeightSettings(
            self.model_name,
            sources,
            # A mixed fleet, so that both ways of copying from a peer are under test.
            direct_from_peers=worker_id.startswith("b"),
            lease_ttl_s=max(model.weights.lease_ttl_s, 2 * model.bounds.pause_s + 6 * round_trip_s),
            pause_s=model.bounds.pause_s,
            late_apply_s=max(model.bounds.late_apply_s, round_trip_s),
            transfer_timeout_s=60 + model.bounds.pause_s + round_trip_s + work_s,
            retry=RetryPolicy(call_timeout_s=30 + round_trip_s),
        )

    async def connect(self, worker_id: str, sources: tuple[str, ...]) -> None:
        self.updater = WeightUpdater(
            self.settings(worker_id, sources),
            self.registry,
            self.engine,
            transfer=self.transfer,
            storage=self.storage,
            worker_id=worker_id,
        )

    async def stage(self, version_id: str) -> StagedWeights:
        return await self.updater.stage(version_id)

    async def apply(self, staged: StagedWeights) -> None:
        await self.updater.apply(staged)

    async def release(self, staged: StagedWeights) -> None:
        await self.updater.release(staged)

    def serving(self) -> str | None:
        return self.updater.serving

    async def close(self) -> None:
        await self.updater.aclose()
