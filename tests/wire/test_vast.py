"""Vast.ai's protocol, at its real URL."""

import functools
import json
import time

import httpx
import pytest

from simkit.ports import MachinePort, MachineSpec
from simkit.wire import Vast
from tests.outcomes import complaint, passes
from tests.wire.virtual import in_a_run

URL = "https://console.vast.ai/api"
DISK_USD_PER_HOUR = 48 * 0.15 / 720
on_vast = functools.partial(in_a_run, Vast, URL)


def search(api, **query):
    return api.post("/v0/bundles/", json=query).raise_for_status().json()["offers"]


def best(api):
    return search(api, gpu_name={"eq": "RTX 4090"}, num_gpus={"eq": 1})[0]


def accept(api, offer, **order):
    return api.put(f"/v0/asks/{offer['id']}/", json={"image": "any", "disk": 48} | order)


def rent(api, **order):
    return accept(api, best(api), **order).raise_for_status().json()["new_contract"]


def show(api, id):
    return api.get(f"/v0/instances/{id}/").raise_for_status().json()["instances"]


def states(api, id):
    instance = show(api, id)
    return instance["actual_status"], instance["intended_status"]


def rate(sim):
    return pytest.approx(sum(it.usd_per_hour for it in sim.inventory()))


@on_vast()
def test_an_instance_loads_runs_stops_and_goes(sim, api):
    id = rent(api, label="my job", env="-e A=1 -p 80:8080", user="root", image_login="secret")
    assert states(api, id) == (None, "running") and rate(sim) == 0.35 + DISK_USD_PER_HOUR
    time.sleep(10)
    assert states(api, id) == ("loading", "running")
    time.sleep(180)
    up = show(api, id)
    assert (up["actual_status"], up["label"], up["user"]) == ("running", "my job", "root")
    assert up["extra_env"][0] == ["A", "1"] and list(up["ports"]) == ["8080/tcp"]
    assert "image_login" not in up
    api.put(f"/v0/instances/{id}/", json={"state": "stopped", "label": "idle"})
    assert states(api, id) == ("exited", "stopped") and rate(sim) == DISK_USD_PER_HOUR
    assert sim.inventory()[0].name == "idle"
    api.put(f"/v0/instances/{id}/", json={"state": "running"})
    assert states(api, id) == ("loading", "running")
    assert api.delete(f"/v0/instances/{id}/").json() == {"success": True}
    assert show(api, id) is None and not sim.inventory()
    again = api.delete(f"/v0/instances/{id}/")
    assert (again.status_code, again.json()["error"]) == (404, "no_such_instance")


@on_vast()
def test_a_search_filters_and_sorts(sim, api):
    filters = {"num_gpus": {"gte": "8"}, "gpu_name": {"notin": ["RTX_4090"]}}
    found = search(api, **filters, geolocation={"in": ["JP"]}, order=[["dph_total", "desc"]])
    assert [it["gpu_name"] for it in found[::2]] == ["H200", "H100 SXM", "A100 SXM4"]
    (bid,) = search(api, **filters, type="bid", limit=1, order=[["gpu_name", "desc"]])
    assert (bid["gpu_name"], bid["dph_base"]) == ("H200", pytest.approx(20.8 * 0.6))
    assert search(api, driver_version={"gte": "1000000000"}) == []
    assert httpx.post(f"{URL}/v0/bundles/", json={"external": {"eq": True}}).json()["offers"]
    for wrong in ({"num_gpus": 1}, {"id": {"like": 1}}, {"id": {"in": 1}}, {"limit": "all"}):
        assert api.post("/v0/bundles/", json=wrong).status_code == 400
    assert httpx.get(f"{URL}/v1/instances/").status_code == 401


@on_vast()
def test_an_offer_is_rented_once_even_if_the_reply_is_lost(sim, api):
    offer = best(api)
    sim.inject("lost-reply", at="machines.create")
    with pytest.raises(httpx.HTTPError):
        accept(api, offer).raise_for_status()
    replies = [accept(api, offer), accept(api, offer, cancel_unavail=False)]
    assert [it.status_code for it in replies] == [410, 404]
    assert all("no_such_ask" in it.json()["msg"] for it in replies)
    assert len(sim.inventory()) == 1 and search(api, id={"eq": offer["id"]}) == []


@on_vast(model={"vast": {"offers_rent_once": False}})
def test_a_model_can_let_an_offer_rent_twice(sim, api):
    offer = best(api)
    assert [accept(api, offer).status_code for _ in range(2)] == [200, 200]


@on_vast()
def test_too_low_a_bid_fails_and_leaves_an_instance(sim, api):
    assert accept(api, best(api), price=0.01, cancel_unavail=True).status_code == 410
    assert not sim.inventory()
    reply = accept(api, best(api), price=0.01).json()
    id = reply["new_contract"]
    assert not reply["success"] and states(api, id) == ("exited", "stopped")
    api.put(f"/v0/instances/{id}/", json={"state": "running"})
    assert rate(sim) == DISK_USD_PER_HOUR
    for price in (1, 3):
        api.put(f"/v0/instances/bid_price/{id}/", json={"price": price}).raise_for_status()
        time.sleep(3600)
    assert states(api, id)[0] == "running"
    loading_usd = sim.truth(MachinePort).model.boot_s / 3600  # Of the first bid, and not billed.
    assert sim.bill_usd() == pytest.approx(4 - loading_usd + 2 * DISK_USD_PER_HOUR, abs=0.01)


@on_vast()
def test_a_bid_is_outbid_where_any_other_host_goes_offline(sim, api):
    bid, on_demand = rent(api, price=0.3), rent(api)
    for id in (bid, on_demand):
        sim.inject("preemption", target=f"m-{id}")
    assert states(api, bid) == ("exited", "stopped")
    assert states(api, on_demand) == ("offline", "running")


def test_an_instance_that_is_being_stopped_never_looks_offline():
    async def scenario(sim):
        api = httpx.Client(base_url=URL, headers={"authorization": "Bearer key"})
        id = rent(api)
        stopping = sim.spawn(lambda: api.put(f"/v0/instances/{id}/", json={"state": "stopped"}))
        while stopping.alive:
            assert states(api, id)[0] != "offline"

    passes(scenario, runs=10)


@on_vast()
def test_a_page_has_25_and_a_deletion_does_not_shift_the_next(sim, api):
    def page(**params):
        params = {key: it if isinstance(it, str) else json.dumps(it) for key, it in params.items()}
        return api.get("/v1/instances/", params=params)

    for number in range(30):
        sim.truth(MachinePort).create(MachineSpec(f"n{number % 2}", "1x_H200", "image"))
    first = page(limit=100).json()
    assert (len(first["instances"]), first["total_instances"]) == (25, 30)
    api.request("DELETE", "/v0/instances/", json={"instance_ids": [1, 25]}).raise_for_status()
    rest = page(after_token=first["next_token"]).json()
    assert [it["id"] for it in rest["instances"]] == [*range(26, 31)] and not rest["next_token"]
    odd = page(
        select_filters={"label": {"eq": "n0"}},
        order_by=[{"col": "id", "dir": "desc"}],
        select_cols=["id", "nothing"],
        limit=1,
    )
    assert odd.json()["instances"] == [{"id": 29, "nothing": None}]
    assert page(after_token="?!x").json()["error"] == "invalid_token"
    assert page(select_filters={"num_gpus": {"eq": 1}}).json()["error"] == "invalid_request"


@on_vast()
def test_a_volume_outlives_its_instance_and_is_billed(sim, api):
    info = {"create_new": True, "volume_id": best(api)["id"], "size": 48}
    id = rent(api, volume_info=info)
    (volume,) = api.get("/v0/volumes").json()["volumes"]
    assert api.delete("/v0/volumes/", params={"id": volume["id"]}).status_code == 400
    api.delete(f"/v0/instances/{id}/")
    assert [it.kind for it in sim.inventory()] == ["volume"] and rate(sim) == DISK_USD_PER_HOUR
    api.delete("/v0/volumes/", params={"id": volume["id"]}).raise_for_status()
    assert not sim.inventory()


@on_vast(model={"vast": {"gaps_s": {"get": 2}}})
def test_each_route_has_its_own_limit(sim, api):
    first, second = (api.get("/v0/instances/1/") for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 429)
    assert "retry-after" not in second.headers and api.get("/v1/instances/").status_code == 200
    time.sleep(2)
    assert api.get("/v0/instances/1/").status_code == 200


def test_a_copy_of_another_instance_is_a_gap():
    async def scenario(sim):
        api = httpx.Client(base_url=URL, headers={"authorization": "Bearer key"})
        accept(api, best(api), create_from=7)

    assert "does not support the field create_from" in complaint(scenario)
