"""How often the runner controller acts, and what it assumes about its own process."""

import math
from dataclasses import dataclass

from simkit.core.retry import RetryPolicy

# Patient enough to outlast most writes whose outcome is unknown.
_RETRY = RetryPolicy(attempts=6, first_delay_s=2)
_BACKOFF = RetryPolicy(first_delay_s=5, max_delay_s=300)


@dataclass(frozen=True)
class RunnerSettings:
    # Controllers that manage the same pools must name the same Lease.
    lease_namespace: str = "default"
    lease_name: str = "simkit-runners"
    renew_s: float = 5.0
    reconcile_s: float = 5.0
    # The longest that the process stalls between checking its Lease and sending a write.
    pause_s: float = 20.0
    # How long a place is kept for a job that needs its own pod, after the job last asked.
    reserve_s: float = 120.0
    status_ttl_s: float = 30.0
    retry: RetryPolicy = _RETRY
    # Only its delays are used: between a failed pod, or a refused create, and the next one.
    backoff: RetryPolicy = _BACKOFF
    # How long a runner with no job may stay Pending or Unknown. A large image takes minutes.
    stuck_s: float = 1800.0

    def __post_init__(self) -> None:
        for name in ("renew_s", "reconcile_s", "reserve_s", "status_ttl_s", "stuck_s"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be above 0 and finite, not {getattr(self, name)}")
        if not 0 <= self.pause_s < math.inf:
            raise ValueError(f"pause_s must be 0 or more and finite, not {self.pause_s}")
