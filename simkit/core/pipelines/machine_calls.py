"""Calls to the machine port that do not take "I could not see it" for "it is gone"."""

import asyncio
from contextlib import suppress

from simkit.core.retry import RetryPolicy
from simkit.ports import NotFound, read_all
from simkit.ports.machines import Machine, MachinePort


class MachineCalls:
    """Each call has a deadline and is safe to repeat. Repeating is left to the caller."""

    def __init__(
        self,
        cloud: MachinePort,
        retry: RetryPolicy,
        visibility_delay_s: float | None,
        late_apply_s: float | None,
        listings: int,
    ) -> None:
        if listings < 1:
            raise ValueError("listings must be at least 1")
        vendor = cloud.capabilities
        self._cloud = cloud
        self._retry = retry
        self._visibility_delay_s = (
            vendor.visibility_delay_s if visibility_delay_s is None else visibility_delay_s
        )
        self._late_apply_s = vendor.late_apply_s if late_apply_s is None else late_apply_s
        self._listings = listings

    async def get(self, machine_id: str) -> Machine | None:
        """None only if it is still not found once the visibility delay has passed."""
        for wait_s in (0, self._visibility_delay_s):
            await asyncio.sleep(wait_s)
            with suppress(NotFound):
                return await self._retry.call(self._cloud.get(machine_id))
        return None

    async def find(self, cloud_name: str) -> Machine | None:
        """None only if no create that was sent before this call can have made it, or yet will."""
        if machine := await self._listed(cloud_name):
            return machine
        await asyncio.sleep(self._late_apply_s + self._visibility_delay_s)
        for _ in range(self._listings):
            if machine := await self._listed(cloud_name):
                return machine
        return None

    async def destroy(self, machine_id: str) -> None:
        for wait_s in (0, self._visibility_delay_s):
            await asyncio.sleep(wait_s)
            with suppress(NotFound):
                await self._retry.call(self._cloud.destroy(machine_id))
                return

    async def _listed(self, cloud_name: str) -> Machine | None:
        machines = await read_all(lambda cursor: self._retry.call(self._cloud.list(cursor)))
        return next((machine for machine in machines if machine.name == cloud_name), None)
