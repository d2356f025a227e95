"""A program that rents from several clouds finds each as it would alone."""

import time

import boto3
import httpx
import pytest

from tests.outcomes import passes

KEY = {"Authorization": "Bearer dummy"}


def call(method, url, **body):
    return httpx.request(method, url, headers=KEY, json=body or None).raise_for_status().json()


class DigitalOcean:
    url, boot_s = "https://api.digitalocean.com/v2/droplets", 30

    def rent(self):
        call("POST", self.url, name="a", size="s-1vcpu-1gb", image="any", region="nyc2")

    def are_up(self):
        return [it["status"] == "active" for it in call("GET", self.url)["droplets"]]


class Ec2:
    boot_s = 20

    def rent(self):
        self.client = boto3.Session().client("ec2", "us-east-1")
        self.client.run_instances(ImageId="ami-1", InstanceType="g5.xlarge", MinCount=1, MaxCount=1)

    def are_up(self):
        groups = self.client.describe_instances()["Reservations"]
        return [it["State"]["Name"] == "running" for group in groups for it in group["Instances"]]


class Lambda:
    url, boot_s = "https://cloud.lambda.ai/api/v1", 240

    def rent(self):
        order = {"region_name": "us-east-1", "instance_type_name": "gpu_1x_a10"}
        call("POST", f"{self.url}/instance-operations/launch", ssh_key_names=["k"], **order)

    def are_up(self):
        return [it["status"] == "active" for it in call("GET", f"{self.url}/instances")["data"]]


class RunPod:
    url, boot_s = "https://api.runpod.io/v2/pods", 30

    def rent(self):
        call("POST", self.url, name="a", image="any", gpu={"id": "NVIDIA A40"})

    def are_up(self):
        return [it["status"] == "RUNNING" for it in call("GET", self.url)["pods"]]


class Vast:
    url, boot_s = "https://console.vast.ai/api/v0", 180

    def rent(self):
        offer = call("POST", f"{self.url}/bundles/", limit=1)["offers"][0]
        call("PUT", f"{self.url}/asks/{offer['id']}/", image="any", disk=10)

    def are_up(self):
        instances = call("GET", f"{self.url}/instances/")["instances"]
        return [it["actual_status"] == "running" for it in instances]


CLOUDS = [DigitalOcean, Ec2, Lambda, RunPod, Vast]


@pytest.mark.parametrize("first", range(len(CLOUDS)))
def test_each_lists_only_its_own_machine_which_boots_in_its_own_time(first):
    async def scenario(sim):
        clouds = [kind() for kind in CLOUDS[first:] + CLOUDS[:first]]
        for cloud in clouds:
            cloud.rent()
            time.sleep(cloud.boot_s - 3)
            assert cloud.are_up() == [False], cloud
            time.sleep(20)
            assert cloud.are_up() == [True], cloud
        assert [cloud.are_up() for cloud in clouds] == [[True]] * len(clouds)

    passes(scenario, runs=1, faults=[])


def test_no_cloud_finds_or_deletes_another_s_machine_by_its_number():
    async def scenario(sim):
        Ec2().rent()
        time.sleep(60)
        for url in (f"{DigitalOcean.url}/1", f"{RunPod.url}/m-1", f"{Vast.url}/instances/1/"):
            assert httpx.delete(url, headers=KEY).status_code == 404, url
        assert httpx.get(f"{DigitalOcean.url}/1/actions", headers=KEY).status_code == 404
        assert [it.kind for it in sim.inventory()].count("machine") == 1

    passes(scenario, runs=1, faults=[])
