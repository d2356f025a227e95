"""Everything that simkit asks of Hypothesis: inputs, lists of steps, and smaller inputs."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import hypothesis
from hypothesis import strategies
from hypothesis.errors import HypothesisException, NoSuchExample
from hypothesis.stateful import run_state_machine_as_test

from simkit.engine import plain
from simkit.engine.constants import without_local_constants
from simkit.engine.stateful import StateMachine, open_steps
from simkit.errors import InputError

Inputs = dict[str, Any]  # Each value as `plain.encode` gives it.
_BATCH = 40
_MACHINE_STEPS, _LIVE_MACHINE_STEPS = 8, 24
_MAX_DOUBLINGS = 4
MAX_STEPS = 10_000


@contextlib.contextmanager
def _unaffected_by_surroundings() -> Iterator[None]:
    try:
        with without_local_constants():
            yield
    except HypothesisException as error:
        raise InputError(f"Hypothesis could not generate the inputs: {error}") from error


def _settings(examples: int, *phases: hypothesis.Phase) -> hypothesis.settings:
    """Every setting that shapes the examples is given, so that no profile of the user's does."""
    return hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        phases=(hypothesis.Phase.generate, *phases),
        stateful_step_count=_MACHINE_STEPS,
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )


@dataclass(frozen=True)
class Example:
    inputs: Inputs
    batch_seed: int | None = None  # Generates these inputs again, so that they can be shrunk.


@dataclass(frozen=True)
class InputSpace:
    given: Mapping[str, strategies.SearchStrategy[Any]] = field(default_factory=dict)
    explicit: Sequence[Mapping[str, Any]] = ()
    # A strategy for lists, a StateMachine, or a RuleBasedStateMachine that fills `self.steps`.
    steps: Any = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if self.max_steps is None:
            return
        if type(self.max_steps) is not int or not 1 <= self.max_steps <= MAX_STEPS:
            raise InputError(f"max_steps must be from 1 to {MAX_STEPS:,}, not {self.max_steps!r}")
        if not isinstance(self.steps, type):
            raise InputError("max_steps needs steps= to be a state machine. A list has max_size")

    @functools.cached_property
    def is_live(self) -> bool:
        """Whether the run itself settles what each step is."""
        return isinstance(self.steps, type) and issubclass(self.steps, StateMachine)

    def step_limit(self, shard: int) -> int:
        """Unless it is set, it doubles each time that the search has gone on four times as long."""
        doublings = min(((shard + 1).bit_length() - 1) // 2, _MAX_DOUBLINGS)
        first = _LIVE_MACHINE_STEPS if self.is_live else _MACHINE_STEPS
        return self.max_steps or first << doublings

    @functools.cached_property
    def names(self) -> list[str]:
        return [*self.given] if self.steps is None else [*self.given, "steps"]

    def examples(self, seed: int, shard: int = 0) -> Iterator[Example]:
        """Without end. The nth example depends on the seed alone, not on how many are taken."""
        if not self.names:
            yield from itertools.repeat(Example({}))
        random = Random(seed)
        explicit = [Example(_encoded(example)) for example in self.explicit]
        while True:
            batch_seed = random.getrandbits(32)
            batch = [Example({})]
            if self.given:
                drawn = _draw(self._strategy(), batch_seed)
                batch, explicit = explicit + [Example(_encoded(i), batch_seed) for i in drawn], []
            if self.steps is None:
                yield from batch
                continue
            lists = self._step_lists(batch_seed, self.step_limit(shard))
            for index in range(max(len(batch), len(lists))):
                example, steps = batch[index % len(batch)], lists[index % len(lists)]
                yield Example(example.inputs | {"steps": plain.encode(steps)}, example.batch_seed)

    def shrink(self, example: Example, still_fails: Callable[[Inputs], bool]) -> None:
        """Offer `still_fails` ever simpler values of the `@given` arguments."""
        if example.batch_seed is None:
            return
        start = {name: example.inputs[name] for name in self.given}
        reached = False

        def condition(drawn: Mapping[str, Any]) -> bool:
            nonlocal reached
            inputs = _encoded(drawn)
            if inputs == start:
                reached = True
                return True
            return reached and still_fails(inputs)

        with _unaffected_by_surroundings(), contextlib.suppress(NoSuchExample):
            _find(self._strategy(), example.batch_seed, condition, hypothesis.Phase.shrink)

    def _strategy(self) -> strategies.SearchStrategy[dict[str, Any]]:
        return strategies.fixed_dictionaries(dict(self.given))

    def _step_lists(self, seed: int, limit: int) -> list[list[Any]]:
        if isinstance(self.steps, strategies.SearchStrategy):
            return [list(steps) for steps in _draw(self.steps, seed)]
        random = Random(seed)
        if self.is_live:
            return [open_steps(random, limit) for _ in range(_BATCH)]
        # A machine nearly always runs to its limit, and short lists reach other states.
        lists = machine_steps(self.steps, seed, _BATCH // 2, limit)
        return [steps[: random.randint(min(2, limit), limit)] for steps in lists]


def machine_steps(machine: Any, seed: int, examples: int, length: int) -> list[list[Any]]:
    """The lists that a RuleBasedStateMachine's rules leave in `self.steps`."""
    machines = []

    def build() -> Any:
        machines.append(machine())
        return machines[-1]

    with _unaffected_by_surroundings():
        settings = hypothesis.settings(_settings(examples), stateful_step_count=length)
        run_state_machine_as_test(hypothesis.seed(seed)(build), settings=settings)  # type: ignore[arg-type]
    lists = [getattr(made, "steps", None) for made in machines]
    if not all(isinstance(steps, list) for steps in lists) or not any(lists):
        raise InputError(f"the rules of {machine.__name__} must add to a list, self.steps")
    return [made.steps for made in machines]


def _encoded(inputs: Mapping[str, Any]) -> Inputs:
    return {name: plain.encode(value) for name, value in inputs.items()}


def _find(
    strategy: Any, seed: int, condition: Callable[[Any], bool], *phases: hypothesis.Phase
) -> None:
    settings = _settings(_BATCH, *phases)
    hypothesis.find(strategy, condition, settings=settings, random=Random(seed))


def _draw(strategy: Any, seed: int) -> list[Any]:
    drawn: list[Any] = []

    def keep(value: Any) -> bool:
        drawn.append(value)
        return False

    with _unaffected_by_surroundings(), contextlib.suppress(NoSuchExample):
        _find(strategy, seed, keep)
    return drawn
