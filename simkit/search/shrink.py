"""Makes a failing run small: fewer faults, fewer and plainer steps, asyncio's own order."""

import dataclasses
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as edit

from simkit.faults.kinds import SIMPLER, Fault, Injection
from simkit.kernel.choices import Recording, UniformChoices, trimmed
from simkit.search import plain
from simkit.search.inputs import Example, Inputs
from simkit.search.runner import Case, Runner, Trial

# Budgets are in runs, not seconds, so that a seed always gives the same finding.
_MAX_RUNS = 400
_MAX_INPUT_RUNS = 200
_MAX_CHOICE_RUNS = 40
_OTHER_SCHEDULES = 3
# These do the same harm at any of several neighbouring points. The earliest names the finding.
_SLIDING = (Fault.KILL, Fault.POWER_FAILURE, Fault.PAUSE, Fault.DISK_ERROR, Fault.DISK_FULL)


class Shrinker:
    def __init__(self, runner: Runner, failing: Trial) -> None:
        self.best = failing
        self._runner = runner
        self._runs = 0

    def drop_faults(self) -> None:
        """Any failure with fewer faults will do: it is a plainer bug, and it hides this one."""
        index = len(self.best.case.faults)
        while (index := min(index, len(self.best.case.faults)) - 1) >= 0:
            faults = self.best.case.faults
            case = replace(self.best.case, faults=faults[:index] + faults[index + 1 :])
            trial = self._runner.run(case)
            if trial.violation is not None:
                self.best = trial

    def shrink(self, example: Example) -> None:
        self._accept(replace(self.best.case, choices=(), entropy=0))
        self._runner.job.space.shrink(example, self._fails_with)
        before = None
        while before != self.best.case and self._runs < _MAX_RUNS:
            before = self.best.case
            if self._runner.job.space.steps is not None:
                self._drop_steps()
                self._simplify_steps()
            if self.best.case.choices:
                self._accept(replace(self.best.case, choices=()))
            self.drop_faults()
            for index in range(len(self.best.case.faults)):
                self._simplify_fault(index)
        self._zero_choices()

    def _accept(self, case: Case, *, other_schedules: bool = False) -> bool:
        assert self.best.violation is not None
        tries = _OTHER_SCHEDULES if other_schedules and self.best.case.choices else 0
        for seed in (None, *range(tries)):
            self._runs += 1
            choices = None if seed is None else UniformChoices(self._runs)
            trial = self._runner.run(case, choices)
            if trial.violation and trial.violation.invariant == self.best.violation.invariant:
                self.best = trial
                return True
        return False

    def _fails_with(self, inputs: Inputs) -> bool:
        case = replace(self.best.case, inputs=self.best.case.inputs | inputs)
        return self._runs < _MAX_INPUT_RUNS and self._accept(case, other_schedules=True)

    def _drop_steps(self) -> None:
        index = len(self.best.case.inputs["steps"])
        while (index := index - 1) >= 0 and self._runs < _MAX_RUNS:
            case, step = self.best.case, index + 1
            steps = case.inputs["steps"]
            if any(fault.step == step for fault in case.faults):
                continue
            faults = [edit(f, step=f.step - (f.step > step)) for f in case.faults]
            smaller = Case(
                case.inputs | {"steps": steps[:index] + steps[step:]},
                tuple(faults),
                case.choices[:step] + case.choices[step + 1 :],
                case.entropy,
            )
            self._accept(smaller, other_schedules=True)

    def _simplify_steps(self) -> None:
        for index in range(len(self.best.case.inputs["steps"])):
            while self._runs < _MAX_RUNS and self._simplify_step(index):
                pass

    def _simplify_step(self, index: int) -> bool:
        case = self.best.case
        steps = case.inputs["steps"]
        for simpler in _simpler(plain.decode(steps[index])):
            inputs = case.inputs | {"steps": [*steps[:index], plain.encode(simpler), *steps[index + 1 :]]}
            if self._accept(replace(case, inputs=inputs), other_schedules=True):
                return True
            # The call that a fault was aimed at may come sooner in the plainer step.
            if any(fault.step == index + 1 and fault.nth for fault in case.faults):
                faults = [edit(f, nth=0) if f.step == index + 1 else f for f in case.faults]
                if self._accept(replace(case, inputs=inputs, faults=tuple(faults))):
                    return True
        return False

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
        kind = injection.fault
        while kind in SIMPLER:
            kind = SIMPLER[kind]
            yield edit(injection, fault=kind)
        if injection.fault not in _SLIDING:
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


def _simpler(step: Any) -> Iterator[Any]:
    """A dataclass with one field back at its default, or with less of the steps it groups."""
    if not dataclasses.is_dataclass(step) or isinstance(step, type):
        return
    for field in dataclasses.fields(step):
        value = getattr(step, field.name)
        if isinstance(value, tuple) and value and all(map(dataclasses.is_dataclass, value)):
            yield from value
            for index, inner in enumerate(value):
                fewer = [()] if len(value) > 2 else []
                for stand_in in fewer + [(plainer,) for plainer in _simpler(inner)]:
                    yield replace(step, **{field.name: value[:index] + stand_in + value[index + 1 :]})
        elif field.init and field.default is not dataclasses.MISSING and value != field.default:
            yield replace(step, **{field.name: field.default})
