"""autoscaler: the machines follow the demand, within the maximum, and none is left billing."""

import asyncio
import random

from autoscaler_steps import (
    Aim,
    CatchUp,
    CredentialsExpire,
    Demand,
    DropletScaler,
    Mishap,
    Restart,
    StartRival,
    Step,
    machines_for,
    play,
)
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import simkit
from simkit.faults import ALL
from simkit.subjects import AutoscalerDriver

HOUR_S = 3600.0
DAYS = 2
# From midnight, for three hours each.
DAILY_DEMAND = ("none", "none", "low", "max", "too-high", "max", "low", "low")

levels = st.sampled_from(("none", "low", "max", "too-high"))
mishaps = st.sampled_from(("preemption", "server-delete", "failed", "stuck", "never-joins"))
# At once, after one look at the demand, and after a few.
periods = st.sampled_from((0.0, 1.1, 2.5))


class Operations(RuleBasedStateMachine):
    """Writes a list of steps. It knows only whether it has started a second daemon."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.has_rival = False

    @initialize(level=st.sampled_from(("low", "max")))
    def first_demand(self, level: str) -> None:
        self.steps.append(Demand(level))

    @rule(level=levels, periods=periods)
    def demand(self, level: str, periods: float) -> None:
        self.steps.append(Demand(level, periods=periods))

    @rule(what=mishaps, periods=periods)
    def mishap(self, what: str, periods: float) -> None:
        self.steps.append(Mishap(what, periods=periods))

    @rule(periods=periods)
    def restart(self, periods: float) -> None:
        self.steps.append(Restart(periods=periods))

    @precondition(lambda self: not self.has_rival)
    @rule(periods=periods)
    def start_rival(self, periods: float) -> None:
        self.steps.append(StartRival(periods=periods))
        self.has_rival = True


CORNERS: list[list[Step]] = [
    [Aim("lost-reply"), Demand("low")],
    [Aim("late-request", periods=0.05), Restart(), Mishap("server-delete")],
    [Aim("kill-after"), Aim("error", "machines.destroy", "none")],
    [Demand("too-high", periods=2.5), Aim("empty-list", "machines.list")],
    [Demand("max", periods=0), StartRival(), Mishap("preemption")],
    [Mishap("stuck", periods=0), Demand("max")],
    # The replacement gets the address of a machine that worked.
    [Demand("max"), CatchUp(), Mishap("never-joins", periods=0), Mishap("preemption")],
    [Demand("low"), CatchUp(), Restart(), CredentialsExpire(), Demand("max")],
    [Mishap("failed", periods=0), Aim("no-capacity"), CatchUp()],
]


@simkit.scenario(
    runs=8 * len(CORNERS), faults=ALL, subject=DropletScaler, steps=st.sampled_from(CORNERS)
)
async def test_tight_corners(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(runs=32, faults=ALL, every_pair=True, subject=DropletScaler)
async def test_every_call_can_fail(sim: simkit.Sim) -> None:
    driver = await play(sim, [Demand("too-high"), CatchUp(), Demand("low"), CatchUp()])
    if driver.subject.max_machines > machines_for("low", driver.subject):
        sim.sometimes("a machine is destroyed", driver.machines_destroyed)


@simkit.scenario(runs=24, faults=ALL, subject=DropletScaler, steps=Operations)
async def test_operations(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@simkit.scenario(runs=8, faults=ALL, subject=DropletScaler)
async def test_two_days(sim: simkit.Sim) -> None:
    """A demand that rises and falls each day, with a restart and a machine lost on the way.

    An hour is one period, so for a daemon whose period cannot be set, the days are shorter.
    """
    driver = AutoscalerDriver(sim, period_s=HOUR_S)
    shifts = DAILY_DEMAND * DAYS
    restart_in, loss_in = (random.randrange(len(shifts)) for _ in range(2))
    await driver.start()
    for shift, level in enumerate(shifts):
        await driver.demand(machines_for(level, driver.subject))
        if shift == restart_in:
            driver.restart()
        if shift == loss_in:
            driver.befall("preemption")
        await asyncio.sleep(24 / len(DAILY_DEMAND) * driver.period_s)
    await driver.settle()
    sim.sometimes("a machine is made", driver.machines_made)
