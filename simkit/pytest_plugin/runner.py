"""The plugin's work on one scenario: options, the search or replay, and the test's verdict."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from simkit.engine import isolated, named_code
from simkit.engine import token as tokens
from simkit.engine.api import Declaration, declaration_of, load_subject
from simkit.engine.job import Job
from simkit.engine.outcome import Outcome
from simkit.engine.shards import Budget
from simkit.engine.suites import stock_name, suite_file, suite_names
from simkit.errors import InputError
from simkit.files.shipped import portable_path
from simkit.kernel.wallclock import Real
from simkit.redaction import environment, redact
from simkit.report.effort import effort_line
from simkit.report.results import ScenarioResult
from simkit.report.terminal import plain_failure_text
from simkit.report.units import counted


@dataclass
class Campaign:
    """How a worker of `simkit check` or `simkit replay` differs from plain pytest."""

    is_timed: bool = False
    saved: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    debug: bool = False  # A replay stops in pdb.
    reports_handlers: bool = False
    serve: Callable[[pytest.Function], None] | None = None  # It takes the place of the search.


CAMPAIGN = pytest.StashKey[Campaign]()


def scenario_name(item: pytest.Item) -> str:
    """ "suite/name" for a stock scenario, which is the same in any install; else a pytest id."""
    inside = item.nodeid.partition("::")[2] or item.name
    for suite in suite_names():
        # One package's broken suite is no reason to fail another's scenario.
        with contextlib.suppress(InputError):
            if item.path == suite_file(suite):
                return stock_name(suite, inside)
    return f"{portable_path(item.path)}::{_without_secrets(inside, item)}"


def _without_secrets(name: str, item: pytest.Item) -> str:
    """Parameters that differ only in a credential are told apart by their numbers."""
    function, bracket, parameters = name.partition("[")
    if not bracket or (hidden := redact(parameters[:-1])) == parameters[:-1]:
        return name
    numbers = getattr(getattr(item, "callspec", None), "indices", {}).values()
    return f"{function}[{hidden} #{'-'.join(map(str, numbers))}]"


def redact_name(item: pytest.Item) -> None:
    """For pytest's own lines, which give a test's id."""
    if (name := _without_secrets(item.name, item)) == item.name:
        return
    node: Any = item
    node.name, nodeid = name, item.nodeid.removesuffix(item.name) + name
    # pytest has no public way to rename a test, and its newer versions keep the id in parts.
    if hasattr(node, "_id"):
        node._id = node._id.parse(nodeid)
    else:
        node._nodeid = nodeid


def redact_report(report: pytest.TestReport) -> None:
    """What the runs printed and logged, which pytest shows below a failure."""
    report.sections = redact(report.sections)
    if isinstance(report.longrepr, tuple):  # The reason for a skip.
        report.longrepr = redact(report.longrepr)


def select_for_replay(config: pytest.Config, items: list[pytest.Item], token: str) -> None:
    try:
        decoded = tokens.decode(token)
        named = config.getoption("simkit_subject")
        named_code.require_agreement(decoded, loads_scenario=False, loads_subject=not named)
    except InputError as error:
        raise pytest.UsageError(redact(str(error))) from None
    name = decoded.scenario
    # An older token has the name as it was before redaction.
    wanted = [it for it in items if scenario_name(it) in (name, _without_secrets(name, it))]
    if not wanted:
        raise pytest.UsageError(redact(f"the token is for {name}, which was not collected here"))
    config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
    items[:] = wanted


def run_item(item: pytest.Function) -> ScenarioResult:
    environment.watch()
    result = _result(item)
    result = replace(result, outcome=redact(result.outcome))
    if CAMPAIGN not in item.config.stash and not item.config.getoption("simkit_replay"):
        named_code.remember_findings(result.outcome.failures)
    return result


def _result(item: pytest.Function) -> ScenarioResult:
    name, began = scenario_name(item), Real.monotonic()
    try:
        outcome = _outcome(item)
    except InputError as error:
        return ScenarioResult.of_note(name, str(error), "input")
    except Exception:
        return ScenarioResult.of_note(name, traceback.format_exc(), "kit")
    return ScenarioResult(name, outcome, round(Real.monotonic() - began, 3))


def passes_line(passed: list[dict[str, Any]]) -> str:
    outcomes = [ScenarioResult.from_json(data).outcome for data in passed]
    return f"simkit: {counted(len(outcomes), 'scenario')} passed in {effort_line(*outcomes)}"


def conclude(result: ScenarioResult) -> None:
    if result.outcome.verdict != "pass":
        pytest.fail(plain_failure_text(result), pytrace=False)


def _campaign(item: pytest.Item) -> Campaign:
    return item.config.stash.get(CAMPAIGN, Campaign())


def budget_for(item: Any) -> Budget:
    campaign, declared = _campaign(item), item.function.simkit_scenario
    runs, seed = item.config.getoption("simkit_runs"), item.config.getoption("simkit_seed")
    return Budget(
        declared.runs if runs is None and not campaign.is_timed else runs,
        declared.seed if seed is None else seed,
        max_failures=None if CAMPAIGN in item.config.stash else 1,
        saved=campaign.saved.get(scenario_name(item), ()),
        checks_determinism=CAMPAIGN in item.config.stash,
        reports_handlers=campaign.reports_handlers,
    )


def writable_for(item: pytest.Function) -> list[Any]:
    return [item.funcargs["tmp_path"]] if "tmp_path" in item.funcargs else []


def job_of(item: pytest.Function, token: tokens.Token | None = None) -> Job:
    option = item.config.getoption
    declared = declaration_of(item.function)
    assert declared is not None
    parameters = list(inspect.signature(declared.function).parameters)
    ours = ("sim", *declared.space.names)
    fixtures = {p: item.funcargs[p] for p in parameters if p in item.funcargs and p not in ours}
    if item.instance is not None:
        fixtures[parameters[0]] = item.instance
    subject, model = subject_for(declared, option("simkit_subject")), option("simkit_model")
    if token is not None:
        named_code.require_agreement(token, loads_scenario=False, loads_subject=subject is None)
        subject, model = subject or token.subject, model or token.model
    return declared.job(scenario_name(item), subject, model, fixtures)


def _outcome(item: pytest.Function) -> Outcome:
    campaign = _campaign(item)
    if text := item.config.getoption("simkit_replay"):
        token = tokens.decode(text)
        return isolated.replay(job_of(item, token), token, writable_for(item), debug=campaign.debug)
    if campaign.serve is not None:
        campaign.serve(item)
        return Outcome("pass", 0, "")
    return isolated.Search(job_of(item), budget_for(item), writable=writable_for(item)).run()


def subject_for(declared: Declaration, reference: str | None) -> str | None:
    """A subject stands in only where the scenario's own is of the same family."""
    if reference is None or declared.subject is None:
        return None
    same_family = load_subject(reference).suites == declared.subject.suites  # type: ignore[attr-defined]
    return reference if same_family else None
