"""A deployer that looks right and leaks GPUs, and a scenario that shows how.

simkit check scenarios/examples/naive_deployer.py
simkit check --subject scenarios/examples/naive_deployer.py:NaiveSubject
"""

import asyncio
import json
from pathlib import Path

import simkit
from simkit.invariants import OneLivePerName
from simkit.ports import EndpointConfig, EndpointPort, OutcomeUnknown
from simkit.subjects import ResourceSubject

STATE = Path("endpoints.json")


def load() -> dict[str, str]:
    return json.loads(STATE.read_text()) if STATE.exists() else {}


async def deploy(cloud: EndpointPort, config: EndpointConfig) -> str:
    while config.name not in load():
        try:
            endpoint = await cloud.create(config)
        except OutcomeUnknown:
            await asyncio.sleep(1)  # It timed out, so try again.
        else:
            STATE.write_text(json.dumps(load() | {config.name: endpoint.id}))
    return load()[config.name]


@simkit.scenario(runs=100, faults=["lost-reply", "kill-after"])
async def test_deploys_once(sim: simkit.Sim) -> None:
    sim.check(OneLivePerName(sim.truth(EndpointPort)))
    config = EndpointConfig("llm", "vllm:1", gpus=("H100",), workers_min=2, workers_max=4)
    await sim.spawn(deploy, sim.port(EndpointPort), config, name="deployer", restart=True)


class NaiveSubject(ResourceSubject):
    """The same deployer under the stock suites."""

    undeploy_ways = ()

    async def deploy(self, config: EndpointConfig) -> str:
        return await deploy(self.cloud, config)

    async def tracked(self) -> list[str]:
        return list(load().values())
