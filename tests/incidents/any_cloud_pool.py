"""The plainest of pools, on the cloud that CLOUD names. It is right only while nothing fails."""

import os
import time
import uuid

import httpx

http = httpx.Client(headers={"authorization": "Bearer dummy"})


def call(method, url, body=None):
    reply = http.request(method, url, json=body).raise_for_status()
    return reply.json() if reply.content else None


def ec2():
    import boto3

    api = boto3.client("ec2", "us-east-1", aws_access_key_id="a", aws_secret_access_key="b")
    live = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]

    def listed():
        groups = api.describe_instances(Filters=live)["Reservations"]
        rows = [it for group in groups for it in group["Instances"]]
        return {
            t["Value"]: it["InstanceId"] for it in rows for t in it["Tags"] if t["Key"] == "Name"
        }

    def create(name):
        tags = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": name}]}]
        order = {"ImageId": "ami-0123456789abcdef0", "InstanceType": "g5.xlarge"}
        api.run_instances(**order, MinCount=1, MaxCount=1, TagSpecifications=tags)

    return listed, create, lambda id: api.terminate_instances(InstanceIds=[id])


def runpod():
    url, order = "https://rest.runpod.io/v1/pods", {"imageName": "i", "gpuTypeIds": ["NVIDIA A40"]}
    return (
        lambda: {it["name"]: it["id"] for it in call("GET", url)},
        lambda name: call("POST", url, order | {"name": name}),
        lambda id: call("DELETE", f"{url}/{id}"),
    )


def lambda_cloud():
    url = "https://cloud.lambda.ai/api/v1"
    order = {"region_name": "us-east-1", "instance_type_name": "gpu_1x_a10", "ssh_key_names": ["k"]}

    def listed():
        rows = call("GET", f"{url}/instances")["data"]
        return {it["name"]: it["id"] for it in rows if not it["status"].startswith("terminat")}

    return (
        listed,
        lambda name: call("POST", f"{url}/instance-operations/launch", order | {"name": name}),
        lambda id: call("POST", f"{url}/instance-operations/terminate", {"instance_ids": [id]}),
    )


def vast():
    url = "https://console.vast.ai/api/v0"

    def create(name):
        offer = call("POST", f"{url}/bundles/", {"num_gpus": {"eq": 1}})["offers"][0]
        call("PUT", f"{url}/asks/{offer['id']}/", {"image": "i", "disk": 20, "label": name})

    return (
        lambda: {it["label"]: it["id"] for it in call("GET", f"{url}/instances/")["instances"]},
        create,
        lambda id: call("DELETE", f"{url}/instances/{id}/"),
    )


def kubernetes():
    url = "https://kubernetes.default.svc/api/v1/namespaces/default/pods"
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "c", "image": "i"}]}}
    return (
        lambda: {(name := it["metadata"]["name"]): name for it in call("GET", url)["items"]},
        lambda name: call("POST", url, pod | {"metadata": {"name": name}}),
        lambda name: call("DELETE", f"{url}/{name}"),
    )


def main():
    listed, create, destroy = globals()[os.environ["CLOUD"]]()
    while True:
        wanted = min(call("GET", "https://ci.example.com/demand")["machines"], 3)
        own = {name: id for name, id in listed().items() if name.startswith(os.environ["PREFIX"])}
        for _ in range(wanted - len(own)):
            create(f"ci-{uuid.uuid4().hex[:8]}")
            time.sleep(15)
        for name in sorted(own)[wanted:]:
            if (
                http.delete(f"https://ci.example.com/agents/{name}").is_success
                or os.environ["RASH"]
            ):
                destroy(own[name])
                time.sleep(15)
        time.sleep(120)
