"""Hypothesis state machines whose rules, preconditions and invariants run in the simulation.

A step begins as a seed. The run turns it into a rule that is enabled at that moment, and into the
choices from which Hypothesis made its arguments. That is what a token holds and the shrinker cuts.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from hypothesis import strategies
from hypothesis.control import BuildContext
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData
from hypothesis.stateful import MultipleResults, RuleBasedStateMachine

from simkit.engine import misuse
from simkit.engine.constants import without_local_constants
from simkit.kernel.context import real_world

if TYPE_CHECKING:
    from simkit.engine.sim import Sim

# A list that leaves some rules out gets further with the rest.
_SHARE_OF_RULES = (1.0, 0.75, 0.5)
_MAX_TEXT = 200


class RuleCall(NamedTuple):
    rule: str = ""  # Empty until a run has chosen one.
    choices: tuple[Any, ...] = ()
    text: str = ""
    seed: int = 0
    swarm: int = 0  # The same for a whole list. It decides which rules are left out.

    def __repr__(self) -> str:
        return self.text or "(any rule)"

    def simpler(self) -> Iterator[RuleCall]:
        for at, choice in enumerate(self.choices):
            for plainer in dict.fromkeys(_plainer(choice)):
                if plainer != choice:
                    choices = (*self.choices[:at], plainer, *self.choices[at + 1 :])
                    yield self._replace(choices=choices)


def _plainer(choice: Any) -> list[Any]:
    if type(choice) is int:
        size, sign = abs(choice), 1 if choice > 0 else -1
        return [sign * (size - (size >> shift)) for shift in range(min(size.bit_length(), 16))]
    if isinstance(choice, str | bytes):
        return [choice[:0], choice[:1], choice[1:], choice[:-1]]
    return [type(choice)()]


def open_steps(random: Random, limit: int) -> list[RuleCall]:
    swarm, length = random.getrandbits(32), random.randint((limit + 1) // 2, limit)
    return [RuleCall(seed=random.getrandbits(32), swarm=swarm) for _ in range(length)]


class StateMachine(RuleBasedStateMachine):
    """Its rules, invariants and `teardown` may be async, and they reach the run as `self.sim`."""

    def __init__(self, sim: Sim) -> None:
        super().__init__()
        self.sim = sim

    async def run(self, steps: list[RuleCall]) -> None:
        """Take the steps, and check the invariants after each."""
        if not hasattr(self, "sim"):
            misuse.refuse(f"{type(self).__name__}.__init__ must call super().__init__(sim)")
        if not all(type(step) is RuleCall for step in list.copy(steps)):
            misuse.refuse(f"run() takes the steps of a scenario with steps={type(self).__name__}")
        await _check(self)
        for index, step in enumerate(steps):
            if (chosen := _choose(self, step)) is None:
                continue
            rule, arguments, steps[index] = chosen
            self.sim.note(steps[index].text)
            result = await _result_of(rule.function(self, **arguments))
            if rule.targets:
                results = result.values if isinstance(result, MultipleResults) else [result]
                self._add_results_to_targets(rule.targets, results)  # type: ignore[no-untyped-call]
            else:
                _refuse_answer(rule.function, result)
            await _check(self)
        await _result_of(self.teardown())  # type: ignore[func-returns-value]


async def _result_of(answer: Any) -> Any:
    return await answer if inspect.iscoroutine(answer) else answer


def _refuse_answer(function: Any, answer: object) -> None:
    if answer is not None:
        misuse.refuse(
            f"{function.__name__}{misuse.defined_at(function)} returned {answer!r}, which nothing "
            "reads. Use `assert`, or give the rule a `target`"
        )


def _is_enabled(machine: StateMachine, part: Any) -> bool:
    """`part` is a rule or an invariant. One that no run enables makes the search inconclusive."""
    name, expectations = part.function.__name__, machine.sim._expectations
    is_enabled = all(machine.bundle(it.name) for it in getattr(part, "bundles", ())) and all(
        misuse.truth_of(holds(machine), f"the precondition of {name}")
        for holds in part.preconditions
    )
    what = f"a moment at which {name}{misuse.defined_at(part.function)} was enabled"
    expectations.expect(what, "Its precondition was always false, or a bundle empty")
    if is_enabled:
        expectations.meet(what)
    return is_enabled


async def _check(machine: StateMachine) -> None:
    for invariant in machine.invariants:
        is_due = invariant.check_during_init or not machine._initialize_rules_to_run
        if is_due and _is_enabled(machine, invariant):
            _refuse_answer(invariant.function, await _result_of(invariant.function(machine)))


def _candidates(machine: StateMachine, step: RuleCall, random: Random) -> Sequence[Any]:
    rules = machine._initialize_rules_to_run or machine.rules
    if step.rule:
        rules = [rule for rule in rules if rule.function.__name__ == step.rule]
    else:
        swarm = Random(step.swarm)
        share = swarm.choice(_SHARE_OF_RULES)
        ranked = [(swarm.random() > share, random.random(), at) for at in range(len(rules))]
        rules = [rules[at] for _, _, at in sorted(ranked)]
    return [rule for rule in rules if _is_enabled(machine, rule)]


def _choose(machine: StateMachine, step: RuleCall) -> tuple[Any, dict[str, Any], RuleCall] | None:
    random = Random(step.seed)
    for rule in _candidates(machine, step, random):
        if (drawn := _draw(machine, rule, step.choices, random)) is None:
            continue
        arguments, choices = drawn
        if any(isinstance(value, strategies.DataObject) for value in arguments.values()):
            misuse.refuse("a rule cannot take data(). To look at the system, use runner().flatmap")
        if rule in machine._initialize_rules_to_run:
            machine._initialize_rules_to_run.remove(rule)
        name = rule.function.__name__
        shown = ", ".join(f"{key}={value!r:.{_MAX_TEXT}}" for key, value in arguments.items())
        text = machine.sim._kernel.portable(f"{name}({shown})")
        return rule, arguments, RuleCall(name, choices, text)
    return None


def _draw(
    machine: StateMachine, rule: Any, choices: tuple[Any, ...], random: Random
) -> tuple[dict[str, Any], tuple[Any, ...]] | None:
    """None if the strategies have nothing to give."""
    if not rule.arguments:
        return {}, ()
    try:
        with machine.sim._kernel.observed(), real_world(), without_local_constants():
            data = ConjectureData(random=random, prefix=choices)
            data.hypothesis_runner = machine
            with BuildContext(data, wrapped_test=rule.function):
                return {key: data.draw(it) for key, it in rule.arguments.items()}, data.choices
    except (StopTest, UnsatisfiedAssumption):
        return None
