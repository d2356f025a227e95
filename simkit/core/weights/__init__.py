"""Weight updates for a generator, and the files that weights travel in."""

from simkit.core.weights.errors import WeightUpdateError
from simkit.core.weights.files import WeightIndex, pack_weights, weights_digest
from simkit.core.weights.settings import WeightSettings
from simkit.core.weights.updater import StagedWeights, WeightUpdater

__all__ = [
    "StagedWeights",
    "WeightIndex",
    "WeightSettings",
    "WeightUpdateError",
    "WeightUpdater",
    "pack_weights",
    "weights_digest",
]
