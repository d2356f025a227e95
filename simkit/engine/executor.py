"""What the engine asks of an executor, and what it gets back.

`SimulatedExecutor` runs a scenario on the fakes, `LiveExecutor` runs one on an adapter, and
`CommandExecutor` runs a real command against a loopback server.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from simkit.engine.expectations import Unmet
from simkit.engine.inputs import Inputs
from simkit.engine.outcome import key_of
from simkit.engine.sites import BugSite
from simkit.fakes.inventory import Resource
from simkit.fakes.model import Model
from simkit.faults.kinds import FiredFault, Injection, Point
from simkit.kernel import history
from simkit.kernel.branches import Branch
from simkit.kernel.choices import Recording
from simkit.kernel.history import Event, Violation
from simkit.kernel.switches import Switch
from simkit.kernel.tracer import Tracer


@dataclass(frozen=True)
class Case:
    """All that varies from run to run: the inputs, the fault plan and the schedule."""

    inputs: Inputs = field(default_factory=dict)
    faults: tuple[Injection, ...] = ()
    choices: Recording = ()
    entropy: int = 0
    switches: tuple[Switch, ...] = ()  # Where threads are interrupted between statements.


@dataclass
class RunResult:
    """A finished run. In the kernel, `case` gets the choices made and the faults that fired."""

    case: Case
    history: Sequence[Event]
    points: list[Point]  # Where a fault could have been injected.
    violation: Violation | None = None
    inconclusive: str | None = None  # Why it proves nothing.
    # As they were at the end, for a run that is to be told.
    model: Model | None = None
    resources: Sequence[Resource] = ()
    # Only a run in the kernel has the rest.
    discarded: bool = False
    marks: dict[str, bool] = field(default_factory=dict)
    touches: int = 0
    picks: int = 0  # How often more than one task or thread could run.
    has_threads: bool = False  # Several, in one process.
    # If it was covered: the user's branches, each with the number of `points` before it.
    branches: Mapping[Branch, int] = field(default_factory=dict)
    is_large: bool = False  # Its program. To trace such a run takes seconds, so few are.
    tracer: Tracer | None = None
    unmet: Unmet = field(default_factory=dict)
    locate: Callable[[], BugSite] = BugSite

    @property
    def digest(self) -> str:
        return history.digest(self.history, self.case.choices)

    @property
    def fired_faults(self) -> list[FiredFault]:
        return [event.data for event in self.history if event.kind == "fault"]

    def place_of(self, fault: Injection) -> int:
        """Which of `points` it fired at."""
        places = [point.place for point in self.points]
        return places.index(fault.place)

    @property
    def processes(self) -> int:
        """A restart is the same process, and an observer is none."""
        return len({e.actor for e in self.history if e.kind == "start" and e.data}) or 1

    @property
    def trigger(self) -> str:
        """The middle of a finding's id."""
        return "+".join(sorted(set(map(str, self.fired_faults)))) or "no-faults"

    @property
    def id(self) -> str:
        assert self.violation is not None
        return f"{self.violation.invariant}:{self.trigger}:{self.processes}p"

    @functools.cached_property
    def site(self) -> BugSite:
        return self.locate()

    @property
    def key(self) -> str:
        return key_of(self.id, self.site.fingerprint)


CaseT = TypeVar("CaseT", bound=Case, contravariant=True)


class Executor(Protocol[CaseT]):
    def run(self, case: CaseT, /) -> RunResult:
        """Run the case from a fresh world. A broken rule is a result, and is not raised."""
