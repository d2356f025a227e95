"""modelexpress 0.7.0's generated stubs and control client, untouched, against `simkit serve`.

The loader edits `sys.modules`, so make runs this file in a process of its own.
"""

import importlib
import subprocess
import sys
from types import SimpleNamespace

import grpc
import httpx
import pytest

from simkit.adapters import modelexpress_messages as ours


@pytest.fixture(scope="module")
def pb():
    importlib.import_module("scenarios.public.modelexpress_loader")
    return importlib.import_module("modelexpress_rl.refit_pb2")


@pytest.fixture(scope="module")
def served():
    command = [sys.executable, "-m", "simkit", "serve", "--port", "0", "--grpc-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, address = (process.stdout.readline().split()[-1] for _ in range(2))
            with httpx.Client(base_url=f"{url}/_simkit", trust_env=False, timeout=60) as control:
                yield SimpleNamespace(control=control, address=address)
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture
def stubs(pb, served, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    served.control.post("/reset").raise_for_status()
    generated = importlib.import_module("modelexpress_rl.refit_pb2_grpc")
    with grpc.insecure_channel(served.address) as channel:
        yield generated.RefitServiceStub(channel), generated.RefitWorkerServiceStub(channel)


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    return caught.value.code().name, caught.value.details()


def outline(field):
    kind = field.TYPE_INT32 if field.type == field.TYPE_ENUM else field.type
    inner = field.message_type and field.message_type.full_name
    return field.name, field.number, kind, inner, field.has_presence, field.is_repeated


def test_our_messages_are_the_packages_field_for_field(pb):
    service = pb.DESCRIPTOR.services_by_name["RefitService"]
    assert (service.full_name, set(service.methods_by_name)) == (ours.SERVICE, set(ours.METHODS))
    for name, theirs in pb.DESCRIPTOR.message_types_by_name.items():
        if "ShardManifest" not in name:
            mine = ours.message(name).DESCRIPTOR
            assert sorted(map(outline, mine.fields)) == sorted(map(outline, theirs.fields)), name


def test_every_rpc_of_a_versions_life(pb, stubs):
    stub, slots = stubs[0], [f"rank{number}" for number in range(5)]
    for name, role in (("trainer", pb.WORKER_ROLE_TRAINER), ("gen", pb.WORKER_ROLE_GENERATOR)):
        worker = pb.WorkerRegistration(worker_id=name, role=role, model_name="m")
        reply = stub.RegisterWorker(pb.RegisterWorkerRequest(worker=worker, ttl_seconds=600))
    version = stub.CreateWeightVersion(
        pb.CreateWeightVersionRequest(
            model_name="m",
            idempotency_key="step-1",
            payload_format=pb.WEIGHT_PAYLOAD_FORMAT_FULL_TENSOR,
            expected_source_slots=slots,
            state=pb.WEIGHT_VERSION_STATE_STAGING,
        )
    ).version
    uid = version.uid
    assert 0 < reply.worker.expires_at_unix_ms - version.created_at_unix_ms <= 600_000
    assert stub.GetWeightVersion(pb.GetWeightVersionRequest(uid=uid)).version == version

    places = [{"version_id": uid, "source_slot_id": s, "worker_id": "trainer"} for s in slots]
    manifest = {"manifest_digest": "d", "manifest_endpoint": "trainer:1", "tensor_count": 3}
    shards = [pb.WeightVersionShard(**place, **manifest) for place in places]
    for shard in shards:
        reply = stub.CreateWeightVersionShard(pb.CreateWeightVersionShardRequest(shard=shard))
    assert reply.version.state == pb.WEIGHT_VERSION_STATE_READY
    listing = pb.ListWeightVersionShardsRequest(version_id=uid)
    assert list(stub.ListWeightVersionShards(listing).shards) == shards

    holder = {"version_id": uid, "worker_id": "gen"}
    lease = stub.RegisterVersionLease(pb.RegisterVersionLeaseRequest(**holder, ttl_seconds=600))
    retired = stub.DeleteWeightVersion(pb.DeleteWeightVersionRequest(uid=uid)).version
    assert retired.state == pb.WEIGHT_VERSION_STATE_RELEASING
    ready = pb.UpdateWeightVersionStateRequest(uid=uid, state=pb.WEIGHT_VERSION_STATE_READY)
    assert refusal(stub.UpdateWeightVersionState, ready)[0] == "FAILED_PRECONDITION"
    deletion = pb.DeleteWeightVersionShardRequest(**places[0])
    assert refusal(stub.DeleteWeightVersionShard, deletion)[0] == "FAILED_PRECONDITION"
    closing = pb.DeleteVersionLeaseRequest(**holder, lease_id=lease.lease.lease_id)
    assert stub.DeleteVersionLease(closing).deleted
    assert stub.DeleteWeightVersionShard(deletion).deleted
    assert list(stub.ListWeightVersionShards(listing).shards) == shards[1:]


def test_the_control_client_publishes_a_delta_through_a_lost_reply(
    served, stubs, monkeypatch, tmp_path
):
    monkeypatch.setenv("MX_AUTH_TOKEN_PATH", str(tmp_path / "no-token"))
    mx = importlib.import_module("modelexpress_rl.control")
    formats, states = mx.WeightPayloadFormat, mx.WeightVersionState

    def create(key, payload_format, **more):
        storage = mx.ObjectStorageSource(storage_type=mx.ObjectStorageType.S3, uri=f"s3://b/{key}")
        given = {"payload_format": payload_format, "object_storage": storage, **more}
        return client.create_weight_version(model_name="m", idempotency_key=key, **given)

    with mx.ModelExpressControlClient.connect(server_url=served.address) as client:
        base = create("base", formats.FULL_HF_CHECKPOINT, uid="v1")
        assert client.update_weight_version_state("v1", states.READY).state is states.READY
        fault = {"fault": "lost-reply", "at": "registry.create_version"}
        served.control.post("/faults", json=fault).raise_for_status()
        with pytest.raises(grpc.RpcError):
            create("delta", formats.XOR_DELTA, base_version_id=base.version_id)
        delta = create("delta", formats.XOR_DELTA, base_version_id=base.version_id)
        assert client.get_weight_version(delta.version_id).base_version_id == "v1"
        assert client.delete_weight_version("v1").state is states.RELEASING
    made = f"create version {delta.version_id}: {delta.version_id} (delta, staging)"
    assert served.control.get("/history").text.count(made) == 2


def test_the_trainers_own_service_is_refused_by_name(pb, stubs):
    request = pb.GetWeightVersionShardManifestRequest(version_id="v", source_slot_id="0")
    status, details = refusal(stubs[1].GetWeightVersionShardManifest, request)
    assert (status, "GetWeightVersionShardManifest" in details) == ("UNIMPLEMENTED", True)
