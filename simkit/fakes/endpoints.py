"""A GPU cloud's endpoints, as a plain state machine with a clock handed to it."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simkit.fakes.indexes import Groups, Roll
from simkit.fakes.inventory import Resource, ResourceSource
from simkit.fakes.model import Model
from simkit.fakes.registry import fake
from simkit.fakes.sections import ENDPOINT_FIELDS, EndpointsModel, GpuType
from simkit.fakes.world import World
from simkit.faults.backend import Backend, Choose, current_caller
from simkit.faults.kinds import Fault
from simkit.ports import (
    Endpoint,
    EndpointCapabilities,
    EndpointConfig,
    EndpointPort,
    InvalidRequest,
    NoCapacity,
    NotFound,
    Page,
    QuotaExceeded,
)

_RESTARTS_WORKERS = ("image", "gpus", "gpu_count", "env")


@dataclass(frozen=True)
class _Version:
    """An endpoint from one moment until the next change. `config` is None once it is deleted."""

    since_s: float
    config: EndpointConfig | None
    gpu: GpuType
    ready_s: float
    written_by: str | None

    @property
    def is_throttled(self) -> bool:
        return self.ready_s == math.inf

    @property
    def gpus_held(self) -> int:
        return _gpus_wanted(self.config) if self.config and not self.is_throttled else 0


class FakeEndpoints(Backend, ResourceSource):
    """The port's methods without `async`, and the truth for invariants: `live` and the bill."""

    port_name = "endpoints"
    server_faults = frozenset(
        {
            Fault.STALE_READ,
            Fault.SERVER_DEFAULTS,
            Fault.SERVER_CHANGE,
            Fault.SERVER_DELETE,
            Fault.PREEMPTION,
        }
    )

    # The fields that a scenario must leave as they are. An account with a budget has some.
    kept_fields: frozenset[str] = frozenset()

    def __init__(
        self,
        model: EndpointsModel,
        now: Callable[[], float],
        *,
        stale_read_s: float = 0,
        late_apply_s: float = 0,
    ) -> None:
        self.capabilities = EndpointCapabilities(
            max(model.visibility_delay_s, stale_read_s),
            late_apply_s,
            frozenset(model.immutable_fields),
            frozenset(model.kinds_without_update),
        )
        self._model = model
        self._now = now
        self._gpus = {gpu.name: gpu for gpu in model.gpus}
        self._regions = {None, *model.regions}
        self._versions: dict[str, list[_Version]] = {}
        self._live: dict[str, _Version] = {}
        self._throttled: dict[str, None] = {}  # In the order in which they began to wait.
        if model.throttles:
            self.immune_to = frozenset({Fault.NO_CAPACITY})
        self._echoes_defaults = False
        self._roll = Roll()
        self._groupings: list[Groups[tuple[str, EndpointConfig]]] = []
        # Running totals over the live endpoints.
        self._workers_max = 0
        self._names: Counter[str] = Counter()
        self._gpus_held: Counter[str] = Counter()

    def live(self) -> tuple[Endpoint, ...]:
        """Every endpoint that exists, oldest first, whether or not reads show it yet."""
        now_s = self._now()
        return tuple(_endpoint(key, version, now_s) for key, version in self._live.items())

    def resources(self) -> Sequence[Resource]:
        return [self._resource(key) for key in self._live]

    def by_owner(
        self, owner_of: Callable[[str], str | None]
    ) -> Callable[[str], Sequence[Resource]]:
        ids_of = self.grouped(lambda key, config: owner_of(config.name))
        return lambda owner: [self._resource(key) for key in ids_of(owner)]

    def grouped(
        self, group_of: Callable[[str, EndpointConfig], str | None]
    ) -> Callable[[str], Sequence[str]]:
        """A function that gives, from now on, the live ids in a group, oldest first."""
        groups: Groups[tuple[str, EndpointConfig]] = Groups(lambda pair: [group_of(*pair)])
        for key in self._live:
            groups.put(key, (key, self._config(key)))
        self._groupings.append(groups)
        return lambda group: sorted((key for key, _ in groups.members(group)), key=_number_of)

    def name_of(self, endpoint_id: str) -> str | None:
        """The name, even after deletion."""
        config = self._versions[endpoint_id][0].config if endpoint_id in self._versions else None
        return config.name if config else None

    def current(self, endpoint_id: str) -> Endpoint | None:
        version = self._live.get(endpoint_id)
        return _endpoint(endpoint_id, version, self._now()) if version else None

    def created_s(self, endpoint_id: str) -> float:
        return self._versions[endpoint_id][0].since_s

    def is_throttled(self, endpoint_id: str) -> bool:
        return endpoint_id in self._throttled

    def delay_boot(self, endpoint_id: str, seconds: float) -> None:
        """None of its workers is up until then."""
        version = replace(self._live[endpoint_id], ready_s=self._now() + seconds)
        self._live[endpoint_id] = self._versions[endpoint_id][-1] = version

    def releases(self, endpoint_id: str) -> int:
        """How many times its image or environment has changed."""
        containers = [(c.image, c.env) for v in self._versions[endpoint_id] if (c := v.config)]
        return sum(old != new for old, new in itertools.pairwise(containers))

    def offer(self, gpus: Iterable[GpuType], regions: Iterable[str] = ()) -> None:
        """Accept a vendor's own names too. The model's come first, and alone count as "any"."""
        self._gpus = {gpu.name: gpu for gpu in gpus} | self._gpus
        self._regions.update(regions)

    def extend_catalog(self, model: Model) -> None:
        self.offer(model.endpoints.gpus, model.endpoints.regions)

    def usd_per_hour(self, endpoint_id: str) -> float:
        """What the endpoint's always-on workers cost once they have booted."""
        version = self._live.get(endpoint_id)
        return version.gpus_held * version.gpu.usd_per_hour if version else 0.0

    def bill_usd(self) -> float:
        """Everything owed so far. Booting is free, and a started second is a whole one."""
        total = 0.0
        for versions in self._versions.values():
            ends_s = [version.since_s for version in versions[1:]] + [self._now()]
            for version, end_s in zip(versions, ends_s, strict=True):
                start_s = min(end_s, max(version.since_s, version.ready_s))
                billed_s = math.ceil(round(end_s - start_s, 6))
                total += billed_s * version.gpus_held * version.gpu.usd_per_hour / 3600
        return total

    def create(self, config: EndpointConfig) -> Endpoint:
        config = self._accepted(config, None)
        endpoint_id = _id_of(len(self._versions) + 1)
        self._store(endpoint_id, config, self._place(config, None), reboot=True)
        return self._echo(endpoint_id, self._live[endpoint_id], self._now())

    def get(self, endpoint_id: str) -> Endpoint:
        if endpoint := self._as_read(endpoint_id):
            return endpoint
        raise NotFound(f"endpoint {endpoint_id} was not found")

    def list(self, cursor: str | None = None) -> Page[Endpoint]:
        # The cursor is the last id shown, so that a deletion does not shift later pages.
        if cursor is not None and cursor not in self._versions:
            raise InvalidRequest(f"{cursor!r} is not a cursor from this listing")
        indexed_s = self._now() - self._model.visibility_delay_s
        numbers = self._roll.after(_number_of(cursor) if cursor else 0, self._now() - self._lag_s)
        ids = itertools.takewhile(
            lambda key: self.created_s(key) <= indexed_s, map(_id_of, numbers)
        )
        readable = filter(None, map(self._as_read, ids))
        shown = [*itertools.islice(readable, self._model.page_size + 1)]
        items = tuple(shown[: self._model.page_size])
        return Page(items, items[-1].id if len(shown) > len(items) else None)

    def update(self, endpoint_id: str, config: EndpointConfig) -> Endpoint:
        old = self._config(endpoint_id)
        if old.kind in self.capabilities.kinds_without_update:
            raise InvalidRequest(f"a {old.kind} endpoint cannot be updated")
        fixed = ["kind", *self._model.immutable_fields]
        kept = {name: getattr(old, name) for name in fixed if getattr(config, name) is None}
        config = self._accepted(replace(config, **kept), endpoint_id)
        changed = [name for name in ENDPOINT_FIELDS if getattr(config, name) != getattr(old, name)]
        if refused := [name for name in changed if name in fixed]:
            raise InvalidRequest(f"{refused[0]} cannot be changed on an existing endpoint")
        reboot = any(name in _RESTARTS_WORKERS for name in changed)
        self._store(endpoint_id, config, self._place(config, endpoint_id), reboot=reboot)
        self._serve_the_throttled()
        return self._echo(endpoint_id, self._live[endpoint_id], self._now())

    def delete(self, endpoint_id: str) -> None:
        self._config(endpoint_id)
        self._store(endpoint_id, None, self._live[endpoint_id].gpu, reboot=True)
        self._serve_the_throttled()

    def apply_server_fault(
        self, fault: Fault, choose: Choose, target: str | None
    ) -> tuple[str, object] | None:
        if fault is Fault.SERVER_DEFAULTS:
            self._echoes_defaults = True
            return "starts to echo defaults for unset fields, and lists in its own order", None
        candidates = [key for key in self._live if target in (None, key)]
        if not candidates:
            return None
        key = candidates[choose(len(candidates))]
        config, gpu = self._config(key), self._live[key].gpu
        if fault is Fault.SERVER_DELETE:
            self.delete(key)
            return f"{key} ({config.name}) is deleted by someone else", key
        if fault is Fault.PREEMPTION:
            self._store(key, config, gpu, reboot=True)
            return f"the workers of {key} ({config.name}) are preempted", key
        edits: tuple[dict[str, Any], ...] = (
            {"workers_max": 0, "workers_min": 0},
            {"image": "someone/else:latest"},
        )
        edit = edits[choose(len(edits))]
        self._store(key, replace(config, **edit), gpu, reboot=False)
        return f"{' and '.join(edit)} of {key} ({config.name}) changed on the server", key

    def _resource(self, key: str) -> Resource:
        first, endpoint = self._versions[key][0], _endpoint(key, self._live[key], self._now())
        return as_resource(endpoint, self.usd_per_hour(key), first.since_s, first.written_by)

    def _config(self, endpoint_id: str) -> EndpointConfig:
        version = self._live.get(endpoint_id)
        if version is None or version.config is None:
            raise NotFound(f"endpoint {endpoint_id} was not found")
        return version.config

    def _accepted(self, config: EndpointConfig, own_id: str | None) -> EndpointConfig:
        """The config with the server's defaults, or the reason to refuse it."""
        model = self._model
        if not 0 < len(config.name) <= model.max_name_length:
            raise InvalidRequest(f"a name must have 1 to {model.max_name_length} characters")
        if not config.image:
            raise InvalidRequest("an image is required")
        if not 0 <= config.workers_min <= config.workers_max or config.gpu_count < 1:
            raise InvalidRequest("need 0 <= workers_min <= workers_max, and gpu_count >= 1")
        if unknown := [gpu for gpu in config.gpus if gpu not in self._gpus]:
            raise InvalidRequest(f"no GPU type {unknown[0]!r}; there are {', '.join(self._gpus)}")
        if config.region not in self._regions:
            raise InvalidRequest(f"no region {config.region!r}")
        own = self._config(own_id) if own_id else None
        namesakes = self._names[config.name] - (own is not None and own.name == config.name)
        if model.unique_names and namesakes:
            raise InvalidRequest(f"the name {config.name!r} is taken")
        others_max = self._workers_max - (own.workers_max if own else 0)
        if others_max + config.workers_max > model.workers_quota:
            raise QuotaExceeded(f"the account may have {model.workers_quota} workers at most")
        idle_s = config.idle_timeout_s
        return replace(
            config,
            idle_timeout_s=model.default_idle_timeout_s if idle_s is None else idle_s,
            region=config.region or model.regions[0],
        )

    def _place(self, config: EndpointConfig, own_id: str | None) -> GpuType:
        """The cheapest acceptable GPU type with room for the always-on workers."""
        acceptable = [self._gpus[name] for name in config.gpus] or self._model.gpus
        by_price = sorted(acceptable, key=lambda gpu: (gpu.usd_per_hour, gpu.name))
        for gpu in by_price:
            if self._has_room(gpu, config, own_id):
                return gpu
        if self._model.throttles:
            return by_price[0]
        names = ", ".join(gpu.name for gpu in acceptable)
        raise NoCapacity(f"no room for {_gpus_wanted(config)} of {names}")

    def _has_room(self, gpu: GpuType, config: EndpointConfig, own_id: str | None) -> bool:
        own = self._live.get(own_id or "")
        held = self._gpus_held[gpu.name] - (own.gpus_held if own and own.gpu is gpu else 0)
        return gpu.available is None or held + _gpus_wanted(config) <= gpu.available

    def _serve_the_throttled(self) -> None:
        for key in list(self._throttled):
            config = self._config(key)
            if self._has_room(gpu := self._place(config, key), config, key):
                self._store(key, config, gpu, reboot=True)

    def _store(
        self, endpoint_id: str, config: EndpointConfig | None, gpu: GpuType, *, reboot: bool
    ) -> None:
        now_s = self._now()
        if config and not self._has_room(gpu, config, endpoint_id):
            ready_s, self._throttled[endpoint_id] = math.inf, None
        elif reboot or self.is_throttled(endpoint_id):
            ready_s = now_s + self._model.boot_s
            self._throttled.pop(endpoint_id, None)
        else:
            ready_s = self._live[endpoint_id].ready_s
        if old := self._live.get(endpoint_id):
            self._count(old, -1)
        else:
            self._roll.add(_number_of(endpoint_id))
        version = self._live[endpoint_id] = _Version(
            now_s, config, gpu, ready_s, current_caller.get()
        )
        self._count(version, +1)
        self._versions.setdefault(endpoint_id, []).append(version)
        for groups in self._groupings:
            groups.put(endpoint_id, (endpoint_id, config) if config else None)
        if config is None:
            del self._live[endpoint_id]
            self._roll.remove(_number_of(endpoint_id), now_s)

    def _count(self, version: _Version, sign: int) -> None:
        if version.config is not None:
            self._workers_max += sign * version.config.workers_max
            self._names[version.config.name] += sign
            self._gpus_held[version.gpu.name] += sign * version.gpus_held

    def _as_read(self, endpoint_id: str) -> Endpoint | None:
        at_s = self._now() - self._lag_s
        for version in reversed(self._versions.get(endpoint_id, ())):
            if version.since_s <= at_s + 1e-9:
                return self._echo(endpoint_id, version, at_s) if version.config else None
        return None

    def _echo(self, endpoint_id: str, version: _Version, at_s: float) -> Endpoint:
        """A copy, so that a caller who edits the reply does not edit the truth."""
        endpoint = _endpoint(endpoint_id, version, at_s)
        config, echoed = endpoint.config, {}
        if self._echoes_defaults:
            options = {**self._model.echoed_options, **config.options}
            echoed = {"options": options, "gpus": sorted(config.gpus, reverse=True)}
        return replace(endpoint, config=replace(config, **echoed))  # type: ignore[arg-type]


@fake(EndpointPort)
def _endpoints(world: World) -> FakeEndpoints:
    return FakeEndpoints(
        world.model.endpoints,
        world.now,
        stale_read_s=world.model.bounds.stale_read_s,
        late_apply_s=world.late_apply_s,
    )


def as_resource(endpoint: Endpoint, price: float, at_s: float, by: str | None) -> Resource:
    config = endpoint.config
    return Resource(
        "endpoint",
        endpoint.id,
        config.name,
        price,
        at_s,
        by,
        scope=config.kind,
        settings=vars(config),
        value=endpoint,
    )


def _gpus_wanted(config: EndpointConfig) -> int:
    return config.workers_min * config.gpu_count


def _id_of(number: int) -> str:
    return f"ep-{number}"


def _number_of(endpoint_id: str) -> int:
    return int(endpoint_id.removeprefix("ep-"))


def _endpoint(endpoint_id: str, version: _Version, at_s: float) -> Endpoint:
    assert version.config is not None
    return Endpoint(endpoint_id, version.config, "ready" if at_s >= version.ready_s else "booting")
