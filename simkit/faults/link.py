"""The way to one service: its latency, and the fake behind it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec

from simkit.faults.backend import Backend
from simkit.faults.injector import Injector
from simkit.faults.kinds import Fault, Injection, Seconds, possible_faults
from simkit.ports.operations import OPERATIONS, PORT_NAMES, Operation

_INCONSISTENCIES = ("stale-read", "empty-list", "shifted-page", "repeated-row", "reordered-list")


class Latency(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One way. Each leg takes one of these three times, so that calls often coincide."""

    typical_s: Seconds
    fastest_s: Seconds
    slowest_s: Seconds

    def __post_init__(self) -> None:
        if not self.fastest_s <= self.typical_s <= self.slowest_s:
            raise ValueError("typical_s must lie between fastest_s and slowest_s")


class Link:
    """The way to one service."""

    def __init__(self, protocol: Any, backend: Backend, injector: Injector, latency: Latency):
        self.name = PORT_NAMES[protocol]
        self.protocol = protocol
        self.backend = backend
        self.injector = injector
        self.operations = operations_of(protocol)
        self.latency = latency
        self._legs_s = (latency.typical_s, latency.fastest_s, latency.slowest_s)
        # Until then, reads are answered from the world as it was `lag_s` earlier.
        self.lag_until_s = self.lag_s = 0.0
        self._added: dict[Fault, Callable[[float], str]] = {}

    def add_server_fault(self, fault: Fault, action: Callable[[float], str]) -> None:
        """For a suite with a world of its own. `action(seconds)` says what it has done to that."""
        self.backend.server_faults |= {fault}
        self._added[fault] = action

    def leg_s(self) -> float:
        return self._legs_s[self.injector.kernel.choices.delay(len(self._legs_s))]

    def apply_server_fault(self, injection: Injection, target: str | None = None) -> None:
        choose = functools.partial(self.injector.choose, injection)
        if action := self._added.get(injection.fault):
            self.injector.record_fault(injection, "scenario", action(injection.seconds))
        elif change := self.backend.apply_server_fault(injection.fault, choose, target):
            self.injector.record_fault(injection, self.name, change[0], target=change[1])

    def faults_at(self, method: str, offers: frozenset[str]) -> frozenset[Fault]:
        """What can strike a call of `method`, given what its caller offers."""
        effect = self.operations[method][0].effect
        faults = possible_faults((effect,), offers, self.backend.server_faults)
        if method in self.backend.consistent_reads:
            faults = faults.difference(_INCONSISTENCIES)
        return faults - self.backend.immune_to if self.backend.immune_to else faults

    def view(self, operation: Operation) -> AbstractContextManager[None]:
        """The world as this call sees it."""
        lags = self.injector.kernel.clock.now < self.lag_until_s
        if lags and not operation.writes and not self.injector.calm:
            return self.backend.lagging(self.lag_s)
        return nullcontext()


@functools.cache
def operations_of(protocol: type) -> dict[str, tuple[Operation, inspect.Signature]]:
    methods = inspect.getmembers(protocol, inspect.isfunction)
    return {name: (OPERATIONS[m], inspect.signature(m)) for name, m in methods if m in OPERATIONS}
