"""Makes a failing run small: fewer faults, fewer and plainer steps, asyncio's own order."""

import contextlib
import dataclasses
import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as edit

from simkit.engine import plain
from simkit.engine.executor import Case, RunResult
from simkit.engine.inputs import Example, Inputs
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.faults.kinds import Fault, Injection
from simkit.kernel.choices import Recording, UniformChoices, trimmed
from simkit.kernel.history import short_hash
from simkit.kernel.wallclock import Real

# Budgets are in runs, not seconds, so that a seed always gives the same finding.
_MAX_RUNS = 400
_MAX_INPUT_RUNS = 200
_MAX_CHOICE_RUNS = 40
_OTHER_SCHEDULES = 3
_FAILURES_KEPT = 32
_MAX_BORROWED = 2


def is_same_bug(one: RunResult, other: RunResult) -> bool:
    if one.violation is None or other.violation is None:
        return False
    is_same_rule = one.violation.invariant == other.violation.invariant
    return is_same_rule and one.site.breach == other.site.breach


class Trials:
    """Runs a shard's candidates. Its failures shrink towards the same few, which are made once."""

    def __init__(self, executor: SimulatedExecutor) -> None:
        self.executor = executor
        self._passed: set[str] = set()
        self._failed: dict[str, RunResult] = {}
        self.shrunk: list[RunResult] = []

    def failure_of(self, case: Case) -> RunResult | None:
        key = short_hash(repr(case))
        if key not in self._passed and key not in self._failed:
            if (run := self.executor.run(case)).violation is None:
                self._passed.add(key)
            else:
                self._failed[key] = run
                if len(self._failed) > _FAILURES_KEPT:
                    del self._failed[next(iter(self._failed))]
        return self._failed.get(key)


class AlreadyKnown(Exception):
    """The failure has shrunk into one that has been looked into."""


class Shrinker:
    def __init__(
        self, trials: Trials, failing: RunResult, deadline_s: float, known: Container[str]
    ) -> None:
        self.best = failing
        self._trials = trials
        self._known = known
        self._deadline_s = deadline_s
        self._executor = trials.executor
        self._runs = 0
        self._reshuffled: set[str] = set()

    @property
    def is_late(self) -> bool:
        return Real.monotonic() >= self._deadline_s

    def find_plainer_bug(self) -> None:
        """Any failure with fewer faults will do: it is a plainer bug, and it hides this one."""
        # First, so that the failures of one input share their candidates.
        self._accept(replace(self.best.case, choices=(), entropy=0, switches=()))
        index = len(self.best.case.faults)
        while (index := min(index, len(self.best.case.faults)) - 1) >= 0 and not self.is_late:
            faults = self.best.case.faults
            case = replace(self.best.case, faults=faults[:index] + faults[index + 1 :])
            self.best = self._trials.failure_of(case) or self.best

    def shrink(self, example: Example) -> None:
        self._drop_switches()
        self._accept(replace(self.best.case, choices=(), entropy=0))
        self._borrow_inputs()
        self._executor.job.space.shrink(example, self._fails_with)
        before = None
        while before != self.best.case and self._runs < _MAX_RUNS:
            before = self.best.case
            if self._executor.job.space.steps is not None:
                self._drop_steps()
                self._simplify_steps()
                self._ungroup_steps()
            if self.best.case.choices:
                self._accept(replace(self.best.case, choices=()))
            self._drop_faults()
            self._drop_faults_that_only_delay()
            for index in range(len(self.best.case.faults)):
                self._simplify_fault(index)
        self._zero_choices()
        self._trials.shrunk.append(self.best)

    def _borrow_inputs(self) -> None:
        """One bug fails under many faults, so the inputs of its shrunk failures may serve again."""
        best, faults = self.best, self.best.case.faults
        alike = [it.case for it in self._trials.shrunk if it.case.faults and is_same_bug(it, best)]
        for case in alike[::-1][:_MAX_BORROWED] if faults and not best.case.choices else ():
            shift = case.faults[0].step - faults[0].step
            moved = tuple(edit(it, step=it.step + shift) for it in faults)
            run = self._trials.failure_of(replace(best.case, inputs=case.inputs, faults=moved))
            if run and (run.trigger, run.site.fingerprint) == (best.trigger, best.site.fingerprint):
                self._accept(run.case)
                return

    def _drop_faults(self) -> None:
        for fault in self.best.case.faults[::-1]:
            others = tuple(it for it in self.best.case.faults if it != fault)
            self._accept(replace(self.best.case, faults=others))

    @property
    def _schedules(self) -> int:
        """How many more to try on a changed input. None, if the schedule plays no part."""
        return _OTHER_SCHEDULES if self.best.case.choices else 0

    def _accept(self, case: Case, *, schedules: int = 0) -> bool:
        if schedules:
            # A later pass offers the same candidate again.
            name = repr((case.inputs, case.faults))
            schedules = 0 if name in self._reshuffled else schedules
            self._reshuffled.add(name)
        for seed in (None, *range(schedules)):
            self._runs += 1
            if self.is_late:
                break
            if seed is None:
                run = self._trials.failure_of(case)
            else:
                run = self._executor.run(case, UniformChoices(self._runs))
            if run is not None and is_same_bug(run, self.best):
                self.best = run
                if run.key in self._known:
                    raise AlreadyKnown
                return True
        return False

    def _drop_switches(self) -> None:
        for switch in self.best.case.switches:
            others = tuple(it for it in self.best.case.switches if it != switch)
            self._accept(replace(self.best.case, switches=others))

    def _drop_faults_that_only_delay(self) -> None:
        """Between processes, a fault may do no more than an unlucky schedule could."""
        faults = self.best.case.faults
        for index in range(len(faults) if self.best.processes > 1 else 0):
            case = replace(self.best.case, faults=faults[:index] + faults[index + 1 :])
            if self._accept(case, schedules=4 * _OTHER_SCHEDULES):
                return

    def _fails_with(self, inputs: Inputs) -> bool:
        case = replace(self.best.case, inputs=self.best.case.inputs | inputs)
        # Hypothesis would take the exception for a failure. The next candidate raises it again.
        with contextlib.suppress(AlreadyKnown):
            return self._runs < _MAX_INPUT_RUNS and self._accept(case, schedules=self._schedules)
        return True

    def _drop_steps(self) -> None:
        case, reached = self.best.case, max((it.step for it in self.best.points), default=0)
        if reached < len(steps := case.inputs["steps"]):
            self._accept(replace(case, inputs=case.inputs | {"steps": steps[:reached]}))
        index = len(self.best.case.inputs["steps"])
        while (index := index - 1) >= 0 and self._runs < _MAX_RUNS:
            case, step = self.best.case, index + 1
            steps = case.inputs["steps"]
            faults = [edit(f, step=f.step - (f.step > step)) for f in case.faults if f.step != step]
            smaller = replace(
                case,
                inputs=case.inputs | {"steps": steps[:index] + steps[step:]},
                faults=tuple(faults),
                choices=case.choices[:step] + case.choices[step + 1 :],
            )
            self._accept(smaller, schedules=self._schedules)

    def _simplify_steps(self) -> None:
        for index in range(len(self.best.case.inputs["steps"])):
            while self._runs < _MAX_RUNS and self._simplify_step(index):
                pass

    def _simplify_step(self, index: int) -> bool:
        case = self.best.case
        steps = case.inputs["steps"]
        for simpler in _simpler(plain.decode(steps[index])):
            inputs = case.inputs | {
                "steps": [*steps[:index], plain.encode(simpler), *steps[index + 1 :]]
            }
            is_accepted = self._accept(replace(case, inputs=inputs), schedules=self._schedules)
            # A state machine mends arguments that are not valid, and may come back to the same.
            if is_accepted and self.best.case.inputs != case.inputs:
                return True
            # The call that a fault was aimed at may come sooner in the plainer step.
            if any(fault.step == index + 1 and fault.nth for fault in case.faults):
                faults = [edit(f, nth=0) if f.step == index + 1 else f for f in case.faults]
                if self._accept(replace(case, inputs=inputs, faults=tuple(faults))):
                    return True
            if self._runs >= _MAX_RUNS:
                break
        return False

    def _ungroup_steps(self) -> None:
        """Take steps that ran side by side one after the other, if the overlap plays no part."""
        for index in reversed(range(len(self.best.case.inputs["steps"]))):
            case, step = self.best.case, index + 1
            steps = case.inputs["steps"]
            for _, group in _groups(plain.decode(steps[index])):
                inner = [plain.encode(member) for member in group]
                for order, plan in itertools.product(
                    (inner, inner[::-1]), _spread(case, step, inner)
                ):
                    inputs = case.inputs | {"steps": steps[:index] + order + steps[step:]}
                    if self._runs < _MAX_RUNS and self._accept(
                        replace(case, inputs=inputs, faults=plan, choices=())
                    ):
                        return

    def _simplify_fault(self, index: int) -> None:
        while index < len(self.best.case.faults) and self._runs < _MAX_RUNS:
            faults = self.best.case.faults
            for other in self._plainer_faults(faults[index]):
                plan = (*faults[:index], other, *faults[index + 1 :])
                if self._accept(replace(self.best.case, faults=plan)):
                    break
            else:
                return

    def _plainer_faults(self, injection: Injection) -> Iterator[Injection]:
        if injection.variant:
            yield edit(injection, variant=0)
        if injection.recurrences:
            yield edit(injection, recurrences=0)
            yield edit(injection, recurrences=injection.recurrences // 2)
        kind = injection.fault
        while kind.simpler is not None:
            kind = kind.simpler
            yield edit(injection, fault=kind)
        if injection.fault.moves == "first":
            first = next(point for point in self.best.points if injection.fault in point.possible)
            moved = edit(injection, step=first.step, operation=first.operation, nth=first.nth)
            if moved != injection:
                yield moved
        # It does the same harm at several neighbouring points. The earliest names the finding.
        if injection.fault.moves != "earlier":
            return
        points = [point for point in self.best.points if point.step == injection.step]
        places = [(point.operation, point.nth) for point in points]
        for point in reversed(points[: places.index((injection.operation, injection.nth))]):
            after = injection.fault is Fault.KILL and Fault.KILL_AFTER in point.possible
            if injection.fault in point.possible:
                kind = Fault.KILL_AFTER if after else injection.fault
                yield edit(injection, fault=kind, operation=point.operation, nth=point.nth)
                return

    def _zero_choices(self) -> None:
        budget = self._runs + _MAX_CHOICE_RUNS
        size = max(map(len, self.best.case.choices), default=0)
        while size:
            for step in reversed(range(len(self.best.case.choices))):
                start = 0
                while self._runs < budget and start < _length(self.best.case.choices, step):
                    choices = self.best.case.choices
                    if any(choices[step][start : start + size]):
                        zeroed = _zeroed(choices, step, start, size)
                        self._accept(replace(self.best.case, choices=zeroed))
                    start += size
            size //= 2


def _length(choices: Recording, step: int) -> int:
    return len(choices[step]) if step < len(choices) else 0


def _zeroed(choices: Recording, step: int, start: int, size: int) -> Recording:
    made = [0 if start <= at < start + size else choice for at, choice in enumerate(choices[step])]
    return trimmed([*choices[:step], made, *choices[step + 1 :]])


def _spread(case: Case, step: int, inner: Sequence[Any]) -> list[tuple[Injection, ...]]:
    """The plans to try once `step` has become the steps `inner`."""
    plans = []
    for offset, keep_nth in itertools.product(range(len(inner)), (False, True)):
        plan = [
            edit(fault, step=step + offset, nth=fault.nth * keep_nth)
            if fault.step == step
            else edit(fault, step=fault.step + (len(inner) - 1) * (fault.step > step))
            for fault in case.faults
        ]
        plans.append(tuple(plan))
    return list(dict.fromkeys(plans))


def _fields(step: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(step) if dataclasses.is_dataclass(step) else ()


def _groups(step: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The fields of a step that hold other steps: tuples of values of its own family."""
    family = type(step).__mro__[-2]
    for field in _fields(step):
        value = getattr(step, field.name)
        if type(value) is tuple and value and all(isinstance(item, family) for item in value):
            yield field.name, value


def _simpler(step: Any) -> Iterator[Any]:
    """What the step offers itself, less of a group, or one field back at its default."""
    yield from getattr(step, "simpler", tuple)()
    for name, group in _groups(step):
        yield from group
        for index, inner in enumerate(group):
            without: list[tuple[Any, ...]] = [()] if len(group) > 2 else []
            for stand_in in without + [(plainer,) for plainer in _simpler(inner)]:
                yield replace(step, **{name: group[:index] + stand_in + group[index + 1 :]})
    for field in _fields(step):
        if field.init and field.default not in (dataclasses.MISSING, getattr(step, field.name)):
            yield replace(step, **{field.name: field.default})
