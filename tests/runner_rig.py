"""A runner controller on the fake cluster, in virtual time."""

import asyncio
import functools

import pytest

from simkit.core import RunnerController, RunnerError, RunnerPool
from simkit.ports import PodPort
from tests.outcomes import passes

POOL = RunnerPool("gpu", "acme", warm=1, max=2, gpus=1, workspace_claim="shared")
KEY = POOL.key


def simulated(function=None, **options):
    if function is None:
        return functools.partial(simulated, **options)

    def test():
        passes(function, runs=2, **options)

    return test


def controller_for(sim, *pools):
    controller = RunnerController(sim.port(PodPort))
    for pool in pools or [POOL]:
        controller.apply_pool(pool)
    return controller


def running(sim, *pools):
    controller = controller_for(sim, *pools)
    return controller, asyncio.create_task(controller.run())


def pods(sim):
    return sim.truth(PodPort).live()


def calls(sim, operation):
    return [e for e in sim.history if e.kind == "effect" and e.data.operation == operation]


async def reason_of(call):
    with pytest.raises(RunnerError) as refusal:
        await call
    return refusal.value.reason


class Adapter:
    """A port whose calls go through `check` first."""

    def __init__(self, port, check):
        self.port, self.check = port, check

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self.check(name, *arguments)
            return await getattr(self.port, name)(*arguments, **options)

        return self.port.capabilities if name == "capabilities" else call
