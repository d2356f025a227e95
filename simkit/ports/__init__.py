"""What a vendor implements: protocols, frozen value types and errors."""

from simkit.ports.endpoints import Endpoint, EndpointCapabilities, EndpointConfig, EndpointPort
from simkit.ports.errors import (
    InvalidRequest,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unauthorized,
    Unavailable,
)
from simkit.ports.operations import Page, read_all
from simkit.ports.state import StateError, StateStore

__all__ = [
    "Endpoint",
    "EndpointCapabilities",
    "EndpointConfig",
    "EndpointPort",
    "InvalidRequest",
    "NoCapacity",
    "NotFound",
    "OutcomeUnknown",
    "Page",
    "PortError",
    "QuotaExceeded",
    "RateLimited",
    "Rejected",
    "StateError",
    "StateStore",
    "Unauthorized",
    "Unavailable",
    "read_all",
]
