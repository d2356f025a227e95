"""The steps that `launch-teardown` is written in.

Any list of steps is valid, and so is any step with a field at its default.
"""

import asyncio
import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import simkit
from simkit.subjects import LauncherDriver

Action = Literal["up", "down"]
# In a command's life: at once, or as a request takes effect and before its reply comes.
Moment = Literal["start", "first change", "first machine", "last machine", "first other"]


def has_come(moment: Moment, driver: LauncherDriver) -> Callable[[], bool]:
    cluster = driver.cluster
    cluster.look()
    before = len(cluster.own)
    return {
        "start": lambda: True,
        "first change": lambda: len(cluster.own) != before,
        "first machine": lambda: bool(cluster.machines),
        "last machine": lambda: len(cluster.machines) >= driver.subject.machines,
        "first other": lambda: len(cluster.own) > len(cluster.machines),
    }[moment]


class Step:
    async def act(self, driver: LauncherDriver) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Up(Step):
    """Until it succeeds."""

    async def act(self, driver: LauncherDriver) -> None:
        await driver.up()


@dataclass(frozen=True)
class Down(Step):
    async def act(self, driver: LauncherDriver) -> None:
        await driver.down()


@dataclass(frozen=True)
class TryUp(Step):
    """Once, with a fault lying in wait for the first create, if one is named."""

    fault: str | None = None

    async def act(self, driver: LauncherDriver) -> None:
        if self.fault:
            driver.aim_at_create(self.fault)
        await driver.once("up")


@dataclass(frozen=True)
class TryDown(Step):
    """Once, with a fault lying in wait for the first listing of machines."""

    fault: str = "empty-list"

    async def act(self, driver: LauncherDriver) -> None:
        driver.aim_at_listing(self.fault)
        await driver.once("down")


@dataclass(frozen=True)
class BadBoot(Step):
    """One `up`, whose first or last machine has this trouble."""

    trouble: str = "stuck"
    is_last: bool = False

    async def act(self, driver: LauncherDriver) -> None:
        command = driver.begin("up")
        await driver.spoil_boot(command, self.trouble, self.is_last * (driver.subject.machines - 1))
        await driver.finish(command)


@dataclass(frozen=True)
class Mishap(Step):
    fault: str = "server-delete"

    async def act(self, driver: LauncherDriver) -> None:
        await driver.befall(self.fault)


@dataclass(frozen=True)
class Interrupt(Step):
    action: Action = "up"
    at: Moment = "first change"
    later_s: float = 0
    by: str = "SIGKILL"

    async def act(self, driver: LauncherDriver) -> None:
        moment, command = has_come(self.at, driver), driver.begin(self.action)
        if await driver.reach(command, moment):
            await asyncio.sleep(self.later_s)
            command.process.send_signal(signal.Signals[self.by])
        await driver.finish(command)


@dataclass(frozen=True)
class Overlap(Step):
    """The second command starts during the first, or after it if the subject allows no overlap."""

    first: Action = "up"
    second: Action = "up"
    at: Moment = "start"
    later_s: float = 0

    async def act(self, driver: LauncherDriver) -> None:
        if not driver.subject.concurrent_processes:
            await driver.once(self.first)
            await driver.once(self.second)
            return
        moment, first = has_come(self.at, driver), driver.begin(self.first)
        await driver.reach(first, moment)
        await asyncio.sleep(self.later_s)
        await driver.finish(first, driver.begin(self.second, "b"))


async def play(sim: simkit.Sim, steps: Iterable[Step]) -> LauncherDriver:
    """Every play ends with a `down`, which must leave nothing."""
    driver = await LauncherDriver.of(sim)
    for step in steps:
        await step.act(driver)
    await driver.down()
    return driver
