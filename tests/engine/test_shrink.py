import asyncio
from dataclasses import replace

from hypothesis import strategies as st

import simkit
from simkit.engine import shrink
from simkit.engine.shards import Budget, Results, Tally
from simkit.engine.simulated_executor import SimulatedExecutor
from simkit.invariants import OneLivePerName
from simkit.ports import EndpointConfig, EndpointPort, PortError
from tests.outcomes import in_one_process


def test_a_failure_does_not_turn_into_a_bug_that_only_its_shrunk_input_has():
    @simkit.scenario(runs=16, faults="error", steps=st.just([1, 2]))
    async def scenario(sim, steps):
        for _ in steps:
            await sim.spawn(sim.port(EndpointPort).list)
        assert len(steps) != 1

    outcome = simkit.explore(scenario, max_failures=None)
    assert [it.id for it in outcome.failures] == ["unhandled-exception:error@endpoints.list:1p"]


async def deploy(cloud, name):
    while True:
        try:
            return await cloud.create(EndpointConfig(name, "image:1", ("L4",)))
        except PortError:
            await asyncio.sleep(60)


@simkit.scenario(
    runs=40,
    faults=["lost-reply", "late-request", "kill-after"],
    steps=st.permutations("abcd").map(list),
)
async def deploys(sim, steps):
    sim.check(OneLivePerName(sim.truth(EndpointPort)))
    for name in steps:
        await sim.spawn(deploy, sim.port(EndpointPort), name, name="ci", restart=True)


@in_one_process
def test_inputs_that_were_shrunk_once_save_runs_and_lose_no_finding(monkeypatch):
    def searched():
        made = []
        monkeypatch.setattr(
            SimulatedExecutor, "run", lambda *call, **how: made.append(1) or run(*call, **how)
        )
        failures = simkit.explore(deploys, max_failures=None).failures
        return [(it.key, it.inputs[0].count(",")) for it in failures], len(made)

    run = SimulatedExecutor.run
    found, runs = searched()
    monkeypatch.setattr(shrink, "_MAX_BORROWED", 0)
    found_without, runs_without = searched()
    assert found == found_without and len(found) == 2
    assert runs < runs_without


def test_a_search_that_has_more_findings_than_it_wanted_is_over():
    async def scenario(sim):
        raise AssertionError

    finding = simkit.explore(scenario).failure
    tally = Tally(Budget(1000, max_failures=1))
    two = {"one": finding, "other": replace(finding, id="other")}
    tally.record(tally.next_shard().number, Results(findings=two))
    assert not tally.has_shard
