"""The rules for what a weight controller does to its engine, and what it tells its caller.

They read the calls to the ports, the suite's requests ("stage", "apply", "release" and "close",
each with an `Errand` as its argument), and the truth. None looks inside the controller.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from simkit.fakes.weights.engines import Buffer, EngineState, FakeEngines
from simkit.fakes.weights.registry import FakeWeightRegistry
from simkit.faults.caller import Call
from simkit.invariants.base import Invariant, SubjectRequest
from simkit.kernel.history import Event
from simkit.ports.weights import Tensors

READS = ("storage.get", "transfer.read_peer", "transfer.read_shard")
_WORK = (*READS, "engine.reserve", "engine.fill", "engine.pull", "engine.install")
_CLEANUP = ("engine.discard", "engine.fence", "registry.return_lease")


@dataclass(eq=False)
class Errand:
    """The version that a request is about, and what the controller said it served afterwards."""

    version_id: str | None = None
    serving: str | None = None


@dataclass(eq=False)
class Generator:
    """One life of a rank's process."""

    worker_id: str
    engine: EngineState
    died_s: float | None = None


@dataclass(frozen=True)
class Fleet:
    """The truth that the rules judge by."""

    registry: FakeWeightRegistry
    engines: FakeEngines
    cleanup_s: float
    published: Mapping[str, Tensors]
    stored_in: Mapping[str, str]  # The version that each object is part of, by URI.
    generators: dict[str, Generator] = field(default_factory=dict)  # The latest, by process.

    def differences(self, tensors: Tensors, version_id: str) -> list[str]:
        """Written apart from the core's digest, so that one mistake cannot be in both."""

        def bits(of: Tensors, name: str) -> object:
            return name in of and (of[name].dtype, of[name].shape, of[name].tobytes())

        wanted = self.published.get(version_id, {})
        return [n for n in sorted({*tensors, *wanted}) if bits(tensors, n) != bits(wanted, n)]

    def held_by(self, engine: EngineState) -> str:
        exact = (v for v in self.published if not self.differences(engine.live, v))
        return next(exact, "weights of no version" if engine.live else "no weights")


def ends_update(request: SubjectRequest) -> bool:
    if request.action == "stage":
        return request.status != "ok"
    return request.action in ("release", "close")


def failed(call: Call) -> bool:
    return call.error is not None or call.abandoned


class WeightRule(Invariant):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def _living(self, process: str) -> Generator | None:
        generator = self._fleet.generators.get(process)
        return generator if generator and generator.died_s is None else None


class WeightsExact(WeightRule):
    name = "weights-exact"
    meaning = "What is installed as a version equals what was published, bit for bit."

    def on_effect(self, event: Event) -> None:
        call: Call = event.data
        if call.operation == "engine.install" and call.error is None:
            engine = self._fleet.engines.running[call.arguments["worker_id"]]
            version_id = engine.buffers[call.arguments["buffer"]].version_id
            if wrong := self._fleet.differences(engine.live, version_id):
                self.fail(
                    f"{call.actor} installed {version_id}, but these tensors are missing or not "
                    f"as published: {', '.join(wrong)}"
                )


class ServingVersionTrue(WeightRule):
    name = "serving-version-true"
    meaning = (
        "The version that a rank reports, or offers to peers, is the one in its engine, "
        "and in the end every rank gets the newest."
    )

    def on_effect(self, event: Event) -> None:
        call: Call = event.data
        changes = call.operation in ("engine.offer", "engine.pull", "engine.install")
        generator = self._living(call.actor)
        if changes and generator and (offer := generator.engine.offer):
            self._require(generator, offer.version_id, f"{call.actor} offers peers")

    def on_end(self, event: Event) -> None:
        request: SubjectRequest = event.data
        generator = self._living(request.process)
        if generator is None or request.status in ("killed", "timeout"):
            return
        errand: Errand = request.argument
        if request.action == "apply" and request.status == "ok" and errand.version_id:
            self._require(generator, errand.version_id, f"{request.process} says it applied")
            if errand.serving != errand.version_id:
                self.fail(
                    f"{request.process} applied {errand.version_id}, "
                    f"but reports serving {errand.serving or 'nothing'}"
                )
        if errand.serving is not None:
            self._require(generator, errand.serving, f"{request.process} reports serving")

    def on_stuck(self, event: Event) -> None:
        request: SubjectRequest = event.data
        self.fail(f"with no faults left, {request.action} on {request.process} {request.detail}")

    def _require(self, generator: Generator, version_id: str, claim: str) -> None:
        if self._fleet.differences(generator.engine.live, version_id):
            held = self._fleet.held_by(generator.engine)
            self.fail(f"{claim} {version_id}, but its engine holds {held}")


class FailedInstallFenced(WeightRule):
    name = "failed-install-fenced"
    meaning = "An apply that leaves the live weights half changed fences the engine before it ends."

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._fences: dict[Generator | None, Call] = {}

    def on_send(self, event: Event) -> None:
        if event.data.operation == "engine.fence":
            self._fences[self._living(event.actor)] = event.data
        elif event.data.operation in ("engine.pull", "engine.install"):
            self._fences.pop(self._living(event.actor), None)

    def on_end(self, event: Event) -> None:
        request: SubjectRequest = event.data
        generator = self._living(request.process)
        if generator is None or request.status == "killed" or generator in self._fences:
            # It has asked for a fence. A fault may have kept that from being put up.
            return
        if generator.engine.torn and not generator.engine.fenced:
            self.fail(
                f"{request.action} on {request.process} has ended with an install unfinished, "
                f"and the engine, which holds {self._fleet.held_by(generator.engine)}, not fenced"
            )


class StagingReleased(WeightRule):
    name = "staging-released"
    meaning = (
        "Every buffer is discarded once its update is over, no fallback follows a failed "
        "discard, and a closed rank holds and offers nothing."
    )

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._due_s: dict[Buffer, float] = {}
        # A controller that has tried to free something is not to blame if a fault stopped it.
        self._tried: set[Buffer | Generator] = set()
        self._unrecovered: dict[Generator, str] = {}

    def on_begin(self, event: Event) -> None:
        if generator := self._living(event.actor):
            self._unrecovered.pop(generator, None)

    def on_send(self, event: Event) -> None:
        call: Call = event.data
        if not call.operation.startswith("engine.") or not (generator := self._living(call.actor)):
            return
        buffers, name = generator.engine.buffers, call.arguments.get("buffer", "")
        if call.operation == "engine.withdraw":
            self._tried.add(generator)
        elif call.operation == "engine.offer":
            self._tried.discard(generator)
        elif call.operation == "engine.discard" and name in buffers:
            self._tried.add(buffers[name])
        elif call.operation == "engine.reserve" and self._unrecovered.get(generator) in buffers:
            self.fail(
                f"{call.actor} could not discard buffer {self._unrecovered[generator]}, "
                "and went on to another attempt all the same"
            )

    def on_effect(self, event: Event) -> None:
        call: Call = event.data
        generator = self._living(call.actor) if call.operation == "engine.reserve" else None
        if generator and (buffer := generator.engine.buffers.get(call.arguments["buffer"])):
            self._due_s.pop(buffer, None)
            if call.abandoned:
                # It may have landed after the discard that was meant to undo it.
                self._tried.add(buffer)

    def on_reply(self, event: Event) -> None:
        call: Call = event.data
        generator = self._living(call.actor) if call.operation == "engine.discard" else None
        if generator and call.error is not None:
            self._unrecovered[generator] = call.arguments["buffer"]

    def on_end(self, event: Event) -> None:
        request: SubjectRequest = event.data
        generator = self._living(request.process)
        if generator is None or request.status == "killed" or not ends_update(request):
            return
        closed = request.action == "close" and request.status != "cancelled"
        for buffer in generator.engine.buffers.values():
            due_s = event.time_s + self._fleet.cleanup_s
            self._due_s[buffer] = event.time_s if closed else self._due_s.get(buffer, due_s)
        self.on_audit(event)
        if closed and (offer := generator.engine.offer) and generator not in self._tried:
            self.fail(f"{request.process} has closed, and still offers {offer.version_id} to peers")

    def on_audit(self, event: Event) -> None:
        for engine in self._fleet.engines.running.values():
            for name, buffer in engine.buffers.items():
                overdue = buffer in self._due_s and event.time_s >= self._due_s[buffer]
                if overdue and buffer not in self._tried:
                    self.fail(
                        f"{engine.worker_id} never discarded buffer {name}, "
                        f"though its update to {buffer.version_id} is over"
                    )


class FirstErrorWins(WeightRule):
    name = "first-error-wins"
    meaning = "When an update fails and so does its cleanup, the caller sees the update's error."

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._calls: dict[str, list[Call]] = {}

    def on_begin(self, event: Event) -> None:
        self._calls[event.actor] = []

    def on_reply(self, event: Event) -> None:
        if event.data.operation in (*_WORK, *_CLEANUP):
            self._calls.setdefault(event.actor, []).append(event.data)

    def on_end(self, event: Event) -> None:
        request: SubjectRequest = event.data
        shown = list(_causes(request.error))
        calls = self._calls.pop(request.process, [])
        work = [call for call in calls if call.operation in _WORK]
        # If the last piece of work succeeded, the earlier failures were got over.
        if not shown or not work or work[-1].error is None:
            return
        told = " ".join(map(str, shown))
        if any(call.error and (call.error in shown or str(call.error) in told) for call in work):
            return
        for cleanup in calls[calls.index(work[-1]) + 1 :]:
            if cleanup.error in shown:
                self.fail(
                    f"{work[-1].operation} failed on {request.process} with '{work[-1].error}', "
                    f"but the caller sees only the later failure of {cleanup.operation}"
                )


class NoNeedlessFailure(WeightRule):
    """A second call on one staged version may be refused, and so may an apply after a release."""

    name = "no-needless-failure"
    meaning = "While nothing has gone wrong, a staged version can be applied and released."
    harm = "outage"

    def __init__(self, fleet: Fleet, *, renews_leases: bool) -> None:
        super().__init__(fleet)
        self._steps = ("apply", "release") if renews_leases else ("release",)
        self._due: dict[str, tuple[str, ...]] = {}  # By process, the steps that must succeed.
        self._is_undisturbed = True

    def on_fault(self, event: Event) -> None:
        self._is_undisturbed = False

    def on_reply(self, event: Event) -> None:
        self._is_undisturbed &= event.data.error is None

    def on_end(self, event: Event) -> None:
        request: SubjectRequest = event.data
        due = self._due.pop(request.process, ())
        if request.status == "error" and request.action in due and self._is_undisturbed:
            self.fail(
                f"nothing went wrong, yet {request.action} on {request.process} {request.detail}"
            )
        if request.status == "ok" and request.action == "stage":
            self._due[request.process] = self._steps
        elif request.status == "ok" and request.action == "apply" and due:
            self._due[request.process] = ("release",)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """What an error says that it is about. An error it merely interrupted is not that."""
    waiting, seen = [error], set()
    while waiting:
        if (error := waiting.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            yield error
            waiting += [error.__cause__, *getattr(error, "exceptions", ())]
