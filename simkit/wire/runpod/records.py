"""Resources that no port stands behind: templates, network volumes and registry logins.

Every resource in this package is a flat dictionary with GraphQL's field names, which the REST
versions translate.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Protocol

from simkit.fakes.inventory import ResourceTable
from simkit.fakes.machines.rental import Rental
from simkit.files.durations import HOURS_PER_MONTH
from simkit.ports import InvalidRequest, NotFound
from simkit.wire.runpod.catalog import Catalog

Record = dict[str, Any]
USER_ID = "user-1"
_MAX_RECORDS = 10_000
_MAX_VOLUME_GB = 4096


class Collection(Protocol):
    async def create(self, given: Record) -> Record: ...

    async def get(self, key: str) -> Record: ...

    async def all(self) -> list[Record]: ...

    async def update(self, key: str, given: Record) -> Record: ...

    async def delete(self, key: str) -> None: ...


class Records:
    def __init__(self, noun: str, id_prefix: str) -> None:
        self.by_id: dict[str, Record] = {}
        self._noun = noun
        self._id_prefix = id_prefix
        self._made = 0

    def found(self, key: str) -> Record:
        if key not in self.by_id:
            raise NotFound(f"{self._noun} {key} was not found")
        return self.by_id[key]

    def check(self, new: Record, old: Record | None) -> None:
        if not new.get("name"):
            raise InvalidRequest(f"a {self._noun} needs a name")

    async def create(self, given: Record) -> Record:
        if len(self.by_id) >= _MAX_RECORDS:
            raise InvalidRequest(f"simkit keeps {_MAX_RECORDS:,} of these at most")
        self.check(given, None)
        self._made += 1
        key = f"{self._id_prefix}-{self._made}"
        return self._stored(given | {"id": key})

    async def get(self, key: str) -> Record:
        return self.found(key)

    async def all(self) -> list[Record]:
        return list(self.by_id.values())

    async def update(self, key: str, given: Record) -> Record:
        old = self.found(key)
        self.check(old | given, old)
        return self._stored(old | given | {"id": key})

    async def delete(self, key: str) -> None:
        del self.by_id[self.found(key)["id"]]

    def _stored(self, record: Record) -> Record:
        self.by_id[record["id"]] = record
        return record


class Volumes(Records):
    def __init__(self, catalog: Catalog, inventory: ResourceTable, usd_per_gb_month: float) -> None:
        super().__init__("network volume", "vol")
        self._catalog = catalog
        self._inventory = inventory
        self._usd_per_gb_hour = usd_per_gb_month / HOURS_PER_MONTH

    async def delete(self, key: str) -> None:
        await super().delete(key)
        self._inventory.remove("volume", key)

    def _stored(self, record: Record) -> Record:
        price, settings = record["size"] * self._usd_per_gb_hour, {"size": record["size"]}
        self._inventory.put(
            "volume", record["id"], record["name"], usd_per_hour=price, settings=settings
        )
        return super()._stored(record)

    def check(self, new: Record, old: Record | None) -> None:
        super().check(new, old)
        self._catalog.check_region(new["dataCenterId"])
        if not 1 <= new["size"] <= _MAX_VOLUME_GB:
            raise InvalidRequest(f"size must be from 1 to {_MAX_VOLUME_GB} GB")
        if old and (new["size"] < old["size"] or new["dataCenterId"] != old["dataCenterId"]):
            raise InvalidRequest("a network volume can grow, and can neither shrink nor move")


class Registries(Records):
    def __init__(self) -> None:
        super().__init__("registry login", "reg")
        self.users: defaultdict[str, list[Rental]] = defaultdict(list)  # Now, or once.

    async def delete(self, key: str) -> None:
        for pod in self.users[self.found(key)["id"]]:
            if pod.destroyed_s == math.inf and pod.details["containerRegistryAuthId"] == key:
                raise InvalidRequest(f"registry login {key} is in use by pod {pod.id}")
        await super().delete(key)


def referred_to(records: Records, key: str) -> Record:
    """A wrong id inside a body is a bad request. A 404 would mean the resource in the path."""
    try:
        return records.found(key)
    except NotFound as error:
        raise InvalidRequest(str(error)) from None


def picked(record: Mapping[str, Any], names: tuple[str, ...]) -> Record:
    return {name: record[name] for name in names if name in record}


def split(commas: str | None) -> list[str]:
    return [part.strip() for part in (commas or "").split(",") if part.strip()]
