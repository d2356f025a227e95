"""Bodies in protobuf, which client-go's typed clients send. They all accept JSON in reply.

A message does not name its fields, so only the kinds in the table can be read.
"""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from simkit.ports.pod_documents import Document
from simkit.wire.kubernetes.status import ApiError
from simkit.wire.messages import Unsupported, timestamp

_MAGIC = b"k8s\0"
_VARINT, _BYTES = 0, 2
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
Reader = Callable[[Any], Any]


class _Field(NamedTuple):
    name: str
    read: Reader = bytes.decode
    gather: Callable[[list[Any]], Any] = lambda values: values[-1]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A signed number of 64 bits, and where it ends."""
    number = 0
    for place, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return (number + 2**63) % 2**64 - 2**63, at + place + 1
    raise ValueError


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        value, at = _varint(data, at)
        if key & 7 == _VARINT:
            yield key >> 3, value
        elif key & 7 == _BYTES and 0 <= value <= len(data) - at:
            yield key >> 3, data[at : at + value]
            at += value
        else:
            raise ValueError


def _message(name: str, fields: Mapping[int, _Field]) -> Reader:
    def read(data: bytes) -> Document:
        found: dict[_Field, list[Any]] = {}
        for number, value in _fields(data):
            if number in fields:
                found.setdefault(fields[number], []).append(fields[number].read(value))
            elif value:
                raise Unsupported(f"field {number} of {name} in protobuf; send application/json")
        document = {field.name: field.gather(values) for field, values in found.items()}
        # Go sends the empty values that its JSON leaves out.
        return {key: value for key, value in document.items() if value not in ("", None)}

    return read


def _map(name: str, read: Reader = bytes.decode) -> _Field:
    def entry(data: bytes) -> tuple[str, Any]:
        parts = dict(_fields(data))
        return parts.get(1, b"").decode(), read(parts.get(2, b""))

    return _Field(name, entry, dict)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _moment(data: bytes) -> datetime:
    parts = dict(_fields(data))
    return _EPOCH + timedelta(seconds=parts.get(1, 0), microseconds=parts.get(2, 0) // 1000)


def _time(data: bytes) -> str | None:
    return timestamp(_moment(data)) if data else None


def _micro_time(data: bytes) -> str | None:
    return _moment(data).strftime("%Y-%m-%dT%H:%M:%S.%fZ") if data else None


def _nested(name: str, fields: Mapping[int, _Field]) -> _Field:
    return _Field(name, _message(name, fields))


_OWNER = {
    1: _Field("kind"),
    3: _Field("name"),
    4: _Field("uid"),
    5: _Field("apiVersion"),
    6: _Field("controller", bool),
    7: _Field("blockOwnerDeletion", bool),
}
_MANAGER = {
    1: _Field("manager"),
    2: _Field("operation"),
    3: _Field("apiVersion"),
    4: _Field("time", _time),
    6: _Field("fieldsType"),
    7: _Field("fieldsV1", lambda data: json.loads(dict(_fields(data)).get(1, b"{}"))),
    8: _Field("subresource"),
}
_METADATA = _nested(
    "metadata",
    {
        1: _Field("name"),
        2: _Field("generateName"),
        3: _Field("namespace"),
        5: _Field("uid"),
        6: _Field("resourceVersion"),
        7: _Field("generation", lambda number: int(number) or None),
        8: _Field("creationTimestamp", _time),
        9: _Field("deletionTimestamp", _time),
        10: _Field("deletionGracePeriodSeconds", int),
        11: _map("labels"),
        12: _map("annotations"),
        13: _Field("ownerReferences", _message("ownerReferences", _OWNER), list),
        14: _Field("finalizers", gather=list),
        17: _Field("managedFields", _message("managedFields", _MANAGER), list),
    },
)
_LEASE = {
    1: _Field("holderIdentity"),
    2: _Field("leaseDurationSeconds", int),
    3: _Field("acquireTime", _micro_time),
    4: _Field("renewTime", _micro_time),
    5: _Field("leaseTransitions", int),
}
_DELETE_OPTIONS = {
    1: _Field("gracePeriodSeconds", int),
    2: _nested("preconditions", {1: _Field("uid"), 2: _Field("resourceVersion")}),
    3: _Field("orphanDependents", bool),
    4: _Field("propagationPolicy"),
    5: _Field("dryRun", gather=list),
}
_KINDS = {
    "ConfigMap": {
        1: _METADATA,
        2: _map("data"),
        3: _map("binaryData", _base64),
        4: _Field("immutable", bool),
    },
    "DeleteOptions": _DELETE_OPTIONS,
    "Eviction": {1: _METADATA, 2: _nested("deleteOptions", _DELETE_OPTIONS)},
    "Lease": {1: _METADATA, 2: _nested("spec", _LEASE)},
    "Namespace": {
        1: _METADATA,
        2: _nested("spec", {1: _Field("finalizers", gather=list)}),
        3: _nested("status", {1: _Field("phase")}),
    },
    "Secret": {
        1: _METADATA,
        2: _map("data", _base64),
        3: _Field("type"),
        4: _map("stringData"),
        5: _Field("immutable", bool),
    },
}
_TYPE = _message("the type", {1: _Field("apiVersion"), 2: _Field("kind")})


def document_of(body: bytes) -> Document:
    try:
        if not body.startswith(_MAGIC):
            raise ValueError
        envelope = dict(_fields(body.removeprefix(_MAGIC)))
        head: Document = _TYPE(envelope[1])
        if (kind := head["kind"]) not in _KINDS:
            raise Unsupported(f"a {kind[:100]} in protobuf; send application/json")
        return {**head, **_message(kind, _KINDS[kind])(envelope.get(2, b""))}
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        raise ApiError(400, "the body is not a Kubernetes object in protobuf") from None
