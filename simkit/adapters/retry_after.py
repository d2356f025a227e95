"""A service's request to be left alone for a while."""

import time

from simkit.ports import RateLimited


class RetryAfter:
    def __init__(self) -> None:
        self._until_s = 0.0

    def begin(self, error: RateLimited) -> RateLimited:
        self._until_s = max(self._until_s, time.monotonic() + error.retry_after_s)
        return error

    def require_over(self) -> None:
        if (left_s := self._until_s - time.monotonic()) > 1e-6:
            raise RateLimited("the service's Retry-After has not run out", left_s)
