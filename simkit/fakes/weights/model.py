"""The `[weights]` section of a model file."""

from typing import Annotated

import msgspec

from simkit.faults.kinds import Seconds
from simkit.ports.weights import InstallMode

Few = Annotated[int, msgspec.Meta(ge=1, le=64)]


class WeightsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tensors: Annotated[int, msgspec.Meta(ge=2, le=256)]
    tensor_elements: Annotated[int, msgspec.Meta(ge=8, le=65_536)]
    shards: Few
    trainer_replicas: Few
    page_size: Few
    transfer_s: Seconds
    install_s: Seconds
    install_modes: Annotated[list[InstallMode], msgspec.Meta(min_length=1)]
    lease_ttl_s: Annotated[float, msgspec.Meta(ge=1, le=86_400)]
    cleanup_s: Seconds

    def __post_init__(self) -> None:
        if self.cleanup_s <= self.lease_ttl_s:
            raise ValueError("cleanup_s must be above lease_ttl_s, for a lease to expire within it")
        if "staged" not in self.install_modes:
            raise ValueError('install_modes needs "staged", or no rank could get a first version')
