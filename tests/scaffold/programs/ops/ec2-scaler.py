"""boto3 on EC2, with its demand deep in a reply from Prometheus."""

import json
import os
import time
import urllib.request

import boto3

MOST, PER_MACHINE = int(os.environ["MAX_NODES"]), 4
FILTERS = [
    {"Name": "tag:pool", "Values": ["gpu"]},
    {"Name": "instance-state-name", "Values": ["pending", "running"]},
]
TAGS = [{"ResourceType": "instance", "Tags": [{"Key": "pool", "Value": "gpu"}]}]
ec2 = boto3.client("ec2")

while True:
    with urllib.request.urlopen(os.environ["PROMETHEUS_URL"] + "/api/v1/query?query=q") as reply:
        body = json.load(reply)
    if body["status"] == "success":
        wanted = min(1 + int(float(body["data"]["result"][0]["value"][1])) // PER_MACHINE, MOST)
        groups = ec2.describe_instances(Filters=FILTERS)["Reservations"]
        ids = [it["InstanceId"] for group in groups for it in group["Instances"]]
        if ids[wanted:]:
            ec2.terminate_instances(InstanceIds=ids[wanted:])
        if (missing := wanted - len(ids)) > 0:
            ec2.run_instances(
                ImageId="ami-0123456789abcdef0",
                InstanceType="g5.xlarge",
                MinCount=missing,
                MaxCount=missing,
                TagSpecifications=TAGS,
            )
    time.sleep(600)
