"""Instances through boto3, over a real socket. The default model boots one in 30 s."""

import httpx
import pytest

from tests.wire.ec2.rig import GPU, refused, serving, tagged, where

SIGNED = {"authorization": "AWS4-HMAC-SHA256 Credential=k/20250101/us-east-1/ec2/aws4_request"}


def test_an_instance_goes_through_every_state_and_is_billed_only_while_running(aws):
    ids = {"InstanceIds": aws.launch(**tagged(Name="a <b> & c"))}
    assert [(it.kind, it.name) for it in aws.inventory()] == [
        ("machine", "a <b> & c"),
        ("volume", "a <b> & c:/dev/sda1"),
    ]
    assert (aws.states(), aws.machines_usd()) == (["pending"], 0)
    with refused("IncorrectInstanceState"):
        aws.ec2.stop_instances(**ids)
    aws.skip(30 + 3599.5)
    first_ip = aws.instances()[0]["PublicIpAddress"]
    (change,) = aws.ec2.stop_instances(**ids)["StoppingInstances"]
    assert change["CurrentState"] == {"Code": 64, "Name": "stopping"}
    aws.skip(5000)
    assert (aws.states(), aws.machines_usd()) == (["stopped"], pytest.approx(1.006))
    assert "PublicIpAddress" not in aws.instances()[0]
    assert [it.usd_per_hour > 0 for it in aws.inventory()] == [False, True]
    aws.ec2.start_instances(**ids)
    aws.skip(31)
    assert aws.instances()[0]["PublicIpAddress"] != first_ip
    aws.ec2.terminate_instances(**ids)
    assert (aws.states(), aws.kinds()) == (["shutting-down"], [])
    assert aws.machines_usd() == pytest.approx(1.006 * (1 + 60 / 3600))
    aws.skip(30)
    assert aws.states() == ["terminated"]
    aws.ec2.terminate_instances(**ids)
    with refused("IncorrectInstanceState"):
        aws.ec2.start_instances(**ids)
    aws.skip(3600)
    assert aws.states() == []


def test_a_token_launches_once_and_shows_newer_state(aws):
    ids = aws.launch(ClientToken="t", MaxCount=2)
    aws.skip(31)
    aws.inject("no-capacity", at="machines.create")
    again = aws.ec2.run_instances(**GPU | {"ClientToken": "t", "MaxCount": 2})["Instances"]
    assert [(it["InstanceId"], it["State"]["Name"]) for it in again] == [
        (id, "running") for id in ids
    ]
    with refused("IdempotentParameterMismatch"):
        aws.launch(ClientToken="t")
    assert len(aws.instances(**where(**{"client-token": ["t"]}))) == 2


@pytest.mark.parametrize(("is_zonal", "count"), [(True, 2), (False, 1)])
def test_the_model_says_whether_a_token_holds_across_zones(is_zonal, count):
    with serving(ec2={"zonal_client_tokens": is_zonal}) as aws:
        for zone in ("us-east-1a", "us-east-1b"):
            aws.launch(ClientToken="t", Placement={"AvailabilityZone": zone})
        assert len(aws.instances()) == count
        told = aws.server.run(lambda world: world.gateway.vendor("ec2").assumed("no-orphans"))
        assert ("each zone" in (told or "")) == is_zonal


def test_as_many_launch_as_fit_and_none_below_the_minimum():
    quotas = {"standard": 100, "g": 100, "p": 200}
    with serving(ec2={"available": {"g5.xlarge": 3}, "vcpu_quotas": quotas}) as aws:
        with refused("InsufficientInstanceCapacity", 500):
            aws.launch(MinCount=4, MaxCount=4)
        ids = aws.launch(MinCount=2, MaxCount=5)
        assert len(ids) == len({it.qualified_name for it in aws.inventory()}) / 2 == 3
        aws.skip(30)
        aws.ec2.stop_instances(InstanceIds=ids[:2])
        aws.launch()
        aws.skip(30)
        with refused("InsufficientInstanceCapacity", 500):
            aws.ec2.start_instances(InstanceIds=ids[:2])
        assert aws.states()[:2] == ["stopped", "stopped"]
        aws.launch(InstanceType="p5.48xlarge")
        with refused("VcpuLimitExceeded"):
            aws.launch(InstanceType="p5.48xlarge")
        with refused("InstanceLimitExceeded"):
            aws.launch(InstanceType="t3.micro", MinCount=16, MaxCount=16)


def test_one_bad_id_terminates_none_and_protection_saves_its_zone(aws):
    (safe,), (beside,) = aws.launch(DisableApiTermination=True), aws.launch()
    (apart,) = aws.launch(Placement={"AvailabilityZone": "us-east-1b"})
    with refused("InvalidInstanceID.NotFound"):
        aws.ec2.terminate_instances(InstanceIds=[apart, "i-0f"])
    with refused("OperationNotPermitted"):
        aws.ec2.terminate_instances(InstanceIds=[safe, beside, apart])
    assert aws.states() == ["pending", "pending", "shutting-down"]
    aws.ec2.modify_instance_attribute(InstanceId=safe, DisableApiTermination={"Value": False})
    aws.ec2.terminate_instances(InstanceIds=[safe, beside])
    assert aws.kinds() == []


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        ({"tag:Name": ["a", "b*"]}, [0, 1]),
        ({"tag:Name": ["A"]}, []),
        ({"tag:Name": ["b[1]"]}, [1]),
        ({"tag:Name": [r"b\*"]}, []),
        ({"tag-key": ["team"], "instance-state-name": ["pending"]}, [1]),
        ({"instance-type": ["t3.?icro"]}, [2]),
        ({"availability-zone": ["us-east-1c"]}, [2]),
        ({"instance-id": ["i-0f"]}, []),
        ({"network-interface.attachment.device-index": ["0"]}, [0, 1, 2]),
    ],
)
def test_filters(aws, filters, found):
    ids = aws.launch(**tagged(Name="a")) + aws.launch(**tagged(Name="b[1]", team="x"))
    ids += aws.launch(InstanceType="t3.micro", Placement={"AvailabilityZone": "us-east-1c"})
    assert [ids.index(it["InstanceId"]) for it in aws.instances(**where(**filters))] == found


def test_pages_cover_every_instance_of_the_region_once(aws):
    ids = aws.launch(MaxCount=12)
    pages = aws.ec2.get_paginator("describe_instances").paginate(MaxResults=5)
    assert list(pages.search("Reservations[].Instances[].InstanceId")) == ids
    assert aws.client("ec2", "eu-west-1").describe_instances()["Reservations"] == []
    with refused("InvalidParameterCombination"):
        aws.instances(InstanceIds=ids, MaxResults=5)
    with refused("InvalidPaginationToken"):
        aws.instances(NextToken="x")


def test_tags_change_together_and_rename_the_inventory(aws):
    ids = aws.launch(**tagged(Name="a", team="x"))
    with refused("InvalidVolume.NotFound"):
        aws.ec2.create_tags(Resources=[*ids, "vol-0f"], Tags=[{"Key": "lost", "Value": ""}])
    with refused("InvalidParameterValue"):
        aws.ec2.create_tags(Resources=ids, Tags=[{"Key": "aws:x", "Value": ""}])
    aws.ec2.create_tags(Resources=ids, Tags=[{"Key": "Name", "Value": "b"}])
    aws.ec2.delete_tags(Resources=ids, Tags=[{"Key": "team"}, {"Key": "Name", "Value": "a"}])
    assert aws.instances()[0]["Tags"] == [{"Key": "Name", "Value": "b"}]
    assert aws.inventory()[0].name == "b"
    assert [it["Value"] for it in aws.ec2.describe_tags(**where(key=["Name"]))["Tags"]] == ["b"]


@pytest.mark.parametrize(
    ("fault", "code", "status"),
    [
        ("error", "InternalError", 500),
        ("rate-limit", "RequestLimitExceeded", 503),
        ("no-capacity", "InsufficientInstanceCapacity", 500),
    ],
)
def test_faults_have_ec2s_codes(aws, fault, code, status):
    aws.inject(fault, at="machines.create")
    with refused(code, status):
        aws.launch()
    assert aws.kinds() == []


def test_a_lagging_replica_hides_a_new_instance_from_reads_and_writes(aws):
    ids = aws.launch()
    aws.inject("stale-read", at="machines.get", seconds=10)
    with refused("InvalidInstanceID.NotFound"):
        aws.instances(InstanceIds=ids)
    with refused("InvalidInstanceID.NotFound"):
        aws.ec2.terminate_instances(InstanceIds=ids)
    assert aws.states() == []
    aws.skip(11)
    assert aws.states() == ["pending"]


def test_only_new_instances_go_missing_from_a_listing(aws):
    aws.launch()
    for wait_s, states in ((0, []), (300, ["running"])):
        aws.skip(wait_s)
        aws.inject("empty-list", at="machines.list")
        assert aws.states() == states


@pytest.mark.parametrize(
    ("fault", "target", "state", "reason"),
    [
        ("boot-failure", "failed", "terminated", "Server.InternalError"),
        ("preemption", None, "stopped", "Server.ScheduledStop"),
        ("server-delete", None, "terminated", "Client.UserInitiatedShutdown"),
    ],
)
def test_what_the_cloud_does_shows_in_the_state(aws, fault, target, state, reason):
    for step in (0, 1) if target else (1, 0):
        aws.launch() if step else aws.inject(fault, target=target)
    aws.skip(61)
    (instance,) = aws.instances()
    assert (instance["State"]["Name"], instance["StateReason"]["Code"]) == (state, reason)
    assert aws.kinds() == (["machine", "volume"] if state == "stopped" else [])


def test_each_action_has_a_token_bucket():
    with serving(machines={"request_limits": True}) as aws:
        for _ in range(5):
            aws.launch()
        with refused("RequestLimitExceeded", 503):
            aws.launch()
        assert len(aws.instances()) == 5
        aws.skip(0.5)
        aws.launch()


def test_what_an_account_may_already_have_is_accepted_and_echoed(aws):
    given = {"SubnetId": "subnet-0aa", "KeyName": "mine", "InstanceType": "g6e.48xlarge"}
    aws.launch(**given, SecurityGroupIds=["sg-0bb"], MetadataOptions={"HttpTokens": "optional"})
    (instance,) = aws.instances()
    assert {name: instance[name] for name in given} == given
    assert instance["MetadataOptions"]["HttpTokens"] == "optional"
    assert aws.inventory()[0].usd_per_hour > 10
    with refused("DryRunOperation", 412):
        aws.launch(DryRun=True)
    assert len(aws.instances()) == 1


LAUNCH = "Action=RunInstances&ImageId=ami-1&MinCount=1&MaxCount=1"


@pytest.mark.parametrize(
    ("form", "told"),
    [
        ("", "InvalidAction"),
        ("Action=RunInstances&MinCount=1", "MissingParameter"),
        (f"{LAUNCH}&MinCount=one", "InvalidParameterValue"),
        (f"{LAUNCH}&MinCount=2", "InvalidParameterValue"),
        (f"{LAUNCH}&InstanceType=g5.huge", "InvalidParameterValue"),
        (f"{LAUNCH}&Placement.AvailabilityZone=eu-west-1a", "InvalidParameterValue"),
        (f"{LAUNCH}&UserData={'a' * 22_000}", "InvalidParameterValue"),
        (f"{LAUNCH}&ClientToken={'a' * 65}", "InvalidParameterValue"),
        (f"{LAUNCH}&KeyName=%00", "InvalidCharacter"),
        (f"{LAUNCH}&KeyName{'.a' * 5000}=x", "InvalidParameterValue"),
        (f"{LAUNCH}&SecurityGroupId.x=sg-1", "InvalidParameterValue"),
        (f"{LAUNCH}&Placement.Tenancy=host", "simkit does not support the Tenancy"),
        (f"{LAUNCH}&Novelty=1", "simkit does not support RunInstances.Novelty"),
        ("Action=CreateIpam", "simkit does not support the action CreateIpam"),
        ("Action=DescribeInstances&InstanceId.1=m-1", "InvalidInstanceID.Malformed"),
        ("Action=DescribeInstances&Filter.1.Name=colour", "The filter 'colour' is invalid"),
        ("Action=DescribeInstances&Filter.1.Name=host-id", "simkit does not support the filter"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_and_gaps_are_named(aws, form, told):
    reply = httpx.post(f"{aws.server.url}/ec2", content=form, headers=SIGNED, trust_env=False)
    assert (reply.status_code, told in reply.text, aws.kinds()) == (400, True, []), reply.text


def test_a_get_works_and_a_signature_is_needed(aws):
    url = f"{aws.server.url}/ec2/?{LAUNCH}"
    assert httpx.get(url, trust_env=False).status_code == 401
    text = httpx.get(url, headers=SIGNED, trust_env=False).text
    assert '<RunInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">' in text
