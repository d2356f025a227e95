"""Keeps no state: the instance is found by its tag, and each order has a token of its own."""

import sys
import time

import boto3

# Longer than a read can be stale for.
SETTLE_S = 15
ec2 = boto3.client("ec2", region_name="us-west-2")


def instances():
    reply = ec2.describe_instances(Filters=[{"Name": "tag:Name", "Values": ["trainer"]}])
    return [it for found in reply["Reservations"] for it in found["Instances"]]


def alive(found):
    return [it["InstanceId"] for it in found if it["State"]["Name"] in ("pending", "running")]


found = instances()
if sys.argv[1:] == ["down"]:
    if ids := alive(found):
        ec2.terminate_instances(InstanceIds=ids)
    sys.exit()
if not (ids := alive(found)):
    named = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": "trainer"}]}]
    reply = ec2.run_instances(
        ImageId="ami-0abc",
        InstanceType="p5.48xlarge",
        MinCount=1,
        MaxCount=1,
        TagSpecifications=named,
        ClientToken=f"trainer-{len(found)}",
    )
    ids = [reply["Instances"][0]["InstanceId"]]
    time.sleep(SETTLE_S)
try:
    ec2.get_waiter("instance_status_ok").wait(InstanceIds=ids, WaiterConfig={"MaxAttempts": 10})
except Exception:
    ec2.terminate_instances(InstanceIds=ids)
    raise
