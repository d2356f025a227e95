"""Which fake stands behind which port."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from simkit.fakes.endpoints import FakeEndpoints
from simkit.fakes.model import Model
from simkit.faults.backend import Backend, Choose
from simkit.ports import EndpointPort


@dataclass(frozen=True)
class World:
    """What a fake is built from."""

    model: Model
    now: Callable[[], float]
    choose: Choose
    fake_of: Callable[[Any], Any]  # The same run's fake for another port.

    @property
    def late_apply_s(self) -> float:
        # An ordinary request is in flight for a while too.
        return max(self.model.bounds.late_apply_s, self.model.latency.slowest_s)


def _endpoints(world: World) -> Backend:
    return FakeEndpoints(
        world.model.endpoints,
        world.now,
        stale_read_s=world.model.bounds.stale_read_s,
        late_apply_s=world.late_apply_s,
    )


FAKES: dict[Any, Callable[[World], Backend]] = {EndpointPort: _endpoints}
