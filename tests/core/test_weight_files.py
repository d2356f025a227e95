"""Checkpoints, deltas, and the decisions about which to read."""

import hashlib
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from simkit.core import WeightIndex, WeightUpdateError, pack_weights, weights_digest
from simkit.core.weights import files, plan
from simkit.ports import WeightShard, WeightVersion
from tests.weights_rig import same_bits, stored, tensors

SAMPLES = Path(__file__).parents[1] / "samples" / "weights-v1"
V1, V2 = stored("v1"), stored("v2", "v1")


def replay(objects, *chain, start=()):
    result = dict(start)
    for link in chain:
        index = WeightIndex.parse(objects[link.uri], link)
        for uri in index.uris(link):
            result.update(index.decode(uri, objects[uri], result))
    index.verify(result)
    return result


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(("f2", "f4", "f8", "i1", "u2", "i8", "?")),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    st.data(),
)
def test_a_checkpoint_and_a_delta_give_back_every_bit(kind, shape, data):
    old, new = ({"w": data.draw(arrays.arrays(kind, shape)).T, **tensors(n)} for n in (0, 1))
    objects = pack_weights(V1, old, shards=5) | pack_weights(V2, new, old, shards=2)
    assert same_bits(replay(objects, V1), old) and same_bits(replay(objects, V1, V2), new)


def test_big_endian_tensors_are_published_as_the_little_endian_ones_that_arrive():
    old, new = ({"w": np.arange(n, n + 4).astype(">f4")} for n in (0, 1))
    objects = pack_weights(V1, old) | pack_weights(V2, new, old)
    assert replay(objects, V1, V2)["w"].tolist() == [1, 2, 3, 4]


def test_the_samples_of_format_one_still_load():
    objects = {
        f"s3://bucket/{path.parent.name}/{path.name}": path.read_bytes()
        for path in SAMPLES.glob("*/*")
    }
    assert same_bits(replay(objects, V1, V2), tensors(1))


def test_a_delta_holds_only_what_changed():
    objects = pack_weights(V2, tensors(1), tensors(0))
    assert list(files.unpack_shard(next(iter(objects.values())), "it")) == ["bias"]
    assert list(pack_weights(V2, tensors(0), tensors(0))) == [V2.uri]


def test_any_flipped_bit_is_refused():
    objects = pack_weights(V1, tensors(0)) | pack_weights(V2, tensors(1), tensors(0))
    for uri, data in objects.items():
        for place in range(len(data)):
            damaged = bytearray(data)
            damaged[place] ^= 1
            try:
                result = replay(objects | {uri: bytes(damaged)}, V1, V2)
            except (WeightUpdateError, KeyError):
                continue
            # Only the digest of a link that is passed through goes unread.
            assert uri == V1.uri and same_bits(result, tensors(1))


@pytest.mark.parametrize(
    ("base", "said"),
    [(tensors(7), "do not match"), (tensors(0, 7), "not the size"), ({}, "base does not have")],
)
def test_a_delta_on_the_wrong_base_is_refused(base, said):
    with pytest.raises(WeightUpdateError, match=said):
        replay(pack_weights(V2, tensors(1), tensors(0)), V2, start=base)


@pytest.mark.parametrize(
    ("patch", "said"),
    [(zlib.compress(bytes(10**7)), "not the size"), (b"junk", "be unpacked")],
    ids=["oversized", "not zlib"],
)
def test_a_patch_that_does_not_unpack_to_its_tensor_is_refused(patch, said):
    data = files.pack_shard({"bias": np.frombuffer(patch, np.uint8)})
    index = WeightIndex(1, "v2", "v1", "xor+zlib", {"f": hashlib.sha256(data).hexdigest()}, "")
    with pytest.raises(WeightUpdateError, match=said):
        index.decode("s3://bucket/f", data, tensors(0))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"format": 2}, "format 2, and this version reads 1"),
        ({"version": "v7"}, "version 'v7', not 'v1'"),
        ({"base_version": "v0"}, "base_version 'v0', not None"),
        ({"encoding": "zstd"}, "encoding 'zstd'"),
        ({"files": {"../other": ""}}, "not a file name"),
        ({"files": {}}, "no shards"),
        ({"digest": 3}, "not a weight index"),
    ],
)
def test_an_index_that_disagrees_with_its_record_is_refused(change, said):
    index = json.loads(pack_weights(V1, tensors(0))[V1.uri]) | change
    with pytest.raises(WeightUpdateError, match=f"{V1.uri}.*{said}"):
        WeightIndex.parse(json.dumps(index).encode(), V1)


def test_a_type_that_numpy_lacks_gets_advice():
    header = json.dumps({"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}).encode()
    with pytest.raises(WeightUpdateError, match="unsigned integers of the same width"):
        files.unpack_shard(struct.pack("<Q", len(header)) + header + b"\0\0", "it")


@pytest.mark.parametrize(
    ("version", "new", "base", "said"),
    [
        (V2, tensors(0), None, "needs base tensors"),
        (V1, tensors(0), tensors(0), "takes none"),
        (V1, {}, None, "at least one tensor"),
        (V2, tensors(0, 7), tensors(0), "reshape or retype a tensor: 'bias'"),
        (stored("v1", uri=None), tensors(0), None, "needs a uri"),
    ],
)
def test_what_cannot_be_packed_is_explained(version, new, base, said):
    with pytest.raises(ValueError, match=said):
        pack_weights(version, new, base)


def test_the_digest_covers_names_types_and_shapes():
    zeros = np.zeros(4, np.float32)
    variants = [{"a": zeros}, {"b": zeros}, {"a": zeros.view("i4")}, {"a": zeros.reshape(2, 2)}]
    assert len(set(map(weights_digest, variants))) == 4


@pytest.mark.parametrize(
    ("chain", "serving_id", "wanted"),
    [([V1], None, None), ([V2], None, "v1"), ([V2], "v1", None), ([V1, V2], "v0", None)],
)
def test_a_chain_ends_at_a_checkpoint_or_the_version_being_served(chain, serving_id, wanted):
    assert plan.missing_link(chain, serving_id, 2) == wanted


@pytest.mark.parametrize(
    ("chain", "said"),
    [
        ([stored("v1", "v2"), V2], "cycle"),
        ([stored("v1", "v0"), V2], "more than 2 links"),
        ([stored("v1", payload="shards", uri=None), V2], "not in object storage"),
        ([stored("v1", layout="x"), stored("v2", "v1", layout="y")], "another layout"),
        ([stored("v1", payload="delta")], "delta without a base"),
        ([stored("v2", "v1", payload="checkpoint")], "checkpoint with a base"),
    ],
)
def test_a_broken_chain_is_refused(chain, said):
    with pytest.raises(WeightUpdateError, match=said):
        plan.missing_link(chain, None, 2)


@pytest.mark.parametrize("change", [{"model": "other"}, {"state": "staging"}])
def test_only_a_ready_version_of_this_model_is_usable(change):
    with pytest.raises(WeightUpdateError, match=next(iter(change.values()))):
        plan.require_usable(stored("v1", **change), "m")


def test_each_source_is_paired_with_the_first_way_that_the_engine_accepts():
    def pairs(modes):
        found = plan.routes(V2, ("storage", "trainer", "peer"), modes)
        return [(route.source, route.mode) for route in found]

    assert pairs({"staged", "direct"}) == [("storage", "staged"), ("peer", "direct")]
    assert pairs({"staged"}) == [("storage", "staged"), ("peer", "staged")]
    with pytest.raises(WeightUpdateError, match="published as delta, which none of trainer"):
        plan.routes(V2, ("trainer",), {"staged"})


def test_replicas_rotate_and_every_slot_needs_one():
    version = WeightVersion("v1", "m", "shards", slots=("0", "1"))
    shards = [WeightShard("v1", *pair, "") for pair in (("0", "t2"), ("0", "t1"), ("1", "t3"))]
    turns = [[s.worker_id for s in plan.replicas(version, shards, turn)] for turn in range(3)]
    assert turns == [["t1", "t3"], ["t2", "t3"], ["t1", "t3"]]
    with pytest.raises(WeightUpdateError, match="no trainer is listed for 1 of v1"):
        plan.replicas(version, shards[:2], 0)
