"""launch-teardown: `up` brings the promised machines, and `down` leaves nothing billed."""

from collections.abc import Callable
from typing import Any

from hypothesis import strategies as st
from launcher_steps import (
    BadBoot,
    Down,
    Interrupt,
    Mishap,
    Overlap,
    Step,
    TryDown,
    TryUp,
    Up,
    play,
)
from port_launcher import PortLauncher

import simkit
from simkit.faults import ALL


def stories(*variants: list[Step]) -> Callable[..., Any]:
    """Each is played once as it is, and seven times with faults. One run plays the first."""
    steps = st.sampled_from(variants)
    return simkit.scenario(runs=8 * len(variants), faults=ALL, subject=PortLauncher, steps=steps)


@simkit.scenario(runs=80, faults=ALL, every_pair=True, subject=PortLauncher)
async def test_up(sim: simkit.Sim) -> None:
    driver = await play(sim, [Up()])
    sim.sometimes("`down` succeeds", "down" in driver.judged)


@stories([Up(), Up()], [Up(), Mishap(), Up()], [Up(), Mishap("preemption"), Up()])
async def test_up_again(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@stories([BadBoot("stuck")], [BadBoot("stuck", is_last=True)], [BadBoot("failed"), Up()])
async def test_bad_boot(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@stories([TryUp("lost-reply")], [TryUp("lost-reply"), Up()], [TryUp("late-request")])
async def test_unanswered_create(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@stories([Overlap(), Overlap("down", "down")], [Overlap(at="first machine")])
async def test_two_at_once(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@stories(
    [Interrupt(at="first machine"), Up()],
    [Interrupt(at="last machine")],
    [Interrupt(at="first other"), Up()],
    [Interrupt(at="last machine", later_s=5, by="SIGINT"), Up()],
    [Interrupt(at="first machine", by="SIGTERM")],
    [Up(), Interrupt("down")],
    [Up(), Interrupt("down", by="SIGINT"), Up()],
)
async def test_interrupted(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@stories(
    [Overlap("up", "down", "first machine")],
    [Overlap("up", "down", "last machine")],
    [Overlap("up", "down", "last machine", later_s=10)],
)
async def test_down_during_up(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)


@stories([TryUp(), Down()], [Down(), Up(), Down(), Up()], [Up(), TryDown()])
async def test_down_again(sim: simkit.Sim, steps: list[Step]) -> None:
    await play(sim, steps)
