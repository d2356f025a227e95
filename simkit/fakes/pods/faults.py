"""What each fault does to the cluster."""

from simkit.fakes.pods.kinds import LEASE, POD
from simkit.fakes.pods.nodes import Nodes
from simkit.fakes.pods.owning import is_active
from simkit.fakes.pods.server import ApiServer
from simkit.fakes.pods.store import Stored
from simkit.faults.backend import Choose
from simkit.faults.kinds import Fault

_ON_A_POD = (Fault.PREEMPTION, Fault.SERVER_DELETE, Fault.SERVER_DEFAULTS, Fault.DEVICE_ERROR)
_ON_THE_CLUSTER = (Fault.STALE_READ, Fault.SERVER_CHANGE, Fault.BOOT_FAILURE, Fault.LEASE_EXPIRY)
# Long enough for a rival that looks only now and then to notice.
_CUT_OFF_DURATIONS = 2


class ClusterFaults:
    def __init__(self, server: ApiServer, nodes: Nodes) -> None:
        optional = [Fault.BAD_REPLY] * server.model.reorder_events
        self.possible = frozenset([*_ON_A_POD, *_ON_THE_CLUSTER, *optional])
        self.reorders = False  # A watch is yet to report a removal too early.
        self._server = server
        self._model = server.model
        self._nodes = nodes

    def apply(self, fault: Fault, choose: Choose, target: str | None) -> tuple[str, object] | None:
        store = self._server.store
        if fault is Fault.SERVER_CHANGE:
            store.compact()
            return "compacts its history, so watches and listings must start again", None
        if fault is Fault.BAD_REPLY:
            self.reorders = True
            return "will report a removal before the changes that led to it", None
        if fault is Fault.BOOT_FAILURE:
            count = self._model.boot_failures - choose(self._model.boot_failures)
            self._nodes.boots_to_fail = count
            return f"will fail the next {count} pod starts", None
        if fault is Fault.LEASE_EXPIRY:
            return self._cut_off_a_leader(choose)
        pods = [pod for pod in store.all(POD) if is_active(pod) and target in (None, pod.name)]
        if fault in (Fault.PREEMPTION, Fault.DEVICE_ERROR):
            pods = [pod for pod in pods if pod.phase == "Running"]
        if not pods:
            return None
        pod = pods[choose(len(pods))]
        return f"{pod.path} {self._strike(pod, fault, choose)}", pod.name

    def _cut_off_a_leader(self, choose: Choose) -> tuple[str, object] | None:
        """Fail its renewals until a rival has had time to take over."""
        held = [it for it in self._server.store.all(LEASE) if it.spec.get("holderIdentity")]
        if not held:
            return None
        lease = held[choose(len(held))]
        seconds = _CUT_OFF_DURATIONS * lease.spec.get("leaseDurationSeconds", 1)
        until_s = self._server.agenda.now_s + seconds
        self._server.cut_off_until_s[lease.spec["holderIdentity"]] = until_s
        return f"loses the renewals of lease {lease.name} for {seconds:g} s", lease.name

    def _strike(self, pod: Stored, fault: Fault, choose: Choose) -> str:
        if fault is Fault.SERVER_DELETE:
            self._server.remove(pod, grace_s=0)
            return "is removed by someone else"
        if fault is Fault.DEVICE_ERROR:
            self._nodes.silence(pod)
            return f"works on, but its node is silent for {self._model.silence_s:g} s"
        if fault is Fault.SERVER_DEFAULTS:
            note = {"example.com/seen-at": pod.metadata["resourceVersion"]}
            notes = pod.metadata.get("annotations", {}) | note
            self._server.commit(pod, pod.changed({"annotations": notes}))
            return "is annotated by another controller"
        if choose(2):
            self._server.remove(pod)
            return "is preempted, and given its grace period"
        self._nodes.set_phase(pod, "Failed")
        return "is preempted"
