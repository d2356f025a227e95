"""Reads the cloud with due suspicion: "I could not see it" is not "it is gone"."""

import asyncio
from collections.abc import Collection

from simkit.core.retry import RetryPolicy
from simkit.ports import Endpoint, EndpointPort, NotFound, read_all


class Lookout:
    def __init__(
        self, cloud: EndpointPort, retry: RetryPolicy, visibility_delay_s: float, listings: int
    ) -> None:
        self._cloud = cloud
        self._retry = retry
        self._visibility_delay_s = visibility_delay_s
        self._listings = listings

    async def let_reads_catch_up(self) -> None:
        await asyncio.sleep(self._visibility_delay_s)

    async def get(self, endpoint_id: str) -> Endpoint | None:
        """None only if the endpoint is still not found once the visibility delay has passed."""
        if seen := await self._glance(endpoint_id):
            return seen
        await self.let_reads_catch_up()
        return await self._glance(endpoint_id)

    async def find(self, kind: str, name: str, retired: Collection[str]) -> Endpoint | None:
        """None only if several listings agree, since one can be empty or skip an item."""
        for _ in range(self._listings):
            for endpoint in await self._list():
                config = endpoint.config
                if (config.kind, config.name) == (kind, name) and endpoint.id not in retired:
                    return endpoint
        return None

    async def everything(self) -> list[Endpoint]:
        seen = {e.id: e for _ in range(self._listings) for e in await self._list()}
        return list(seen.values())

    async def _glance(self, endpoint_id: str) -> Endpoint | None:
        try:
            return await self._retry.call(self._cloud.get(endpoint_id))
        except NotFound:
            return None

    async def _list(self) -> list[Endpoint]:
        return await read_all(lambda cursor: self._retry.call(self._cloud.list(cursor)))
