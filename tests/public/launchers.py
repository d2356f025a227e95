"""Runs a subject of scenarios/public under `launch-teardown`, at a small budget."""

import simkit
from simkit.engine.suites import scenarios
from simkit.files.shipped import SCENARIOS

PLAYS = scenarios("launch-teardown")


def search(subject, play, runs=1):
    """The first finding, unshrunk, or None. Only the suite aims faults."""
    outcome = simkit.explore(
        PLAYS[f"test_{play}"],
        subject=f"{SCENARIOS}/public/{subject}",
        runs=runs,
        shrink=False,
        # A first run has only the play's own faults, so with more turned on it is never a pass.
        **({"faults": ()} if runs == 1 else {}),
    )
    assert outcome.verdict != "inconclusive", outcome.notes
    return outcome.failure
