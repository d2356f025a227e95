"""What the proxy needs from whatever stands behind it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from simkit.faults.kinds import Fault

T = TypeVar("T")
# Picks a number below the one given. The pick is recorded, and shrinks toward 0.
Choose = Callable[[int], int]
# Whose request a fake or a route is working on. The inventory says who made each resource.
current_caller: ContextVar[str | None] = ContextVar("current_caller", default=None)
# Whose route that is. None stands for a call straight to the port, which sees every vendor's.
current_vendor: ContextVar[str | None] = ContextVar("current_vendor", default=None)


def as_vendor(name: str, action: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    previous = current_vendor.set(name)
    try:
        return action(*args, **kwargs)
    finally:
        current_vendor.reset(previous)


class Backend:
    """A fake has the port's methods without `async`, and overrides what it needs of these."""

    # The faults that need the fake's help: a stale read, and those that change its world.
    server_faults: frozenset[Fault] = frozenset()
    # Faults that make no sense here, such as a rate limit on a local device.
    immune_to: frozenset[Fault] = frozenset()
    # Methods that the service answers from one up-to-date snapshot, whatever else lags.
    consistent_reads: frozenset[str] = frozenset()

    # Text that must never reach a history or a report, even if the code under test repeats it.
    secrets: tuple[str, ...] = ()
    _lag_s = 0.0

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        """Change the world. Returns what happened and to what, or None if nothing could."""
        return None

    @contextmanager
    def lagging(self, seconds: float) -> Iterator[None]:
        """Answer reads from the world as it was this long ago."""
        self._lag_s = seconds
        try:
            yield
        finally:
            self._lag_s = 0.0

    @property
    def lag_s(self) -> float:
        """How far behind the world the present read is."""
        return self._lag_s

    def extend_catalog(self, model: Any) -> None:
        """Accept this model's sizes, GPUs and regions too. A vendor has added its own."""

    def add_vendor(self, name: str, model: Any) -> None:
        """That vendor has come to share this fake, and has numbers of its own."""

    def spared(
        self, method: str, arguments: Mapping[str, Any], is_over_http: bool
    ) -> frozenset[Fault]:
        """The faults that make no sense for this one call."""
        return frozenset()

    def duration_s(self, method: str, arguments: Mapping[str, Any]) -> float:
        """How long the service works on a call that succeeded, on top of the network's latency."""
        return 0.0
