"""What a daemon scales, machines or pods, in one shape."""

import math
from dataclasses import dataclass, field, replace

from simkit.fakes.machines import FakeMachines
from simkit.fakes.pods import FakePods
from simkit.fakes.pods.cluster import pod_of
from simkit.fakes.pods.kinds import POD
from simkit.fakes.pods.store import Stored
from simkit.ports import MachineSpec, Pod, PodSpec

_NO_AGENT = ("failed", "stuck", "bootstrap-fails", "bootstrap-hangs")
_NEIGHBOURS_AGE_S = 86_400


@dataclass(frozen=True)
class Worker:
    """A machine or a pod. A subject may rely on the first four fields."""

    id: str  # As in the inventory: m-7, or NAMESPACE/NAME.
    name: str
    public_ip: str | None
    private_ip: str | None
    status: str = field(repr=False)  # "booting", "active", "off" or "failed".
    key: str = field(repr=False)  # A pod's id can come again, and this cannot.
    tags: tuple[str, ...] = field(repr=False)  # A label is KEY:VALUE.
    usd_per_hour: float = field(repr=False)
    created_s: float = field(repr=False)
    ready_s: float = field(repr=False)  # When its agent is up, as far as is known yet.
    is_healthy: bool = field(repr=False)  # Nothing is wrong with it, though it may be booting.
    is_on: bool = field(repr=False)  # False from when it is asked to shut down.
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Machines:
    kind, port = "machine", "machines"

    def __init__(self, fake: FakeMachines) -> None:
        self.fake = fake
        fake.reuses_addresses = True

    def live(self) -> list[Worker]:
        found = []
        for it in self.fake.live():
            rental = self.fake.rentals[it.id]
            ready_s = rental.booted_s + rental.address_delay_s + rental.model.ssh_delay_s
            found.append(
                Worker(
                    *(it.id, it.name, it.public_ip, it.private_ip, it.status, it.id, it.tags),
                    usd_per_hour=rental.current_usd_per_hour,
                    created_s=rental.created_s,
                    ready_s=math.inf if rental.trouble in _NO_AGENT else ready_s,
                    is_healthy=rental.trouble is None,
                    is_on=len(rental.switched_s) % 2 == 0,
                    text=str(it),
                )
            )
        return found

    def lives(self) -> dict[str, float]:
        """When each that there has been ended, by key. One that is live ends at infinity."""
        return {key: rental.destroyed_s for key, rental in self.fake.rentals.items()}

    def changes(self) -> int:
        return sum(1 + len(rental.switched_s) for rental in self.fake.rentals.values())

    def spoil_next_agent(self) -> None:
        self.fake.next_trouble = "bootstrap-hangs"

    def add_neighbour(
        self, name: str, tags: tuple[str, ...], like: Worker, room: int
    ) -> str | None:
        """Its key, or None if it would take up any of the `room` that the daemon needs."""
        fake, own = self.fake, self.fake.rentals[like.key]
        quota = min(own.model.quota, fake.model.quota)
        if min(quota - len(fake.live()), fake.stock(own.spec.size)) <= room:
            return None
        trouble, fake.next_trouble = fake.next_trouble, None
        made = fake.create(MachineSpec("theirs", own.spec.size, "their-image", own.spec.region))
        fake.next_trouble = trouble
        rental = fake.rentals[made.id]
        # The vendor's rules for names and tags may be wider than the fake's.
        rental.spec = replace(rental.spec, name=name, tags=tags)
        rental.created_s -= _NEIGHBOURS_AGE_S
        rental.adjustment_usd = -_NEIGHBOURS_AGE_S * rental.usd_per_hour / 3600
        return made.id


class Pods:
    """A pod that has finished or is being deleted is as good as gone."""

    kind, port = "pod", "pods"

    def __init__(self, fake: FakePods) -> None:
        self.fake = fake
        self._spoils_next = False
        self._server = fake.server
        self._ended_s: dict[str, float] = {}
        self._running_s: dict[str, float] = {}
        self._spoiled: set[str] = set()
        self._changes = 0
        self._server.store.observers.append(self._on_change)

    def live(self) -> list[Worker]:
        pods = self.fake.server.store.all(POD)
        return [self._worker(it) for it in pods if self._ended_s.get(it.uid) == math.inf]

    def lives(self) -> dict[str, float]:
        self._server.agenda.advance()
        return self._ended_s

    def changes(self) -> int:
        self._server.agenda.advance()
        return self._changes

    def spoil_next_agent(self) -> None:
        self._spoils_next = True

    def add_neighbour(
        self, name: str, tags: tuple[str, ...], like: Worker, room: int
    ) -> str | None:
        namespace = like.id.partition("/")[0]
        if self.fake.find(namespace, name):
            return None
        model = self.fake.server.store.get(POD, namespace, like.name)
        # A controller would adopt a pod with its labels.
        labels = {} if model and model.controller else dict(it.partition(":")[::2] for it in tags)
        uid = self.fake.create(Pod(namespace, name, PodSpec("their-image"), labels)).uid
        self._ended_s[uid] = math.inf
        return uid

    def _worker(self, it: Stored) -> Worker:
        is_spoiled, pod = it.uid in self._spoiled, pod_of(it)
        status = "booting" if it.phase == "Pending" else "active"
        return Worker(
            *(it.path, it.name, None, it.status.get("podIP"), status, it.uid),
            tags=tuple(f"{key}:{value}" for key, value in it.labels.items()),
            usd_per_hour=self.fake.usd_per_hour(pod),
            created_s=it.life.created_s,
            ready_s=math.inf if is_spoiled else self._running_s.get(it.uid, math.inf),
            is_healthy=not is_spoiled and (it.phase == "Running" or bool(pod.node)),
            is_on=True,
            text=str(pod),
        )

    def _on_change(self, before: Stored | None, after: Stored | None) -> None:
        pod, now_s = after or before, self._server.agenda.now_s
        if pod is None or pod.kind is not POD:
            return
        # One that no request and no controller made is the subject's own scenery.
        if before is None and (pod.life.created_by or pod.controller):
            self._ended_s[pod.uid], self._changes = math.inf, self._changes + 1
            if self._spoils_next:
                self._spoils_next = False
                self._spoiled.add(pod.uid)
        if pod.phase == "Running":
            self._running_s.setdefault(pod.uid, now_s)
        is_over = after is None or after.finished or after.terminating
        if is_over and self._ended_s.get(pod.uid) == math.inf:
            self._ended_s[pod.uid] = now_s


Cloud = Machines | Pods
