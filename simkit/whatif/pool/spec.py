"""The keys of a runner-pool what-if."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from simkit.core import PoolLimits
from simkit.fakes import Model
from simkit.fakes.model import load_model
from simkit.fakes.sections import Amount, Price, Rate, Section, Spot
from simkit.whatif.spec import Count, Outage, Outages, Period, Seconds, Spec
from simkit.whatif.workloads.jobs import accepted_types
from simkit.whatif.workloads.spec import Workload

WARM_ABOVE_MAX = "warm is above max"
_SIZES = "give size for runners that are always on, or else warm and max"
_MAX_POOLS = 100
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


class Machines(Section, frozen=True):
    """The keys of one pool."""

    size: Count | None = None
    warm: Count | None = None
    max: Count | None = None
    reserved: Count | None = None
    gpu_type: Name | None = None
    gpus_per_node: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    gpu_sharing: bool = True
    boot_s: Seconds = 0
    shutdown_s: Seconds = 0
    api_latency_s: Seconds = 0
    idle_timeout_s: Seconds = 300
    single_use: bool = False
    usd_per_gpu_hour: Price | None = None
    reserved_usd_per_gpu_hour: Price | None = None

    def __post_init__(self) -> None:
        if self.size is not None and (self.max is not None or self.warm is not None):
            raise ValueError(_SIZES)
        if self.max is not None and (self.warm or 0) > self.max:
            raise ValueError(WARM_ABOVE_MAX)
        if self.single_use and self.gpus_per_node is not None:
            raise ValueError("a single_use runner has one job, so it cannot have gpus_per_node")

    @property
    def is_sized(self) -> bool:
        is_all_reserved = self.reserved is not None and self.warm is None
        return self.size is not None or self.max is not None or is_all_reserved

    @property
    def limits(self) -> PoolLimits:
        if self.max is not None:
            return PoolLimits(self.warm or 0, self.max)
        size = (self.reserved or 0) if self.size is None else self.size
        return PoolLimits(size, size)


class PoolSection(Machines, frozen=True):
    """The only pool, or what all of `pools` share. They also share one queue."""

    scheduling: Literal["fcfs", "backfill"] = "fcfs"
    queue_limit: Count | None = None
    shared_queue: bool = False


class _OwnFaults(Section, frozen=True):
    spot: bool = False
    preemptions_per_hour: Rate | None = None
    outages: list[Outage] | None = None
    outages_per_day: Rate | None = None
    outage_s: Seconds | None = None


if TYPE_CHECKING:
    NamedPool = _OwnFaults
else:
    # Every key of a pool, with None for "as [pool] says".
    NamedPool = msgspec.defstruct(
        "NamedPool",
        [(field.name, field.type | None, None) for field in msgspec.structs.fields(Machines)],
        bases=(_OwnFaults,),
        module=__name__,
        frozen=True,
    )


class Prices(Section, frozen=True):
    warm_usd_per_gpu_hour: Price
    burst_usd_per_gpu_hour: Price


class PoolFaults(Outages, frozen=True):
    preemptions_per_hour: Rate = 0
    spot: Spot = "all"
    checkpoint_s: Period | None = None
    max_attempts: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 20


class Scheduler(Section, frozen=True):
    priorities: Literal["high-first", "low-first", "ignore"] | list[str] | None = None
    preempt: bool = False
    borrowing: bool = True
    reclaim: bool = False


class Team(Section, frozen=True):
    quota_gpus: Amount
    borrow_gpus: Amount | None = None


class Policy(Section, frozen=True):
    function: str | None = None
    parameters: dict[str, Any] = msgspec.field(default_factory=dict)
    interval_s: Period = 60
    subject: str | None = None
    spares_busy: bool = False

    def __post_init__(self) -> None:
        if self.function and self.subject:
            raise ValueError("give function or subject, not both")
        if self.parameters and not self.function:
            raise ValueError("parameters are for a function")

    @property
    def name(self) -> str | None:
        """None if no code of the user's sizes the pools."""
        return self.function or self.subject


class Pool(msgspec.Struct, frozen=True):
    """One pool, with all that the other sections say of it."""

    name: str
    machines: Machines
    limits: PoolLimits
    gpu_types: frozenset[str]  # Empty if the file names none.
    gpus: int  # On each machine.
    reserved_usd_per_gpu_hour: float
    usd_per_gpu_hour: float
    faults: Outages
    preemptions_per_hour: float
    spared: int  # This many of the oldest machines are never preempted.

    @property
    def has_faults(self) -> bool:
        return bool(self.preemptions_per_hour or self.faults.outages or self.faults.outages_per_day)


class PoolSpec(Spec, frozen=True, kw_only=True):
    workload: Workload
    pool: PoolSection
    pools: dict[str, NamedPool] = msgspec.field(default_factory=dict)
    scheduler: Scheduler = Scheduler()
    teams: dict[str, Team] = msgspec.field(default_factory=dict)
    policy: Policy = msgspec.field(default_factory=Policy)
    prices: Prices
    faults: PoolFaults

    def __post_init__(self) -> None:
        if len(self.pools) > _MAX_POOLS:
            raise ValueError(f"the limit is {_MAX_POOLS} pools")
        pools = self.all_pools()
        if self.policy.subject:
            if self.pools or self.pool.single_use or pools[0].has_faults:
                raise ValueError("policy.subject cannot go with pools, single_use or faults")
        elif unsized := [pool.name for pool in pools if not pool.machines.is_sized]:
            raise ValueError(f"{'pools.' * bool(self.pools)}{unsized[0]}: {_SIZES}")
        elif not self.pools and not pools[0].limits.max:
            raise ValueError("pool: size or max must be at least 1")
        for key in ("gpu_type", "gpus_per_node"):
            if len({getattr(pool.machines, key) is None for pool in pools}) > 1:
                raise ValueError(f"give {key} for every pool, or for none")
        evicts = self.scheduler.preempt or self.scheduler.reclaim
        if evicts and any(pool.machines.single_use for pool in pools):
            raise ValueError("a single_use runner cannot be taken over by preempt or reclaim")
        if len({name.casefold() for name in self.teams}) < len(self.teams):
            raise ValueError("a team is given twice, in different spellings")

    @property
    def is_random(self) -> bool:
        return self.workload.is_random or any(
            pool.preemptions_per_hour or pool.faults.outages_per_day for pool in self.all_pools()
        )

    @property
    def concurrency(self) -> int | None:
        """How many jobs a machine runs at once, whatever their GPUs. With None they are packed."""
        return None if self.all_pools()[0].machines.gpus_per_node else 1

    @property
    def binds_late(self) -> bool:
        """Whether a job stays in the queue until a machine is ready, and not on one that boots."""
        return bool(self.pool.shared_queue or self.policy.name)

    @property
    def states_prices(self) -> bool:
        """Otherwise a daemon's machines cost what its cloud bills."""
        is_priced = self.pool.usd_per_gpu_hour is not None or self.pool.reserved is not None
        return is_priced or not self.has_default_prices

    @property
    def has_default_prices(self) -> bool:
        usual = _only(msgspec.structs.asdict(load_model("default").capacity), Prices)
        return self.prices == Prices(**usual)

    def all_pools(self) -> list[Pool]:
        """In the order of fallback."""
        if not self.pools:
            spares_warm = self.faults.spot == "burst"
            rate = self.faults.preemptions_per_hour
            return [self._pool("pool", self.pool, self.faults, rate, spares_warm)]
        return [self._named(name, named) for name, named in self.pools.items()]

    def _named(self, name: str, named: NamedPool) -> Pool:
        own = {k: v for k, v in msgspec.structs.asdict(named).items() if v is not None}
        shared = msgspec.structs.asdict(self.pool)
        if "size" in own:
            shared |= {"warm": None, "max": None}
        elif own.keys() & {"warm", "max"}:
            shared |= {"size": None}
        faults = msgspec.structs.asdict(self.faults) if named.spot else {}
        faults |= own | ({"outage_s": self.faults.outage_s} if named.outage_s is None else {})
        try:
            machines = Machines(**_only(shared | own, Machines))
            outages = Outages(**_only(faults, Outages))
        except ValueError as error:
            raise ValueError(f"pools.{name}: {error}") from None
        return self._pool(name, machines, outages, faults.get("preemptions_per_hour", 0), False)

    def _pool(
        self, name: str, machines: Machines, faults: Outages, rate: float, spares_warm: bool
    ) -> Pool:
        own, prices = machines.usd_per_gpu_hour, self.prices
        offers = (machines.reserved_usd_per_gpu_hour, own, prices.warm_usd_per_gpu_hour)
        return Pool(
            name,
            machines,
            machines.limits,
            accepted_types(machines.gpu_type or ""),
            machines.gpus_per_node or 1,
            next(offer for offer in offers if offer is not None),
            prices.burst_usd_per_gpu_hour if own is None else own,
            faults,
            rate,
            max(machines.reserved or 0, machines.limits.warm * spares_warm),
        )


def _only(keys: dict[str, Any], section: type[Section]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key in section.__struct_fields__}


def defaults(model: Model, is_named: bool) -> dict[str, Any]:
    capacity = msgspec.structs.asdict(model.capacity)
    prices = {key: capacity.pop(key) for key in Prices.__struct_fields__}
    pool = {
        "boot_s": model.pods.schedule_s + model.pods.boot_s,
        "shutdown_s": model.pods.shutdown_s,
        "api_latency_s": 2 * model.latency.typical_s,
    }
    return {"prices": prices, "faults": capacity, "pool": pool if is_named else {}}
