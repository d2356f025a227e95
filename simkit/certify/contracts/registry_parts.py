"""What the registry's clauses are built from, and how to clear up after them."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from simkit.certify.context import ClauseContext, expect_equal
from simkit.certify.tracker import ResourceTracker, TrackedResource
from simkit.ports import NotFound, read_all
from simkit.ports.weights import (
    Role,
    VersionState,
    WeightShard,
    WeightVersion,
)

# In real seconds: longer than any clause, and shorter than cleanup's default deadline.
_TTL_S = 120
GENERATORS = 2  # Of one model. Nothing lists leases, so cleanup must be able to name their holders.


class VersionTracker(ResourceTracker):
    """No record can be erased. A version is gone once it is retired and has no shards.

    Workers and leases are not in the ledger, since they expire by themselves.
    """

    billed = False
    unique_names = True

    def made_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        return _version(arguments["version"].id) if method == "create_version" else None

    def changed_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        if method == "register_worker":
            return TrackedResource(arguments["worker_id"], kind="worker")
        shard = arguments.get("shard")
        return _version(arguments["version_id"] if shard is None else shard.version_id)

    async def find(self, port: Any, wanted: Sequence[TrackedResource]) -> list[TrackedResource]:
        found = []
        for version_id in dict.fromkeys(resource.name for resource in wanted):
            with contextlib.suppress(NotFound):
                version = await port.get_version(version_id)
                if version.state != "releasing" or await _shards_of(port, version):
                    found.append(_version(version_id))
        return found

    async def remove(self, port: Any, resource: TrackedResource) -> None:
        version = await port.set_state(resource.name, "releasing")
        for generator in _generators(version.model):
            await port.return_lease(version.id, generator)
        shards = await _shards_of(port, version)
        # Only a shard's own worker may delete it, and its registration may have lapsed.
        for worker_id in {shard.worker_id for shard in shards}:
            await port.register_worker(worker_id, "trainer", version.model, _TTL_S)
        for shard in shards:
            with contextlib.suppress(NotFound):
                await port.delete_shard(shard)


def _version(version_id: str) -> TrackedResource:
    return TrackedResource(version_id, kind="version", counted=False)


def _generators(model: str) -> list[str]:
    return [f"{model}-generator{number + 1}" for number in range(GENERATORS)]


async def _shards_of(port: Any, version: WeightVersion) -> list[WeightShard]:
    return await all_shards(port, version.id) if version.payload == "shards" else []


async def all_shards(port: Any, version_id: str) -> list[WeightShard]:
    return await read_all(lambda cursor: port.list_shards(version_id, cursor))


class Parts:
    """Versions and workers of one model, which is the run's own."""

    def __init__(self, context: ClauseContext, model: str = "") -> None:
        self._context = context
        self.model = model or context.name("model")
        self.trainer, self.generators = f"{self.model}-trainer", _generators(self.model)
        self._unused = iter(self.generators)
        self.ttl_s = _TTL_S * context.pace.scale

    def checkpoint(self, state: VersionState = "ready") -> WeightVersion:
        """A registry never reads the URI, so nothing is stored there."""
        name = self._context.name("v")
        uri = f"s3://weights/{name}/index.json"
        return WeightVersion(name, self.model, "checkpoint", uri=uri, state=state)

    def delta(self, base: WeightVersion, state: VersionState = "ready") -> WeightVersion:
        return replace(self.checkpoint(state), payload="delta", base_id=base.id)

    def held(self, slots: tuple[str, ...]) -> WeightVersion:
        return WeightVersion(self._context.name("v"), self.model, "shards", slots=slots)

    def shards(self, version: WeightVersion, trainer: str) -> list[WeightShard]:
        return [
            WeightShard(version.id, slot, trainer, hashlib.sha256(slot.encode()).hexdigest())
            for slot in version.slots
        ]

    async def create(self, version: WeightVersion) -> WeightVersion:
        await self._context.port.create_version(version)
        return version

    async def worker(self, role: Role) -> str:
        worker_id = self.trainer if role == "trainer" else next(self._unused)
        await self._context.port.register_worker(worker_id, role, self.model, self.ttl_s)
        return worker_id

    async def published(self, slots: tuple[str, ...]) -> tuple[WeightVersion, list[WeightShard]]:
        version = await self.create(self.held(slots))
        shards = self.shards(version, await self.worker("trainer"))
        for shard in shards:
            await self._context.port.add_shard(shard)
        return version, shards

    async def expect_shown(self, version: WeightVersion) -> None:
        async for attempt in self._context.until_visible():
            with attempt:
                expect_equal(
                    await self._context.port.get_version(version.id), version, "the record"
                )
