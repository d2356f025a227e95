"""Reaches the stock suites from a test."""

import importlib
import sys

import simkit
from simkit.data import SCENARIOS
from simkit.suites import suite_file


def scenarios(suite):
    """The suite's scenarios by function name, in the order they run."""
    if str(SCENARIOS) not in sys.path:
        sys.path.insert(0, str(SCENARIOS))
    module = importlib.import_module(suite_file(suite).stem)
    return {name: test for name, test in vars(module).items() if hasattr(test, "simkit_scenario")}


def caught(subject, suite, invariant, first=None, **options):
    """The finding for `invariant`, or with that id, that the suite makes at its default seed and budget.

    `first` names a scenario to try before the others, which saves time and changes nothing else.
    """
    ordered = sorted(scenarios(suite).items(), key=lambda pair: pair[0] != first)
    seen = []
    for _, scenario in ordered:
        for most in (1, 4, None):
            outcome = simkit.explore(scenario, subject=subject, max_failures=most, **options)
            for finding in outcome.failures:
                if invariant in (finding.invariant, finding.id):
                    again = simkit.replay(scenario, finding.token, subject=subject)
                    assert (again.runs, again.failure.id, again.notes) == (1, finding.id, ())
                    return finding
            seen += [finding.id for finding in outcome.failures]
            if len(outcome.failures) != most:
                break
    raise AssertionError(f"{suite} did not catch {invariant}; it found {sorted(set(seen))}")
