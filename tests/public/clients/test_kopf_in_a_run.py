"""kopf as published, started by its own command inside a run."""

from pathlib import Path

import httpx

from tests.outcomes import passes
from tests.wire.kubernetes.conversation import DEFINITION, DEFINITIONS, training

TRAININGS = "/apis/example.com/v1/namespaces/default/trainings"
COMMAND = ["kopf", "run", "--all-namespaces", Path(__file__).with_name("trainer.py")]


async def reconciles(sim):
    api = httpx.AsyncClient(base_url="https://kubernetes.default.svc")
    (await api.post(DEFINITIONS, json=DEFINITION)).raise_for_status()
    (await api.post(TRAININGS, json=training("llama", gpus=2))).raise_for_status()
    operator = sim.spawn(COMMAND, name="operator", daemon=True, restart=True)
    await sim.eventually(sim.inventory)
    sim.calm()
    (await api.delete(f"{TRAININGS}/llama")).raise_for_status()
    await sim.eventually(lambda: not sim.inventory())
    assert (await api.get(TRAININGS)).json()["items"] == []
    return operator


def test_the_operator_reconciles_and_stops_on_sigterm():
    async def scenario(sim):
        operator = await reconciles(sim)
        operator.terminate()
        await operator
        assert (operator.returncode, operator.restarts) == (0, 0)

    assert passes(scenario, runs=3).digest == passes(scenario, runs=3).digest


def test_the_operator_survives_kills():
    async def scenario(sim):
        await reconciles(sim)

    assert passes(scenario, runs=12, faults=["kill"]).faults_fired["kill"]
