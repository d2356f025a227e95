"""The inference engines of all generators: live tensors, staging buffers, fences and offers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from simkit.fakes.weights.wire import Wire
from simkit.faults.backend import Backend, Choose
from simkit.faults.kinds import Fault
from simkit.ports import InvalidRequest, NotFound
from simkit.ports.weights import (
    EngineError,
    InstallMode,
    LiveWeights,
    Tensors,
    WeightPeer,
    WeightStateError,
)


@dataclass(eq=False)
class Buffer:
    version_id: str
    tensors: Tensors | None = None
    pulled: bool = False


@dataclass(eq=False)
class EngineState:
    worker_id: str
    live: Tensors = field(default_factory=dict)
    buffers: dict[str, Buffer] = field(default_factory=dict)
    offer: WeightPeer | None = None
    fenced: bool = False
    # The live tensors have been written to since the last install that finished.
    torn: bool = False


class FakeEngines(Backend):
    """The port's methods without `async`. `running` is the truth, by worker."""

    server_faults = frozenset({Fault.DEVICE_ERROR, Fault.CORRUPTION})
    # There is no network between a process and its own device.
    immune_to = frozenset(
        {Fault.OUTAGE, Fault.RATE_LIMIT, Fault.REFUSED, Fault.LATE_REQUEST, Fault.LATE_REPLY}
        | {Fault.OPERATION_OUTAGE}
    )

    def __init__(
        self,
        install_modes: Iterable[InstallMode] = ("staged", "direct"),
        *,
        transfer_s: float = 0,
        install_s: float = 0,
    ) -> None:
        self.install_modes = frozenset(install_modes)
        self.running: dict[str, EngineState] = {}
        self._durations_s = {"pull": transfer_s, "install": install_s}
        self._wire = Wire()
        self._errors_due = 0

    def boot(self, worker_id: str) -> None:
        """Start an engine that has no weights yet."""
        self.running[worker_id] = EngineState(worker_id)

    def shut_down(self, worker_id: str) -> None:
        del self.running[worker_id]

    def offered(self, peer: WeightPeer) -> bytes:
        # Late, or every search would wait for numpy.
        from simkit.core.weights.files import pack_shard

        engine = self.running.get(peer.worker_id)
        if engine is None or engine.offer != peer:
            raise NotFound(f"{peer} no longer offers {peer.version_id}")
        return pack_shard(engine.live)

    def reserve(self, worker_id: str, buffer: str, version_id: str) -> None:
        engine = self._engine(worker_id)
        self._use_device("reserving memory")
        if engine.buffers.setdefault(buffer, Buffer(version_id)).version_id != version_id:
            engine.buffers[buffer] = Buffer(version_id)

    def fill(self, worker_id: str, buffer: str, tensors: Tensors) -> None:
        _, held = self._buffer(worker_id, buffer, "staged")
        held.tensors = None
        self._use_device("filling a buffer")
        held.tensors = _copy(tensors)

    def pull(self, worker_id: str, buffer: str, peer: WeightPeer) -> str:
        from simkit.core.weights.files import unpack_shard, weights_digest

        engine, held = self._buffer(worker_id, buffer, "direct")
        arriving = unpack_shard(self._wire.carry(self.offered(peer)), peer)
        held.tensors, held.pulled = None, False
        self._overwrite(engine, arriving, "copying from a peer")
        held.pulled = True
        return weights_digest(engine.live)

    def install(self, worker_id: str, buffer: str) -> None:
        engine, held = self._buffer(worker_id, buffer)
        if held.tensors is None and not held.pulled:
            raise WeightStateError(f"buffer {buffer} is empty")
        self._overwrite(engine, engine.live if held.tensors is None else held.tensors, "installing")
        engine.torn = engine.fenced = False

    def discard(self, worker_id: str, buffer: str) -> None:
        engine = self._engine(worker_id)
        self._use_device("freeing memory")
        engine.buffers.pop(buffer, None)

    def fence(self, worker_id: str) -> None:
        engine = self._engine(worker_id)
        engine.fenced, engine.offer = True, None

    def offer(self, worker_id: str, version_id: str) -> None:
        from simkit.core.weights.files import weights_digest

        engine = self._engine(worker_id)
        if engine.fenced:
            raise WeightStateError("the engine is fenced")
        engine.offer = WeightPeer(worker_id, version_id, weights_digest(engine.live))

    def withdraw(self, worker_id: str) -> None:
        self._engine(worker_id).offer = None

    def live_weights(self, worker_id: str) -> LiveWeights:
        return LiveWeights(_copy(self._engine(worker_id).live))

    def duration_s(self, method: str, arguments: Mapping[str, Any]) -> float:
        return self._durations_s.get(method, 0)

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        if fault is Fault.CORRUPTION:
            return self._wire.arm(choose, has_headers=False)
        self._errors_due += 1
        return "will have a device error the next time that memory is written or freed", None

    def _engine(self, worker_id: str) -> EngineState:
        if worker_id not in self.running:
            raise NotFound(f"{worker_id} has no engine")
        return self.running[worker_id]

    def _buffer(
        self, worker_id: str, buffer: str, mode: InstallMode | None = None
    ) -> tuple[EngineState, Buffer]:
        engine = self._engine(worker_id)
        if mode is not None and mode not in self.install_modes:
            raise InvalidRequest(f"this engine takes no {mode} install")
        if buffer not in engine.buffers:
            raise NotFound(f"buffer {buffer} is not reserved")
        return engine, engine.buffers[buffer]

    def _use_device(self, doing: str) -> None:
        if self._errors_due:
            self._errors_due -= 1
            raise EngineError(f"the device failed while {doing}")

    def _overwrite(self, engine: EngineState, tensors: Tensors, doing: str) -> None:
        """A device error strikes halfway."""
        engine.torn = True
        half = sorted(tensors)[: len(tensors) // 2]
        engine.live = {**engine.live, **{name: tensors[name] for name in half}}
        self._use_device(doing)
        engine.live = tensors


def _copy(tensors: Tensors) -> Tensors:
    """So that a caller who edits its arrays does not edit the truth."""
    return {name: tensor.copy() for name, tensor in tensors.items()}
