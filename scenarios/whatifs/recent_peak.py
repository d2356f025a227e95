"""The policy of own-policy.toml: enough for the recent peak, and some to spare."""

from collections import deque

from simkit.whatif import PoolState

recent: deque[int] = deque(maxlen=15)


def keep(state: PoolState, spare: int) -> int:
    recent.append(state.demand)
    return max(recent) + spare
