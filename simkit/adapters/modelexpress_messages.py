"""The messages of ModelExpress 0.7.0's RefitService, for its adapter and its fake alike.

They are built from tables, in a pool of their own, so they need no compiler, suit any protobuf
release, and cannot clash with the modelexpress package in the same process.
"""

import functools
import hashlib
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from simkit.ports.weights import Payload, Role, VersionState

PACKAGE = "model_express.refit"
SERVICE = f"{PACKAGE}.RefitService"
# Enumerations travel as numbers, and 0 means unspecified.
ROLES: dict[int, Role] = {1: "trainer", 2: "generator"}
PAYLOADS: dict[int, Payload] = {1: "shards", 2: "delta", 3: "checkpoint"}
STATES: dict[int, VersionState] = {1: "staging", 2: "ready", 3: "releasing"}
NUMBERS: dict[str, int] = {
    name: number for names in (ROLES, PAYLOADS, STATES) for number, name in names.items()
}
STORAGE_S3 = 1
PUSHBACK = "grpc-retry-pushback-ms"  # gRPC's Retry-After.

# Fields are numbered from 1, and are strings unless typed. "?" is optional and "*" repeated.
_VALUES = {
    "ObjectStorageSource": "uri storage_type:enum",
    "WeightVersion": "uid model_name idempotency_key payload_format:enum ?base_version_id "
    "*expected_source_slots layout_signature state:enum created_at_unix_ms:uint64 "
    "object_storage:ObjectStorageSource",
    "WorkerRegistration": "worker_id role:enum model_name expires_at_unix_ms:uint64",
    "WeightVersionShard": "version_id source_slot_id worker_id tensor_count:uint64 "
    "total_bytes:uint64 manifest_digest manifest_endpoint",
    "VersionLease": "lease_id version_id worker_id expires_at_unix_ms:uint64",
}
# The request and the response of each.
METHODS = {
    "CreateWeightVersion": (
        "model_name idempotency_key payload_format:enum ?base_version_id *expected_source_slots "
        "object_storage:ObjectStorageSource state:enum ?uid",
        "version:WeightVersion",
    ),
    "GetWeightVersion": ("uid", "version:WeightVersion"),
    "DeleteWeightVersion": ("uid", "version:WeightVersion"),
    "UpdateWeightVersionState": ("uid state:enum", "version:WeightVersion"),
    "RegisterWorker": ("worker:WorkerRegistration ttl_seconds:uint32", "worker:WorkerRegistration"),
    "CreateWeightVersionShard": (
        "shard:WeightVersionShard",
        "shard:WeightVersionShard version:WeightVersion",
    ),
    "ListWeightVersionShards": ("version_id", "*shards:WeightVersionShard"),
    "DeleteWeightVersionShard": ("version_id source_slot_id worker_id", "deleted:bool"),
    "RegisterVersionLease": ("version_id worker_id ttl_seconds:uint32", "lease:VersionLease"),
    "DeleteVersionLease": ("version_id lease_id worker_id", "deleted:bool"),
}
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "": _Field.TYPE_STRING,
    "bool": _Field.TYPE_BOOL,
    "enum": _Field.TYPE_INT32,  # The same on the wire.
    "uint32": _Field.TYPE_UINT32,
    "uint64": _Field.TYPE_UINT64,
}


def message(name: str) -> Any:
    """The class of a message, such as "GetWeightVersionRequest"."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"{PACKAGE}.{name}"))


def lease_id(version_id: str, worker_id: str) -> str:
    """As the server makes it."""
    holder = f"{version_id}\0{worker_id}".encode(errors="replace")
    return hashlib.sha256(holder).hexdigest()[:8]


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    shapes = dict(_VALUES)
    for method, (request, response) in METHODS.items():
        shapes |= {f"{method}Request": request, f"{method}Response": response}
    file = descriptor_pb2.FileDescriptorProto(name="refit.proto", package=PACKAGE, syntax="proto3")
    for name, fields in shapes.items():
        shape = file.message_type.add(name=name)
        for number, text in enumerate(fields.split(), 1):
            _add_field(shape, number, text)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _add_field(shape: descriptor_pb2.DescriptorProto, number: int, text: str) -> None:
    name, _, kind = text.lstrip("?*").partition(":")
    label = _Field.LABEL_REPEATED if text.startswith("*") else _Field.LABEL_OPTIONAL
    field = shape.field.add(name=name, number=number, label=label)
    if kind in _SCALARS:
        field.type = _SCALARS[kind]
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{PACKAGE}.{kind}"
    if text.startswith("?"):
        field.proto3_optional, field.oneof_index = True, len(shape.oneof_decl)
        shape.oneof_decl.add(name=f"_{name}")
