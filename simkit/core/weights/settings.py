"""What a generator's weight updates can be tuned with."""

import math
from dataclasses import dataclass, field

from simkit.core.retry import RetryPolicy
from simkit.core.weights.plan import SOURCES


@dataclass(frozen=True)
class WeightSettings:
    model: str
    sources: tuple[str, ...] = ("peer", "storage", "trainer")  # Tried in this order.
    # Copy from a peer straight over the live weights. It saves memory, and a failure fences.
    direct_from_peers: bool = False
    attempts_per_source: int = 3
    max_chain_links: int = 64
    lease_ttl_s: float = 90.0
    # The longest that the process may stall between checking a lease and relying on it.
    pause_s: float = 20.0
    # A request to the registry that has not taken effect after this long never will.
    late_apply_s: float = 30.0
    transfer_timeout_s: float = 600.0  # For one shard, or one write to the engine.
    retry: RetryPolicy = field(default_factory=RetryPolicy)

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise ValueError("model must not be blank")
        sources = self.sources
        if not sources or len(set(sources) & set(SOURCES)) < len(sources):
            raise ValueError(f"sources must be some of {SOURCES}, each once, not {sources!r}")
        for name in ("attempts_per_source", "max_chain_links", "lease_ttl_s", "transfer_timeout_s"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be above 0 and finite, not {getattr(self, name)}")
        if not 0 <= self.late_apply_s < math.inf:
            raise ValueError(f"late_apply_s must be finite and not negative: {self.late_apply_s}")
        if not 0 <= self.pause_s <= self.lease_ttl_s / 2:
            raise ValueError("pause_s must be between 0 and half of lease_ttl_s")
