"""Weight updates: a registry of versions and leases, where the bytes are, and the engine."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from simkit.ports.errors import InvalidRequest, PortError, Rejected
from simkit.ports.operations import Page, operation, port

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = [
    "EngineError",
    "EnginePort",
    "LiveWeights",
    "ObjectStoragePort",
    "VersionLease",
    "WeightBytes",
    "WeightConflict",
    "WeightPeer",
    "WeightRegistryPort",
    "WeightShard",
    "WeightStateError",
    "WeightTransferPort",
    "WeightVersion",
]

Tensors = Mapping[str, "NDArray[Any]"]
Payload = Literal["shards", "checkpoint", "delta"]
VersionState = Literal["staging", "ready", "releasing"]
Role = Literal["trainer", "generator"]
InstallMode = Literal["staged", "direct"]
_URI = re.compile(r"s3://([\w.-]{1,255})/(?!/)([^?#\x00-\x1f\ud800-\udfff]+)", re.ASCII)
_MAX_KEY_BYTES = 1024


def split_uri(uri: str) -> tuple[str, str]:
    """The bucket and the key. The key is taken as written: nothing in it is an escape."""
    match = _URI.fullmatch(uri)
    if match is None or not match[2].strip() or len(match[2].encode()) > _MAX_KEY_BYTES:
        # The text is left out, since a URL's query may hold a signature.
        raise InvalidRequest(
            "a uri must look like s3://bucket/key, with no query or fragment "
            f"and a key of at most {_MAX_KEY_BYTES:,} bytes"
        )
    return match[1], match[2]


class WeightStateError(Rejected):
    """The version or the worker is not in a state that allows this."""


class WeightConflict(Rejected):
    """That id or address already holds something else. An identical repeat is no conflict."""


class EngineError(PortError):
    """The device failed, perhaps part of the way through a write. Repeating will not help."""


@dataclass(frozen=True)
class WeightVersion:
    """Trainers hold "shards", one for each slot. The other payloads are in object storage."""

    id: str
    model: str
    payload: Payload
    base_id: str | None = None  # What a delta is applied to.
    uri: str | None = None  # The index of a stored payload.
    slots: tuple[str, ...] = ()
    layout: str = ""  # Opaque. Versions with two different layouts cannot be chained.
    state: VersionState = "staging"

    def __str__(self) -> str:
        return f"{self.id} ({self.payload}, {self.state})"


@dataclass(frozen=True)
class WeightShard:
    """One trainer's copy of one slot: a safetensors file with this SHA-256."""

    version_id: str
    slot: str
    worker_id: str
    sha256: str

    def __str__(self) -> str:
        return f"{self.slot} of {self.version_id} on {self.worker_id}"


@dataclass(frozen=True)
class VersionLease:
    version_id: str
    worker_id: str
    expires_s: float  # On the registry's clock, which is not the holder's.

    def __str__(self) -> str:
        return f"granted until {self.expires_s:.0f} s"


@dataclass(frozen=True)
class WeightPeer:
    """A generator that offers a version, and the digest its tensors had when it began to."""

    worker_id: str
    version_id: str
    digest: str

    def __str__(self) -> str:
        return self.worker_id


@dataclass(frozen=True)
class WeightBytes:
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return f"{len(self.data)} bytes"


@dataclass(frozen=True, eq=False)
class LiveWeights:
    tensors: Tensors = field(repr=False)

    def __str__(self) -> str:
        return f"{len(self.tensors)} tensors"


@port("registry")
class WeightRegistryPort(Protocol):
    """Every write is safe to repeat. Nothing lists versions or leases."""

    @operation("write", "register {worker_id}")
    async def register_worker(self, worker_id: str, role: Role, model: str, ttl_s: float) -> None:
        """Register again to stay alive."""

    @operation("write", "create version {version.id}")
    async def create_version(self, version: WeightVersion) -> WeightVersion: ...

    @operation("read", "look up {version_id}")
    async def get_version(self, version_id: str) -> WeightVersion: ...

    @operation("write", "mark {version_id} {state}")
    async def set_state(self, version_id: str, state: VersionState) -> WeightVersion:
        """A version can be retired while leased, and its record stays readable."""

    @operation("write", "add {shard}")
    async def add_shard(self, shard: WeightShard) -> WeightVersion:
        """The version becomes ready once each slot has a shard."""

    @operation("list", "list the shards of {version_id}")
    async def list_shards(
        self, version_id: str, cursor: str | None = None
    ) -> Page[WeightShard]: ...

    @operation("write", "delete {shard}")
    async def delete_shard(self, shard: WeightShard) -> None:
        """Refused until the version is retired and nobody has a lease on it."""

    @operation("write", "lease {version_id}")
    async def lease(self, version_id: str, worker_id: str, ttl_s: float) -> VersionLease:
        """Take or renew the worker's one lease. A retired version allows only a renewal."""

    @operation("write", "return the lease on {version_id}")
    async def return_lease(self, version_id: str, worker_id: str) -> bool:
        """Whether there was one. Leases are not counted: one return undoes any number of takes."""


@port("transfer")
class WeightTransferPort(Protocol):
    """Reads from the memory of trainers and of other generators."""

    @operation("read", "look for peers with {version_id}")
    async def find_peers(self, worker_id: str, version_id: str) -> Page[WeightPeer]:
        """One page of the others that hold the same part of the model as this worker."""

    @operation("read", "read {peer.version_id} from {peer}")
    async def read_peer(self, peer: WeightPeer) -> WeightBytes:
        """The peer's tensors as a safetensors file."""

    @operation("read", "read {shard}")
    async def read_shard(self, shard: WeightShard) -> WeightBytes: ...


@port("storage")
class ObjectStoragePort(Protocol):
    """Objects are written once. A lease does not keep one from being deleted."""

    @operation("read", "download {uri}")
    async def get(self, uri: str) -> WeightBytes: ...

    @operation("write", "upload {uri}")
    async def put(self, uri: str, data: bytes) -> None: ...

    @operation("write", "delete {uri}")
    async def delete(self, uri: str) -> None: ...


@port("engine")
class EnginePort(Protocol):
    """A generator's inference engine. It lives and dies with the worker's process.

    An update is `reserve`, then `fill` or `pull`, then `install`, then `discard`.
    """

    @property
    def install_modes(self) -> frozenset[InstallMode]:
        """Has "staged" if the engine can `fill`, and "direct" if it can `pull`."""

    @operation("write", "reserve buffer {buffer} for {version_id}")
    async def reserve(self, worker_id: str, buffer: str, version_id: str) -> None:
        """Set device memory aside, under a name of the caller's choosing."""

    @operation("write", "fill buffer {buffer}")
    async def fill(self, worker_id: str, buffer: str, tensors: Tensors) -> None: ...

    @operation("write", "pull {peer.version_id} from {peer} into the live weights")
    async def pull(self, worker_id: str, buffer: str, peer: WeightPeer) -> str:
        """Overwrite the live tensors, with no copy between. Returns the digest of what came."""

    @operation("write", "install buffer {buffer}")
    async def install(self, worker_id: str, buffer: str) -> None:
        """Make what was filled or pulled the weights in use. Success lifts a fence."""

    @operation("write", "discard buffer {buffer}")
    async def discard(self, worker_id: str, buffer: str) -> None:
        """Free the buffer, if there is one."""

    @operation("write", "fence the engine")
    async def fence(self, worker_id: str) -> None:
        """Stop serving, and offering, weights that cannot be trusted."""

    @operation("write", "offer {version_id} to peers")
    async def offer(self, worker_id: str, version_id: str) -> None:
        """Let peers read the live tensors as this version."""

    @operation("write", "withdraw the offer to peers")
    async def withdraw(self, worker_id: str) -> None:
        """Call it before the live tensors change."""

    @operation("read", "read the live weights")
    async def live_weights(self, worker_id: str) -> LiveWeights: ...
