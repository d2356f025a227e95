"""Which fake stands behind which port."""

from typing import Any

from simkit.fakes import commands, machines, pods, snapshots, tasks, weights
from simkit.fakes.endpoints import FakeEndpoints
from simkit.fakes.world import Builder, World
from simkit.faults.backend import Backend
from simkit.ports import EndpointPort


def _endpoints(world: World) -> Backend:
    return FakeEndpoints(
        world.model.endpoints,
        world.now,
        stale_read_s=world.model.bounds.stale_read_s,
        late_apply_s=world.late_apply_s,
    )


FAKES: dict[Any, Builder] = {
    EndpointPort: _endpoints,
    **weights.FAKES,
    **tasks.FAKES,
    **pods.FAKES,
    **snapshots.FAKES,
    **machines.FAKES,
    **commands.FAKES,
}
