"""DigitalOcean's protocol, over a real socket."""

import random
import time

import httpx
import msgspec
import pytest

from simkit.fakes.model import load_model
from simkit.faults.kinds import Fault, Injection
from simkit.ports import MachinePort
from simkit.wire.digitalocean.rate_limit import RequestLog
from simkit.wire.server import Server

GPU = {"name": "gpu-a", "region": "atl1", "size": "gpu-mi300x1-192gb", "image": "some-slug"}
VOLUME = {"name": "data", "region": "atl1", "size_gigabytes": 672}
CPU = {**GPU, "name": "web", "size": "s-1vcpu-1gb"}


class Api(httpx.Client):
    """The world's clock all but stands still, and moves by `skip`."""

    def __init__(self, server):
        headers = {"authorization": "Bearer t"}
        super().__init__(base_url=f"{server.url}/digitalocean/v2", headers=headers, trust_env=False)
        self.server = server

    def skip(self, seconds):
        self.server.run(lambda world: world.skip(seconds))

    def create(self, body=GPU, **changes):
        return self.post("/droplets", json=body | changes)

    def names(self, **params):
        return [d["name"] for d in self.get("/droplets", params=params).json()["droplets"]]

    def billed(self):
        found = self.server.run(lambda world: world.services.inventory.resources())
        return {it.kind: round(it.usd_per_hour, 4) for it in found}

    def live(self):
        return self.server.run(lambda world: world.services.truth(MachinePort).live())


@pytest.fixture(scope="module")
def shared():
    model = load_model("digitalocean")
    model = msgspec.structs.replace(model, latency=type(model.latency)(0, 0, 0))
    with Server(model, time_scale=0.001) as server, Api(server) as api:
        yield api


@pytest.fixture
def api(shared):
    shared.server.reset()
    return shared


def test_a_droplet_is_accepted_then_boots_then_goes(api):
    reply = api.create(tags=["run:42"], vpc_uuid="", ipv6=True, volumes=None, ssh_keys=[11])
    droplet, (link,) = reply.json()["droplet"], reply.json()["links"]["actions"]
    assert (reply.status_code, droplet["status"]) == (202, "new")
    assert droplet["networks"] == {"v4": [], "v6": []}
    assert [droplet[key]["slug"] for key in ("region", "size", "image")] == [*GPU.values()][1:]
    assert api.get(link["href"]).json()["action"]["status"] == "in-progress"
    api.skip(60)
    droplet = api.get("/droplets/1").json()["droplet"]
    assert (droplet["status"], droplet["tags"]) == ("active", ["run:42"])
    assert [entry["type"] for entry in droplet["networks"]["v4"]] == ["private", "public"]
    assert len(droplet["networks"]["v6"]) == 1
    assert api.delete("/droplets/1").status_code == 204
    assert api.get(link["href"]).json()["action"]["status"] == "completed"
    for gone in (api.get("/droplets/1"), api.delete("/droplets/1"), api.get("/droplets/None")):
        assert (gone.status_code, gone.json()["id"]) == (404, "not_found")


def test_a_listing_lags_and_leaves_gpu_droplets_out_unless_asked(api):
    api.create(tags=["a"]), api.create(CPU, tags=["a"]), api.create(CPU, name="db")
    assert api.names() == []
    api.skip(6)
    assert api.names() == api.names(type="droplets") == ["web", "db"]
    assert api.names(type="gpus") == api.names(name="GPU-A") == ["gpu-a"]
    assert api.names(tag_name="a") == ["gpu-a", "web"]
    assert api.get("/droplets?tag_name=a&type=gpus").status_code == 422


def test_pages_link_to_each_other_and_keep_the_filter(api):
    body = {key: value for key, value in GPU.items() if key != "name"}
    assert len(api.create(body, names=list("abcde")).json()["links"]["actions"]) == 5
    api.skip(6)
    first = api.get("/droplets?type=gpus&per_page=2").json()
    assert (first["meta"], set(first["links"]["pages"])) == ({"total": 5}, {"next", "last"})
    last = api.get(first["links"]["pages"]["last"]).json()
    assert [d["name"] for d in last["droplets"]] == ["e"]
    assert set(last["links"]["pages"]) == {"first", "prev"}
    assert api.get("/droplets?type=gpus").json()["links"] == {}
    api.server.inject("shifted-page", at="machines.list")
    assert api.names(type="gpus", per_page=2) == ["a"]
    api.server.inject("empty-list", at="machines.list")
    assert api.get("/droplets?type=gpus").json()["meta"] == {"total": 0}


def test_an_order_for_several_that_gets_a_4xx_has_made_none(api):
    assert api.create(name=None, names=["good", "b_ad"]).status_code == 422
    assert api.live() == ()
    quota = load_model("digitalocean").machines.quota
    for _ in range(quota - 1):
        api.create()
    assert "droplet limit" in api.create(name=None, names=["a", "b"]).json()["message"]
    assert len(api.live()) == quota - 1

    api.server.reset([Injection(Fault.NO_CAPACITY, 0, "machines.create", 1, 60)])
    assert api.create(name=None, names=["a", "b"]).status_code == 500
    assert [machine.name for machine in api.live()] == ["a"]


def test_actions_switch_the_power_by_id_and_by_tag(api):
    api.create(tags=["a"]), api.create(name="other")
    api.skip(60)
    reply = api.post("/droplets/actions?tag_name=a", json={"type": "shutdown"})
    assert (reply.status_code, [m.status for m in api.live()]) == (201, ["active", "active"])
    api.skip(10)
    assert [machine.status for machine in api.live()] == ["off", "active"]
    action = api.post("/droplets/1/actions", json={"type": "power_on"}).json()["action"]
    assert api.get("/droplets/1").json()["droplet"]["status"] == "off"
    api.skip(60)
    assert api.get(f"/droplets/1/actions/{action['id']}").json()["action"]["completed_at"]
    assert api.get(f"/droplets/2/actions/{action['id']}").status_code == 404
    kinds = [action["type"] for action in api.get("/droplets/1/actions").json()["actions"]]
    assert kinds == ["power_on", "shutdown", "create"]
    assert api.delete("/droplets").status_code == 422
    assert api.delete("/droplets?tag_name=a").status_code == 204
    assert [machine.name for machine in api.live()] == ["other"]


def test_a_failed_boot_shows_in_the_action(api):
    api.server.inject("boot-failure", target="failed")
    href = api.create().json()["links"]["actions"][0]["href"]
    api.skip(60)
    assert api.get(href).json()["action"]["status"] == "errored"


@pytest.mark.parametrize(
    "changes",
    [{"name": "a_b"}, {"size": "x"}, {"region": "x"}, {"size": 3}, {"user_data": "x" * 65537}],
)
def test_a_bad_create_is_unprocessable(api, changes):
    reply = api.create(**changes)
    assert (reply.status_code, reply.json()["id"], api.live()) == (422, "unprocessable_entity", ())


def test_the_quota_and_a_missing_token_have_the_vendors_errors(api):
    replies = [api.create(region="nyc") for _ in range(17)]
    assert "will exceed your droplet limit" in replies[-1].json()["message"]
    reply = api.get("/droplets", headers={"authorization": ""})
    assert (reply.status_code, reply.json()["id"]) == (401, "unauthorized")


def test_what_is_not_supported_is_named(api):
    api.create()
    for word, reply in {
        "public_networking": api.create(public_networking=False),
        "snapshot_id": api.post("/volumes", json=VOLUME | {"snapshot_id": "s"}),
        "resize": api.post("/droplets/1/actions", json={"type": "resize", "size": "x"}),
        "/v2/databases": api.get("/databases"),
    }.items():
        assert reply.status_code == 400
        assert word in reply.json()["message"]
    assert len(api.live()) == 1


def test_the_minutes_limit_gives_retry_after(api):
    first = api.get("/sizes")
    assert first.json()["sizes"][0]["price_hourly"] == 1.99
    assert first.headers["ratelimit-remaining"] == "4999"
    assert int(first.headers["ratelimit-reset"]) == pytest.approx(time.time() + 3600, abs=120)
    *_, allowed, refused = [api.get("/actions") for _ in range(250)]
    assert (allowed.status_code, refused.status_code) == (200, 429)
    assert (refused.headers["retry-after"], refused.headers["ratelimit-remaining"]) == ("60", "0")
    api.skip(60)
    assert api.get("/actions").status_code == 200


def test_the_hours_window_slides():
    log = RequestLog()
    for number in range(5000):
        log.add(number / 2)
    assert (log.remaining(3599), log.reset_s(3599), log.remaining(3600)) == (0, 3600, 1)


def test_any_body_gets_an_answer_that_is_no_server_error(api):
    draw = random.Random(1)
    values = [None, True, -1, 2**70, 1.5, "", "a", "\0", "é", [], ["a"], [[]], {}, {"a": 1}]
    fields = [*GPU, "names", "tags", "ssh_keys", "user_data", "ipv6", "type"]
    for _ in range(200):
        body = GPU | {field: draw.choice(values) for field in draw.sample(fields, 2)}
        path = draw.choice(["/droplets", "/droplets", "/droplets/1/actions"])
        assert api.post(path, json=body).status_code in (202, 400, 422)


def test_a_machine_that_another_vendor_made_is_not_listed(api):
    pod = {"name": "theirs", "imageName": "x", "gpuTypeIds": ["NVIDIA L4"], "gpuCount": 2}
    api.post(f"{api.server.url}/runpod/v1/pods", json=pod).raise_for_status()
    api.skip(60)
    assert api.get("/droplets").json()["droplets"] == []


def test_other_fields_are_echoed_and_a_real_size_region_or_image_is_accepted(api):
    body = GPU | {"size": "gpu-mi325x8-2048gb", "region": "ric1", "colour": "red", "backups": True}
    droplet = api.post("/droplets?per_page=200", json=body).json()["droplet"]
    assert (droplet["colour"], droplet["gpu_info"]["count"]) == ("red", 8)
    assert api.billed() == {"machine": round(8 * 3.39 * 1.2, 4)}
    image = api.get("/images").json()["images"][0]
    assert api.create(size="c-4", image=str(image["id"])).json()["droplet"]["image"] == image


def test_an_action_waits_for_the_create_and_a_shutdown_can_fail(api):
    api.server.inject("boot-failure", target="no-ssh")
    assert api.create().json()["droplet"]["locked"] is False
    assert "pending event" in api.post("/droplets/1/actions", json={"type": "power_off"}).text
    api.skip(60)
    action = api.post("/droplets/1/actions", json={"type": "shutdown"}).json()["action"]
    api.skip(60)
    assert api.get(f"/actions/{action['id']}").json()["action"]["status"] == "errored"
    assert api.live()[0].status == "active"
    api.post("/droplets/1/actions", json={"type": "power_off"})
    api.post("/droplets/1/actions", json={"type": "rename", "name": "spare"})
    assert (api.live()[0].status, api.live()[0].name) == ("off", "spare")


def test_a_volume_and_an_address_outlive_their_droplet_and_are_billed_until_deleted(api):
    volume = api.post("/volumes", json=VOLUME).json()["volume"]["id"]
    assert api.post("/volumes", json=VOLUME).status_code == 409
    assert api.create(volumes=[volume], region="nyc3").status_code == 422
    assert api.create(volumes=[volume]).json()["droplet"]["volume_ids"] == [volume]
    ip = api.post("/reserved_ips", json={"droplet_id": 1}).json()["reserved_ip"]["ip"]
    assert api.post("/reserved_ips", json={"droplet_id": 1}).status_code == 422
    assert api.delete(f"/volumes/{volume}").status_code == 409
    api.server.inject("server-delete", target="m-1")
    assert api.billed() == {"volume": 0.1, "address": round(5 / 672, 4)}
    assert api.get(f"/floating_ips/{ip}").json()["floating_ip"]["droplet"] is None
    for size, status in ((1344, 202), (1, 422)):
        change = {"type": "resize", "size_gigabytes": size}
        assert api.post(f"/volumes/{volume}/actions", json=change).status_code == status
    api.delete(f"/reserved_ips/{ip}")
    assert api.billed() == {"volume": 0.2}
    api.delete("/volumes?name=data&region=atl1")
    assert api.billed() == {}


@pytest.mark.parametrize(("how", "left"), [("dangerous", []), ("selective", ["address"])])
def test_a_droplet_is_destroyed_with_its_associated_resources(api, how, left):
    volume = api.post("/volumes", json=VOLUME).json()["volume"]["id"]
    api.create(volumes=[volume]), api.post("/reserved_ips", json={"droplet_id": 1})
    path = "/droplets/1/destroy_with_associated_resources"
    assert api.get(path).json()["volumes"] == [{"id": volume, "name": "data", "cost": "67.20"}]
    assert api.delete(f"{path}/dangerous").status_code == 400
    asked = {"json": {"volumes": [volume]}, "headers": {"x-dangerous": "true"}}
    assert api.request("DELETE", f"{path}/{how}", **asked).status_code == 202
    assert list(api.billed()) == left
    assert api.get(f"{path}/status").json()["resources"]["volumes"][0]["id"] == volume


def test_a_key_is_found_by_id_or_fingerprint_and_is_added_once(api):
    body = {"name": "a", "public_key": "ssh-ed25519 AAAA me"}
    key = api.post("/account/keys", json=body).json()["ssh_key"]
    assert key["fingerprint"] == "69:3e:9a:f8:4d:3d:fc:c7:1e:64:0e:00:5b:dc:5e:2e"
    for wrong in (body, body | {"public_key": "AAAA"}):
        assert api.post("/account/keys", json=wrong).status_code == 422
    assert api.get(f"/account/keys/{key['fingerprint']}").json() == {"ssh_key": key}
    assert api.delete(f"/account/keys/{key['id']}").status_code == 204
    assert api.get("/account/keys").json()["ssh_keys"] == []


def test_a_firewall_covers_droplets_by_id_and_by_tag(api):
    api.create(), api.create()
    rule = {"protocol": "tcp", "ports": "22", "sources": {"addresses": ["0.0.0.0/0"]}}
    body = {"name": "ssh", "droplet_ids": [1], "tags": ["a"], "inbound_rules": [rule]}
    path = "/firewalls/" + api.post("/firewalls", json=body).json()["firewall"]["id"]
    assert api.get("/droplets/2/firewalls").json()["firewalls"] == []
    api.post("/tags", json={"name": "a"})
    api.post("/tags/a/resources", json={"resources": [{"resource_id": "2"}]})
    assert body.items() <= api.get("/droplets/2/firewalls").json()["firewalls"][0].items()
    api.request("DELETE", f"{path}/rules", json={"inbound_rules": [rule]})
    api.delete("/droplets/1"), api.delete("/tags/a")
    firewall = api.get(path).json()["firewall"]
    assert (firewall["inbound_rules"], firewall["droplet_ids"], api.live()[0].tags) == ([], [], ())


def test_a_project_can_be_deleted_once_it_is_empty(api):
    key = api.post("/projects", json={"name": "ml", "purpose": "x"}).json()["project"]["id"]
    api.create(project_id=key)
    assert api.delete(f"/projects/{key}").status_code == 412
    api.post("/projects/default/resources", json={"resources": ["do:droplet:1"]})
    (member,) = api.get("/projects/default/resources").json()["resources"]
    assert api.get(member["links"]["self"]).json()["droplet"]["id"] == 1
    assert api.delete(f"/projects/{key}").status_code == 204
    assert api.create(project_id=key).status_code == 422
