"""What a world holds, in one form for every port, and how two worlds differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simkit.fakes.services import Services
from simkit.ports import Endpoint, EndpointPort, Machine, MachinePort, Pod, PodPort
from simkit.wire.gateway import Gateway
from simkit.wire.runpod import RunPod

COMPARED_PORTS = ("endpoints", "machines", "pods")


@dataclass(frozen=True)
class Resource:
    kind: str
    id: str
    name: str
    settings: Mapping[str, Any] = field(repr=False)  # They may hold secrets.
    usd_per_hour: float = 0.0

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"

    @property
    def label(self) -> tuple[str, str]:
        return self.kind, self.name


World = Sequence[Resource]  # Oldest first.


def as_resource(value: object, services: Services) -> Resource | None:
    if isinstance(value, Machine):
        cloud = services.truth(MachinePort)
        settings = {**vars(cloud.rentals[value.id].spec), "power": value.status != "off"}
        return Resource("machine", value.id, value.name, settings, cloud.usd_per_hour(value.id))
    if isinstance(value, Endpoint):
        price = services.truth(EndpointPort).usd_per_hour(value.id)
        return Resource("endpoint", value.id, value.config.name, vars(value.config), price)
    if isinstance(value, Pod) and not value.terminating:
        settings = {"spec": value.spec, "labels": value.labels, "annotations": value.annotations}
        return Resource("pod", value.name, f"{value.namespace}/{value.name}", settings)
    return None


def snapshot(services: Services) -> World:
    live = [
        value
        for port in (EndpointPort, MachinePort, PodPort)
        for value in services.truth(port).live()
    ]
    return [resource for value in live if (resource := as_resource(value, services))]


def volumes(gateway: Gateway) -> World:
    """No port stands behind these, and the model has no price for them, but they are rented too."""
    accounts = (vendor for vendor in gateway.in_use if isinstance(vendor, RunPod))
    return [
        Resource("volume", key, record["name"], {"size": record["size"]})
        for account in accounts
        for key, record in account.volumes.by_id.items()
    ]


def kinds(world: World) -> Counter[str]:
    return Counter(resource.kind for resource in world)


def duplicates(world: World, clean: World) -> list[Resource]:
    """Those that share a name more often than the clean run's do. The oldest is the original."""
    allowed = Counter(resource.label for resource in clean)
    # A name that the clean run does not have may be drawn afresh in each run.
    allowed_otherwise = max(allowed.values(), default=1)
    seen: Counter[tuple[str, str]] = Counter()
    found = []
    for resource in world:
        seen[resource.label] += 1
        if seen[resource.label] > allowed.get(resource.label, allowed_otherwise):
            found.append(resource)
    return found


def surplus(world: World, other: World) -> list[Resource]:
    """Those beyond the other world's number. It counts, since names may differ from run to run."""
    labels = {resource.label for resource in other}
    found: list[Resource] = []
    for kind, count in (kinds(world) - kinds(other)).items():
        of_kind = [resource for resource in world if resource.kind == kind]
        found += sorted(of_kind, key=lambda resource: resource.label in labels)[:count]
    return found


def lost_updates(world: World, clean: World, as_created: Mapping[str, Resource]) -> list[str]:
    """Settings that a clean run changes after the create, and that are still as created.

    No other difference counts: it could be a timestamp, or a random choice.
    """
    lost = []
    for model in clean:
        namesakes = [resource for resource in world if resource.label == model.label]
        if not namesakes or model.id not in as_created:
            continue
        for name, first in as_created[model.id].settings.items():
            if first != model.settings[name] and all(r.settings[name] == first for r in namesakes):
                lost.append(f"the {name} of {namesakes[0]}")
    return lost


def are_alike(world: World, other: World) -> bool:
    """The same but for ids."""
    unmatched = [(resource.label, resource.settings) for resource in other]
    for resource in world:
        if (resource.label, resource.settings) not in unmatched:
            return False
        unmatched.remove((resource.label, resource.settings))
    return not unmatched
