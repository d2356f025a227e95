"""`simkit.scenario`, `simkit.explore` and `simkit.replay`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from simkit.engine import isolated, loading, named_code
from simkit.engine import token as tokens
from simkit.engine.inputs import InputSpace
from simkit.engine.job import Job, Scenario
from simkit.engine.members import check_members
from simkit.engine.outcome import Outcome
from simkit.engine.shards import Budget
from simkit.errors import InputError, suggestion
from simkit.fakes import model as models
from simkit.faults.kinds import Selection
from simkit.faults.places import checked_selection

DEFAULT_RUNS = 200
# What a scenario can need that a real service cannot give.
NEEDS = {
    "virtual-time": "virtual time",
    "kill": "a simulated kill",
    "fake": "what only a fake can stage",
}
ModelSource = str | os.PathLike[str] | dict[str, Any]


@dataclass(frozen=True)
class Declaration:
    """A scenario as its author declared it, before options from the command line."""

    function: Scenario
    runs: int = DEFAULT_RUNS
    seed: int = 0
    faults: Selection = field(default_factory=lambda: Selection(()))
    space: InputSpace = field(default_factory=InputSpace)
    sometimes: tuple[str, ...] = ()
    model: ModelSource | None = None
    subject: type | None = None
    needs: tuple[str, ...] = ()
    every_pair: bool = False

    def job(
        self,
        name: str | None = None,
        subject: type | str | None = None,
        model: ModelSource | None = None,
        fixtures: Mapping[str, Any] | None = None,
    ) -> Job:
        subject_name = loading.portable_reference(subject) if isinstance(subject, str) else None
        chosen = load_subject(subject) if isinstance(subject, str) else subject
        if chosen is not None and subject_name is None:
            subject_name = loading.reference_to(chosen)
        chosen = chosen or self.subject
        if isinstance(chosen, type):
            check_members(chosen)
        offers = (model, self.model, getattr(chosen, "model", None), "auto")
        source = next(offer for offer in offers if offer is not None)
        return Job(
            self.function,
            name or loading.reference_to(self.function),
            models.load(source),
            self.faults,
            self.space,
            self.sometimes,
            chosen,
            subject_name,
            fixtures or {},
            self.runs,
            tries_every_pair=self.every_pair,
        )


def load_subject(reference: str) -> type:
    subject = loading.load(reference, "subject")
    if not isinstance(subject, type) or not getattr(subject, "suites", None):
        raise InputError(f"{reference} is not a subject: subclass one from simkit.subjects")
    check_members(subject)
    if inspect.isabstract(subject):
        missing = ", ".join(sorted(subject.__abstractmethods__))  # type: ignore[attr-defined]
        raise InputError(f"the subject {reference} must define: {missing}")
    return subject


def declaration_of(test: Any) -> Declaration | None:
    """What `@simkit.scenario` said of a test, with the strategies of a `@given` on either side."""
    declared = getattr(test, "simkit_scenario", None)
    if not isinstance(declared, Declaration):
        return None
    return _with_given(declared, test) if hasattr(test, "hypothesis") else declared


def _with_given(declared: Declaration, test: Any) -> Declaration:
    given = dict(test.hypothesis._given_kwargs)
    explicit = [
        dict(zip(list(given)[-len(example.args) :], example.args, strict=False)) | example.kwargs
        for example in reversed(getattr(test, "hypothesis_explicit_examples", ()))
    ]
    return replace(declared, space=replace(declared.space, given=given, explicit=explicit))


def _declare(function: Any, **options: Any) -> Declaration:
    if (declared := declaration_of(function)) is not None:
        return replace(declared, **options)
    inner = function.hypothesis.inner_test if hasattr(function, "hypothesis") else function
    # A lambda or a partial may well return a coroutine; a plain def that does not fails when run.
    if not callable(inner) or inspect.isgeneratorfunction(inner):
        raise InputError(f"a scenario must be an `async def` that takes sim, not {function!r}")
    declared = Declaration(inner, **options)
    return declared if inner is function else _with_given(declared, function)


def _several(names: Iterable[str] | str) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def scenario(
    function: Scenario | None = None,
    /,
    *,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    faults: Iterable[str] | str = (),
    sometimes: Iterable[str] = (),
    steps: Any = None,
    max_steps: int | None = None,
    model: ModelSource | None = None,
    subject: type | None = None,
    needs: Iterable[str] | str = (),
    every_pair: bool = False,
) -> Callable[..., Any]:
    """Make `async def test(sim, ...)` a pytest test that searches for a failing run.

    Other parameters are filled by pytest fixtures and by Hypothesis's `@given`.
    `steps` is a strategy for lists or a state machine; it fills the parameter `steps`.
    `max_steps` fixes the most that a machine takes, which otherwise grows with the search.
    `subject` is the controller that a suite runs on unless `--subject` names another.
    `needs` keeps it from running live: any of "virtual-time", "kill" and "fake".
    `every_pair` goes on past `runs`, until each fault has met each operation that it can strike.
    """
    needed = _several(needs)
    if unknown := [need for need in needed if need not in NEEDS]:
        raise InputError(f"unknown need {unknown[0]!r}. {suggestion(str(unknown[0]), NEEDS)}")

    def decorate(body: Scenario) -> Callable[..., None]:
        declared = _declare(
            body,
            runs=Budget(runs).runs,
            seed=seed,
            faults=checked_selection(faults),
            sometimes=_several(sometimes),
            space=InputSpace(steps=steps, max_steps=max_steps),
            model=model,
            subject=subject,
            needs=needed,
            every_pair=every_pair,
        )
        signature = inspect.signature(declared.function)
        if not inspect.iscoroutinefunction(declared.function) or "sim" not in signature.parameters:
            raise InputError(f"{body.__name__} must be an `async def` with a parameter named sim")

        def test(*args: Any, **kwargs: Any) -> None:
            raise InputError("a scenario runs under simkit's pytest plugin, or simkit.explore")

        functools.update_wrapper(test, declared.function, updated=())
        ours = {"sim", *declared.space.names}
        left = [parameter for name, parameter in signature.parameters.items() if name not in ours]
        vars(test).update(
            __signature__=signature.replace(parameters=left),
            pytestmark=list(getattr(body, "pytestmark", [])),
            simkit_scenario=replace(declared, function=_sim_by_name(declared.function)),
        )
        return test

    return decorate if function is None else decorate(function)


def _sim_by_name(function: Scenario) -> Scenario:
    """Fixtures and `self` arrive by name, and may come before `sim`."""
    return functools.wraps(function)(lambda sim, **others: function(sim=sim, **others))


def explore(
    function: Scenario,
    *,
    runs: int | None = None,
    seed: int | None = None,
    shrink: bool = True,
    max_failures: int | None = 1,
    faults: Iterable[str] | str | None = None,
    sometimes: Iterable[str] | None = None,
    model: ModelSource | None = None,
    subject: type | str | None = None,
    coverage: bool = False,
) -> Outcome:
    """Search `async def function(sim)` for failing runs. A decorated scenario works too."""
    declared = _declare(function)
    if faults is not None:
        declared = replace(declared, faults=checked_selection(faults))
    if sometimes is not None:
        declared = replace(declared, sometimes=_several(sometimes))
    runs = declared.runs if runs is None else runs
    budget = Budget(runs, declared.seed if seed is None else seed, max_failures, shrink)
    budget = replace(budget, reports_handlers=coverage)
    outcome = isolated.Search(declared.job(subject=subject, model=model), budget).run()
    named_code.remember_findings(outcome.failures)
    return outcome


def replay(function: Scenario, token: str, *, subject: type | str | None = None) -> Outcome:
    """Make the run that `token` describes. On changed code, try its faults on other schedules."""
    decoded = tokens.decode(token)
    named_code.require_agreement(decoded, loads_scenario=False, loads_subject=subject is None)
    return isolated.replay(job_of(function, decoded, subject), decoded)


def job_of(
    function: Scenario, token: tokens.Token, subject: type | str | None, model: str | None = None
) -> Job:
    return _declare(function).job(token.scenario, subject or token.subject, model or token.model)
