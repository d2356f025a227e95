"""The adapters for EC2, Lambda and Vast.ai: what certification against a fake cannot show."""

import json
from dataclasses import replace
from urllib.parse import parse_qsl

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from simkit.adapters import AdapterError, AdapterSettings, Ec2Adapter, LambdaAdapter, VastAdapter
from simkit.fakes.model import load_model
from simkit.ports import (
    InvalidRequest,
    MachinePort,
    MachineSpec,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    QuotaExceeded,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from simkit.wire.server import Server
from tests.adapters.scripted_server import scripted

pytestmark = pytest.mark.asyncio
SECRET = "dummy-secret-key"
ON_EC2 = MachineSpec("a", "g5.xlarge", "ami-0123456789abcdef0", "us-east-1b", "me", ("t=1", "u"))
ON_LAMBDA = MachineSpec("a", "gpu_1x_a10", "ubuntu-24-04", "us-east-1", "me")
ON_VAST = MachineSpec("a", "1x_RTX_4090", "example/model:1", "Quebec, CA")
LAMBDA_ID = "a" * 32


def ec2(url, **options):
    return Ec2Adapter(AdapterSettings(url, SECRET, options={"access_key_id": "AKID", **options}))


def reply(body, status=200):
    return status, json.dumps(body).encode(), {}


async def test_ec2_launches_once_for_one_key():
    with Server(load_model("ec2"), time_scale=1000) as server:
        async with ec2(f"{server.url}/ec2") as port:
            keyed = replace(ON_EC2, idempotency_key="k")
            first, again, other = [await port.create(it) for it in (keyed, keyed, ON_EC2)]
            with pytest.raises(InvalidRequest, match="IdempotentParameterMismatch"):
                await port.create(replace(keyed, name="b"))
        assert len(server.run(lambda world: world.services.truth(MachinePort).live())) == 2
    assert first.id == again.id != other.id
    assert (first.region, first.tags) == ("us-east-1b", ("t=1", "u"))


async def test_ec2_signs_what_it_sends_and_never_sends_the_secret():
    with scripted((500, b"", {})) as server:
        async with ec2(server.url, subnet_id="subnet-1", security_group_ids=["sg-1"]) as port:
            with pytest.raises(OutcomeUnknown):
                await port.create(replace(ON_EC2, user_data="#!/bin/sh\né+ &"))
    (seen,) = server.seen
    form = dict(parse_qsl(seen.body.decode()))
    assert (form["SubnetId"], form["SecurityGroupId.1"]) == ("subnet-1", "sg-1")
    assert (form["KeyName"], form["UserData"]) == ("me", "IyEvYmluL3NoCsOpKyAm")
    signed = {name: seen.headers[name] for name in ("content-type", "host", "x-amz-date")}
    request = AWSRequest("POST", server.url + seen.path, signed, seen.body)
    request.context["timestamp"] = signed["x-amz-date"]
    auth = SigV4Auth(Credentials("AKID", SECRET), "ec2", "us-east-1")
    text = auth.string_to_sign(request, auth.canonical_request(request))
    assert seen.headers["authorization"].endswith(f"Signature={auth.signature(text, request)}")
    assert SECRET not in f"{seen.headers}{seen.body}"


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (500, "InsufficientInstanceCapacity", NoCapacity),
        (503, "RequestLimitExceeded", RateLimited),
        (400, "VcpuLimitExceeded", QuotaExceeded),
        (400, "RequestExpired", Unauthorized),
        (400, "InvalidAMIID.NotFound", InvalidRequest),
        (404, "", InvalidRequest),
        (503, "Unavailable", OutcomeUnknown),
    ],
)
async def test_ec2_sorts_errors_by_code_before_status(status, code, kind):
    with scripted((status, f"<Error><Code>{code}</Code></Error>".encode(), {})) as server:
        async with ec2(server.url) as port:
            with pytest.raises(kind) as caught:
                await port.create(ON_EC2)
    assert caught.type is kind


async def test_what_a_cloud_cannot_do_is_refused_before_any_request():
    with scripted(None) as server:
        settings = AdapterSettings(server.url, SECRET)
        aws, lambda_cloud, vast = ec2(server.url), LambdaAdapter(settings), VastAdapter(settings)
        for port, spec in [
            (aws, replace(ON_EC2, region="eu-west-1")),
            (aws, replace(ON_EC2, region="us-east-10")),
            (aws, replace(ON_EC2, ssh_keys=("a", "b"))),
            (aws, replace(ON_EC2, tags=("Name=b",))),
            (lambda_cloud, replace(ON_LAMBDA, ssh_keys=())),
            (vast, replace(ON_VAST, user_data="#cloud-config\n")),
        ]:
            with pytest.raises(InvalidRequest):
                await port.create(spec)
            for wrong_id in ("", "../1", "1,2"):
                with pytest.raises(NotFound):
                    await port.destroy(wrong_id)
    assert server.seen == []
    with pytest.raises(AdapterError, match="not a region"):
        ec2(None, region="example.com/")


async def test_a_terminate_that_lambda_leaves_out_of_its_reply_is_not_a_success():
    instance = {"id": LAMBDA_ID, "instance_type": {"name": "s"}, "region": {"name": "r"}}
    for status, kind in (("active", OutcomeUnknown), ("terminating", NotFound)):
        replies = reply({"data": {"terminated_instances": []}})
        with scripted(replies, reply({"data": instance | {"status": status}})) as server:
            async with LambdaAdapter(AdapterSettings(server.url, SECRET)) as port:
                with pytest.raises(kind):
                    await port.destroy(LAMBDA_ID)


async def test_vast_takes_the_first_offer_in_the_place_and_keeps_a_half_made_instance():
    offers = [{"id": 1, "geolocation": "Ontario, CA"}, {"id": 2, "geolocation": "Quebec, CA"}]
    with scripted(
        reply({"offers": offers}), reply({"success": False, "new_contract": 7})
    ) as server:
        settings = AdapterSettings(server.url, SECRET, options={"max_usd_per_hour": 0.5})
        async with VastAdapter(settings) as port:
            assert (await port.create(ON_VAST)).id == "7"
    search, accept = server.seen
    assert json.loads(search.body)["dph_total"] == {"lte": 0.5}
    assert accept.path == "/api/v0/asks/2/"


async def test_a_search_that_fails_has_rented_nothing():
    with scripted((502, b"", {})) as server:
        async with VastAdapter(AdapterSettings(server.url, SECRET)) as port:
            with pytest.raises(Unavailable):
                await port.create(ON_VAST)


@pytest.mark.parametrize(
    ("actual", "intended", "current", "status"),
    [
        (None, "running", "running", "booting"),
        ("running", "stopped", "running", "active"),
        ("exited", "stopped", "stopped", "off"),
        ("exited", "running", "stopped", "booting"),
        ("exited", "running", "running", "failed"),
        ("offline", "running", "running", "failed"),
    ],
)
async def test_vasts_statuses(actual, intended, current, status):
    states = {"actual_status": actual, "intended_status": intended, "cur_state": current}
    instance = {"id": 7, "num_gpus": 2, "gpu_name": "RTX 4090", **states}
    with scripted(reply({"instances": instance})) as server:
        async with VastAdapter(AdapterSettings(server.url, SECRET)) as port:
            machine = await port.get("7")
    assert (machine.status, machine.size) == (status, "2x_RTX_4090")
