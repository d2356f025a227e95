"""The daemon's machines, and what is asked of them."""

from collections.abc import Callable, Iterable

from simkit.fakes.inventory import Resource
from simkit.invariants.inventory import Surplus
from simkit.suites.autoscaler.clouds import Cloud, Worker
from simkit.suites.autoscaler.demand import Demand


def listed(workers: Iterable[Worker]) -> str:
    return ", ".join(map(str, workers)) or "none"


class Fleet:
    """They are all those made after this, but for the neighbours."""

    def __init__(self, cloud: Cloud, demand: Demand, most: int) -> None:
        self.cloud = cloud
        self.demand = demand
        self.most = most
        self.foreign = {it.key: it.name for it in cloud.live()}
        self.likeness: dict[str, str] = {}  # What a neighbour has of the daemon's, by its key.
        # Why a machine that is active does no work, if it does none.
        self.why_idle: Callable[[Worker], str | None] = lambda worker: None
        # As the suite found them when the daemon's time was up.
        self.is_steady = True
        self.clues: list[str] = []

    def own(self) -> list[Worker]:
        return [worker for worker in self.cloud.live() if worker.key not in self.foreign]

    def ever_own(self) -> dict[str, float]:
        """When each ended, by key."""
        return {key: at_s for key, at_s in self.cloud.lives().items() if key not in self.foreign}

    def working(self) -> list[Worker]:
        return [it for it in self.own() if it.status == "active" and not self.why_idle(it)]

    def state(self) -> object:
        """It differs after any change, even one that was undone between two looks."""
        return self.cloud.changes(), [(worker.key, worker.status) for worker in self.own()]

    def is_right(self) -> bool:
        return len(self.own()) == len(self.working()) == self.demand.wanted

    def why_unwanted(self, resource: Resource) -> str | None:
        worker = next((it for it in self.own() if it.id == resource.id), None)
        if worker is None:
            return None
        if worker.status != "active":
            return "it does no work, and is neither started nor destroyed"
        wanted = self.demand.wanted
        is_spare = worker in self.working()[wanted:]
        return Surplus(f"the demand calls for only {wanted}") if is_spare else self.why_idle(worker)
