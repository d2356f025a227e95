"""Other people's resources on the launcher's account."""

import contextlib
import re
from collections.abc import Callable

from simkit.fakes.inventory import Resource
from simkit.fakes.machines import FakeMachines
from simkit.fakes.services import Services
from simkit.ports import (
    EndpointConfig,
    EndpointPort,
    MachinePort,
    MachineSpec,
    Pod,
    PodPort,
    PodSpec,
    PortError,
)

_IMAGE = "their-image"
_NAMES = ("colleague-notebook", "colleague-training")
_AGE_S = 3600
# Machines that a launcher may have beside those it promises, as it replaces them.
_ROOM_FACTOR = 2


class Neighbours:
    """They come at a port's first call, since its fake then has the numbers of the right vendor."""

    def __init__(self, services: Services, machines: int) -> None:
        self._services = services
        self._room = _ROOM_FACTOR * machines

    def move_in(self, port: str) -> None:
        adders: dict[str, Callable[[str], object]] = {
            "machines": self._add_machine,
            "pods": self._add_pod,
            "endpoints": self._add_endpoint,
        }
        for name in _NAMES if port in adders else ():
            with contextlib.suppress(PortError):
                adders[port](name)

    def imitate(self, own: Resource) -> None:
        """Add one that is like the launcher's, and belongs to a cluster with a longer name."""
        if not (name := _name_in_a_sibling(own.name)):
            return
        with contextlib.suppress(PortError):
            if own.kind == "machine":
                self._add_machine(name, like=own)
            elif own.kind == "endpoint":
                self._add_endpoint(name)
            elif own.kind == "pod":
                self._add_pod(name)

    def _add_machine(self, name: str, like: Resource | None = None) -> None:
        cloud: FakeMachines = self._services.truth(MachinePort)
        model = self._services.model.machines
        size, region = (like.value.size, like.value.region) if like else (model.sizes[0].name, None)
        if min(model.quota - len(cloud.live()), cloud.stock(size)) <= self._room:
            return
        tags = ("someone-else",) if model.tags and name != _NAMES[-1] else ()
        trouble, cloud.next_trouble, lacked = cloud.next_trouble, None, cloud.lacked
        try:
            made = cloud.create(MachineSpec(name, size, _IMAGE, region, tags=tags))
        finally:
            cloud.next_trouble, cloud.lacked = trouble, lacked
        cloud.rentals[made.id].created_s -= _AGE_S

    def _add_pod(self, name: str) -> None:
        # Any other namespace may be the launcher's own, which it is free to delete.
        pod = Pod("default", name, PodSpec(_IMAGE), labels={"team": "someone-else"})
        self._services.truth(PodPort).create(pod)

    def _add_endpoint(self, name: str) -> None:
        self._services.truth(EndpointPort).create(EndpointConfig(name, _IMAGE, workers_max=0))


def _name_in_a_sibling(name: str) -> str | None:
    """For train-0, train2-0. A launcher that matches "train-" is taken to be exact enough."""
    first_word = re.match(r"[^-_.]+(?=[-_.])", name)
    return first_word and f"{first_word[0]}2{name[first_word.end() :]}"
