"""The parts of modelexpress that need a GPU or a network, rebuilt on simkit's ports.

Each fills one of the package's own abstract roles, and raises what the real part raises.
"""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import modelexpress_loader  # noqa: F401

# isort: split
import grpc
import safetensors.numpy
from modelexpress_rl import refit_pb2
from modelexpress_rl.inference import plan
from modelexpress_rl.train import WeightPayloadFormat as Format

from simkit.core import WeightIndex, WeightUpdateError
from simkit.ports import EngineError, PortError, Rejected, WeightVersion

KINDS = {
    "peer": plan.WeightSource.GENERATOR,
    "trainer": plan.WeightSource.TRAINER,
    "storage": plan.WeightSource.OBJECT_STORAGE,
}
FORMATS = {"shards": "FULL_TENSOR", "checkpoint": "FULL_HF_CHECKPOINT", "delta": "XOR_DELTA"}
STORED = (Format.FULL_HF_CHECKPOINT, Format.XOR_DELTA)


@dataclass(frozen=True)
class Ports:
    worker_id: str
    registry: Any
    transfer: Any
    storage: Any
    engine: Any


class RpcFailure(grpc.RpcError):  # type: ignore[misc]
    def details(self) -> str:
        return str(self)


@contextlib.contextmanager
def raising(kind: type[Exception], instead_of: Any = (PortError, WeightUpdateError)) -> Any:
    try:
        yield
    except instead_of as error:
        raise kind(str(error)) from error


class Service:
    """The gRPC stub."""

    def __init__(self, ports: Ports) -> None:
        self.registry = ports.registry

    @raising(RpcFailure)
    def RegisterWorker(self, request: Any, timeout: float) -> None:
        worker, ttl_s = request.worker, request.ttl_seconds
        self.registry.register_worker(worker.worker_id, "generator", worker.model_name, ttl_s)

    @raising(RpcFailure)
    def GetWeightVersion(self, request: Any, timeout: float) -> Any:
        version: WeightVersion = self.registry.get_version(request.uid)
        stored = {"uri": version.uri, "storage_type": "OBJECT_STORAGE_TYPE_S3"}
        record = {
            "uid": version.id,
            "model_name": version.model,
            "payload_format": f"WEIGHT_PAYLOAD_FORMAT_{FORMATS[version.payload]}",
            "base_version_id": version.base_id,
            "expected_source_slots": version.slots,
            "state": f"WEIGHT_VERSION_STATE_{version.state.upper()}",
            "object_storage": stored if version.uri else None,
        }
        return refit_pb2.GetWeightVersionResponse(version=record)

    @raising(RpcFailure)
    def RegisterVersionLease(self, request: Any, timeout: float) -> Any:
        self.registry.lease(request.version_id, request.worker_id, request.ttl_seconds)
        return refit_pb2.RegisterVersionLeaseResponse(lease={"lease_id": request.version_id})

    @raising(RpcFailure)
    def DeleteVersionLease(self, request: Any, timeout: float) -> None:
        self.registry.return_lease(request.version_id, request.worker_id)


class Resolver(plan.SourceResolver):  # type: ignore[misc]
    def __init__(self, ports: Ports, source: str) -> None:
        self.ports, self.source = ports, source

    @property
    def kind(self) -> Any:
        return KINDS[self.source]

    def supports(self, version: Any) -> bool:
        stored = version.payload_format in STORED
        return self.source == "peer" or stored == (self.source == "storage")

    def payload_format(self, version: Any) -> Any:
        return Format.FULL_TENSOR if self.source == "peer" else version.payload_format

    def candidates(self, version: Any) -> Iterator[Any]:
        # The built-in resolvers yield nothing when discovery fails.
        with contextlib.suppress(PortError):
            for place in self.places(version):
                offered = self.payload_format(version)
                yield SimpleNamespace(kind=self.kind, payload_format=offered, place=place)

    def places(self, version: Any) -> list[Any]:
        ports, version_id = self.ports, version.version_id
        if self.source == "storage":
            return [version.object_storage.uri]
        if self.source == "peer":
            return list(ports.transfer.find_peers(ports.worker_id, version_id).items)
        pages = [ports.registry.list_shards(version_id)]
        while pages[-1].next_cursor:
            pages.append(ports.registry.list_shards(version_id, pages[-1].next_cursor))
        shards = [shard for page in pages for shard in page.items]
        by_slot = [[s for s in shards if s.slot == slot] for slot in version.expected_source_slots]
        return list(zip(*by_slot, strict=False))


@dataclass
class Prepared(plan.PreparedArtifact):  # type: ignore[misc]
    buffer: str
    peer: Any = None
    transfer_started: bool = False

    @property
    def metrics(self) -> dict[str, float]:
        return {}


class Method(plan.UpdateMethod):  # type: ignore[misc]
    """Each method has one staging buffer, named after its source."""

    source: str
    formats: tuple[Any, ...] = (Format.FULL_TENSOR,)

    def __init__(self, ports: Ports) -> None:
        self.ports = ports

    @property
    def capabilities(self) -> Any:
        kinds = frozenset({KINDS[self.source]})
        return plan.MethodCapabilities(frozenset(self.formats), kinds, Prepared)

    def engine(self, operation: str, *args: Any) -> Any:
        return getattr(self.ports.engine, operation)(self.ports.worker_id, self.source, *args)

    @raising(RuntimeError)
    def preparation_failed(self) -> None:
        self.engine("discard")

    @raising(RuntimeError)
    def release(self, prepared: Prepared) -> None:
        self.engine("discard")

    @raising(RuntimeError)
    def installation_failed(self, prepared: Prepared) -> None:
        self.ports.engine.fence(self.ports.worker_id)


class PeerMethod(Method):
    source = "peer"

    @raising(RuntimeError)
    def prepare(self, *, version: Any, source: Any) -> Prepared:
        self.engine("reserve", version.version_id)
        return Prepared(self.source, source.place)

    @contextlib.contextmanager
    def installation_context(self, prepared: Prepared) -> Iterator[None]:
        if prepared.transfer_started:
            raise RuntimeError("a transfer into live tensors cannot be retried")
        with raising(RuntimeError):
            try:
                prepared.transfer_started = True
                digest = self.engine("pull", prepared.peer)
            except Rejected:
                prepared.transfer_started = False
                raise
        if digest != prepared.peer.digest:
            raise RuntimeError("the peer's tensors arrived damaged")
        yield

    def mutated_during_installation_context(self, prepared: Prepared) -> bool:
        return prepared.transfer_started


class TrainerMethod(Method):
    source = "trainer"

    @raising(RuntimeError)
    def prepare(self, *, version: Any, source: Any) -> Prepared:
        self.engine("reserve", version.version_id)
        tensors = {}
        for shard in source.place:
            data = self.ports.transfer.read_shard(shard).data
            if hashlib.sha256(data).hexdigest() != shard.sha256:
                raise RuntimeError(f"{shard} arrived damaged")
            tensors.update(safetensors.numpy.load(data))
        self.engine("fill", tensors)
        return Prepared(self.source)


class StorageMethod(Method):
    source = "storage"
    formats = STORED

    def prepare(self, *, version: Any, source: Any) -> Prepared:
        return self.prepare_chain(((version, source),))

    @raising(RuntimeError)
    def prepare_chain(self, chain: tuple[tuple[Any, Any], ...]) -> Prepared:
        self.engine("reserve", chain[-1][0].version_id)
        tensors: dict[str, Any] = {}
        for version, source in chain:
            payload: Any = "delta" if version.base_version_id else "checkpoint"
            link = WeightVersion(
                version.version_id, "", payload, version.base_version_id, source.place
            )
            index = WeightIndex.parse(self.ports.storage.get(link.uri).data, link)
            for uri in index.uris(link):
                tensors.update(index.decode(uri, self.ports.storage.get(uri).data, tensors))
        index.verify(tensors)
        # The real method stages a checkpoint on a local disk, so its device errors are OSErrors.
        with raising(OSError, EngineError):
            self.engine("fill", tensors)
        return Prepared(self.source)


METHODS = {"peer": PeerMethod, "trainer": TrainerMethod, "storage": StorageMethod}


class Installer(plan.EngineInstaller):  # type: ignore[misc]
    capabilities = plan.EngineCapabilities(frozenset({Prepared}))

    def __init__(self, ports: Ports) -> None:
        self.ports = ports

    @raising(RuntimeError)
    def install(self, prepared: Prepared) -> None:
        self.ports.engine.install(self.ports.worker_id, prepared.buffer)
