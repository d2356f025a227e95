"""What an account holds beside its machines, and the look-ups that all routes share."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from simkit.fakes.machines import FakeMachines
from simkit.fakes.machines.rental import Rental
from simkit.ports import Machine, MachinePort, NotFound
from simkit.wire.digitalocean.actions import ActionLog
from simkit.wire.digitalocean.catalog import REGION_SLUG
from simkit.wire.digitalocean.objects import droplet_json
from simkit.wire.messages import HttpError, Json, timestamp
from simkit.wire.vendor import Site, Vendor

T = TypeVar("T")
FIRST_PROJECT = "00000001-0000-4000-8000-000000000000"


class Table(dict[str, T]):
    def __missing__(self, key: str) -> T:
        raise NotFound


@dataclass
class Attachable:
    """A volume or a reserved address. Each outlives its droplet, and is billed until deleted."""

    kind: str  # In the inventory.
    id: str
    region: str
    fields: Json = field(default_factory=dict)
    holder: Rental | None = None


class State(Vendor):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.actions = ActionLog(self)
        self.volumes: Table[Attachable] = Table()
        self.volumes_by_name: dict[tuple[str, str], Attachable] = {}  # With the region first.
        self.addresses: Table[Attachable] = Table()
        self.projects: Table[Json] = Table()
        self.default_project = FIRST_PROJECT
        self.members: defaultdict[str, dict[str, str]] = defaultdict(dict)  # When each URN joined.
        self.project_of: dict[str, str] = {}
        self._attached: defaultdict[Rental, dict[str, Attachable]] = defaultdict(dict)
        self._uuids_made = 0

    @property
    def cloud(self) -> FakeMachines:
        cloud: FakeMachines = self.truth(MachinePort)
        return cloud

    @property
    def today(self) -> str:
        return timestamp(self.date_at(self.now))

    def new_uuid(self) -> str:
        self._uuids_made += 1
        return f"00000002-0000-4000-8000-{self._uuids_made:012x}"

    def live_rental(self, number: int | str | None) -> Rental | None:
        rental = self.cloud.rentals.get(f"m-{number}")
        return rental if rental and rental.is_on_account and self.now < rental.destroyed_s else None

    def live_machines(self) -> list[Machine]:
        return [it for it in self.cloud.live() if self.cloud.rentals[it.id].is_on_account]

    def rental(self, number: int | str | None) -> Rental:
        if rental := self.live_rental(number):
            return rental
        raise NotFound

    def region_of(self, rental: Rental) -> str:
        return rental.spec.region or rental.model.regions[0]

    def checked_region(self, slug: str) -> str:
        if slug not in self.model.machines.regions and not REGION_SLUG.fullmatch(slug):
            raise HttpError(422, f"{slug[:100]!r} is not a region")
        return slug

    def droplet(self, machine: Machine) -> Json:
        rental = self.cloud.rentals[machine.id]
        volumes = [volume.id for volume in self.attached(rental, "volume")]
        return droplet_json(machine, rental, self.date_at(rental.created_s), volumes)

    def holder(self, item: Attachable) -> Rental | None:
        return item.holder and self.live_rental(item.holder.number)

    def attached(self, rental: Rental, kind: str) -> list[Attachable]:
        """For a droplet that is gone, those that it had last and that no other has taken."""
        return [item for item in self._attached[rental].values() if item.kind == kind]

    def attach(self, item: Attachable, rental: Rental | None) -> None:
        if rental and self.region_of(rental) != item.region:
            raise HttpError(422, f"the droplet and the {item.kind} must be in the same region")
        if item.holder:
            del self._attached[item.holder][item.id]
            item.holder.other_ips.discard(item.id)
        if rental:
            self._attached[rental][item.id] = item
            if item.kind == "address":
                rental.other_ips.add(item.id)
        item.holder = rental

    def release(self, item: Attachable) -> None:
        self.attach(item, None)
        self.inventory.remove(item.kind, item.id)
        if item.kind == "volume":
            del self.volumes[item.id], self.volumes_by_name[item.region, item.fields["name"]]
        else:
            del self.addresses[item.id]

    def checked_project(self, project: str | None) -> str:
        if project and project not in self.projects:
            raise HttpError(422, f"there is no project {project[:100]!r}")
        return project or self.default_project

    def assign(self, urn: str, project: str) -> None:
        self.members[self.project_of.get(urn, project)].pop(urn, None)
        self.members[project][urn], self.project_of[urn] = self.today, project
