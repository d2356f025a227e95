"""The `[machines]` section of a model file."""

from typing import Annotated

import msgspec

from simkit.fakes.endpoints import GpuType, Positive
from simkit.faults.kinds import Seconds


class MachinesModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sizes: Annotated[list[GpuType], msgspec.Meta(min_length=1)]
    regions: Annotated[list[str], msgspec.Meta(min_length=1)]
    quota: Positive
    boot_s: Seconds
    address_delay_s: Seconds
    ssh_delay_s: Seconds
    visibility_delay_s: Seconds
    page_size: Positive
    max_name_length: Positive
    max_user_data_bytes: Positive
    minimum_billed_s: Seconds
    tags: bool
    hidden_from_get: bool
    locked_while_booting: bool
    request_limits: bool

    def __post_init__(self) -> None:
        if len({size.name for size in self.sizes}) < len(self.sizes):
            raise ValueError("two sizes have the same name")
