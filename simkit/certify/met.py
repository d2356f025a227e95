"""Which of a port's states, errors and fields an adapter has really come across."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Protocol

from simkit.ports import (
    InvalidRequest,
    OutcomeUnknown,
    Page,
    PortError,
    RateLimited,
    Rejected,
    Unauthorized,
    Unavailable,
)

SECOND_PAGE = "second-page"
_ON_EVERY_PORT = (InvalidRequest, Unauthorized, RateLimited, Unavailable, OutcomeUnknown)


class _Defined(Protocol):
    states: tuple[str, ...]
    errors: tuple[type[PortError], ...]
    fields: tuple[str, ...]
    has_pages: bool

    @property
    def name(self) -> str: ...


def names_in(outcome: Any) -> Iterator[str]:
    """The states that a call's result shows, or the port's name for its error."""
    if isinstance(outcome, BaseException):
        for kind in type(outcome).__mro__:
            yield kind.__name__
            if kind is RateLimited:
                break  # It is an Unavailable too, and does not stand in for one.
        return
    for item in outcome.items if isinstance(outcome, Page) else (outcome,):
        states = (getattr(item, name, None) for name in ("status", "phase", "state"))
        yield from (state for state in states if isinstance(state, str))


def tally(
    contract: _Defined, by_clause: Mapping[str, Collection[str]]
) -> dict[str, dict[str, list[str]]]:
    """A suite's scenario checks the controller, so only the contract's own clauses count."""
    own = {name: met for name, met in by_clause.items() if name.startswith(f"{contract.name}.")}
    # Every refusal is a Rejected, so that name would say nothing.
    errors = [it.__name__ for it in (*contract.errors, *_ON_EVERY_PORT) if it is not Rejected]
    defined = {"states": contract.states, "errors": errors, "fields": contract.fields}
    defined |= {"listings": [SECOND_PAGE]} if contract.has_pages else {}
    return {
        kind: {name: [clause for clause, met in own.items() if name in met] for name in names}
        for kind, names in defined.items()
    }
