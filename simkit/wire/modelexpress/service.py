"""The RPCs, as a `Vendor`: a gRPC call is a POST whose body is one message."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from simkit.adapters import modelexpress_messages as refit
from simkit.fakes.weights import FakeWeightRegistry
from simkit.faults.exchange import OnArrival
from simkit.ports import (
    InvalidRequest,
    NotFound,
    PortError,
    RateLimited,
    Unauthorized,
    Unavailable,
    read_all,
)
from simkit.ports.weights import (
    WeightConflict,
    WeightRegistryPort,
    WeightShard,
    WeightStateError,
    WeightVersion,
)
from simkit.wire.messages import HttpError, Request, Response, Unsupported
from simkit.wire.vendor import Site, Vendor

T = TypeVar("T")
Reply = dict[str, Any]
STATUS = "grpc-status"  # The header with the status's name. A failure's body is its details.
_READS = ("Get", "List")
_STATUSES = (
    (InvalidRequest, "INVALID_ARGUMENT"),
    (NotFound, "NOT_FOUND"),
    (WeightStateError, "FAILED_PRECONDITION"),
    (WeightConflict, "ALREADY_EXISTS"),
    (RateLimited, "RESOURCE_EXHAUSTED"),
    (Unavailable, "UNAVAILABLE"),
    (Unauthorized, "UNAUTHENTICATED"),
)


class Refit(Vendor):
    """It keeps what the port has no field for, and notes that just as a call takes effect."""

    name = "modelexpress"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._registry = self.port(WeightRegistryPort)
        self._fake: FakeWeightRegistry = self.truth(WeightRegistryPort)
        # A note counts only while the registry has what it describes: its call may have failed.
        self._creations: dict[str, tuple[str, str, int]] = {}  # Model, key and time, by uid.
        self._uids: dict[tuple[str, str], str] = {}  # By model and key.
        self._shards: dict[tuple[str, str, str], Any] = {}

    def fault_place(self, request: Request) -> tuple[str, bool]:
        method = request.path.rpartition("/")[2]
        return f"{self.name}/{method[:1].lower()}{method[1:]}", not method.startswith(_READS)

    async def handle(self, request: Request) -> Response:
        service, _, method = request.path[1:].partition("/")
        if service != refit.SERVICE or method not in refit.METHODS:
            raise Unsupported(f"the RPC {request.path[:200]}")
        try:
            asked = refit.message(f"{method}Request").FromString(request.body)
        except (DecodeError, UnicodeError):
            raise InvalidRequest(f"the message is not a {method}Request") from None
        _refuse_unknown_fields(asked)
        reply = await getattr(self, re.sub("[A-Z]", r"_\g<0>", method).lower())(asked)
        body = refit.message(f"{method}Response")(**reply).SerializeToString()
        return Response(200, body, {STATUS: "OK"})

    def failure(self, request: Request, error: PortError) -> Response:
        status = next((name for kind, name in _STATUSES if isinstance(error, kind)), "INTERNAL")
        headers = {STATUS: status}
        if isinstance(error, RateLimited):
            headers[refit.PUSHBACK] = str(math.ceil(error.retry_after_s * 1000))
        return Response(200, str(error).encode(), headers)

    def _refused(self, request: Request, error: HttpError) -> Response:
        status = "UNIMPLEMENTED" if isinstance(error, Unsupported) else "RESOURCE_EXHAUSTED"
        return Response(200, str(error).encode(), {STATUS: status})

    async def _create_weight_version(self, asked: Any) -> Reply:
        _require(asked, "model_name", "idempotency_key")
        model, key = asked.model_name, asked.idempotency_key
        payload = _named(refit.PAYLOADS, asked, "payload_format")
        state = _named(refit.STATES, asked, "state")
        base_id = asked.base_version_id if asked.HasField("base_version_id") else None
        uri, slots = _uri(asked, payload), tuple(asked.expected_source_slots)
        chosen = asked.uid if asked.HasField("uid") else None

        def version() -> WeightVersion:
            uid = self._claim(model, key, chosen)
            return WeightVersion(uid, model, payload, base_id, uri, slots, state=state)

        return self._showing(await self._registry.create_version(_on_arrival(version)))

    async def _get_weight_version(self, asked: Any) -> Reply:
        _require(asked, "uid")
        return self._showing(await self._registry.get_version(asked.uid))

    async def _update_weight_version_state(self, asked: Any) -> Reply:
        _require(asked, "uid")
        state = _named(refit.STATES, asked, "state")
        return self._showing(await self._registry.set_state(asked.uid, state))

    async def _delete_weight_version(self, asked: Any) -> Reply:
        _require(asked, "uid")
        return self._showing(await self._registry.set_state(asked.uid, "releasing"))

    async def _register_worker(self, asked: Any) -> Reply:
        worker, ttl_s = asked.worker, asked.ttl_seconds
        _require(worker, "worker_id", "model_name")
        _require(asked, "ttl_seconds")
        role = _named(refit.ROLES, worker, "role")
        # From before the call, so never later than the registry's own expiry.
        worker.expires_at_unix_ms = self._unix_ms(self.now + ttl_s)
        await self._registry.register_worker(worker.worker_id, role, worker.model_name, ttl_s)
        return {"worker": worker}

    async def _create_weight_version_shard(self, asked: Any) -> Reply:
        record = asked.shard
        _require(record, "version_id", "source_slot_id", "worker_id")
        _require(record, "manifest_digest", "manifest_endpoint")
        place = (record.version_id, record.source_slot_id, record.worker_id)

        def shard() -> WeightShard:
            made = WeightShard(*place, record.manifest_digest)
            if not self._fake.has_shard(made):
                self._shards[place] = record
            elif self._shards.get(place, record) != record:
                raise WeightConflict(f"{made} exists with other metadata")
            return made

        return {"shard": record} | self._showing(await self._registry.add_shard(_on_arrival(shard)))

    async def _list_weight_version_shards(self, asked: Any) -> Reply:
        _require(asked, "version_id")
        shards = await read_all(lambda cursor: self._registry.list_shards(asked.version_id, cursor))
        return {"shards": [self._shard_record(shard) for shard in shards]}

    async def _delete_weight_version_shard(self, asked: Any) -> Reply:
        _require(asked, "version_id", "source_slot_id", "worker_id")
        shard = WeightShard(asked.version_id, asked.source_slot_id, asked.worker_id, "")
        await self._registry.delete_shard(shard)
        return {"deleted": True}

    async def _register_version_lease(self, asked: Any) -> Reply:
        _require(asked, "version_id", "worker_id", "ttl_seconds")
        lease = await self._registry.lease(asked.version_id, asked.worker_id, asked.ttl_seconds)
        return {
            "lease": {
                "lease_id": refit.lease_id(lease.version_id, lease.worker_id),
                "version_id": lease.version_id,
                "worker_id": lease.worker_id,
                "expires_at_unix_ms": self._unix_ms(lease.expires_s),
            }
        }

    async def _delete_version_lease(self, asked: Any) -> Reply:
        _require(asked, "version_id", "lease_id", "worker_id")
        version_id = asked.version_id
        if asked.lease_id == refit.lease_id(version_id, asked.worker_id):
            return {"deleted": await self._registry.return_lease(version_id, asked.worker_id)}
        holders = (held.worker_id for held in self._fake.leases() if held.version_id == version_id)
        if any(refit.lease_id(version_id, holder) == asked.lease_id for holder in holders):
            raise WeightStateError(f"lease {asked.lease_id} belongs to another worker")
        return {"deleted": False}

    def _claim(self, model: str, key: str, chosen: str | None) -> str:
        """The uid for a create. The registry then tells a repeat from a change of content."""
        earlier = self._uids.get((model, key), "")
        if self._fake.has_version(earlier) and self._creations[earlier][:2] == (model, key):
            if chosen not in (None, earlier):
                raise WeightConflict("the idempotency_key was used for another version")
            return earlier
        uid = hashlib.sha256(f"{model}\0{key}".encode()).hexdigest()[:8]
        uid = uid if chosen is None else chosen
        if self._fake.has_version(uid):
            raise WeightConflict(f"the uid {uid} is taken")
        self._uids[model, key] = uid
        self._creations[uid] = (model, key, self._unix_ms(self.now))
        return uid

    def _showing(self, version: WeightVersion) -> Reply:
        # One that was made through the port has no notes.
        _, key, created_ms = self._creations.get(version.id, ("", version.id, self._unix_ms(0)))
        stored = {"uri": version.uri, "storage_type": refit.STORAGE_S3}
        return {
            "version": {
                "uid": version.id,
                "model_name": version.model,
                "idempotency_key": key,
                "payload_format": refit.NUMBERS[version.payload],
                "base_version_id": version.base_id,
                "expected_source_slots": version.slots,
                "layout_signature": version.layout,
                "state": refit.NUMBERS[version.state],
                "created_at_unix_ms": created_ms,
                "object_storage": None if version.uri is None else stored,
            }
        }

    def _shard_record(self, shard: WeightShard) -> Any:
        return self._shards.get((shard.version_id, shard.slot, shard.worker_id)) or {
            "version_id": shard.version_id,
            "source_slot_id": shard.slot,
            "worker_id": shard.worker_id,
            "manifest_digest": shard.sha256,
            "manifest_endpoint": shard.worker_id,
        }

    def _unix_ms(self, at_s: float) -> int:
        return int(self.date_at(at_s).timestamp() * 1000)


def _on_arrival(value: Callable[[], T]) -> T:
    return cast(T, OnArrival(value))


def _require(message: Any, *names: str) -> None:
    for name in names:
        value = getattr(message, name)
        if not (value.strip() if isinstance(value, str) else value):
            raise InvalidRequest(f"{name} is required")


def _named(names: Mapping[int, T], message: Any, field: str) -> T:
    if getattr(message, field) not in names:
        raise InvalidRequest(f"{field} must be specified")
    return names[getattr(message, field)]


def _uri(asked: Any, payload: str) -> str | None:
    if not asked.HasField("object_storage"):
        if payload == "delta" and asked.expected_source_slots:
            raise Unsupported("an XOR_DELTA with expected_source_slots")
        return None
    if asked.object_storage.storage_type != refit.STORAGE_S3:
        raise InvalidRequest("object_storage.storage_type must be S3")
    if payload == "shards":
        raise Unsupported("a FULL_TENSOR with object_storage")
    return str(asked.object_storage.uri)


def _refuse_unknown_fields(message: Any) -> None:
    """A newer client's field would otherwise be dropped without a word."""
    if unknown := UnknownFieldSet(message):
        raise Unsupported(f"field {unknown[0].field_number} of {message.DESCRIPTOR.name}")
    for field, value in message.ListFields():
        if field.message_type is not None:
            _refuse_unknown_fields(value)
