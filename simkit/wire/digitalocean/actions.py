"""Actions: the record of each change, which a client polls to learn how it went."""

import math
from collections import defaultdict
from dataclasses import dataclass

from simkit.fakes.machines.rental import Rental
from simkit.ports import NotFound
from simkit.wire.digitalocean.catalog import region_json
from simkit.wire.digitalocean.parsing import read_id
from simkit.wire.messages import Json, timestamp
from simkit.wire.vendor import Vendor

# Far from the droplets' ids, so that taking one kind for the other shows.
_FIRST_ID = 900_000_001


@dataclass
class Action:
    type: str
    resource_type: str
    resource: int | str
    region: str
    takes_s: float = 0.0
    fails: bool = False
    boots: Rental | None = None  # It lasts until this machine is up, which a fault may prevent.
    id: int = 0
    started_s: float = 0.0

    @property
    def ends_s(self) -> float:
        if self.boots is None:
            return self.started_s + self.takes_s
        if self.boots.trouble == "stuck":
            return math.inf
        switched_s = [moment_s for moment_s in self.boots.switched_s if moment_s <= self.started_s]
        booted_s = max([self.boots.created_s, *switched_s]) + self.boots.model.boot_s
        return max(self.started_s, booted_s)

    def status(self, at_s: float) -> str:
        if at_s < self.ends_s:
            return "in-progress"
        is_dead = self.type == "create" and self.boots and self.boots.trouble == "failed"
        return "errored" if self.fails or is_dead else "completed"


class ActionLog:
    def __init__(self, vendor: Vendor) -> None:
        self._vendor = vendor
        self._by_id: dict[int, Action] = {}
        self._by_resource: defaultdict[int | str, list[Action]] = defaultdict(list)

    def begin(self, action: Action) -> Json:
        action.id, action.started_s = _FIRST_ID + len(self._by_id), self._vendor.now
        self._by_id[action.id] = action
        self._by_resource[action.resource].append(action)
        return self.shown(action) | {"status": "in-progress", "completed_at": None}

    def found(self, number: str, resource: int | str | None = None) -> Action:
        action = self._by_id.get(read_id(number))
        if action is None or resource not in (None, action.resource):
            raise NotFound
        return action

    def newest_first(self, resource: int | str | None = None) -> list[Action]:
        return [*reversed(self._by_resource[resource] if resource else self._by_id.values())]

    def shown(self, action: Action) -> Json:
        status, date_at = action.status(self._vendor.now), self._vendor.date_at
        return {
            "id": action.id,
            "status": status,
            "type": action.type,
            "started_at": timestamp(date_at(action.started_s)),
            "completed_at": None if status == "in-progress" else timestamp(date_at(action.ends_s)),
            "resource_id": action.resource if isinstance(action.resource, int) else None,
            "resource_type": action.resource_type,
            "region": region_json(action.region, self._vendor.model.machines),
            "region_slug": action.region,
        }
