"""Looks up live endpoints by name, which a cloud offers only through its whole listing."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

from simkit.core.consistency import ConsistentReader
from simkit.core.resources import intent_log
from simkit.core.resources.records import Key, Records
from simkit.ports import Endpoint

# A listing serves one later look-up for this many records, so its cost for each stays the same.
_RECORDS_PER_REUSE = 10
# It is already as old as it took to read, and may grow this many times as old.
_AGE_FACTOR, _LEAST_AGE_S = 10, 5


@dataclass
class _Listing:
    by_key: dict[Key, dict[str, Endpoint]]
    began_s: float
    ended_s: float
    abandoned: int  # As the records had it beforehand.
    reuses_left: int

    def serves(self, asked_s: float, records: Records) -> bool:
        if records.abandoned != self.abandoned:
            return False
        if asked_s <= self.began_s:
            return True
        self.reuses_left -= 1
        longest_s = max(_AGE_FACTOR * (self.ended_s - self.began_s), _LEAST_AGE_S)
        return self.reuses_left >= 0 and asked_s - self.ended_s <= longest_s


class NameFinder:
    """Ids that the records know to be gone are passed over."""

    def __init__(self, reader: ConsistentReader[Endpoint]) -> None:
        self._reader = reader
        self._listing: _Listing | None = None
        self._turns: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def find(self, key: Key, records: Records) -> Endpoint | None:
        retired = records.retired
        return await self._reader.find(lambda it: _key(it) == key and it.id not in retired)

    async def find_untracked(self, key: Key, records: Records) -> Endpoint | None:
        """For a name with no record. In a large fleet, calls that come close share a listing.

        Whatever a manager of this state has made since then has a record, unless it was abandoned.
        """
        if len(records) < intent_log.LARGE_FROM_RECORDS:
            self._listing = None
            return await self.find(key, records)
        asked_s = time.monotonic()
        async with self._turn():
            listing = self._listing
            if listing is None or not listing.serves(asked_s, records):
                began_s, abandoned = time.monotonic(), records.abandoned
                by_key = _indexed(await self._reader.list_all())
                reuses = max(len(records), len(by_key)) // _RECORDS_PER_REUSE
                listing = _Listing(by_key, began_s, time.monotonic(), abandoned, reuses)
                self._listing = listing
        found = listing.by_key.get(key, {}).values()
        return next((it for it in found if it.id not in records.retired), None)

    def _turn(self) -> asyncio.Lock:
        loop, turns = asyncio.get_running_loop(), self._turns
        if turns is None or turns[0] is not loop:
            turns = self._turns = loop, asyncio.Lock()
        return turns[1]


def _key(endpoint: Endpoint) -> Key:
    return endpoint.config.kind, endpoint.config.name


def _indexed(endpoints: Iterable[Endpoint]) -> dict[Key, dict[str, Endpoint]]:
    by_key: dict[Key, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        by_key.setdefault(_key(endpoint), {})[endpoint.id] = endpoint
    return by_key
