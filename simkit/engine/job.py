"""A scenario that is ready to run."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from simkit.engine.inputs import InputSpace
from simkit.fakes.model import LoadedModel
from simkit.faults.kinds import Selection

Scenario = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Job:
    """A scenario, and everything that stays the same from one of its runs to the next."""

    function: Scenario
    name: str
    model: LoadedModel
    faults: Selection = field(default_factory=lambda: Selection(()))
    space: InputSpace = field(default_factory=InputSpace)
    sometimes: tuple[str, ...] = ()
    subject: type | None = None
    subject_name: str | None = None
    fixtures: Mapping[str, Any] = field(default_factory=dict)
    default_runs: int = 0  # What the scenario asks for.
    tries_every_pair: bool = False
