"""Makes a failing run again with one thing changed, to see what the failure rests on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from simkit.engine.causes.evidence import Evidence
from simkit.engine.causes.handling import is_window
from simkit.engine.causes.repairs import Repair, RepairWatch
from simkit.engine.executor import Case, RunResult
from simkit.engine.shrink import is_same_bug
from simkit.engine.sim import Sim
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.errors import InputError, KitError
from simkit.fakes.model import Model
from simkit.faults.kinds import Fault, Injection
from simkit.faults.link import Link
from simkit.kernel.history import KERNEL_RULES

_Change = Callable[[Sim], None]
_MAX_SINGLE_ERRORS = 6
# Such a rule says where the bug is by itself, and may cost real seconds to break again.
_NOT_STUDIED = KERNEL_RULES.keys() - {"assertion", "eventually"}


@dataclass(frozen=True)
class Study:
    evidence: Evidence
    plainest: Evidence  # Of the same bug, in a run without what played no part in it.
    needs_lag: bool = False  # With listings that do not lag, the plainest run passes.
    repair: Repair | None = None

    @classmethod
    def of(cls, evidence: Evidence) -> "Study":
        """With no experiment."""
        return cls(evidence, evidence, any(it.reason == "lag" for it in evidence.omissions))


def study(executor: SimulatedExecutor, run: RunResult) -> Study:
    """`run` must be traced."""
    evidence = Evidence(run, executor.job)
    if evidence.violation.invariant in _NOT_STUDIED:
        return Study(evidence, evidence)
    whole = _Experiments(executor, evidence)
    plain = whole.without_scripted_faults() or whole
    plainest = plain.with_one_error() or plain.evidence
    needs_lag = plainest is plain.evidence and plain.needs_lag()
    return Study(evidence, plainest, needs_lag, whole.repair())


def _as_it_is(sim: Sim) -> None:
    pass


def _inject_nothing(sim: Sim) -> None:
    sim._services.inject = lambda *arguments, **options: None  # type: ignore[method-assign]


def _inject_no_call_fault(sim: Sim) -> None:
    sim._injector.arm = lambda *arguments, **options: None  # type: ignore[method-assign]


class _Experiments:
    """`setting` is what was changed in the run that `evidence` is of."""

    def __init__(
        self, executor: SimulatedExecutor, evidence: Evidence, setting: _Change = _as_it_is
    ) -> None:
        self.evidence = evidence
        self._executor = executor
        self._run = evidence.run
        self._setting = setting

    def _try(
        self, case: Case, change: _Change = _as_it_is, traced: bool = False
    ) -> RunResult | None:
        """None if it led the program where the fakes cannot follow."""

        def adjust(sim: Sim) -> None:
            self._setting(sim)
            change(sim)

        try:
            return self._executor.run(case, traced=traced, adjust=adjust)
        except (InputError, KitError):
            return None

    def without_scripted_faults(self) -> "_Experiments | None":
        """The shrinker cannot take away those that the scenario injects itself."""
        run, scripted = self._run, self.evidence.scripted_faults
        at_a_call = {bool(it.data.operation) for it in scripted}
        for change in (_inject_nothing, _inject_no_call_fault)[: len(at_a_call)]:
            plain = self._try(run.case, change, traced=True)
            if plain is not None and is_same_bug(plain, run) and plain.processes == run.processes:
                return _Experiments(self._executor, Evidence(plain, self._executor.job), change)
        return None

    def with_one_error(self) -> Evidence | None:
        """An outage fails many calls. If one of them is enough, that is the one to blame."""
        run, faults = self._run, self.evidence.faults
        failed = _failed_calls(self.evidence)
        if len(faults) != 1 or not (run.case.faults and is_window(faults[0])) or len(failed) < 2:
            return None
        service = faults[0].data.operation.partition(".")[0]
        later = run.points[run.place_of(run.case.faults[0]) :]
        points = [it for it in later if Fault.ERROR in it.possible and service in it.operation]
        found: dict[tuple[str, ...], Evidence] = {}
        for point in points[:_MAX_SINGLE_ERRORS]:
            error = Injection(Fault.ERROR, point.step, point.operation, point.nth)
            single = self._try(replace(run.case, faults=(error,)), traced=True)
            if single is not None and single.violation is not None:
                evidence = Evidence(single, self._executor.job)
                for call in _failed_calls(evidence) & failed:
                    found.setdefault(call, evidence)
        return found.popitem()[1] if len(found) == 1 else None

    def needs_lag(self) -> bool:
        if not any(it.reason == "lag" for it in self.evidence.omissions):
            return False

        def end_lag(sim: Sim) -> None:
            services, new_link = sim._services, sim._services._new_link

            # A vendor may bring its own model, so this waits until each fake is made.
            def prompt_link(protocol: Any) -> Link:
                services.model = _without_lag(services.model)
                return new_link(protocol)

            services._new_link = prompt_link  # type: ignore[method-assign]

        prompt = self._try(self._run.case, end_lag)
        return prompt is not None and prompt.violation is None

    def repair(self) -> Repair | None:
        if not (self.evidence.violation.usd_per_hour and self.evidence.broke_at_a_call):
            return None
        watch = RepairWatch()
        return watch.repair if self._try(self._run.case, watch.attach) else None


def _failed_calls(evidence: Evidence) -> set[tuple[str, ...]]:
    return {
        (trouble.operation, *(frame.name for frame in evidence.stacks.of(trouble.event)))
        for trouble in evidence.handling.troubles
    }


def _without_lag(model: Model) -> Model:
    sections = {
        name: msgspec.structs.replace(section, visibility_delay_s=0)
        for name, section in msgspec.structs.asdict(model).items()
        if hasattr(section, "visibility_delay_s")
    }
    return msgspec.structs.replace(model, **sections)
