import asyncio
from collections import Counter
from functools import partial
from random import Random

import pytest
from hypothesis import strategies as st

import simkit
from simkit.engine.shards import MAX_SHARDS_AT_ONCE, RUNS_PER_SHARD, Budget, Results, Tally
from simkit.faults import ALL
from simkit.ports import EndpointConfig, EndpointPort, NotFound, OutcomeUnknown, PortError
from tests.outcomes import in_one_process


def play(workers, seed):
    """Shards finish in a random order. Each one's result depends on all that it was told."""
    tally, under_way, random = Tally(Budget(700 * RUNS_PER_SHARD + 1)), [], Random(seed)
    most_at_once = 0
    while tally.has_shard or under_way:
        while tally.has_shard and len(under_way) < workers:
            under_way.append(tally.next_shard())
        most_at_once = max(most_at_once, len(under_way))
        shard = under_way.pop(random.randrange(len(under_way)))
        digest = f"{shard.seed} {len(shard.known)}"
        tally.record(shard.number, Results(shard.runs, digest=digest, seen={str(shard.number)}))
    return tally.total.runs, tally.total.digest, most_at_once


def test_the_sum_does_not_depend_on_workers_or_on_who_finishes_first():
    runs, digest, _ = play(1, 0)
    assert runs == 700 * RUNS_PER_SHARD + 1
    assert play(7, 1) == (runs, digest, 7)
    *same, most_at_once = play(10_000, 2)
    assert same == [runs, digest] and 100 < most_at_once <= MAX_SHARDS_AT_ONCE + 1


@in_one_process
def test_each_single_fault_is_tried_at_each_call():
    struck = Counter()

    async def client(cloud):
        for call in range(40):
            try:
                await cloud.get("ep-none")
            except PortError as error:
                struck[call, type(error).__name__] += not isinstance(error, NotFound)

    async def scenario(sim):
        await sim.spawn(client, sim.port(EndpointPort))

    outcome = simkit.explore(scenario, runs=2 * 120, faults=["error", "refused", "late-reply"])
    kinds = ("OutcomeUnknown", "Unavailable")
    assert all(struck[call, kind] for call in range(40) for kind in kinds)
    assert set(outcome.coverage["endpoints.get"]) < set(ALL)
    assert outcome.coverage["endpoints.get"]["late-reply"] >= 40
    assert outcome.coverage["endpoints.create"] == {}


def test_the_sweep_goes_on_from_shard_to_shard():
    async def scenario(sim):
        for call in range(150):
            try:
                await sim.port(EndpointPort).list()
            except PortError:
                sim.sometimes(f"call {call} fails", True)
                return

    assert len(simkit.explore(scenario, runs=300, faults="error").marks) == 150


def test_a_fault_that_the_scenario_aims_counts_as_tried():
    async def scenario(sim):
        sim.inject("lost-reply", at="endpoints.create")
        with pytest.raises(OutcomeUnknown):
            await sim.port(EndpointPort).create(EndpointConfig("llm", "vllm:1"))

    outcome = simkit.explore(scenario, runs=5, faults="lost-reply")
    assert outcome.coverage["endpoints.create"] == {"lost-reply": 5}


@pytest.mark.parametrize("inputs", [None, st.just([])])
def test_faults_follow_the_code_into_its_recovery(inputs):
    config = EndpointConfig("llm", "image")

    async def client(cloud):
        fallbacks = [cloud.list, partial(cloud.create, config), partial(cloud.delete, "ep-0")]
        for call in (partial(cloud.update, "ep-0", config), *fallbacks, partial(cloud.get, "ep-0")):
            try:
                return await call()
            except OutcomeUnknown:
                continue
            except PortError:
                return None
        raise AssertionError("five calls in a row had no answer")

    @simkit.scenario(faults=["error", "refused", "late-reply", "rate-limit"], steps=inputs)
    async def scenario(sim, steps=()):
        await client(sim.port(EndpointPort))

    outcome = simkit.explore(scenario, runs=80 if inputs is None else 480, shrink=False)
    assert outcome.failure.needs.startswith("5 faults")


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_window_is_found_though_nothing_is_watched(seed):
    async def scenario(sim):
        state = []

        async def writer():
            for _ in range(60):
                await asyncio.sleep(0)
            state.append("half")
            await asyncio.sleep(0)
            state.append("done")

        async def reader():
            await asyncio.sleep(0)
            assert state != ["half"]

        await asyncio.gather(writer(), reader())

    assert simkit.explore(scenario, runs=80, seed=seed, shrink=False).verdict == "fail"
