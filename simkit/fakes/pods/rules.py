"""What the API server accepts of any object: shapes, names and metadata."""

import functools
import re
from typing import Annotated, Any, TypedDict

import msgspec

from simkit.fakes.pods.kinds import LEASE, NAMESPACE, Kind
from simkit.ports import InvalidRequest, Rejected
from simkit.ports.pod_documents import Document
from simkit.ports.pods import is_dns_label, is_dns_name

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
MAX_ANNOTATION_BYTES = 256 * 1024
_WORD = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_STANDARD_FINALIZERS = ("kubernetes", "orphan", "foregroundDeletion")
# Go leaves these maps out when they are empty. An empty struct, such as emptyDir, stays.
_MAPS = ("labels", "annotations", "limits", "requests", "nodeSelector", "matchLabels", "data")


class NotModelled(Rejected):
    """A real cluster would act on this, and the fake cannot. It names what."""


class _Owner(TypedDict, total=False):
    apiVersion: str
    kind: str
    name: str
    uid: str
    controller: bool
    blockOwnerDeletion: bool


class Metadata(TypedDict, total=False):
    """The fields that are the client's to set."""

    name: str
    generateName: str
    namespace: str
    labels: dict[str, str]
    annotations: dict[str, str]
    finalizers: list[str]
    ownerReferences: list[_Owner]


class Condition(TypedDict):
    type: str
    status: str


def check_shape(value: object, shape: Any, place: str) -> None:
    """`shape` has the fields that the fake reads. Any others may hold anything."""
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"cannot decode {place}: {error}") from None


def require(condition: object, place: str, why: str) -> None:
    if not condition:
        raise InvalidRequest(f"{place}: {why}")


def pruned(value: Any) -> Any:
    """A copy without what the server takes for absent in a built-in kind."""
    if isinstance(value, list):
        return [pruned(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = ((k, v if isinstance(v, str) else pruned(v)) for k, v in value.items())
    return {k: v for k, v in items if v or not (v is None or v == [] or (v == {} and k in _MAPS))}


def check_name(kind: Kind, name: str) -> None:
    require(name, "metadata.name", "required, unless there is a generateName")
    if kind.takes_any_name:
        is_segment = name not in (".", "..") and not re.search("[/%]", name)
        require(is_segment, "metadata.name", "must be fit for a path")
    elif kind is NAMESPACE:
        require(is_dns_label(name), "metadata.name", "must be a DNS label")
    else:
        require(is_dns_name(name), "metadata.name", "must be a lower-case DNS name of at most 253")


def check_metadata(kind: Kind, metadata: Document, place: str = "metadata") -> None:
    for key, value in metadata.get("labels", {}).items():
        if not (is_key(key) and is_label_value(value)):
            raise InvalidRequest(f"{place}.labels: {key}={value!r} is too long or malformed")
    size = 0
    for key, value in metadata.get("annotations", {}).items():
        size += len((key + value).encode(errors="replace"))
        if not is_key(key.lower()):
            raise InvalidRequest(f"{place}.annotations: {key!r} is not a key")
    if size > MAX_ANNOTATION_BYTES:
        raise InvalidRequest(f"{place}.annotations: more than {MAX_ANNOTATION_BYTES} bytes")
    finalizers = metadata.get("finalizers", ())
    for name in finalizers:
        needs_no_domain = kind.custom or kind is LEASE or name in _STANDARD_FINALIZERS
        if not (is_key(name) and ("/" in name or needs_no_domain)):
            raise InvalidRequest(f"{place}.finalizers: {name!r} is not a name with a domain")
    if "orphan" in finalizers and "foregroundDeletion" in finalizers:
        raise InvalidRequest(
            f"{place}.finalizers: orphan and foregroundDeletion exclude each other"
        )
    if owners := metadata.get("ownerReferences"):
        for key in ("apiVersion", "kind", "name", "uid"):
            require(all(it.get(key) for it in owners), f"{place}.ownerReferences.{key}", "empty")
        controllers = sum(owner.get("controller", False) for owner in owners)
        require(controllers < 2, f"{place}.ownerReferences", "only one can be the controller")


@functools.lru_cache(maxsize=256)
def is_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return (not slash or is_dns_name(prefix)) and _WORD.fullmatch(name) is not None


def is_label_value(value: str) -> bool:
    return not value or _WORD.fullmatch(value) is not None
