"""SkyPilot's Lambda provisioner, at Lambda's real URL."""

import asyncio
from pathlib import Path

from sky.provision import common, lambda_cloud
from sky.provision.lambda_cloud import lambda_utils
from sky.utils.status_lib import ClusterStatus

from simkit.ports import MachinePort
from simkit.wire import Lambda
from tests.outcomes import passes

REGION = "us-east-1"


def up(count):
    keys = Path("~/.lambda_cloud/lambda_keys").expanduser()
    keys.parent.mkdir(exist_ok=True)
    keys.write_text("api_key = dummy\n")
    client = lambda_utils.LambdaCloudClient()
    name, exists = client.get_unique_ssh_key_name("sky-key", "ssh-ed25519 AAAA")
    if not exists:
        client.register_ssh_key(name, "ssh-ed25519 AAAA")
    node = {"InstanceType": "gpu_1x_h100_pcie"}
    config = common.ProvisionConfig({}, {"remote_key_name": name}, {}, node, count, {}, True, None)
    config = lambda_cloud.bootstrap_instances(REGION, "c", config)
    return lambda_cloud.run_instances(REGION, "c", "c", config)


def statuses():
    return [status for status, _ in lambda_cloud.query_instances("c", "c", {}).values()]


def test_a_cluster_is_launched_listed_and_terminated():
    async def scenario(sim):
        sim.vendor(Lambda)
        # Seven is past Lambda's five launches a minute, so SkyPilot has to back off.
        record = up(7)
        assert statuses() == [ClusterStatus.UP] * 7
        head = lambda_cloud.get_cluster_info(REGION, "c").get_head_instance()
        assert head.instance_id == record.head_instance_id
        assert head.external_ip == sim.truth(MachinePort).live()[0].public_ip
        assert [it.usd_per_hour for it in sim.inventory()] == [3.29] * 7
        lambda_cloud.open_ports("c", ["8080"], {"region": REGION})
        assert lambda_utils.LambdaCloudClient().list_firewall_rules()[-1]["port_range"][0] == 8080
        lambda_cloud.terminate_instances("c")
        await asyncio.sleep(30)  # Until then they are listed as terminating.
        assert not sim.inventory() and statuses() == []

    passes(scenario, runs=1)


def test_with_the_head_up_it_starts_one_worker_too_few_and_waits_for_ever():
    async def scenario(sim):
        sim.vendor(Lambda)
        up(1)
        growing = sim.spawn(lambda: up(3), daemon=True)
        await asyncio.sleep(60)
        assert statuses() == [ClusterStatus.UP] * 2 and growing.alive

    passes(scenario, runs=1, model={"machines": {"boot_s": 5, "visibility_delay_s": 0}})
