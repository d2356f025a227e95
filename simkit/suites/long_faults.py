"""Lets a fault that lasts for hours run its course before a suite stops the faults."""

import asyncio

from simkit.engine.sim import Sim


async def outlast_refusals(sim: Sim, patience_s: float) -> float:
    """Wait for each `operation-outage` to end, or to go untried for `patience_s`.

    Returns how long that took. A program that backs off may wait as long again before it retries.
    """
    began_s = sim.now
    while ends_s := [min(it.until_s, it.latest_s + patience_s) for it in sim._injector.refusals]:
        if (left_s := round(max(ends_s) - sim.now, 3)) <= 0:
            break
        await asyncio.sleep(left_s)
    return sim.now - began_s
