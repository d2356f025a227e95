"""The model that a suite runs under on top of an adapter. Only numbers change, and no rule."""

from msgspec.structs import replace

from simkit.certify.context import ClauseContext
from simkit.fakes.model import Model, load_model
from simkit.fakes.sections import GpuType
from simkit.faults.kinds import Bounds
from simkit.faults.link import Latency
from simkit.ports import MachinePort, PodPort

_LEASE_TTL_S = 4.0
# The service adds its own. This is only so that the calls of rivals interleave.
_LATENCY = Latency(typical_s=0.02, fastest_s=0.01, slowest_s=0.05)
# The pipeline suite fills a quarter of the quota with strangers' machines, which would cost money.
_NO_ROOM_FOR_STRANGERS = 3
# The pipeline's longest pause between two looks at a machine that boots.
_POLL_S = 60.0


def has_virtual_time(context: ClauseContext) -> bool:
    """Whether the service's clock jumps with the run's, so that a long wait costs nothing."""
    return not context.live and context.pace.can_skip


def price_of(context: ClauseContext) -> float:
    """Of one resource for an hour: the config's or, on a simulated target, its model's."""
    given = context.config.resource.usd_per_hour
    return context.target.usd_per_hour if given is None else given


def model_for(context: ClauseContext) -> Model:
    model = _with_the_configs_resources(load_model(), context)
    return model if has_virtual_time(context) else _for_the_real_clock(model, context)


def _with_the_configs_resources(model: Model, context: ClauseContext) -> Model:
    resource, ready_s = context.config.resource, context.config.deadlines.ready_s
    sizes = resource.size and [GpuType(resource.size, resource.usd_per_hour or 0.0)]
    regions = [resource.region] if resource.region else model.endpoints.regions
    boot_s = ready_s + context.guard.visibility_s
    return replace(
        model,
        bounds=replace(model.bounds, calm_s=max(model.bounds.calm_s, 5 * boot_s)),
        endpoints=replace(
            model.endpoints, gpus=sizes or model.endpoints.gpus, regions=regions, boot_s=boot_s
        ),
        machines=replace(
            model.machines, sizes=sizes or model.machines.sizes, boot_s=boot_s + _POLL_S
        ),
        tasks=replace(
            model.tasks,
            gpus=[resource.size] if resource.size else model.tasks.gpus,
            archives_finished=False,
        ),
    )


def _for_the_real_clock(model: Model, context: ClauseContext) -> Model:
    ttl_s = float(context.config.resource.options.get("lease_ttl_s", _LEASE_TTL_S))
    bounds = Bounds(
        outage_s=0.5,
        rate_limit_s=0.5,
        late_reply_s=0.5,
        late_apply_s=0.25,
        stale_read_s=0,
        pause_s=0.2,
        clock_step_s=0,
        wrong_listings=0,
        operation_outage_s=0.5,
        recurrences=0,
        calm_s=_calm_s(context),
    )
    return replace(
        model,
        latency=_LATENCY,
        bounds=bounds,
        pods=replace(model.pods, schedule_s=0, boot_s=0),
        machines=replace(model.machines, ssh_delay_s=0, quota=_NO_ROOM_FOR_STRANGERS),
        commands=replace(model.commands, connect_timeout_s=0.5, bootstrap_s=1, training_s=1),
        weights=replace(
            model.weights, transfer_s=0.05, install_s=0.05, lease_ttl_s=ttl_s, cleanup_s=ttl_s + 1
        ),
    )


def _calm_s(context: ClauseContext) -> float:
    """Each suite spends it in its own way."""
    protocol, delay_s = context.guard.protocol, context.guard.visibility_s
    if protocol is MachinePort:
        # An audit waits out a quarter of it. A boot has an allowance of its own.
        return 4 * (delay_s + 2)
    request_s = context.config.deadlines.ready_s + 8 * delay_s + 20
    # Two pods may boot one after the other. Elsewhere a request, boot included, gets a quarter.
    return (2 if protocol is PodPort else 4) * request_s
