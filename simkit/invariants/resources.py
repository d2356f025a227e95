"""The rules for a controller that deploys named endpoints.

They read the calls that reached the cloud, the requests that the suite made ("deploy", "undeploy"
and "hold", each with a config as its argument), and the truth. None looks inside the controller.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from simkit.fakes.endpoints import FakeEndpoints
from simkit.fakes.inventory import Resource
from simkit.faults.caller import Call
from simkit.faults.kinds import Fault
from simkit.invariants.base import SubjectRequest
from simkit.invariants.inventory import InventoryRule, NoOrphans
from simkit.kernel.history import Event
from simkit.ports import EndpointConfig

CONFIG_FIELDS = (
    *("image", "gpus", "gpu_count", "workers_min", "workers_max", "idle_timeout_s", "env"),
    "region",
)
_SERVER_EDITS = (Fault.SERVER_CHANGE, Fault.SERVER_DELETE)
_CRASHES = (
    *(Fault.KILL, Fault.KILL_AFTER, Fault.SIGTERM, Fault.POWER_FAILURE),
    *(Fault.DISK_ERROR, Fault.DISK_FULL),
)
# A controller that hits these has no reason to write.
_HARMLESS = (Fault.SERVER_DEFAULTS, Fault.REORDERED_LIST, Fault.CLOCK_STEP)


@dataclass(frozen=True)
class Audit:
    """The data of an "audit" event: what a newly started process says that it tracks."""

    tracked: Collection[str] | None  # None if it could not say.
    detail: str
    final: bool


class CloudRule(InventoryRule):
    def __init__(self, cloud: FakeEndpoints, names: Iterable[str] = ()) -> None:
        super().__init__(cloud, names)
        self._cloud = cloud

    def _written_name(self, call: Call) -> str | None:
        """The name that a call to the cloud would change, or None for any other call."""
        if not call.writes or not call.operation.startswith("endpoints."):
            return None
        if "endpoint_id" in call.arguments:
            return self._owner(self._cloud.name_of(call.arguments["endpoint_id"]))
        return self._owner(call.arguments["config"].name)


class _RequestRule(CloudRule):
    """Knows which requests had a rival: one on the same name that wanted something else."""

    def __init__(
        self, cloud: FakeEndpoints, names: Iterable[str] = (), fields: Iterable[str] = CONFIG_FIELDS
    ) -> None:
        super().__init__(cloud, names)
        self._fields = tuple(fields)
        self._running: dict[SubjectRequest, str] = {}  # With their names.
        self._running_by_name: dict[str | None, list[SubjectRequest]] = {}
        self._excused: set[SubjectRequest] = set()

    def on_begin(self, event: Event) -> None:
        request: SubjectRequest = event.data
        if request.action in ("deploy", "undeploy"):
            for other in self._on(request.argument.name):
                if (other.action, other.argument) != (request.action, request.argument):
                    self._excused |= {request, other}
            name = self._running[request] = request.argument.name
            self._running_by_name.setdefault(name, []).append(request)
            self._began(request)

    def on_end(self, event: Event) -> None:
        if event.data in self._running:
            self._running_by_name[self._running.pop(event.data)].remove(event.data)
            self._ended(event.data, event.data in self._excused)

    def on_effect(self, event: Event) -> None:
        # No controller can stop a request that it has given up on from landing in mid-operation.
        # The calm phase shows whether it recovers.
        if event.data.abandoned and (name := self._written_name(event.data)):
            self._excused.update(self._on(name))

    def _on(self, name: str | None) -> list[SubjectRequest]:
        return self._running_by_name.get(name, [])

    def _differing(self, wanted: EndpointConfig, live: EndpointConfig) -> list[str]:
        """Written apart from the core's own comparison, so that one mistake cannot be in both."""
        differing = []
        for name in self._fields:
            asked, seen = getattr(wanted, name), getattr(live, name)
            if name == "env":
                same = asked.items() <= seen.items()
            elif name == "gpus":
                same = not asked or set(asked) == set(seen)
            else:
                same = asked in (None, seen)
            if not same:
                differing.append(name if name == "env" else f"{name} is {seen}, not {asked}")
        return differing

    def _began(self, request: SubjectRequest) -> None:
        pass

    def _ended(self, request: SubjectRequest, excused: bool) -> None:
        pass


def _listed(endpoints: Iterable[Resource]) -> str:
    return " and ".join(map(str, endpoints))


class _TrackingRule(CloudRule):
    """Splits one promise, that a deployed endpoint stays tracked, by what broke it."""

    def __init__(self, cloud: FakeEndpoints, names: Iterable[str] = ()) -> None:
        super().__init__(cloud, names)
        self._acknowledged: set[str] = set()
        self._crashed = False

    def on_end(self, event: Event) -> None:
        if event.data.action == "deploy" and event.data.status == "ok":
            self._acknowledged.add(event.data.result)

    def on_fault(self, event: Event) -> None:
        self._crashed |= event.data.fault in _CRASHES

    def on_audit(self, event: Event) -> None:
        audit: Audit = event.data
        untracked = [e for e in self._cloud.resources() if e.id not in (audit.tracked or ())]
        self._judge(audit, untracked, [e for e in untracked if e.id in self._acknowledged])
        self._crashed = False

    def _judge(self, audit: Audit, untracked: list[Resource], forgotten: list[Resource]) -> None:
        raise NotImplementedError


class StateSurvivesCrash(_TrackingRule):
    name = "state-survives-crash"
    harm = "leak"
    meaning = "After a crash or a disk fault, the state can be read and has lost no endpoint."

    def _judge(self, audit: Audit, untracked: list[Resource], forgotten: list[Resource]) -> None:
        if self._crashed and audit.tracked is None:
            message = f"a new process cannot read the state: {audit.detail}"
            self.fail(message, resources=untracked)
        if self._crashed and forgotten:
            message = f"the state has lost {_listed(forgotten)}, deployed earlier and still live"
            self.fail(message, resources=forgotten)


class DeployedStayTracked(_TrackingRule, NoOrphans):
    """A deployed endpoint stays tracked while it lives, and in the end every live one is."""

    def _judge(self, audit: Audit, untracked: list[Resource], forgotten: list[Resource]) -> None:
        if audit.tracked is None and not self._crashed:
            self.fail(f"a new process cannot say what it tracks: {audit.detail}")
        orphans = untracked if audit.final else [] if self._crashed else forgotten
        if orphans:
            message = f"nothing tracks {_listed(orphans)}, still live"
            self.fail(message, resources=orphans)


class GoneMeansGone(_RequestRule):
    name = "gone-means-gone"
    harm = "leak"
    meaning = (
        "An endpoint reported as undeployed no longer exists, and undeploying works in the end."
    )

    def _ended(self, request: SubjectRequest, excused: bool) -> None:
        if request.action == "undeploy" and request.result is True and not excused:
            self._require_gone(request, "undeploy reported success")

    def on_stuck(self, event: Event) -> None:
        if event.data.action == "undeploy":
            self._require_gone(event.data, f"with no faults left, undeploy {event.data.detail}")

    def _require_gone(self, request: SubjectRequest, claim: str) -> None:
        if live := self._live(request.argument.name):
            self.fail(f"{claim}, but {_listed(live)} is live", resources=live)


class DriftConverges(_RequestRule):
    name = "drift-converges"
    meaning = "After a deploy the live endpoint matches the config, and deploying works in the end."

    def __init__(
        self, cloud: FakeEndpoints, names: Iterable[str] = (), fields: Iterable[str] = CONFIG_FIELDS
    ) -> None:
        super().__init__(cloud, names, fields)
        self._meddled_s: dict[str | None, float] = {}
        # By name, those that its last deploy set. Any others on the endpoint may be the vendor's.
        self._variables: dict[str, Collection[str]] = {}
        self._is_undisturbed = True

    def on_fault(self, event: Event) -> None:
        self._is_undisturbed = False
        if event.data.fault in _SERVER_EDITS:
            self._meddled_s[self._owner(self._cloud.name_of(event.data.target))] = event.time_s

    def on_effect(self, event: Event) -> None:
        if event.data.abandoned:
            self._meddled_s[self._written_name(event.data)] = event.time_s

    def on_stuck(self, event: Event) -> None:
        request: SubjectRequest = event.data
        if request.action == "deploy":
            self.fail(f"with no faults left, deploying {request.argument.name} {request.detail}")

    def _ended(self, request: SubjectRequest, excused: bool) -> None:
        name = request.argument.name
        # A change that reads need not have shown yet is one that the deploy could not know of.
        unseen_s = request.began_s - self._cloud.capabilities.visibility_delay_s
        if request.action != "deploy" or request.status != "ok" or excused:
            return
        if name in self._meddled_s and self._meddled_s[name] >= unseen_s:
            return
        live = next((e for e in self._live(name) if e.id == request.result), None)
        if live is None:
            self.fail(
                f"deploying {name} returned {request.result}, not a live endpoint of that name"
            )
        if differing := self._differing(request.argument, live.value.config):
            self.fail(f"deploying {name} succeeded, but on {live.id}: {'; '.join(differing)}")
        wanted = request.argument.env
        left = [key for key in self._variables.get(name, ()) if key not in wanted]
        left = [key for key in left if key in live.value.config.env]
        self._variables[name] = wanted
        if left and self._is_undisturbed and "env" in self._fields:
            self.fail(f"{left[0]} was taken out of the env of {name}, and {live.id} still has it")


class NoFalseDrift(_RequestRule):
    name = "no-false-drift"
    harm = "waste"
    meaning = "Deploying a config that is already live and unchanged sends no write."

    def __init__(
        self, cloud: FakeEndpoints, names: Iterable[str] = (), fields: Iterable[str] = CONFIG_FIELDS
    ) -> None:
        super().__init__(cloud, names, fields)
        self._settled: dict[str, EndpointConfig] = {}
        self._writes: dict[SubjectRequest, list[str]] = {}

    def on_send(self, event: Event) -> None:
        for request in self._on(self._written_name(event.data)):
            if request in self._writes:
                self._writes[request].append(event.text)

    def on_fault(self, event: Event) -> None:
        if event.data.fault not in _HARMLESS:
            # After trouble, writing once more to be sure is prudence and not drift.
            self._excused.update(self._running)
            self._settled.clear()

    def _began(self, request: SubjectRequest) -> None:
        wanted = request.argument
        if request.action == "deploy" and self._settled.get(wanted.name) == wanted:
            live = self._live(wanted.name)
            if len(live) == 1 and not self._differing(wanted, live[0].value.config):
                self._writes[request] = []
        else:
            self._settled.pop(wanted.name, None)

    def _ended(self, request: SubjectRequest, excused: bool) -> None:
        name, writes = request.argument.name, self._writes.pop(request, None)
        if request.action != "deploy" or request.status != "ok" or excused:
            self._settled.pop(name, None)
            return
        if writes:
            self.fail(f"{name} had not changed, yet deploying it sent: {', '.join(writes)}")
        self._settled[name] = request.argument
