"""What a vendor implements: protocols, frozen value types and errors."""

from simkit.ports.commands import *  # noqa: F403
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
from simkit.ports.machines import *  # noqa: F403
from simkit.ports.operations import Page, read_all
from simkit.ports.pods import *  # noqa: F403
from simkit.ports.snapshots import *  # noqa: F403
from simkit.ports.state import StateError, StateStore
from simkit.ports.tasks import *  # noqa: F403
from simkit.ports.weights import *  # noqa: F403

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
