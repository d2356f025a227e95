"""The control API of `simkit serve`. Its answers take no time and meet no fault."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from simkit.errors import InputError
from simkit.fakes.inventory import ResourceSource, usd_per_hour
from simkit.faults.kinds import Seconds
from simkit.files.numbers import whole_number
from simkit.ports import Endpoint, Machine, Pod
from simkit.wire.messages import HttpError, Request, Response
from simkit.wire.world import ServedWorld

PREFIX = "/_simkit"
FORMAT = 1
EVENTS_PER_PAGE = 1000
_RESOURCE_FIELDS = ("kind", "id", "name", "scope", "usd_per_hour", "created_s", "created_by")


class _Fault(msgspec.Struct, forbid_unknown_fields=True):
    fault: str
    at: str = ""
    seconds: Seconds | None = None
    target: str | None = None


class _Advance(msgspec.Struct, forbid_unknown_fields=True):
    seconds: Seconds


def control(world: ServedWorld, request: Request, reset: Callable[[], object]) -> Response:
    routes: dict[str, Callable[[], Mapping[str, Any]]] = {
        "GET ": lambda: {"time_scale": world.time_scale, "vendors": world.gateway.names},
        "GET /truth": lambda: _truth(world),
        "GET /bill": lambda: _bill(world),
        "GET /gaps": lambda: _gaps(world),
        "GET /history": lambda: _history(world, request.query.get("after", "0")),
        "POST /faults": lambda: _inject(world, request.json(_Fault)),
        "POST /advance": lambda: _advance(world, request.json(_Advance)),
        "POST /reset": lambda: (reset(), {"now_s": 0.0})[1],
    }
    try:
        # A page in a browser can reach loopback too, and only a browser sends this header.
        if "origin" in request.headers:
            raise HttpError(403, "the control API does not answer web pages")
        key = f"{request.method} {request.path.removeprefix(PREFIX).rstrip('/')}"
        if key not in routes:
            known = ", ".join(name.replace(" ", f" {PREFIX}") for name in routes)
            raise HttpError(404, f"no such control route. These exist: {known}")
        answer = routes[key]()
    except (HttpError, InputError) as error:
        return Response.json({"error": str(error)}, getattr(error, "status", 400))
    return Response.json({"format": FORMAT, "now_s": world.gateway.now, **answer})


def _truth(world: ServedWorld) -> dict[str, Any]:
    resources = world.services.inventory.resources()
    # Not by `truth`, after which a vendor's model could no longer replace a fake.
    fakes: dict[str, Any] = {name: link.backend for name, link in world.services.links.items()}
    things = {
        "resources": [{key: getattr(it, key) for key in _RESOURCE_FIELDS} for it in resources],
        "endpoints": [it.value for it in resources if isinstance(it.value, Endpoint)],
        "machines": [it.value for it in resources if isinstance(it.value, Machine)],
        "pods": [it.value for it in resources if isinstance(it.value, Pod)],
        "tasks": [task.seen_at(world.gateway.now) for task in fakes["tasks"].tasks],
        "weight_leases": fakes["registry"].leases(),
    }
    return dict(msgspec.to_builtins(things, enc_hook=dict))


def _bill(world: ServedWorld) -> dict[str, Any]:
    inventory = world.services.inventory
    return {
        **_cost(inventory),
        "ports": {name: _cost(source) for name, source in inventory.ports.items()},
        "vendors": {name: _cost(source) for name, source in inventory.vendors.items()},
    }


def _cost(source: ResourceSource) -> dict[str, float]:
    return {"usd": source.bill_usd(), "usd_per_hour": usd_per_hour(source.resources())}


def _gaps(world: ServedWorld) -> dict[str, Any]:
    met = world.gaps.requests.items()
    return {"gaps": [{"text": text, "requests": count} for text, count in met]}


def _history(world: ServedWorld, after: str) -> dict[str, Any]:
    if (seen := whole_number(after, max_digits=19)) is None:
        raise HttpError(400, "after must be the number of an event")
    start = max(0, seen - world.dropped_events)
    events = world.kernel.history[start : start + EVENTS_PER_PAGE]
    return {
        "events": [
            {"number": number, "time_s": event.time_s, "kind": event.kind, "text": event.text}
            for number, event in enumerate(events, world.dropped_events + start + 1)
        ]
    }


def _inject(world: ServedWorld, asked: _Fault) -> dict[str, Any]:
    before = len(world.kernel.history)
    world.inject(asked.fault, asked.at, asked.seconds, asked.target)
    struck = [event.text for event in world.kernel.history[before:] if event.kind == "fault"]
    return {"armed": bool(asked.at), "struck": struck}


def _advance(world: ServedWorld, asked: _Advance) -> dict[str, Any]:
    world.skip(asked.seconds)
    return {}
