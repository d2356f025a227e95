"""Coroutines that never ran, and errors that nobody looked at."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import simkit
from simkit.ports import EndpointConfig, EndpointPort, PortError
from tests.outcomes import complaint, mistake, passes

API = EndpointConfig("api", "image:1")
TOO_LATE = "ignore:coroutine .* was never awaited"


async def verify(is_right=True):
    assert is_right


@mistake(r"never-awaited: scenario called Sim.eventually\(\) HERE and never awaited it")
async def test_eventually(sim, wrong):
    waiting = sim.eventually(lambda: True)
    if not wrong:
        await waiting


@mistake(r"never-awaited: scenario called sleep\(\) HERE")
async def test_sleep(sim, wrong):
    asyncio.sleep(60) if wrong else await asyncio.sleep(60)


@mistake(r"never-awaited: scenario called verify\(\) HERE")
async def test_a_coroutine_that_is_asserted(sim, wrong):
    assert verify() if wrong else await verify() is None


@mistake(r"never-awaited: scenario called verify\(\) HERE")
async def test_a_coroutine_that_is_returned(sim, wrong):
    return verify() if wrong else await verify()


@pytest.mark.filterwarnings(TOO_LATE)
@mistake(r"inconclusive: .*coroutine verify\(\) HERE. It was made and never")
async def test_a_coroutine_that_is_kept(sim, wrong):
    checks = [verify()]
    sim.always("kept", lambda: checks)
    if not wrong:
        await checks[0]


@pytest.mark.filterwarnings(TOO_LATE)
@mistake("inconclusive: .*coroutine for sim.eventually. It was made and never")
async def test_a_coroutine_in_a_cycle(sim, wrong):
    cycle = [sim.eventually(lambda: True)]
    cycle.append(cycle)
    if not wrong:
        await cycle[0]


@mistake(r"never-awaited: p1 called endpoints.create\(\) HERE")
async def test_an_async_port_in_sync_code(sim, wrong):
    def deploy(cloud):
        cloud.create(API)

    await sim.spawn(deploy, (sim.port if wrong else sim.blocking_port)(EndpointPort))


@mistake(r"never-awaited: scenario called verify\(\) HERE")
async def test_a_missing_await_after_a_fault(sim, wrong):
    sim.inject("error", at="endpoints.list")
    with contextlib.suppress(PortError):
        await sim.port(EndpointPort).list()
    verify() if wrong else await verify()


@mistake(r"inconclusive: .*coroutine verify\(\) HERE")
async def test_an_async_function_for_a_thread(sim, wrong):
    await asyncio.to_thread(verify if wrong else print)


@mistake(r"never-awaited: scenario called verify\(\)")
async def test_an_async_function_for_a_callback(sim, wrong):
    asyncio.get_running_loop().call_later(1, verify if wrong else print)
    await asyncio.sleep(2)


def test_another_failure_names_the_missing_await():
    async def scenario(sim):
        sim.port(EndpointPort).create(API)
        assert sim.truth(EndpointPort).live()

    told = complaint(scenario)
    assert told.startswith("assertion") and "called endpoints.create()" in told


def test_calls_that_were_lined_up_may_be_dropped_after_a_fault():
    async def deploy(cloud):
        with contextlib.suppress(PortError):
            for call in [cloud.list(), cloud.list()]:
                await call

    async def scenario(sim):
        await sim.spawn(deploy, sim.port(EndpointPort))

    passes(scenario, faults="error")


def test_closing_cancelling_and_killing_drop_nothing_by_mistake():
    async def worker():
        later = verify()
        await asyncio.sleep(60)
        await later

    async def scenario(sim):
        verify().close()
        asyncio.create_task(asyncio.wait_for(verify(), 5)).cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(verify(), 0)
        process = sim.spawn(worker)
        sim.spawn(worker, daemon=True)
        await asyncio.sleep(1)
        process.kill()

    passes(scenario)


@mistake("inconclusive: never happened: an end to sim.eventually HERE")
async def test_eventually_in_a_task_that_is_left(sim, wrong):
    task = asyncio.create_task(sim.eventually(lambda: sim.now > 5))
    await (asyncio.sleep(1) if wrong else task)


@mistake("assertion: .*HERE")
async def test_a_gathering_that_is_left(sim, wrong):
    asyncio.gather(verify(not wrong), verify())
    await asyncio.sleep(1)


@mistake("assertion: .*HERE")
async def test_a_failed_task_in_a_process_that_is_killed(sim, wrong):
    async def serve():
        task = asyncio.create_task(verify(not wrong))
        await asyncio.sleep(60)
        await task

    process = sim.spawn(serve)
    await asyncio.sleep(1)
    process.kill()


@mistake("assertion: .*HERE")
async def test_a_failed_task_under_an_exception_handler(sim, wrong):
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
    task = asyncio.create_task(verify(not wrong))
    await asyncio.wait([task])


@mistake("unhandled-exception: .*nobody asked for.*ZeroDivisionError")
async def test_a_job_whose_result_is_not_read(sim, wrong):
    def work():
        with ThreadPoolExecutor() as pool:
            job = pool.submit(lambda: 1 / 0)
        if not wrong:
            assert job.exception()

    await sim.spawn(work)


@mistake("assertion: .*not so")
async def test_pytest_fail_in_a_process_that_restarts(sim, wrong):
    def work():
        if wrong and sim.now < 1:
            pytest.fail("not so")

    await sim.spawn(work, restart=True)


@mistake(r"assertion: a task that scenario gathered raised AssertionError.* HERE")
async def test_an_assertion_that_gather_returns(sim, wrong):
    await asyncio.gather(verify(not wrong), asyncio.sleep(1), return_exceptions=True)


def test_a_program_may_gather_its_own_failed_assertions():
    program = {}
    exec(compile("async def check(): assert False", "/app/program.py", "exec"), program)

    async def scenario(sim):
        (error,) = await asyncio.gather(program["check"](), return_exceptions=True)
        assert isinstance(error, AssertionError)

    passes(scenario)


def test_a_baseline_knows_it_by_the_same_key_as_ever():
    async def scenario(sim):
        await sim.port(EndpointPort).create(API)
        verify()

    found = simkit.explore(scenario, runs=1).failure
    assert found.key == "never-awaited:no-faults:1p#0b4ab23a01"
    assert found.meaning == "Every coroutine that is made is awaited or closed."
