"""What an adapter is certified against: a real endpoint, or a stand-in that simkit starts."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from simkit.adapters import Adapter
from simkit.certify.config import Config, ResourceConfig, TargetConfig
from simkit.certify.loopback import serving
from simkit.certify.pace import Pace
from simkit.certify.stage import Stage, WorldStage
from simkit.fakes.model import Model, load
from simkit.fakes.sections import GpuType
from simkit.ports import EndpointPort, MachinePort
from simkit.wire import Vendor
from simkit.wire.server import Server
from simkit.wire.vendor import model_of

TIME_SCALE = 50.0
_TOKEN = "simulated-token-5f0c9a"


@dataclass(frozen=True)
class Target:
    config: Config
    description: str
    token: str | None = field(default=None, repr=False)
    time_scale: float = 1.0
    server: Server | None = None
    # Jumps a simulated service's clock. It blocks.
    skip: Callable[[float], None] | None = None
    usd_per_hour: float = 0.0  # What a simulated service pretends to charge for one resource.
    stage: Stage | None = None

    @functools.cached_property
    def pace(self) -> Pace:
        return Pace(self.time_scale, self.skip)


@contextlib.contextmanager
def served(
    vendor: type[Vendor],
    adapter: type[Adapter],
    given: ResourceConfig | None = None,
    model: Model | None = None,
    time_scale: float = TIME_SCALE,
) -> Iterator[Target]:
    """The vendor on a loopback server of its own. What is `given` is on offer there too."""
    model = model or (model_of(vendor) or load("default")).model
    setup, given = vendor.certify_setup(adapter.name, model), given or ResourceConfig()
    # The vendor's own choice is on offer already, at the vendor's price.
    model = _offering(
        model, structs.replace(given, size=None) if given.size == setup.size else given
    )
    sizes: Sequence[GpuType] = ()
    regions: Sequence[str | None] = (None,)
    if MachinePort in adapter.ports:
        sizes, regions = model.machines.sizes, model.machines.regions
    elif EndpointPort in adapter.ports:
        sizes, regions = model.endpoints.gpus, model.endpoints.regions
    prices = {it.name: it.usd_per_hour for it in sizes}
    size = given.size or setup.size or next(iter(prices), None)
    resource = ResourceConfig(
        size,
        given.image or setup.image,
        # The first is the cloud's default, where an adapter that drops the region would pass.
        given.region or setup.region or regions[-1],
        setup.namespace if given.namespace == ResourceConfig().namespace else given.namespace,
        page_size=max(given.page_size, setup.page_size),
        options={**setup.resource_options, **given.options},
    )
    others = [name for name in prices if name != size][-1:]
    token = next(iter(vendor.dummy_keys.values()), _TOKEN)
    make = functools.partial(Server, model, vendors=[vendor], time_scale=time_scale)
    with serving(lambda port: make(port=port)) as server:
        place = TargetConfig(
            f"{server.url}/{vendor.name}{setup.path}",
            requests_per_s=setup.requests_per_s,
            creates_per_s=setup.creates_per_s,
            options=dict(setup.adapter_options),
        )
        config = Config(target=place, resource=resource)
        target = on_server(server, vendor.name, config, token, prices.get(size or "", 0.0))
        stage = WorldStage(server, vendor.name, setup, others)
        yield replace(target, time_scale=time_scale, stage=stage)


def _offering(model: Model, given: ResourceConfig) -> Model:
    def joined(known: list[Any], extra: Any) -> list[Any]:
        names = {getattr(it, "name", it) for it in known}
        return known if not extra or getattr(extra, "name", extra) in names else [*known, extra]

    size = given.size and GpuType(given.size, given.usd_per_hour or 0.0)
    extras = {
        "machines": {"sizes": size, "regions": given.region},
        "endpoints": {"gpus": size, "regions": given.region},
        "tasks": {"gpus": given.size, "frameworks": given.options.get("framework")},
    }
    for name, keys in extras.items():
        section = getattr(model, name)
        lists = {key: joined(getattr(section, key), extra) for key, extra in keys.items()}
        model = structs.replace(model, **{name: structs.replace(section, **lists)})
    return model


def on_server(
    server: Server, name: str, config: Config, token: str = _TOKEN, usd_per_hour: float = 0.0
) -> Target:
    """`server` runs at TIME_SCALE, and speaks the protocol of that name."""

    def skip(seconds: float) -> None:
        server.run(lambda world: world.skip(seconds))

    description = f"simkit's fake of the {name} protocol"
    stage = WorldStage(server, name)
    return Target(config, description, token, TIME_SCALE, server, skip, usd_per_hour, stage)
