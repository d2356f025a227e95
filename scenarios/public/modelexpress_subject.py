"""The published modelexpress package, 0.7.0, under lease-cleanup.

    simkit check --subject scenarios/public/modelexpress_subject.py:ModelExpressSubject

Its session, planner, chain resolver, generator client and lease renewer run untouched. The parts
that they are composed with are in modelexpress_parts.py.
"""

import logging
import math
from types import SimpleNamespace
from typing import Any

from modelexpress_parts import KINDS, METHODS, Installer, Ports, Resolver, Service, raising

from simkit.ports import EnginePort, ObjectStoragePort, WeightRegistryPort, WeightTransferPort
from simkit.subjects import WeightSubject

# isort: split
# These can be imported only once the parts have loaded the package.
from modelexpress_rl.inference import client
from modelexpress_rl.inference.plan import WeightUpdatePlanner
from modelexpress_rl.inference.session import WeightUpdateSession
from modelexpress_rl.object_storage import ObjectStorageType
from modelexpress_rl.version import WeightVersionRef

# Heartbeats are not under test, and at the default rate they would be most of a day's calls.
REGISTRATION_TTL_S = 6 * 3600
logging.getLogger("modelexpress_rl").addHandler(logging.NullHandler())


class Client(client.ModelExpressGeneratorClient):  # type: ignore[misc]
    @property
    def _service(self) -> Service:
        return Service(self._runtime.ports)


class Runtime:
    """Composes the session as the package's own runtime does."""

    initial_version_id = None

    def __init__(self, ports: Ports, sources: tuple[str, ...]) -> None:
        self.ports, self.sources = ports, sources

    def build(self, start_lease: Any, resolve_replay_chain: Any, **given: Any) -> "Runtime":
        self.session = WeightUpdateSession(
            planner=WeightUpdatePlanner(
                resolvers=tuple(Resolver(self.ports, source) for source in self.sources),
                methods=tuple(METHODS[source](self.ports) for source in self.sources),
                installer=Installer(self.ports),
                max_transfer_attempts=given["max_transfer_attempts"],
            ),
            start_lease=start_lease,
            resolve_replay_chain=lambda version: resolve_replay_chain(version.version_id, True),
        )
        return self

    @raising(RuntimeError)
    def unpublish_runtime_tensors(self) -> None:
        self.ports.engine.withdraw(self.ports.worker_id)

    @raising(RuntimeError)
    def publish_runtime_tensors(self, version_id: str) -> None:
        self.ports.engine.offer(self.ports.worker_id, version_id)

    def close(self) -> None:
        """The real one closes its peer-to-peer transport. Here that is the offer to peers."""
        self.unpublish_runtime_tensors()


class ModelExpressSubject(WeightSubject):
    modules = ()
    # Storage alone needs a seed checkpoint on disk, and the suite's engines start empty.
    source_orders = (("peer", "storage"), ("peer", "trainer"), ("trainer",))

    def connect(self, worker_id: str, sources: tuple[str, ...]) -> None:
        protocols = (WeightRegistryPort, WeightTransferPort, ObjectStoragePort, EnginePort)
        ports = Ports(worker_id, *map(self.sim.blocking_port, protocols))
        s3 = SimpleNamespace(storage_type=ObjectStorageType.S3)
        self.client = Client.initialize(
            client.ModelExpressGeneratorConfig(
                engine_context=Runtime(ports, sources),
                model_name=self.model_name,
                worker_id=worker_id,
                registration_ttl_seconds=REGISTRATION_TTL_S,
                lease_ttl_seconds=math.ceil(self.sim.model.weights.lease_ttl_s),
                # The stub enforces no deadline, which is faithful only if none is ever reached.
                rpc_timeout_seconds=self.sim.model.bounds.late_reply_s + 15,
                object_storage=s3 if "storage" in sources else None,
                source_order=tuple(KINDS[source] for source in sources),
            )
        )

    def stage(self, version_id: str) -> Any:
        return self.client.stage_weight(version=WeightVersionRef(version_id))

    def apply(self, staged: Any) -> None:
        self.client.apply_weight(staged)

    def release(self, staged: Any) -> None:
        staged.release()

    def serving(self) -> str | None:
        version_id: str | None = self.client._serving_version_id
        return version_id if self.client._engine_state is client._EngineState.READY else None

    def close(self) -> None:
        self.client.close()
