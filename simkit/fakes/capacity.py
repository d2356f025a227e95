"""The `[capacity]` section of a model file: what GPUs cost, and how often they cannot be had."""

from typing import Annotated, Literal

import msgspec

from simkit.faults.kinds import Seconds

Price = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1000)]
Spot = Literal["burst", "all"]


class CapacityModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    warm_usd_per_gpu_hour: Price
    burst_usd_per_gpu_hour: Price
    spot: Spot
    preemptions_per_hour: Rate
    outages_per_day: Rate
    outage_s: Seconds
