"""Launches an instance unless its id is on file. With `down`, terminates that one."""

import sys
from pathlib import Path

import boto3

ec2 = boto3.client("ec2", region_name="us-west-2")
state = Path("instance-id")
if sys.argv[1:] == ["down"]:
    if state.exists():
        ec2.terminate_instances(InstanceIds=[state.read_text()])
        state.unlink()
elif not state.exists():
    named = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": "trainer"}]}]
    reply = ec2.run_instances(
        ImageId="ami-0abc",
        InstanceType="p5.48xlarge",
        MinCount=1,
        MaxCount=1,
        TagSpecifications=named,
    )
    state.write_text(made := reply["Instances"][0]["InstanceId"])
    ec2.get_waiter("instance_running").wait(InstanceIds=[made])
