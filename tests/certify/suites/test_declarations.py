import re
from pathlib import Path

import pytest

import simkit
from simkit.certify.suites import clauses, stagings
from simkit.engine.api import declaration_of
from simkit.engine.suites import scenarios
from simkit.faults.kinds import Fault
from tests.certify.suites.rig import TOPICS

PAGE = Path(__file__).parents[3] / "docs/reference/certification.md"
SUITES = sorted({suite for staging in stagings().values() for suite in staging.suites})


def declared(suite):
    tests = scenarios(suite).items()
    return {name[5:].replace("_", "-"): declaration_of(test) for name, test in tests}


@pytest.mark.parametrize("suite", SUITES)
def test_each_suite_keeps_its_live_scenarios(suite):
    assert set(TOPICS) <= {name for name, it in declared(suite).items() if not it.needs}


@pytest.mark.parametrize("suite", SUITES)
def test_a_scenario_that_may_be_killed_says_so(suite):
    killed = [it for it in declared(suite).values() if it.faults.allows(Fault.KILL, "disk.write")]
    assert killed and all("kill" in it.needs for it in killed)


@pytest.mark.parametrize("suite", SUITES)
def test_the_manual_names_the_scenarios_that_run_live(suite):
    (sentence,) = re.findall(r"Live, only [^.]*", PAGE.read_text())
    live = [name for name, it in declared(suite).items() if not it.needs]
    assert re.findall(r"`([a-z-]+)`", sentence) == live


def test_ids_are_unique_and_each_live_scenario_says_what_it_shows():
    for protocol in stagings():
        found = clauses(protocol)
        assert len({clause.id for clause in found}) == len(found)
        texts = [clause.text for clause in found if not clause.simulation_only]
        assert len(set(texts)) == len(texts)


def test_an_unknown_need_is_refused():
    with pytest.raises(simkit.InputError, match=r"unknown need 'kil'.*kill"):
        simkit.scenario(needs="kil")
