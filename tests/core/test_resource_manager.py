import asyncio
import json
import logging
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from simkit.core import FileStore, ResourceError, ResourceManager, RetryPolicy
from simkit.core.resources import drift
from simkit.fakes.endpoints import FakeEndpoints
from simkit.fakes.model import load_model
from simkit.ports import EndpointConfig, EndpointPort, Unauthorized
from tests.outcomes import passes

API = EndpointConfig("api", "image:1", ("H100", "A100", "L4"), env={"KEY": "hunter2"})
SAMPLE = Path(__file__).parent.parent / "samples" / "resources-v1.json"


def simulated(model=None):
    """Runs `async def test(sim, manager)` under a few schedules."""

    def decorate(body):
        async def scenario(sim):
            await body(sim, ResourceManager(sim.port(EndpointPort), FileStore("state.json")))

        return lambda: passes(scenario, runs=5, model=model) and None

    return decorate


def writes(sim):
    calls = [event.data for event in sim.history if event.kind == "send"]
    return [call.operation.removeprefix("endpoints.") for call in calls if call.writes]


def live_ids(sim):
    return [endpoint.id for endpoint in sim.truth(EndpointPort).live()]


@simulated()
async def test_create_reuse_update_replace_and_recreate(sim, manager):
    first = await manager.get_or_deploy(API)
    assert (await manager.get_or_deploy(replace(API, gpus=API.gpus[::-1]))).id == first.id
    assert (await manager.get_or_deploy(replace(API, idle_timeout_s=60))).id == first.id
    assert (await manager.get_or_deploy(API)).config.idle_timeout_s == 5
    assert (await manager.get_or_deploy(replace(API, region="eu-1"))).id == first.id
    assert (await manager.get_or_deploy(replace(API, region="us-1"))).id == "ep-2"
    sim.inject("server-delete")
    assert (await manager.get_or_deploy(API)).id == "ep-3"
    assert writes(sim) == ["create", "update", "update", "update", "delete", "create", "create"]


@simulated({"endpoints": {"kinds_without_update": ["batch"]}})
async def test_identity_is_kind_and_name(sim, manager):
    await manager.get_or_deploy(API)
    await manager.get_or_deploy(replace(API, kind="batch"))
    await manager.get_or_deploy(replace(API, kind="batch", image="image:2"))
    assert live_ids(sim) == ["ep-1", "ep-3"]
    assert [record.kind for record in await manager.find_by_name("api")] == ["batch", "queue"]
    assert (await manager.find_by_id("ep-3")).kind == "batch"
    assert await manager.find_by_id("ep-2") is None


@simulated()
async def test_drift_names_the_fields_and_is_repaired(sim, manager):
    assert await manager.drift(API) is None
    made = await manager.get_or_deploy(API)
    sim.inject("server-defaults")
    assert await manager.drift(API) == ()
    assert await manager.drift(replace(API, env={}, gpu_count=2)) == ("gpu_count", "env")
    await sim.port(EndpointPort).update(made.id, replace(API, image="other"))
    assert await manager.drift(API) == ("image",)
    assert (await manager.get_or_deploy(API)).config.image == "image:1"


@simulated({"endpoints": {"boot_s": 500}})
async def test_an_endpoint_that_never_boots_stays_tracked(sim, manager):
    with pytest.raises(ResourceError, match="'api': ep-1 was not ready in time"):
        await manager.get_or_deploy(API, ready_within_s=60)
    assert (await manager.undeploy("api")).status == "deleted"
    assert live_ids(sim) == []


@simulated()
async def test_each_way_an_undeploy_can_end(sim, manager):
    assert (await manager.undeploy("api")).status == "not-tracked"
    await manager.get_or_deploy(API)
    sim.inject("server-delete")
    assert (await manager.undeploy("api")).status == "already-gone"
    await manager.get_or_deploy(API)
    sim.inject("outage", at="endpoints.delete", seconds=1000)
    failed = await manager.undeploy("api")
    assert (failed.status, failed.gone, failed.error) == ("failed", False, "connection refused")
    assert len(await manager.tracked()) == 1
    assert (await manager.undeploy("api", force=True)).status == "forgotten"
    sim.calm()
    assert await manager.tracked() == []
    assert [orphan.id for orphan in await manager.orphans()] == ["ep-2"]


@simulated()
async def test_adopting_and_registering(sim, manager):
    cloud = sim.port(EndpointPort)
    for name in ("x", "y", "api", "api"):
        await cloud.create(replace(API, name=name))
    assert (await manager.adopt("y")).id == "ep-2"
    assert await manager.adopt("nobody") is None
    assert (await manager.register("ep-1")).name == "x"
    assert (await manager.get_or_deploy(API)).id == "ep-3"
    os.remove("state.json")
    assert (await manager.get_or_deploy(API)).id == "ep-3"
    with pytest.raises(ResourceError, match="already tracked as ep-3"):
        await manager.register("ep-4")
    with pytest.raises(ResourceError, match="ep-9"):
        await manager.register("ep-9")
    assert writes(sim) == ["create"] * 4


@simulated()
async def test_a_caller_holding_the_lock_can_still_deploy(sim, manager):
    rival = ResourceManager(sim.port(EndpointPort), FileStore("state.json"), lock_timeout_s=5)
    async with manager.lock("api"):
        made = await asyncio.gather(manager.get_or_deploy(API), manager.get_or_deploy(API))
        with pytest.raises(ResourceError, match="was not free within 5 s"):
            await sim.spawn(rival.undeploy, "api")
    assert [endpoint.id for endpoint in made] == live_ids(sim) * 2
    assert (await rival.undeploy("api")).gone


@simulated()
async def test_retry_after_is_honoured(sim, manager):
    sim.inject("rate-limit", at="endpoints.list", seconds=200)
    await manager.get_or_deploy(API)
    assert sum(event.kind == "effect" and bool(event.data.error) for event in sim.history) == 1


@simulated()
async def test_the_first_error_is_the_one_reported(sim, manager):
    sim.inject("error", at="endpoints.list")
    sim.inject("outage", at="endpoints.create", seconds=1000)
    with pytest.raises(ResourceError, match="500 Internal"):
        await manager.get_or_deploy(API)
    assert await manager.tracked() == []


@simulated()
async def test_a_stored_sample_is_read_and_is_not_drift(sim, manager):
    await sim.port(EndpointPort).create(API)
    shutil.copy(SAMPLE, "state.json")
    assert (await manager.get_or_deploy(API)).id == "ep-1"
    assert writes(sim) == ["create"]
    assert Path("state.json").read_bytes() == SAMPLE.read_bytes()
    stored = (await manager.tracked())[0]
    assert stored.fingerprint == drift.fingerprint(drift.without_secrets(API))


class Direct:
    """The fake on a real event loop and the real clock."""

    def __init__(self):
        self.fake = FakeEndpoints(load_model("runpod").endpoints, time.monotonic)
        self.capabilities = self.fake.capabilities

    def __getattr__(self, name):
        async def call(*args):
            await asyncio.sleep(0.001)
            return getattr(self.fake, name)(*args)

        return call


ANY_GPU = replace(API, gpus=())


def test_real_threads_and_successive_loops_share_one_endpoint(tmp_path, caplog):
    cloud = Direct()
    manager = ResourceManager(cloud, FileStore(tmp_path / "new" / "state.json"))

    async def crowd():
        return await asyncio.gather(*(manager.get_or_deploy(ANY_GPU) for _ in range(2)))

    with caplog.at_level(logging.DEBUG), ThreadPoolExecutor(2) as pool:
        made = list(pool.map(lambda _: asyncio.run(crowd()), range(3)))
    assert {endpoint.id for some in made for endpoint in some} == {"ep-1"}
    shown = caplog.text + repr(made) + (tmp_path / "new" / "state.json").read_text()
    assert "created ep-1" in shown and "hunter2" not in shown


def test_an_error_names_the_resource(tmp_path):
    class NoKey(Direct):
        async def list(self, cursor):
            raise Unauthorized("no API key is set")

    manager = ResourceManager(NoKey(), FileStore(tmp_path / "s"), retry=RetryPolicy(attempts=1))
    with pytest.raises(ResourceError, match="queue endpoint 'api': no API key is set") as caught:
        asyncio.run(manager.get_or_deploy(API))
    assert isinstance(caught.value.__cause__, Unauthorized)


@pytest.mark.parametrize(
    "document",
    [
        b"",
        b"{",
        b"[]",
        b"{}",
        b"\x80\x04K\x01.",
        b'{"format": 3}',
        b'{"format": 2}\n{"save": 1}\n',
        b'{"format": 1, "resources": 3}',
    ],
)
def test_unreadable_state_stops_the_operation_and_is_kept(tmp_path, document):
    cloud, path = Direct(), tmp_path / "state.json"
    path.write_bytes(document)
    manager = ResourceManager(cloud, FileStore(path))
    for operation in (manager.get_or_deploy(ANY_GPU), manager.undeploy("api", force=True)):
        with pytest.raises(ResourceError, match=r"state\.json.*left untouched"):
            asyncio.run(operation)
    assert (path.read_bytes(), cloud.fake.live()) == (document, ())


def test_a_new_interpreter_with_another_hash_seed_sees_no_drift():
    program = (
        "import asyncio, json, simkit.core as core, simkit.ports as ports\n"
        "from simkit.core.resources import drift, intent_log\n"
        f"record, = asyncio.run(intent_log.IntentLog(core.FileStore({str(SAMPLE)!r}))"
        ".load()).resources\n"
        "gpus = tuple({'H100', 'A100', 'L4'})\n"
        "config = ports.EndpointConfig('api', 'image:1', gpus, env={'KEY': 'hunter2'})\n"
        "print(json.dumps([gpus, drift.edited_fields(config, record.config), record.fingerprint]))"
    )
    answers = [
        json.loads(subprocess.check_output([sys.executable, "-c", program], env=environ))
        for environ in (os.environ | {"PYTHONHASHSEED": seed} for seed in "123")
    ]
    assert len({tuple(gpus) for gpus, _, _ in answers}) > 1
    assert {(tuple(edited), mark) for _, edited, mark in answers} == {((), answers[0][2])}


@simulated()
async def test_a_value_of_the_wrong_type_is_refused_before_anything_is_sent(sim, manager):
    await manager.get_or_deploy(API)
    with pytest.raises(ResourceError, match="idle_timeout_s"):
        await manager.get_or_deploy(replace(API, name="other", idle_timeout_s=90.5))
    assert (await manager.undeploy("api")).gone and live_ids(sim) == []


@simulated({"endpoints": {"boot_s": 900}})
async def test_a_long_boot_holds_no_lock_and_an_undeploy_ends_the_wait(sim, manager):
    both = [manager.get_or_deploy(API, ready_within_s=1800) for _ in range(2)]
    assert [endpoint.status for endpoint in await asyncio.gather(*both)] == ["ready"] * 2
    waiting = asyncio.create_task(
        manager.get_or_deploy(replace(API, image="2"), ready_within_s=999)
    )
    await asyncio.sleep(60)
    assert (await manager.undeploy("api")).gone
    with pytest.raises(ResourceError, match="another caller removed ep-1"):
        await waiting
    assert live_ids(sim) == []


@simulated()
async def test_an_update_of_something_deleted_waits_for_reads_to_agree(sim, manager):
    await manager.get_or_deploy(API)
    await asyncio.sleep(60)
    sim.inject("server-delete")
    sim.inject("stale-read", at="endpoints.get")
    assert (await manager.get_or_deploy(replace(API, image="2"))).id == "ep-2"
    assert writes(sim) == ["create", "update", "create"]


@simulated()
async def test_a_forced_undeploy_gives_the_id_that_it_learned(sim, manager):
    sim.inject("kill-after", at="endpoints.create")
    await asyncio.gather(sim.spawn(manager.get_or_deploy, API), return_exceptions=True)
    sim.inject("outage", at="endpoints.delete", seconds=1000)
    result = await manager.undeploy("api", force=True)
    assert (result.status, result.id) == ("forgotten", "ep-1")


def test_a_default_inside_a_nested_option_is_not_drift():
    asked = replace(API, options={"scaling": {"rules": [{"delay": 4}]}})
    for rule, fields in (({"delay": 4, "unit": "s"}, ()), ({"delay": 5}, ("options",))):
        live = replace(API, options={"scaling": {"rules": [rule], "mode": "auto"}})
        assert drift.drifted_fields(asked, live) == fields
