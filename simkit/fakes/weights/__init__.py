"""Fakes for weight updates."""

from typing import Any

from simkit.fakes.weights.engines import FakeEngines
from simkit.fakes.weights.registry import FakeWeightRegistry
from simkit.fakes.weights.storage import FakeObjectStorage
from simkit.fakes.weights.transfer import FakeWeightTransfer
from simkit.fakes.world import Builder, World
from simkit.ports.weights import (
    EnginePort,
    ObjectStoragePort,
    WeightRegistryPort,
    WeightTransferPort,
)

__all__ = ["FAKES", "FakeEngines", "FakeObjectStorage", "FakeWeightRegistry", "FakeWeightTransfer"]


def _engines(world: World) -> FakeEngines:
    model = world.model.weights
    return FakeEngines(model.install_modes, transfer_s=model.transfer_s, install_s=model.install_s)


FAKES: dict[Any, Builder] = {
    WeightRegistryPort: lambda world: FakeWeightRegistry(world.now, world.model.weights.page_size),
    WeightTransferPort: lambda world: FakeWeightTransfer(
        world.fake_of(EnginePort), world.model.weights.transfer_s
    ),
    ObjectStoragePort: lambda world: FakeObjectStorage(world.model.weights.transfer_s),
    EnginePort: _engines,
}
