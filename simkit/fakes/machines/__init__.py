"""The machine side of the GPU cloud."""

from typing import Any

from simkit.fakes.machines.cloud import FakeMachines
from simkit.fakes.world import Builder, World
from simkit.ports.machines import MachinePort

__all__ = ["FakeMachines"]


def _machines(world: World) -> FakeMachines:
    return FakeMachines(
        world.model.machines,
        world.now,
        world.choose,
        stale_read_s=world.model.bounds.stale_read_s,
        late_apply_s=world.late_apply_s,
    )


FAKES: dict[Any, Builder] = {MachinePort: _machines}
