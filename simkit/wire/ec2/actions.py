"""The table of actions, and what each is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from simkit.wire.ec2.account import Region
from simkit.wire.ec2.protocol import Record, Reply
from simkit.wire.messages import Unsupported


def refuse_unmodelled(given: Record, what: str, *names: str) -> None:
    """These would change what is made or billed, so they cannot merely be echoed."""
    for name in names:
        if given.get(name):
            raise Unsupported(f"{name} in {what}")


@dataclass
class Call:
    region: Region
    action: str
    given: Record
    has_capacity: bool = True  # False during a `no-capacity` fault.
    # The instances that it made or found, for the history.
    instances: list[Any] = field(default_factory=list)


H = TypeVar("H", bound=Callable[[Call], Reply])
# By service and action: its handler, and the call of the machines port that it counts as.
ACTIONS: dict[tuple[str, str], tuple[Callable[[Call], Reply], str | None]] = {}


def action(*names: str, service: str = "ec2", as_call: str | None = None) -> Callable[[H], H]:
    def register(handler: H) -> H:
        ACTIONS.update({(service, name): (handler, as_call) for name in names})
        return handler

    return register
