"""How a call to a port can fail. What matters most is whether it may have taken effect."""


class PortError(Exception):
    """A call to a remote service failed."""


class OutcomeUnknown(PortError):
    """The call may or may not have taken effect, or may yet: a timeout, a 5xx, a lost reply."""


class Rejected(PortError):
    """The call definitely had no effect."""


class Unavailable(Rejected):
    """The request never reached the service. It is safe to send again."""


class RateLimited(Unavailable):
    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class NotFound(Rejected):
    """The service does not see the resource. A new one may not be visible yet."""


class NoCapacity(Rejected):
    """The vendor has no such hardware to spare at the moment."""


class QuotaExceeded(Rejected):
    """The account may not have more."""


class InvalidRequest(Rejected):
    """The service will never accept this request."""


class Unauthorized(Rejected):
    """The credentials are missing or wrong."""
