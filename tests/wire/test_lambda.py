"""Lambda Cloud's protocol, at its real URL."""

import functools
import time

import httpx
import pytest

from simkit.fakes.model import load_model
from simkit.ports import MachinePort, MachineSpec
from simkit.wire import Lambda
from simkit.wire.server import Server
from tests.outcomes import complaint
from tests.wire.virtual import in_a_run

URL = "https://cloud.lambda.ai/api/v1"
ORDER = {"region_name": "us-east-1", "instance_type_name": "gpu_1x_a10", "ssh_key_names": ["mine"]}
on_lambda = functools.partial(in_a_run, Lambda, URL)


def launch(api, **changes):
    return api.post("/instance-operations/launch", json=ORDER | changes)


def launched(api, **changes):
    return data(launch(api, **changes))["instance_ids"][0]


def operate(api, operation, *ids):
    return api.post(f"/instance-operations/{operation}", json={"instance_ids": ids})


def data(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["data"]


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]


@on_lambda()
def test_an_instance_boots_is_renamed_restarts_and_goes(sim, api):
    tags = [{"key": "team", "value": "a b"}]
    id = launched(api, name="my trainer_1", tags=tags, image={"id": "unknown"}, quantity=1)
    (new,) = data(api.get("/instances"))
    assert (new["id"], new["status"], new["tags"], "ip" in new) == (id, "booting", tags, False)
    assert [(it.name, it.usd_per_hour) for it in sim.inventory()] == [("my trainer_1", 1.29)]
    time.sleep(240)
    up = data(api.post(f"/instances/{id}", json={"name": "b"}))
    assert (up["status"], up["name"], sim.inventory()[0].name) == ("active", "b", "b")
    assert up["ip"] == sim.inventory()[0].value.public_ip
    assert data(operate(api, "restart", id))["restarted_instances"][0]["status"] == "booting"
    assert data(operate(api, "terminate", id))["terminated_instances"][0]["status"] == "terminating"
    assert not sim.inventory()
    assert data(operate(api, "terminate", id)) == {"terminated_instances": []}
    shown = [data(api.get(f"/instances/{id}")), *data(api.get("/instances"))]
    assert [it["status"] for it in shown] == ["terminating"] * 2
    time.sleep(30)
    assert data(api.get("/instances")) == []
    assert refusal(api.get(f"/instances/{id}")) == (404, "global/object-does-not-exist")


@on_lambda()
def test_a_refused_request_changes_nothing(sim, api):
    id = launched(api)
    for wrong in (
        {"ssh_key_names": []},
        {"name": "n" * 65},
        {"quantity": 2},
        {"region_name": "mars"},
        {"instance_type_name": "big"},
    ):
        time.sleep(12)
        assert refusal(launch(api, **wrong)) == (400, "global/invalid-parameters")
    assert operate(api, "terminate", id, "f" * 32).status_code == 404
    assert refusal(httpx.get(f"{URL}/instances")) == (401, "global/invalid-api-key")
    assert len(data(httpx.get(f"{URL}/instances", auth=("key", "")))) == 1


SCARCE = {"quota": 2, "sizes": [{"name": "gpu_1x_a10", "usd_per_hour": 1, "available": 1}]}
SCARCE["sizes"] += [{"name": "gpu_2x_new", "usd_per_hour": 5}]


@on_lambda(model={"machines": SCARCE})
def test_stock_and_quota_come_from_the_model(sim, api):
    def in_stock():
        types = data(api.get("/instance-types")).items()
        return [name for name, it in types if it["regions_with_capacity_available"]]

    assert in_stock() == ["gpu_1x_a10", "gpu_2x_new"]
    launched(api)
    assert in_stock() == ["gpu_2x_new"]
    assert refusal(launch(api)) == (400, "instance-operations/launch/insufficient-capacity")
    launched(api, instance_type_name="gpu_2x_new", region_name="europe-south-1")
    assert refusal(launch(api, instance_type_name="gpu_2x_new")) == (400, "global/quota-exceeded")


@on_lambda()
def test_five_launches_come_at_once_and_then_one_in_twelve_seconds(sim, api):
    assert [launch(api).status_code for _ in range(6)] == [200] * 5 + [429]
    assert api.get("/instances").status_code == 200
    time.sleep(12)
    assert [launch(api).status_code for _ in range(2)] == [200, 429]
    assert len({it.name for it in sim.inventory()}) == 6


@on_lambda()
def test_a_filesystem_is_billed_until_it_is_deleted(sim, api):
    new = {"name": "data", "region": "us-east-1"}
    path = f"/filesystems/{data(api.post('/filesystems', json=new))['id']}"
    assert refusal(api.post("/filesystems", json=new)) == (400, "global/duplicate")
    elsewhere = launch(api, region_name="us-west-1", file_system_names=["data"])
    assert refusal(elsewhere)[1].endswith("file-system-in-wrong-region")
    id = launched(api, file_system_names=["data"])
    assert refusal(api.delete(path)) == (400, "filesystems/filesystem-in-use")
    operate(api, "terminate", id)
    assert [(it.kind, it.usd_per_hour) for it in sim.inventory()] == [("volume", 0.03)]
    data(api.delete(path))
    assert not sim.inventory() and data(api.get("/file-systems")) == []


@on_lambda()
def test_keys_and_firewalls_are_kept(sim, api):
    key = data(api.post("/ssh-keys", json={"name": "k"}))
    assert "private_key" in key and "private_key" not in data(api.get("/ssh-keys"))[0]
    assert api.post("/ssh-keys", json={"name": "k"}).status_code == 400
    assert [api.delete(f"/ssh-keys/{key['id']}").status_code for _ in range(2)] == [200, 400]

    rule = {"protocol": "tcp", "source_network": "10.0.0.0/8", "description": ""}
    assert api.put("/firewall-rules", json={"data": [rule]}).status_code == 400
    rules = [rule | {"port_range": [80, 81]}]
    data(api.put("/firewall-rules", json={"data": rules}))
    assert data(api.get("/firewall-rulesets/global"))["rules"] == rules
    new = {"name": "web", "region": "us-east-1", "rules": rules}
    ruleset = data(api.post("/firewall-rulesets", json=new))["id"]
    id, path = launched(api, firewall_rulesets=[{"id": ruleset}]), f"/firewall-rulesets/{ruleset}"
    changed = data(api.patch(path, json={"name": "www"}))
    assert (changed["name"], changed["rules"], changed["instance_ids"]) == ("www", rules, [id])
    assert refusal(api.delete(path))[1] == "firewall-rulesets/firewall-ruleset-in-use"


@on_lambda()
def test_faults_look_as_lambda_shows_them(sim, api):
    sim.inject("no-capacity", at="machines.create", seconds=1)
    assert refusal(launch(api))[1].endswith("insufficient-capacity")
    time.sleep(5)
    id = launched(api)
    sim.inject("preemption")
    assert data(api.get(f"/instances/{id}"))["status"] == "unhealthy"
    assert sim.inventory()[0].usd_per_hour == 1.29


@on_lambda()
def test_another_vendors_machines_are_not_its_own(sim, api):
    order = {"q": {}, "image": "i"}
    api.put("https://console.vast.ai/api/v0/launch_instance", json=order).raise_for_status()
    sim.truth(MachinePort).create(MachineSpec("by-hand", "gpu_1x_a10", "i"))
    assert [it["name"] for it in data(api.get("/instances"))] == ["by-hand"]
    assert operate(api, "terminate", f"{1:032x}").status_code == 404
    assert len(sim.inventory()) == 2


def test_a_type_with_no_price_is_a_gap():
    async def scenario(sim):
        order = ORDER | {"instance_type_name": "gpu_8x_next"}
        httpx.post(f"{URL}/instance-operations/launch", json=order, auth=("key", ""))

    assert "does not support the instance type gpu_8x_next" in complaint(scenario)


@pytest.mark.parametrize("model", ["auto", "default"])
def test_it_is_served_with_its_own_types_under_any_model(model):
    with Server(load_model(model)) as server:
        url = f"{server.url}/lambda/api/v1"
        with httpx.Client(base_url=url, auth=("key", ""), trust_env=False) as api:
            launched(api, name="a")
            (resource,) = api.get(f"{server.url}/_simkit/truth").json()["resources"]
    assert (resource["name"], resource["usd_per_hour"]) == ("a", 1.29)
