"""The unmodified server, by its own command. A run costs seconds, so there are few."""

from pathlib import Path

import simkit
from scenarios.public import dstack_server


def test_the_search_finds_the_orphan_of_a_lost_reply():
    assert len(Path(dstack_server.__file__).read_text().splitlines()) <= 40
    scenario = dstack_server.test_a_fleet_comes_and_goes
    outcome = simkit.explore(scenario)
    found = outcome.failure
    assert (outcome.verdict, outcome.notes) == ("fail", ())
    assert outcome.runs > 1, "with no fault, nothing is billed"
    assert found.id == "assertion:lost-reply@machines.create:1p"
    assert found.needs == "1 fault, default schedule"
    assert "still billed" in found.message
    # The search reused its first import of dstack, and the replay starts from nothing.
    again = simkit.replay(scenario, found.token)
    assert (again.notes, again.failure) == ((), found)
