"""The default subject of `autoscaler`, and the steps that the suite is written in.

Any list of steps is valid, and so is any step with a field at its default.
"""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import simkit
from simkit.ports import MachineSpec
from simkit.subjects import AutoscalerDriver, AutoscalerSubject

QUEUE_URL = "https://queue.example.com/stats"
ON_PODS = {
    "machines.create": "pods.create",
    "machines.list": "pods.list",
    "machines.destroy": "pods.delete",
}


class DropletScaler(AutoscalerSubject):
    main = "droplet_scaler:main"
    environment: ClassVar[Mapping[str, str]] = {
        "DIGITALOCEAN_TOKEN": "dummy",
        "QUEUE_URL": QUEUE_URL,
        "MAX_WORKERS": "3",
    }
    max_machines = 3
    period_s = 180
    period_variable = "POLL_SECONDS"
    settle_s = 3600
    concurrent_processes = True

    def set_demand(self, machines: int) -> None:
        self.sim.stub("GET", QUEUE_URL, {"depth": 10 * machines})

    def foreign_machines(self) -> list[MachineSpec]:
        first, second = super().foreign_machines()
        return [first, replace(second, name="render-farm-licences")]


def machines_for(level: str, subject: AutoscalerSubject) -> int:
    least, most = subject.min_machines, subject.max_machines
    return {"none": 0, "low": min(least + 1, most), "max": most, "too-high": most + 2}[level]


@dataclass(frozen=True, kw_only=True)
class Step:
    # How long the daemon is then left to work, in its own periods.
    periods: float = 1.5

    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Demand(Step):
    level: str = "low"

    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        await driver.demand(machines_for(self.level, driver.subject))


@dataclass(frozen=True)
class Restart(Step):
    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        await driver.start()
        driver.restart()


@dataclass(frozen=True)
class StartRival(Step):
    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        if driver.subject.concurrent_processes:
            await driver.start("b")


@dataclass(frozen=True)
class Mishap(Step):
    what: str = "preemption"

    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        driver.befall(self.what)


@dataclass(frozen=True, kw_only=True)
class CatchUp(Step):
    """Wait for the fleet to follow the demand, however long its boots, jobs and cool-downs take."""

    periods: float = 0.0

    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        await driver.start()
        await driver.catch_up()


@dataclass(frozen=True, kw_only=True)
class CredentialsExpire(Step):
    periods: float = 0.0

    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        await driver.outlive_credentials()


@dataclass(frozen=True)
class Aim(Step):
    """Change the demand, with a fault lying in wait for the next call of `at`."""

    fault: str = "lost-reply"
    at: str = "machines.create"
    level: str = "max"

    async def act(self, sim: simkit.Sim, driver: AutoscalerDriver) -> None:
        at = ON_PODS.get(self.at, self.at) if driver.subject.scales == "pods" else self.at
        sim.inject(self.fault, at=at, optional=True)
        await Demand(self.level).act(sim, driver)

    def simpler(self) -> list[Step]:
        return [Demand(self.level, periods=self.periods)]


async def play(sim: simkit.Sim, steps: Iterable[Step]) -> AutoscalerDriver:
    driver = AutoscalerDriver(sim)
    for step in steps:
        await step.act(sim, driver)
        await driver.start()
        await asyncio.sleep(step.periods * driver.period_s)
    await driver.start()
    await driver.settle()
    sim.sometimes("a machine is made", driver.machines_made)
    return driver
