"""Shorthand for tests that run a small scenario."""

import simkit


def passes(scenario, runs=30, **options):
    outcome = simkit.explore(scenario, runs=runs, **options)
    assert outcome.verdict == "pass", (outcome.failure, outcome.notes)
    return outcome


def fails(scenario, invariant="assertion", runs=200, **options):
    """The finding, once its token is seen to replay it."""
    outcome = simkit.explore(scenario, runs=runs, **options)
    assert outcome.verdict == "fail", outcome
    assert outcome.failure.invariant == invariant, outcome.failure
    assert outcome.notes == ()
    again = simkit.replay(scenario, outcome.failure.token)
    assert (again.runs, again.notes, again.failure) == (1, (), outcome.failure)
    return outcome.failure
