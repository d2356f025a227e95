"""What a policy function is told."""

from typing import NamedTuple


class PoolState(NamedTuple):
    """One pool at one moment. Jobs that could use several pools count as waiting for each."""

    now_s: float  # Below 0 in the warm-up.
    pool: str
    machines: int  # Booting, idle and busy.
    booting: int
    idle: int
    busy: int
    demand: int  # The busy machines, and enough more for the jobs that wait.
    running: int
    waiting: int
    longest_wait_s: float  # Of the jobs that are next in line.
    arrived: int  # In all pools, since the last call.
