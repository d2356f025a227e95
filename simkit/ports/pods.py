"""Pods and leader Leases, with the semantics of a Kubernetes API server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, Protocol

from simkit.ports.errors import Rejected
from simkit.ports.operations import Page, operation, port

__all__ = [
    "LeaderLease",
    "NameTaken",
    "Pod",
    "PodCapabilities",
    "PodChanges",
    "PodEvent",
    "PodPage",
    "PodPort",
    "PodSpec",
    "VersionConflict",
    "VersionExpired",
]

GPU = "nvidia.com/gpu"
Phase = Literal["Pending", "Running", "Succeeded", "Failed", "Unknown"]
# An API server answers these by a quorum read, and every page of a listing from one snapshot.
CONSISTENT_READS = frozenset({"get", "list", "get_lease"})
_DNS_PART = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


def is_dns_label(text: str) -> bool:
    """The rule for a namespace or a container."""
    return len(text) <= 63 and _DNS_PART.fullmatch(text) is not None


def is_dns_name(text: str) -> bool:
    """The rule for a pod, a Lease, a claim or a service account."""
    return len(text) <= 253 and all(_DNS_PART.fullmatch(part) for part in text.split("."))


class NameTaken(Rejected):
    """409 AlreadyExists. A pod that is being deleted still has its name."""


class VersionConflict(Rejected):
    """409 Conflict: the object has changed since the version or uid that the call named."""


class VersionExpired(Rejected):
    """410 Expired: the server no longer has history that old. List again."""


def _freeze(value: object, *names: str) -> None:
    """Values are shared with caches and fakes, so nobody may edit them in place."""
    for name in names:
        if type(mapping := getattr(value, name)) is not MappingProxyType:
            object.__setattr__(value, name, MappingProxyType(dict(mapping)))


@dataclass(frozen=True)
class PodSpec:
    """One container that is never restarted. None of this can change once the pod exists."""

    image: str
    service_account: str = "default"
    # Literal values, so an adapter escapes "$(". They may hold secrets, and are never printed.
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    limits: Mapping[str, str] = field(default_factory=dict, hash=False)
    requests: Mapping[str, str] = field(default_factory=dict, hash=False)
    claim: str | None = None  # Mounted at `mount_path`. With None, an empty directory is.
    mount_path: str = "/workspace"
    annotations_path: str | None = None  # A file that shows the pod's annotations as they change.
    container: str = "runner"
    command: tuple[str, ...] = ()  # Literal too. With none, the image's own runs.

    def __post_init__(self) -> None:
        object.__setattr__(self, "command", tuple(self.command))
        _freeze(self, "env", "limits", "requests")


@dataclass(frozen=True)
class Pod:
    """The server sets every field from `uid` on, and ignores them in a create."""

    namespace: str
    name: str
    spec: PodSpec
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False)
    finalizers: tuple[str, ...] = ()
    uid: str = ""
    resource_version: str = ""  # Opaque: compare it for equality only.
    phase: Phase = "Pending"
    node: str | None = None
    terminating: bool = False

    def __post_init__(self) -> None:
        _freeze(self, "labels", "annotations")

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def __str__(self) -> str:
        return f"{self.name} ({'terminating' if self.terminating else self.phase})"


@dataclass(frozen=True)
class PodPage(Page[Pod]):
    resource_version: str = ""  # Of the snapshot that every page of this listing shows.


@dataclass(frozen=True)
class PodEvent:
    """A pod that is relabelled out of the selector arrives as DELETED too."""

    type: Literal["ADDED", "MODIFIED", "DELETED"]
    pod: Pod


@dataclass(frozen=True)
class PodChanges:
    events: tuple[PodEvent, ...]
    resource_version: str  # Watch from here next.

    def __str__(self) -> str:
        shown = [f"{event.type} {event.pod}" for event in self.events[:3]]
        return ", ".join(shown + ["..."] * (len(self.events) > 3)) or "no change"


@dataclass(frozen=True)
class LeaderLease:
    """Only a record: the server enforces neither its expiry nor its holder."""

    namespace: str
    name: str
    holder: str  # Empty once released.
    duration_s: int
    acquired_at: float = 0.0  # Unix time on the holder's clock, kept to the microsecond.
    renewed_at: float = 0.0
    transitions: int = 0
    uid: str = ""
    resource_version: str = ""

    def __str__(self) -> str:
        return f"held by {self.holder or 'nobody'}"


@dataclass(frozen=True)
class PodCapabilities:
    """What an adapter declares about its cluster."""

    visibility_delay_s: float  # Reads and watches show every write that is older than this.
    late_apply_s: float  # A request that has not taken effect after this long never will.
    wrong_listings: int = 0  # At most this many listings in a row leave out pods.


@port("pods")
class PodPort(Protocol):
    """A selector is in Kubernetes syntax, such as "pool=gpu,tier in (a,b),!draining".

    `list` and `watch` read the namespace "" as all of them.
    """

    @property
    def capabilities(self) -> PodCapabilities: ...

    @operation("create", "create pod {pod.namespace}/{pod.name}")
    async def create(self, pod: Pod) -> Pod: ...

    @operation("read", "get pod {namespace}/{name}")
    async def get(self, namespace: str, name: str) -> Pod: ...

    @operation("list", "list pods in {namespace}")
    async def list(
        self,
        namespace: str,
        selector: str = "",
        cursor: str | None = None,
        resource_version: str | None = None,
    ) -> PodPage:
        """In name order. With `resource_version`, exactly that snapshot; a cursor has its own."""

    @operation("read", "watch pods in {namespace}")
    async def watch(
        self, namespace: str, selector: str = "", resource_version: str | None = None
    ) -> PodChanges:
        """The changes since a version, without waiting for more. With none, each pod as ADDED."""

    @operation("write", "patch pod {namespace}/{name}")
    async def patch(
        self,
        namespace: str,
        name: str,
        *,
        labels: Mapping[str, str | None] | None = None,
        annotations: Mapping[str, str | None] | None = None,
        finalizers: tuple[str, ...] | None = None,
        resource_version: str | None = None,
    ) -> Pod:
        """A merge patch: a value of None removes its key."""

    @operation("write", "delete pod {namespace}/{name}")
    async def delete(
        self,
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        grace_s: int | None = None,
    ) -> Pod:
        """A live pod on a node is only marked as terminating, unless `grace_s` is 0."""

    @operation("read", "get lease {name}")
    async def get_lease(self, namespace: str, name: str) -> LeaderLease: ...

    @operation("write", "create lease {lease.name}")
    async def create_lease(self, lease: LeaderLease) -> LeaderLease: ...

    @operation("write", "update lease {lease.name}")
    async def update_lease(self, lease: LeaderLease) -> LeaderLease:
        """Replace the record, if it is still at `lease.resource_version`."""

    @operation("write", "delete lease {name}")
    async def delete_lease(
        self,
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
    ) -> None: ...
