"""The keys of an inference-serving what-if: those of a pool, whose machines are replicas."""

from typing import Annotated

import msgspec

from simkit.fakes.sections import Section
from simkit.whatif.pool.spec import PoolSpec
from simkit.whatif.spec import Seconds

TokenRate = Annotated[float, msgspec.Meta(ge=1e-3, le=1e9)]


class Serving(Section, frozen=True):
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 1
    input_tokens_per_s: TokenRate | None = None
    output_tokens_per_s: TokenRate | None = None
    overhead_s: Seconds = 0

    def __post_init__(self) -> None:
        if (self.input_tokens_per_s is None) != (self.output_tokens_per_s is None):
            raise ValueError("give both input_tokens_per_s and output_tokens_per_s")


class ServingSpec(PoolSpec, frozen=True, kw_only=True):
    serving: Serving = Serving()

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(pool.machines.single_use for pool in self.all_pools()):
            raise ValueError("a replica cannot be single_use")

    @property
    def concurrency(self) -> int:
        return self.serving.concurrency

    @property
    def binds_late(self) -> bool:
        return True
