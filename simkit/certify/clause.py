"""A port's contract: clauses with stable ids."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from simkit.certify.context import ClauseContext
from simkit.certify.tracker import ResourceTracker
from simkit.ports import PortError
from simkit.ports.operations import PORT_NAMES

# It passes by returning, perhaps with a note for the certificate.
Check = Callable[[ClauseContext], Awaitable[str | None]]
Sample = Callable[[ClauseContext, Any], Awaitable[object]]


@dataclass(frozen=True)
class Clause:
    id: str
    text: str
    check: Check
    feature: str | None = None  # An extended clause binds only an adapter that declares this.
    creates: int = 0  # At most, in all.
    at_once: int | None = None  # At most, alive together. None means all of them.
    kind: Literal["contract", "scenario"] = "contract"
    simulation_only: str = ""  # Why it cannot run live.
    fills_a_page: bool = False  # It makes resource.page_size more than `creates`.
    staged: bool = False  # It sets the service's state, or sees what arrived there.
    fields: tuple[str, ...] = ()  # Those that it has checked if it passes.

    @property
    def most_alive(self) -> int:
        return self.creates if self.at_once is None else self.at_once


@dataclass
class Contract:
    """`read` and `create` each make one ordinary call, for the clauses that all ports share."""

    protocol: Any
    version: int
    tracker: ResourceTracker
    read: Sample
    create: Sample
    # Further calls for those clauses, with made-up ids. None of them reaches the service either.
    other_calls: tuple[Sample, ...] = ()
    parses_replies: bool = True  # False if any bytes at all can be a good reply.
    needs: tuple[str, ...] = ()  # Keys of [resource] that a config must give.
    # The features that follow from a port's capabilities.
    implied: Callable[[Any], set[str]] = lambda capabilities: set()
    # What there is to meet, for the certificate. The errors are beside those of every port.
    states: tuple[str, ...] = ()
    errors: tuple[type[PortError], ...] = ()
    fields: tuple[str, ...] = ()
    has_pages: bool = True
    ignorable: tuple[str, ...] = ()  # The fields that an adapter may declare that it ignores.
    clauses: list[Clause] = field(default_factory=list)

    @property
    def name(self) -> str:
        return PORT_NAMES[self.protocol]

    def clause(
        self,
        name: str,
        *,
        feature: str | None = None,
        creates: int = 0,
        at_once: int | None = None,
        fills_a_page: bool = False,
        staged: bool = False,
        fields: tuple[str, ...] = (),
    ) -> Callable[[Check], Check]:
        """Marks a check. Its docstring is the clause's text."""

        def add(check: Check) -> Check:
            clause = Clause(f"{self.name}.{name}", text_of(check), check, feature, creates, at_once)
            self.clauses.append(
                replace(clause, fills_a_page=fills_a_page, staged=staged, fields=fields)
            )
            return check

        return add


def text_of(check: Check) -> str:
    return " ".join((inspect.getdoc(check) or "").split())
