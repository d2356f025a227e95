"""Samples that are not whole programs. Each gets the names that its page leaves to the reader."""

import ast
import asyncio
import inspect
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import simkit
from simkit.core import Submitter, SubmitterSettings, pack_weights
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import (
    EndpointPort,
    ObjectStoragePort,
    TaskPort,
    WeightRegistryPort,
    WeightTransferPort,
    WeightVersion,
)
from simkit.wire.server import Server
from tests.core.test_production_docs import Engine
from tests.manual.reader import sample

CONTROLLERS = "docs/reference/controllers.md"
SUITES = "docs/reference/suites.md"


async def run(page, phrase, **names):
    """Returns the names that the sample leaves."""
    code = compile(sample(page, phrase), page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if awaited := eval(code, names):
        await awaited
    return names


def test_deploying_against_simkit_serve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(sample("docs/production.md", "async def deploy("), names := {"asyncio": asyncio})
    call = sample("docs/production.md", "asyncio.run(deploy(")
    with Server(time_scale=10_000) as server:
        assert "http://127.0.0.1:8642" in call
        made = eval(call.replace("http://127.0.0.1:8642", server.url), names)
        (endpoint,) = server.run(lambda world: world.services.truth(EndpointPort).live())
    assert made == endpoint.id


@simkit.scenario(runs=1)
async def test_the_weight_updater(sim):
    registry, storage, engine = sim.port(WeightRegistryPort), sim.port(ObjectStoragePort), Engine()
    version = WeightVersion("v7", "policy", "checkpoint", uri="s3://weights/v7/index.json")
    for uri, data in pack_weights(version, {"bias": np.arange(3)}).items():
        await storage.put(uri, data)
    await registry.create_version(version)
    await registry.set_state(version.id, "ready")
    await run(
        CONTROLLERS,
        "async with WeightUpdater(",
        registry=registry,
        engine=engine,
        transfer=sim.port(WeightTransferPort),
        storage=storage,
        requests_drained=lambda: asyncio.sleep(1),
    )
    assert engine.live["bias"].tolist() == [0, 1, 2]
    assert sim.truth(WeightRegistryPort).leases() == []


@simkit.scenario(runs=1)
async def test_the_submitter_and_its_configs(sim):
    async def submit(tasks):
        Path("data").mkdir()
        configs = (await run(CONTROLLERS, "configs = {"))["configs"]
        Path("data/pending-submit.txt").write_text("acme/b\n")
        settings = replace(SubmitterSettings.from_env(), configs=configs)
        return await Submitter(tasks, settings).run_cycle()

    environ = {"LIVE_SUBMIT_ENABLED": "1", "XC_TOKEN": FakeTasks.token, "STRATEGY_ID": "mine"}
    environ["LIVE_DEFAULT_GPUS"] = "MetaX_c-500"
    (decision,) = await sim.spawn(submit, sim.port(TaskPort), env=environ)
    assert [task.model_id for task in sim.truth(TaskPort).tasks] == ["acme/b"]
    assert (decision.config["max_model_len"], decision.config["gpu_num"]) == (8192, 2)


def test_the_cache_subject(cli, tmp_path):
    (tmp_path / "mine.py").write_text(sample(SUITES, "(CacheSubject)"))
    result = cli("check", "--subject", "mine.py:Mine", "--runs", "25", "--jobs", "1")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("suite", "subject"),
    [
        ("deploy-pipeline", "PipelineSubject"),
        ("lease-cleanup", "WeightSubject"),
        ("queue-threshold", "QueueSubject"),
        ("runner-pool", "RunnerSubject"),
    ],
)
def test_a_sketch_of_a_subject_fits_its_base_class(suite, subject):
    module = ast.parse(sample(SUITES, f"({subject})"))
    module.body = [n for n in module.body if getattr(n, "module", "simkit").startswith("simkit")]
    exec(compile(module, suite, "exec"), names := {})
    sketch = names[module.body[-1].name]
    base = sketch.__base__
    assert suite in sketch.suites and not inspect.isabstract(sketch)
    for name, member in vars(sketch).items():
        if not name.startswith("_"):
            inherited = getattr(base, name)
            if callable(member):
                assert [*inspect.signature(member).parameters] == [
                    *inspect.signature(inherited).parameters
                ]
