"""The search follows the user's branches, and says which handlers it never reached."""

import asyncio
import contextlib
from unittest import mock

import simkit
from simkit.engine.frontier import Frontier
from simkit.ports import EndpointPort, NotFound, OutcomeUnknown, PortError, RateLimited
from simkit.report import terminal
from simkit.report.results import ScenarioResult
from tests.outcomes import in_one_process


async def poll(cloud):
    try:
        await cloud.list()
    except NotFound:
        print("a listing never says so")
    except PortError:
        await asyncio.sleep(1)


async def polling(sim):
    await sim.spawn(poll, sim.port(EndpointPort))


@in_one_process
def test_the_handlers_that_no_run_reached_are_named_and_the_runs_are_the_same():
    plain, covered = (simkit.explore(polling, runs=9, faults="error", coverage=it) for it in (0, 1))
    assert (plain.handlers, plain.digest) == ({}, covered.digest)
    line = poll.__code__.co_firstlineno
    missed = f"tests/engine/test_branches.py:{line + 3} except NotFound"
    reached = f"tests/engine/test_branches.py:{line + 5} except PortError"
    assert (covered.handlers[missed], covered.handlers[reached]) == (False, True)
    text = terminal.coverage_text([ScenarioResult("polling", covered)]).plain
    assert missed in text
    assert reached not in text


async def retry(cloud):
    """Only its branches tell one call from the next."""
    for _ in range(30):
        with contextlib.suppress(OutcomeUnknown):
            try:
                await cloud.list()
            except RateLimited:
                await asyncio.sleep(600)
                try:
                    await cloud.list()
                except OutcomeUnknown:
                    try:
                        await cloud.list()
                    except RateLimited:
                        raise AssertionError from None
                except RateLimited:
                    pass


async def retrying(sim):
    await sim.spawn(retry, sim.port(EndpointPort))


@in_one_process
def test_a_plan_that_reaches_a_new_handler_is_built_on():
    def verdicts():
        options = {"runs": 32, "faults": ["error", "rate-limit"], "shrink": False}
        return {simkit.explore(retrying, seed=seed, **options).verdict for seed in range(5)}

    assert verdicts() == {"fail"}
    with mock.patch.object(Frontier, "wants_branches", False):
        assert verdicts() == {"pass"}


def test_a_run_that_a_fault_made_very_long_gets_another_only_late_in_a_search():
    def storm(calls):
        async def scenario(sim):
            cloud = sim.port(EndpointPort)
            try:
                await cloud.list()
            except PortError:
                for _ in range(calls):
                    await cloud.list()

        return scenario

    faults = "error"
    with mock.patch("simkit.engine.explore._RUNAWAY_POINTS", 0):
        assert simkit.explore(storm(10), runs=400, faults=faults).verdict == "fail"
        assert simkit.explore(storm(30), runs=400, faults=faults).verdict == "pass"
        assert simkit.explore(storm(30), runs=600, faults=faults).verdict == "fail"
