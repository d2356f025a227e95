"""The contract of the endpoint port."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.by_id import ResourceOps, add_clauses, made_up_id
from simkit.certify.contracts.neighbours import add_neighbour_clauses, neighbourhood
from simkit.certify.contracts.refusals import Call, add_refusal_clauses
from simkit.certify.contracts.sequences_by_id import EndpointSide, ResourceSteps
from simkit.certify.sequences import add_sequence_clause
from simkit.certify.tracker import TrackedResource
from simkit.core.resources.drift import drifted_fields
from simkit.fakes.sections import ENDPOINT_FIELDS
from simkit.ports import (
    Endpoint,
    EndpointConfig,
    EndpointPort,
    InvalidRequest,
    NoCapacity,
    NotFound,
    QuotaExceeded,
)


def _sized(config: EndpointConfig, endpoint_id: str = "") -> TrackedResource:
    """No job is ever sent, so only the workers that are always on can cost anything."""
    return TrackedResource(
        config.name, endpoint_id, units=max(1, config.workers_min * config.gpu_count)
    )


class EndpointOps(ResourceOps):
    removal = "delete"
    removals = frozenset({removal})
    read_back = ("name", "image", "gpus", "workers_max", "idle_timeout_s", "region", "env")

    def made_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        return _sized(arguments["config"]) if method == "create" else None

    def changed_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        config, endpoint_id = arguments.get("config"), arguments["endpoint_id"]
        return _sized(config, endpoint_id) if config else TrackedResource(id=endpoint_id)

    def resource(self, item: Endpoint) -> TrackedResource:
        return TrackedResource(item.config.name, item.id)

    async def remove(self, port: EndpointPort, resource: TrackedResource) -> None:
        await port.delete(resource.id)

    def wanted(self, context: ClauseContext, name: str, size: str | None = None) -> EndpointConfig:
        """Most fields are off their defaults, or an adapter that drops one would pass."""
        given = context.config.resource
        return EndpointConfig(
            name,
            given.image or "",
            gpus=(size or given.size or "",),
            workers_max=2,
            idle_timeout_s=17,
            region=given.region,
            env={"SIMKIT_PLAIN": "1", "SIMKIT_AWKWARD": "a \"b\" $(c) 'd' é=&"},
        )

    def expect_as_wanted(self, item: Endpoint, wanted: EndpointConfig) -> None:
        expect(item.status in ("booting", "ready"), f"the status is {item.status!r}")
        for name in drifted_fields(wanted, item.config):
            expect_equal(getattr(item.config, name), getattr(wanted, name), name)

    def facts(self, item: Endpoint) -> object:
        return vars(item.config)


ENDPOINTS = EndpointOps()
CONTRACT = Contract(
    EndpointPort,
    version=2,
    tracker=ENDPOINTS,
    read=lambda context, port: port.list(),
    create=lambda context, port: port.create(ENDPOINTS.wanted(context, context.name())),
    other_calls=(
        lambda context, port: port.get(made_up_id()),
        lambda context, port: port.delete(made_up_id()),
    ),
    needs=("size", "image"),
    implied=lambda declared: set() if "queue" in declared.kinds_without_update else {"update"},
    states=("booting", "ready"),
    errors=(NotFound, NoCapacity, QuotaExceeded),
    fields=tuple(ENDPOINT_FIELDS),
)
add_clauses(CONTRACT, ENDPOINTS)
add_neighbour_clauses(CONTRACT, ENDPOINTS)


async def _shows(context: ClauseContext, endpoint: Endpoint, wanted: EndpointConfig) -> Endpoint:
    async for attempt in context.until_visible():
        with attempt:
            endpoint = await context.port.get(endpoint.id)
            ENDPOINTS.expect_as_wanted(endpoint, wanted)
            if dropped := {"SIMKIT_AWKWARD"} - set(wanted.env):
                expect(dropped.isdisjoint(endpoint.config.env), "a removed variable is still set")
    return endpoint


@CONTRACT.clause("boot.becomes-ready", creates=1, fields=("workers_min",))
async def _becomes_ready(context: ClauseContext) -> None:
    """An endpoint with a worker that is always on becomes ready."""
    wanted = replace(ENDPOINTS.wanted(context, context.name()), workers_min=1)
    endpoint = await _shows(context, await context.port.create(wanted), wanted)
    async for attempt in context.until_ready():
        with attempt:
            status = (await context.port.get(endpoint.id)).status
            expect_equal(status, "ready", "the status at deadlines.ready_s")


@CONTRACT.clause("update.replaces-the-config", feature="update", creates=1)
async def _update_replaces(context: ClauseContext) -> None:
    """An update keeps the id, and replaces the config: what it leaves out of `env` is gone."""
    old = ENDPOINTS.wanted(context, context.name())
    endpoint = await ENDPOINTS.made(context, old)
    edits: dict[str, Any] = {"workers_max": 1, "idle_timeout_s": 23, "env": {"SIMKIT_PLAIN": "2"}}
    fixed = context.port.capabilities.immutable_fields
    new = replace(old, **{name: value for name, value in edits.items() if name not in fixed})
    updated = await context.port.update(endpoint.id, new)
    expect_equal(updated.id, endpoint.id, "the id after an update")
    ENDPOINTS.expect_as_wanted(updated, new)
    await _shows(context, endpoint, new)
    await ENDPOINTS.expect_listed(context, endpoint)


@CONTRACT.clause("update.does-not-create", feature="update", creates=1)
async def _update_does_not_create(context: ClauseContext) -> None:
    """An update of an endpoint that is gone raises NotFound."""
    wanted = ENDPOINTS.wanted(context, context.name())
    endpoint = await ENDPOINTS.made(context, wanted)
    await ENDPOINTS.removed(context, endpoint)
    with raises(NotFound):
        await context.port.update(endpoint.id, wanted)


@CONTRACT.clause("update.refusal-changes-nothing", feature="update", creates=1)
async def _refusal_changes_nothing(context: ClauseContext) -> None:
    """An update that is refused as invalid has applied none of its fields."""
    old = ENDPOINTS.wanted(context, context.name())
    endpoint = await ENDPOINTS.made(context, old)
    with raises(InvalidRequest):
        await context.port.update(endpoint.id, replace(old, idle_timeout_s=23, workers_max=-1))
    await _shows(context, endpoint, old)


@CONTRACT.clause("options.are-kept", feature="options", creates=2)
async def _options_are_kept(context: ClauseContext) -> None:
    """The options in resource.options.endpoint read back. An unknown one does, or is refused."""
    wanted = ENDPOINTS.wanted(context, context.name())
    if options := context.config.resource.options.get("endpoint"):
        given = replace(wanted, name=context.name(), options=options)
        await _shows(context, await context.port.create(given), given)
        context.meet("options")
    unknown = replace(wanted, options={"noSuchOption": "1"})
    with contextlib.suppress(InvalidRequest):
        await _shows(context, await context.port.create(unknown), unknown)


def _variants(context: ClauseContext, base: EndpointConfig) -> list[tuple[str, Any]]:
    """A second value for each field, so that one that is fixed in the adapter shows."""
    regions = [it for it in context.stage.model.endpoints.regions if it != base.region]
    return [
        ("image", f"{base.image}-2"),
        ("gpus", (*base.gpus, *context.stage.other_sizes)),
        ("gpus", ()),
        ("gpu_count", 2),
        ("workers_min", 2),
        ("workers_max", 0),
        ("idle_timeout_s", 29),
        ("idle_timeout_s", None),
        *(("region", region) for region in (*regions[-1:], None)),
        ("kind", "load-balancer"),
        ("env", {}),
    ]


async def _expect_received(context: ClauseContext, reply: Endpoint, wanted: EndpointConfig) -> None:
    """The cloud keeps options in its own form, so only a read can show those."""
    truth = ENDPOINTS.truth_of(context, reply).config
    for name in drifted_fields(replace(wanted, options={}), truth):
        expect_equal(getattr(truth, name), getattr(wanted, name), f"the {name} that the cloud got")
    if not wanted.gpus:
        is_any = len(truth.gpus) != 1 or len(context.stage.model.endpoints.gpus) == 1
        expect(is_any, f"any GPU would do, and the cloud was asked for {truth.gpus}")
    for seen in (reply, await _shows(context, reply, wanted)):
        ENDPOINTS.expect_as_wanted(seen, wanted)
        # A read need not show a default that the cloud chose.
        unset: dict[str, Any] = {name: None for name, it in vars(wanted).items() if it is None}
        for name in drifted_fields(replace(truth, options={}, **unset), seen.config):
            expect_equal(getattr(seen.config, name), getattr(truth, name), f"the cloud's {name}")


@CONTRACT.clause("create.cloud-gets-every-field", creates=13, at_once=1, staged=True)
async def _create_arrives(context: ClauseContext) -> str | None:
    """The cloud makes an endpoint with each field as it was asked for, or the create is refused."""
    base, refused = ENDPOINTS.wanted(context, ""), []
    for field, value in _variants(context, base):
        wanted = replace(base, name=context.name(), **{field: value})
        try:
            endpoint = await context.port.create(wanted)
        except (InvalidRequest, NoCapacity):
            refused.append(f"{field}={value!r}")
            continue
        await _expect_received(context, endpoint, wanted)
        context.meet(field)
        await ENDPOINTS.removed(context, endpoint)
    with raises(InvalidRequest):
        await context.port.create(replace(base, name=context.name(), kind="no-such-kind"))
    return f"refused: {', '.join(refused)}" if refused else None


@CONTRACT.clause("update.cloud-gets-every-field", feature="update", creates=1, staged=True)
async def _update_arrives(context: ClauseContext) -> str | None:
    """An update changes each field at the cloud, or is refused. What it leaves out is reset."""
    base, refused = ENDPOINTS.wanted(context, context.name()), []
    endpoint = await ENDPOINTS.made(context, base)
    options = context.config.resource.options.get("endpoint", {})
    for field, value in [("options", options), *_variants(context, base)]:
        wanted = replace(base, **{field: value})
        try:
            # As after a restart, it knows nothing of the create.
            async with context.stranger() as port:
                reply = await port.update(endpoint.id, wanted)
        except (InvalidRequest, NoCapacity):
            refused.append(f"{field}={value!r}")
            continue
        await _expect_received(context, reply, wanted)
        kept = [key for key in options if reply.config.options.get(key) == options[key]]
        kept = kept if field != "options" else []
        kept += ["idle_timeout_s"] * (value is None and reply.config.idle_timeout_s == 29)
        expect(not kept, f"an update that leaves out {' and '.join(kept)} keeps the old value")
    return f"refused: {', '.join(refused)}" if refused else None


@CONTRACT.clause("update.spares-neighbours", feature="update", creates=3)
async def _update_spares(context: ClauseContext) -> None:
    """An update changes no other endpoint, not even one with the same name and image."""
    async with neighbourhood(context, ENDPOINTS) as here, here.spared_by("an update of another"):
        edits: dict[str, Any] = {"workers_max": 1, "env": {"SIMKIT_PLAIN": "2"}}
        fixed = context.port.capabilities.immutable_fields
        old = ENDPOINTS.wanted(context, here.subject.config.name)
        new = replace(old, **{name: value for name, value in edits.items() if name not in fixed})
        await context.port.update(here.subject.id, new)


@CONTRACT.clause("boot.unfinished-is-booting", creates=1, staged=True)
async def _is_booting(context: ClauseContext) -> None:
    """An endpoint is booting while none of the workers that it keeps on is up."""
    wanted = replace(ENDPOINTS.wanted(context, context.name()), workers_min=1)
    endpoint = await ENDPOINTS.made(context, wanted)
    await ENDPOINTS.expect_listed(context, endpoint)
    key = ENDPOINTS.truth_of(context, endpoint).id
    context.stage.on(EndpointPort, lambda cloud: cloud.delay_boot(key, 86_400))
    await context.pace.sleep(context.guard.visibility_s)
    shown = [
        await context.port.get(endpoint.id),
        *await ENDPOINTS.listed(context.port, wanted.name),
    ]
    expect_equal([it.status for it in shown], ["booting"] * 2, "the status in get and the listing")


async def _every_call(context: ClauseContext) -> dict[str, Call]:
    wanted = ENDPOINTS.wanted(context, context.name())
    made = await ENDPOINTS.made(context, wanted)
    calls: dict[str, Call] = {
        "get": lambda port: port.get(made.id),
        "list": lambda port: port.list(),
        "delete": lambda port: port.delete(made.id),
    }
    if "update" in context.features:
        calls["update"] = lambda port: port.update(made.id, replace(wanted, workers_max=1))
    return calls


add_refusal_clauses(CONTRACT, "create", _every_call, creates=1)
add_sequence_clause(CONTRACT, ResourceSteps, EndpointSide)
