"""The RefitService over a real socket. tests/public has the published client's own stubs."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from simkit.adapters import modelexpress_messages as refit
from simkit.errors import InputError
from simkit.ports import WeightRegistryPort
from simkit.wire.messages import MAX_BODY_BYTES
from simkit.wire.modelexpress import listen
from simkit.wire.server import Server

STORED = {
    "model_name": "m",
    "idempotency_key": "k",
    "payload_format": 3,
    "object_storage": {"uri": "s3://b/k", "storage_type": 1},
    "state": 2,
}
HELD = STORED | {
    "payload_format": 1,
    "object_storage": None,
    "state": 1,
    "expected_source_slots": ["0"],
}
FOR_EVER_S = 2**31


class Client:
    def __init__(self, server, channel):
        self.server, self.channel = server, channel

    def raw(self, method, body, service=refit.SERVICE, timeout=60):
        return self.channel.unary_unary(f"/{service}/{method}")(body, timeout=timeout)

    def __call__(self, method, **fields):
        body = refit.message(f"{method}Request")(**fields).SerializeToString()
        return refit.message(f"{method}Response").FromString(self.raw(method, body))

    def create(self, fields=STORED, **changes):
        return self("CreateWeightVersion", **fields | changes).version

    def register(self, worker_id, role):
        worker = {"worker_id": worker_id, "role": role, "model_name": "m"}
        self("RegisterWorker", worker=worker, ttl_seconds=FOR_EVER_S)

    def lease(self, uid, worker_id):
        self.register(worker_id, 2)
        holder = {"version_id": uid, "worker_id": worker_id}
        return self("RegisterVersionLease", **holder, ttl_seconds=FOR_EVER_S).lease


def refusal(call, *args, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **fields)
    return f"{caught.value.code().name} {caught.value.details()}"


@pytest.fixture(scope="module")
def shared():
    with (
        Server(time_scale=1000) as server,
        listen(server) as listener,
        grpc.insecure_channel(listener.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield Client(server, channel)


@pytest.fixture
def client(shared):
    shared.server.reset()
    return shared


def test_an_idempotency_key_names_one_version_of_a_model(client):
    first = client.create()
    assert (client.create(), client.create(uid=first.uid)) == (first, first)
    assert client.create(model_name="other").uid != first.uid
    for changes in ({"state": 1}, {"uid": "new"}, {"uid": first.uid, "idempotency_key": "new"}):
        assert refusal(client.create, **changes).startswith("ALREADY_EXISTS")


def test_a_create_that_failed_does_not_use_up_its_key_or_uid(client):
    client.server.inject("error", at="registry.create_version")
    assert refusal(client.create, uid="a").startswith("INTERNAL")
    assert client.create(uid="a", idempotency_key="other").idempotency_key == "other"
    assert client.create(uid="b").idempotency_key == "k"


def test_a_create_whose_reply_was_lost_is_recorded_and_can_be_repeated(client):
    client.server.inject("lost-reply", at="registry.create_version")
    assert refusal(client.create, uid="a").startswith("UNAVAILABLE")
    assert client.create().uid == "a"
    kinds = client.server.run(lambda world: [event.kind for event in world.kernel.history])
    assert (kinds.count("effect"), kinds.count("fault")) == (2, 1)


def test_of_rival_uids_for_one_key_only_one_is_made(client):
    def create(uid):
        try:
            return [client.create(uid=uid).uid]
        except grpc.RpcError:
            return []

    with ThreadPoolExecutor(6) as pool:
        assert sum(map(len, pool.map(create, "abcdef"))) == 1


def test_a_shard_keeps_what_the_port_has_no_field_for(client):
    uid = client.create(HELD).uid
    client.register("t", 1)
    shard = {"version_id": uid, "source_slot_id": "0", "worker_id": "t", "total_bytes": 2**40}
    shard |= {"manifest_digest": "d", "manifest_endpoint": "trainer:1"}
    added = client("CreateWeightVersionShard", shard=shard)
    changed = shard | {"manifest_endpoint": "trainer:2"}
    assert refusal(client, "CreateWeightVersionShard", shard=changed).startswith("ALREADY_EXISTS")
    (listed,) = client("ListWeightVersionShards", version_id=uid).shards
    assert (listed, listed.total_bytes, added.version.state) == (added.shard, 2**40, 2)


def test_only_its_holder_closes_a_lease(client):
    uid = client.create(uid="v").uid
    lease = client.lease(uid, "g")
    close = {"version_id": uid, "lease_id": lease.lease_id, "worker_id": "g"}
    assert lease.lease_id == "f4af8393"
    said = refusal(client, "DeleteVersionLease", **close | {"worker_id": "other"})
    assert said.startswith("FAILED_PRECONDITION")
    assert not client("DeleteVersionLease", **close | {"lease_id": "other"}).deleted
    assert [client("DeleteVersionLease", **close).deleted for _ in range(2)] == [True, False]


def test_a_lease_can_be_made_to_expire(client):
    client.lease(client.create().uid, "g")
    client.server.inject("lease-expiry")
    assert client.server.run(lambda world: world.services.truth(WeightRegistryPort).leases()) == []


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"idempotency_key": " "}, "INVALID_ARGUMENT idempotency_key is required"),
        ({"payload_format": 9}, "INVALID_ARGUMENT payload_format must be specified"),
        ({"uid": ""}, "INVALID_ARGUMENT id is required"),
        ({"object_storage": {"uri": "s3://b/k", "storage_type": 3}}, "INVALID_ARGUMENT object_"),
        ({"payload_format": 2, "base_version_id": "none"}, "NOT_FOUND"),
        ({"payload_format": 1}, "UNIMPLEMENTED simkit does not support a FULL_TENSOR with object"),
    ],
)
def test_a_bad_create_is_refused(client, changes, said):
    assert refusal(client.create, **changes).startswith(said)


def test_an_unknown_rpc_or_field_is_refused_by_name(client):
    assert "UNIMPLEMENTED simkit does not support the RPC /p2p.P2p/Get" in refusal(
        client.raw, "Get", b"", "p2p.P2p"
    )
    field_9 = b"\x48\x01"
    said = refusal(client.raw, "RegisterWorker", b"\x0a\x02" + field_9)
    assert said == "UNIMPLEMENTED simkit does not support field 9 of WorkerRegistration"


def test_any_bytes_get_a_reply_or_a_clear_status(client):
    generator = random.Random(1)
    good = refit.message("CreateWeightVersionRequest")(**STORED).SerializeToString()
    for _ in range(150):
        body = bytearray(good[: generator.randint(1, 2 * len(good))])
        body[generator.randrange(len(body))] = generator.randrange(256)
        try:
            client.raw(generator.choice(list(refit.METHODS)), bytes(body))
        except grpc.RpcError as error:
            assert error.code().name not in ("INTERNAL", "UNKNOWN", "UNAVAILABLE"), error
    too_large = bytes(MAX_BODY_BYTES + 1)
    assert refusal(client.raw, "GetWeightVersion", too_large).startswith("RESOURCE_EXHAUSTED")
    assert refusal(client, "GetWeightVersion", uid="é" * 100_000).startswith("NOT_FOUND")


def test_a_reset_cuts_off_calls_under_way_and_forgets_keys(client):
    client.create(uid="a")
    client.server.inject("late-reply", at="registry.get_version", seconds=86_400)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(refusal, client, "GetWeightVersion", uid="a")
        while not (waiting.done() or client.server.run(lambda world: world.injector.has_struck)):
            pass
        client.server.reset()
        assert waiting.result().startswith("UNAVAILABLE")
    assert client.create(uid="b").uid == "b"


def test_a_port_that_is_taken_and_a_missing_extra_are_clear_errors(client, monkeypatch):
    with listen(client.server) as first, pytest.raises(InputError, match="cannot listen"):
        listen(client.server, int(first.address.rpartition(":")[2])).__enter__()
    monkeypatch.setitem(sys.modules, "simkit.wire.modelexpress.listener", None)
    with pytest.raises(InputError, match=r"pip install 'fleet-simkit\[grpc\]'"):
        listen(client.server)
