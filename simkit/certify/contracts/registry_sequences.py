"""The registry's stateful machine. A step names a version by its order of creation."""

from dataclasses import replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import Bundle, initialize, precondition, rule

from simkit.certify.context import ClauseContext
from simkit.certify.contracts.registry_parts import GENERATORS, Parts, all_shards
from simkit.certify.fake_port import FakePort
from simkit.certify.sequences import Side, Step, StepRecorder
from simkit.ports.weights import VersionState, WeightShard, WeightVersion

_SLOTS = ("a", "b")
_KINDS = st.sampled_from(["held", "ready", "staging"])
_HOLDERS = st.integers(1, GENERATORS)
_LIFE = (("lease", 1), ("delete_shard", "a"), ("mark", "releasing"), ("delete_shard", "b"))
_FOR_EVER_S = 1e12


class VersionSteps(StepRecorder):
    made = Bundle[int]("made")

    @initialize(target=made, life=st.permutations(_LIFE))
    def begin(self, life: list[Step]) -> int:
        """Few steps can be afforded, and chance alone seldom takes a version this far."""
        self.steps.append(("register",))
        first = self._create("held")
        self.steps += [("add_shard", first, slot) for slot in _SLOTS]
        self.steps += [(name, first, argument) for name, argument in life]
        return first

    @precondition(lambda self: self.may_create)
    @rule(target=made, kind=_KINDS | made)
    def create(self, kind: str | int) -> int:
        return self._create(kind)

    @rule(which=made, state=st.sampled_from(["ready", "releasing", "staging"]))
    def mark(self, which: int, state: str) -> None:
        self.steps.append(("mark", which, state))

    @rule(which=made, slots=st.sampled_from([_SLOTS, _SLOTS[:1]]))
    def add_shards(self, which: int, slots: tuple[str, ...]) -> None:
        self.steps += [("add_shard", which, slot) for slot in slots]

    @rule(which=made, slot=st.sampled_from(_SLOTS))
    def delete_shard(self, which: int, slot: str) -> None:
        self.steps.append(("delete_shard", which, slot))

    @rule(which=made, holder=_HOLDERS)
    def lease(self, which: int, holder: int) -> None:
        self.steps.append(("lease", which, holder))

    @rule(which=made, holder=_HOLDERS)
    def return_lease(self, which: int, holder: int) -> None:
        self.steps.append(("return_lease", which, holder))

    def _create(self, kind: str | int) -> int:
        number = self.creates
        self.steps.append(("create", number, kind))
        return number


class VersionSide(Side):
    reads = frozenset()

    def __init__(self, context: ClauseContext, port: Any, stem: str) -> None:
        super().__init__(context, port, stem)
        self._parts = Parts(context, stem)
        # The fake's clock races, and nothing may expire on one side alone.
        self._ttl_s = _FOR_EVER_S if isinstance(port, FakePort) else self._parts.ttl_s
        self._made: list[str] = []

    async def take(self, step: Step) -> object:
        """Where two refusals apply, either may come first. Other clauses check each alone."""
        reply = await super().take(step)
        return "refused" if isinstance(reply, str) else reply

    async def register(self) -> None:
        parts = self._parts
        await self.port.register_worker(parts.trainer, "trainer", parts.model, self._ttl_s)
        for generator in parts.generators:
            await self.port.register_worker(generator, "generator", parts.model, self._ttl_s)

    async def create(self, which: int, kind: str | int) -> object:
        """A number as `kind` means a delta on that version."""
        name, model = self._id(which), self._parts.model
        version = WeightVersion(name, model, "checkpoint", uri=f"s3://weights/{name}")
        if kind == "held":
            version = WeightVersion(name, model, "shards", slots=_SLOTS)
        elif kind == "ready":
            version = replace(version, state="ready")
        elif isinstance(kind, int):
            version = replace(version, payload="delta", base_id=self._id(kind), state="ready")
        reply = await self.port.create_version(version)
        self._made.append(name)
        return reply

    async def mark(self, which: int, state: VersionState) -> object:
        return await self.port.set_state(self._id(which), state)

    async def add_shard(self, which: int, slot: str) -> object:
        return await self.port.add_shard(self._shard(which, slot))

    async def delete_shard(self, which: int, slot: str) -> None:
        await self.port.delete_shard(self._shard(which, slot))

    async def lease(self, which: int, holder: int) -> object:
        worker_id = self._parts.generators[holder - 1]
        lease = await self.port.lease(self._id(which), worker_id, self._ttl_s)
        return lease.version_id, lease.worker_id

    async def return_lease(self, which: int, holder: int) -> object:
        return await self.port.return_lease(self._id(which), self._parts.generators[holder - 1])

    async def view(self) -> object:
        return [
            (await self.port.get_version(it), sorted(await all_shards(self.port, it), key=str))
            for it in self._made
        ]

    def _id(self, which: int) -> str:
        return f"{self.stem}-v{which}"

    def _shard(self, which: int, slot: str) -> WeightShard:
        return WeightShard(self._id(which), slot, self._parts.trainer, slot * 64)
