"""A service's request to be left alone for a while."""

import math
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

from simkit.ports import RateLimited

_DEFAULT_RETRY_AFTER_S = 1.0


class RetryAfter:
    def __init__(self) -> None:
        self._until_s = 0.0

    def begin(self, error: RateLimited) -> RateLimited:
        self._until_s = max(self._until_s, time.monotonic() + error.retry_after_s)
        return error

    def require_over(self) -> None:
        if (left_s := self._until_s - time.monotonic()) > 1e-6:
            raise RateLimited("the service's Retry-After has not run out", left_s)


def seconds_in(header: str) -> float:
    """The header holds either seconds or a date."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return _DEFAULT_RETRY_AFTER_S
        # One of HTTP's three forms names no zone, and all are in UTC.
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return max(seconds, 0.0) if math.isfinite(seconds) else _DEFAULT_RETRY_AFTER_S
