"""The samples in docs/production.md, on a real event loop against the loopback server."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest

from simkit.adapters import AdapterSettings, FolderAdapter, ModelExpressAdapter
from simkit.core import pack_weights
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import (
    EndpointPort,
    MachinePort,
    PodPort,
    TaskPort,
    WeightRegistryPort,
    WeightVersion,
)
from simkit.wire.modelexpress import listen
from simkit.wire.server import Server
from tests.test_docs import blocks

SAMPLES = blocks("docs/production.md", "python")
BRIEF = {"visibility_delay_s": 0.1, "late_apply_s": 0.1}


def sample(name):
    (code,) = [code for code in SAMPLES if f"async def {name}(" in code]
    exec(code, names := {})
    return names[name]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server(time_scale=10_000) as server:
        yield server


def at(server, path):
    return AdapterSettings(server.url + path, "any", options=BRIEF)


def live(server, port):
    return server.run(lambda world: world.services.truth(port).live())


def test_deploying_twice_makes_one_endpoint_and_the_cache_shows_it(server):
    ids = {asyncio.run(sample("deploy")(at(server, "/runpod/v2"))) for _ in range(2)}
    assert [endpoint.id for endpoint in live(server, EndpointPort)] == [*ids]

    async def read_twice():
        async with sample("endpoint_names")(at(server, "/runpod/v2")) as cache:
            first = await cache.get()
            server.reset()
            return [first, await cache.get()]

    assert asyncio.run(read_twice()) == [["llm"], ["llm"]]


def test_each_model_is_submitted_once(server, monkeypatch):
    environ = {"LIVE_SUBMIT_ENABLED": "1", "XC_TOKEN": FakeTasks.token, "STRATEGY_ID": "mine"}
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    for addresses in (["acme/a"], ["acme/a", "acme/b"]):
        asyncio.run(sample("submit")(at(server, "/task-add"), addresses))
    tasks = server.run(lambda world: world.services.truth(TaskPort).tasks)
    assert [task.model_id for task in tasks] == ["acme/a", "acme/b"]


def test_the_job_gets_a_pod(server):
    found = []

    async def work(name):
        found.extend(pod for pod in live(server, PodPort) if pod.name == name)

    asyncio.run(sample("run_job")(at(server, "/kubernetes"), "build-42", work))
    assert len(found) == 1


def test_the_machine_is_delivered(server):
    report = asyncio.run(sample("provision")(at(server, "/digitalocean")))
    (machine,) = live(server, MachinePort)
    assert (report.exit_code, report.outputs["public_ip"]) == (0, machine.public_ip)


class Engine:
    install_modes = frozenset({"staged"})

    async def fill(self, worker_id, buffer, tensors):
        self.staged = tensors

    async def install(self, worker_id, buffer):
        self.live = self.staged

    async def _nothing(self, *arguments):
        pass

    reserve = discard = offer = withdraw = _nothing


def test_the_engine_gets_the_weights_and_no_lease_is_left(tmp_path):
    storage, engine = FolderAdapter(AdapterSettings(options={"root": str(tmp_path)})), Engine()
    version = WeightVersion("v1", "policy", "checkpoint", uri="s3://weights/v1/index.json")

    async def published(settings):
        for uri, data in pack_weights(version, {"bias": np.arange(3)}).items():
            await storage.put(uri, data)
        async with ModelExpressAdapter(settings) as registry:
            await registry.create_version(version)
            await registry.set_state(version.id, "ready")
        yield version.id

    with Server() as server, listen(server) as refit:
        settings = AdapterSettings(refit.address)
        asyncio.run(sample("follow")(settings, storage, engine, published(settings)))
        assert not server.run(lambda world: world.services.truth(WeightRegistryPort).leases())
    assert engine.live["bias"].tolist() == [0, 1, 2]


def test_the_samples_load_nothing_of_the_simulator():
    program = "\n".join([*SAMPLES, "import sys; print(*sys.modules)"])
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"simkit.kernel", "simpy", "hypothesis", "pytest", "freezegun"} & set(loaded)
