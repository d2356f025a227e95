"""Weights as bytes: safetensors shards, and the index of a stored checkpoint or XOR delta."""

import hashlib
import re
import zlib
from collections.abc import Mapping
from typing import Any, Self

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from simkit.core.weights.errors import CorruptWeights, NoSource
from simkit.ports.weights import Tensors, WeightVersion

FORMAT = 1
MAX_INDEX_BYTES = 64 * 2**20
_FILE_NAME = re.compile(r"\w[\w.-]*")


def weights_digest(tensors: Tensors) -> str:
    """SHA-256 over every tensor's name, type, shape and bits."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        tensor = _as_stored(tensors[name])
        digest.update(msgspec.json.encode([name, tensor.dtype.str, tensor.shape]))
        digest.update(_bits(tensor).data)
    return digest.hexdigest()


def pack_shard(tensors: Tensors) -> bytes:
    return safetensors.numpy.save({name: _as_stored(tensor) for name, tensor in tensors.items()})


def unpack_shard(data: bytes, origin: object, sha256: str | None = None) -> Tensors:
    """The tensors of a safetensors file. `origin` names it in errors."""
    if sha256 is not None and hashlib.sha256(data).hexdigest() != sha256:
        raise CorruptWeights(f"{origin} does not match its checksum")
    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, ValueError) as error:
        raise CorruptWeights(f"{origin} is not a safetensors file: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise CorruptWeights(
            f"{origin} has a tensor type that numpy lacks ({error}); "
            "publish such tensors as unsigned integers of the same width"
        ) from error


def split(tensors: Tensors, parts: int) -> list[Tensors]:
    """At most `parts` groups, none of them empty."""
    names = sorted(tensors)
    return [{name: tensors[name] for name in names[i::parts]} for i in range(parts) if names[i:]]


def pack_weights(
    version: WeightVersion, tensors: Tensors, base: Tensors | None = None, *, shards: int = 1
) -> dict[str, bytes]:
    """The objects to upload for a checkpoint, or a delta against `base`, by URI. Index last."""
    if version.uri is None or version.payload == "shards":
        raise ValueError(f"{version.id} is not a stored version: it needs a uri")
    if (base is None) == (version.payload == "delta"):
        raise ValueError(f"{version.id}: a delta needs base tensors, and a checkpoint takes none")
    if not tensors or shards < 1:
        raise ValueError(f"{version.id} needs at least one tensor and one shard")
    groups = split(tensors if base is None else _differences(tensors, base), shards)
    files = {
        f"model-{number:05}-of-{len(groups):05}.safetensors": pack_shard(group)
        for number, group in enumerate(groups, 1)
    }
    index = WeightIndex(
        FORMAT,
        version.id,
        version.base_id,
        "plain" if base is None else "xor+zlib",
        {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        weights_digest(tensors),
    )
    objects = dict(zip(index.uris(version), files.values(), strict=True))
    return objects | {version.uri: msgspec.json.encode(index)}


class WeightIndex(msgspec.Struct, frozen=True):
    """What a stored version's URI holds. Its shards sit beside it."""

    format: int
    version: str
    base_version: str | None
    encoding: str
    files: dict[str, str]  # The SHA-256 of each shard.
    digest: str  # Of the whole model once this version is applied.

    @classmethod
    def parse(cls, data: bytes, version: WeightVersion) -> Self:
        """The index, if it is the one that the registry's record describes."""
        if len(data) > MAX_INDEX_BYTES:
            raise NoSource(f"{version.uri} is larger than {MAX_INDEX_BYTES >> 20} MiB")
        try:
            found = msgspec.json.decode(data, type=dict[str, Any]).get("format")
            if found != FORMAT:
                raise ValueError(f"it has format {found!r}, and this version reads {FORMAT}")
            index = msgspec.json.decode(data, type=cls)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise CorruptWeights(f"{version.uri} is not a weight index: {error}") from error
        encoding = "xor+zlib" if version.payload == "delta" else "plain"
        for key, said, wanted in (
            ("version", index.version, version.id),
            ("base_version", index.base_version, version.base_id),
            ("encoding", index.encoding, encoding),
        ):
            if said != wanted:
                raise CorruptWeights(f"{version.uri} has {key} {said!r}, not {wanted!r}")
        if strays := [name for name in index.files if not _FILE_NAME.fullmatch(name)]:
            raise CorruptWeights(f"{version.uri} lists {strays[0]!r}, which is not a file name")
        if not index.files and version.payload != "delta":
            raise CorruptWeights(f"{version.uri} is a checkpoint with no shards")
        return index

    def uris(self, version: WeightVersion) -> list[str]:
        folder = (version.uri or "").rpartition("/")[0]
        return [f"{folder}/{name}" for name in self.files]

    def decode(self, uri: str, data: bytes, base: Tensors) -> Tensors:
        """The new value of each tensor in one shard. `base` is left as it is."""
        found = unpack_shard(data, uri, self.files[uri.rpartition("/")[2]])
        if self.base_version is None:
            return found
        return {name: _patched(base, name, patch, uri) for name, patch in found.items()}

    def verify(self, tensors: Tensors) -> None:
        require_digest(weights_digest(tensors), self.digest, self.version)


def require_digest(found: str, wanted: str, origin: object) -> None:
    if found != wanted:
        raise CorruptWeights(f"the tensors from {origin} do not match their digest")


def _as_stored(tensor: NDArray[Any]) -> NDArray[Any]:
    """safetensors is little-endian, and would write a transposed view as it lies in memory."""
    return np.asarray(tensor, tensor.dtype.newbyteorder("<"), order="C")


def _bits(tensor: NDArray[Any]) -> NDArray[np.uint8]:
    return _as_stored(tensor).reshape(-1).view(np.uint8)


def _differences(tensors: Tensors, base: Tensors) -> Tensors:
    def layout(of: Tensors) -> Mapping[str, object]:
        return {name: (tensor.dtype, tensor.shape) for name, tensor in of.items()}

    new, old = layout(tensors), layout(base)
    if odd := sorted(name for name in {*new, *old} if new.get(name) != old.get(name)):
        raise ValueError(f"a delta cannot add, drop, reshape or retype a tensor: {odd[0]!r}")
    changes = {}
    for name, tensor in tensors.items():
        if (flipped := _bits(tensor) ^ _bits(base[name])).any():
            changes[name] = np.frombuffer(zlib.compress(flipped.data, 1), np.uint8)
    return changes


def _patched(base: Tensors, name: str, patch: NDArray[Any], uri: str) -> NDArray[Any]:
    if name not in base:
        raise CorruptWeights(f"{uri} changes {name!r}, which its base does not have")
    old = base[name]
    try:
        # The limit keeps a small file from unpacking into more than the tensor could hold.
        flipped = zlib.decompressobj().decompress(patch.tobytes(), old.nbytes + 1)
    except zlib.error as error:
        raise CorruptWeights(f"{uri}: {name!r} cannot be unpacked: {error}") from error
    if len(flipped) != old.nbytes:
        raise CorruptWeights(f"{uri}: {name!r} is not the size of the tensor in its base")
    return (_bits(old) ^ np.frombuffer(flipped, np.uint8)).view(old.dtype).reshape(old.shape)
