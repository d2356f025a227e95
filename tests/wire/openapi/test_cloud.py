import asyncio
import inspect
import json

import httpx
import pytest

import simkit
from simkit.engine.loading import load
from simkit.engine.suites import scenarios
from simkit.ports import MachinePort
from simkit.wire import OpenApiCloud, route
from tests.outcomes import fails, passes

Scaler = load("scenarios/examples/nimbus.py:Scaler", "subject")
Nimbus = Scaler.vendor
URL = "https://api.cloud.example/v1"
ORDER = {"label": "my worker", "flavor": "their-size", "note": "kept"}


def test_a_file_and_25_lines_run_under_the_autoscaler_suite():
    assert len(inspect.getsource(inspect.getmodule(Scaler)).splitlines()) <= 25
    scenario = scenarios("autoscaler")["test_every_call_can_fail"]
    passes(scenario, subject=Scaler, runs=2, faults=())
    finding = simkit.explore(scenario, subject=Scaler, runs=24, faults=["kill-after"]).failure
    assert (finding.id, finding.usd_per_hour) == ("within-max:kill-after@machines.create:1p", 3.39)


def test_a_machines_life_and_the_other_routes():
    async def scenario(sim):
        sim.vendor(Nimbus)
        cloud = httpx.Client(base_url=URL)
        assert cloud.get("/account").json() == {"email": "user@example.com", "balance_usd": 250}
        assert cloud.post("/instances", json={}).json() == {"error": "the body lacks label, flavor"}
        made = [cloud.post("/instances", json=ORDER).json() for _ in range(3)]
        assert made[0].items() >= (ORDER | {"state": "pending", "disk_gb": 10}).items()
        await asyncio.sleep(600)
        first = cloud.get("/instances").json()
        rest = cloud.get("/instances", params={"after": first["next"]}).json()
        assert first["data"] + rest["data"] == [it | {"state": "running"} for it in made]
        assert rest["next"] is None
        assert cloud.get("/instances", params={"label": "other"}).json()["data"] == []
        assert [cloud.delete("/instances/m-1").status_code for _ in range(2)] == [204, 404]
        assert cloud.get("/instances/2").status_code == 404
        assert len(sim.truth(MachinePort).live()) == 2

    passes(scenario, runs=1)


def test_an_unknown_route_or_filter_and_a_field_that_is_not_modelled_are_gaps():
    class Stricter(Nimbus):
        not_modelled = ("count",)

        @route("GET", "/account")
        def account(self, request):
            return {"mine": True}

    async def scenario(sim):
        sim.vendor(Stricter)
        assert httpx.get(f"{URL}/account").json() == {"mine": True}
        httpx.get(f"{URL}/disks")
        httpx.get(f"{URL}/instances?owner=me")
        httpx.post(f"{URL}/instances", json=ORDER | {"count": 2})

    with pytest.raises(simkit.InputError, match=r"(?s)GET /disks.*parameter owner.*field count"):
        simkit.explore(scenario)


def an_object(**properties):
    return {"type": "object", "properties": properties}


def a_list(items):
    return {"type": "array", "items": items}


def operation(reply, body=None):
    def content(schema):
        return {"content": {"application/json": {"schema": schema}}}

    return {"responses": {"200": content(reply)}} | ({"requestBody": content(body)} if body else {})


@pytest.fixture
def wrapped(tmp_path):
    """A cloud with envelopes, numbers for ids, ids in bodies and numbered pages."""
    text, ids = {"type": "string", "example": "made-up"}, a_list({"type": "integer"})
    server = an_object(
        id={"type": "integer"},
        name=text,
        state=text,
        plan=an_object(slug=text),
        ip=text,
        labels=a_list(text),
    )
    more = {"type": "boolean", "example": True}
    listing = an_object(
        data=a_list(server), meta=an_object(has_more=more, next=text, total=ids["items"])
    )
    paths = {
        "/servers": {"get": operation(listing) | {"parameters": [{"name": "page", "in": "query"}]}},
        "/launch": {
            "post": operation(an_object(ids=ids), an_object(name=text, plans=a_list(text)))
        },
        "/terminate": {"post": operation(an_object(gone=a_list(server)), an_object(ids=ids))},
        "/servers/{id}:stop": {"post": operation(server)},
        "/servers/{id}:resize": {"post": operation(server)},
    }
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))

    class Wrapped(OpenApiCloud):
        name = "wrapped"
        urls = (URL,)
        description = tmp_path / "api.json"
        operations = {
            "create": "POST /launch",
            "list": "GET /servers",
            "delete": "POST /terminate",
            "power_off": "POST /servers/{id}:stop",
        }
        fields = {
            "id": "id",
            "name": "name",
            "status": "state",
            "size": "plan.slug",
            "public_ip": "ip",
            "tags": "labels",
            "created_id": "ids",
        }
        request_fields = {"size": "plans", "id": "ids", "page": "page"}
        filters = {"label": "tags"}
        statuses = Nimbus.statuses

    return Wrapped


def test_other_shapes_of_request_and_reply(wrapped):
    async def scenario(sim):
        sim.vendor(wrapped)
        cloud = httpx.Client(base_url=URL)
        for number in (1, 2, 3):
            order = {"name": "a", "plans": ["big"], "labels": ["all", f"only {number}"]}
            assert cloud.post("/launch", json=order).json() == {"ids": [number]}
        await asyncio.sleep(10)
        listing = cloud.get("/servers").json()
        assert listing["meta"] == {"has_more": False, "total": 3}
        assert listing["data"][0]["plan"] == {"slug": "big"} and "ip" not in listing["data"][0]
        assert cloud.get("/servers?page=2").json()["data"] == []
        assert [it["id"] for it in cloud.get("/servers?label=only 2").json()["data"]] == [2]
        await asyncio.sleep(600)
        assert cloud.post("/servers/3:stop").json()["state"] == "stopped"
        assert len(cloud.post("/terminate", json={"ids": [1, 2]}).json()["gone"]) == 2
        assert [it.status for it in sim.truth(MachinePort).live()] == ["off"]

    passes(scenario, runs=1)


def test_a_write_that_nobody_named_is_a_gap(wrapped):
    async def scenario(sim):
        sim.vendor(wrapped)
        httpx.post(f"{URL}/servers/1:resize")

    with pytest.raises(simkit.InputError, match=r"the write POST .*:resize.*ignored_writes"):
        simkit.explore(scenario)


def test_a_finding_says_which_writes_changed_nothing_and_which_price_is_a_guess(wrapped):
    class Lenient(wrapped):
        ignored_writes = ("POST /servers/{id}:resize",)

    async def scenario(sim):
        sim.vendor(Lenient)
        httpx.post(f"{URL}/launch", json={"name": "a", "plans": ["big"]})
        assert httpx.post(f"{URL}/servers/1:resize").json()["state"] == "resized"

    message = fails(scenario).message
    assert "changed nothing: POST /servers/{id}:resize" in message and "price for big" in message


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"description": "missing.yaml"}, "cannot read .*missing.yaml"),
        ({"operations": Nimbus.operations | {"create": "lunch"}}, "Did you mean 'launch'"),
        ({"operations": {"list": "list"}}, "must have 'create', 'delete'"),
        ({"operations": Nimbus.operations | {"get": "account"}}, "has the fields 'id' and 'state'"),
        ({"fields": Nimbus.fields | {"size": "flavour"}}, "Did you mean 'flavor'"),
        ({"fields": Nimbus.fields | {"ip": "address"}}, "unknown key 'ip'"),
        ({"request_fields": {"cursor": "after", "name": "title"}}, "takes no 'title'"),
        ({"request_fields": {}}, "`cursor` in both"),
        ({"filters": {"zone": "place"}}, "filters: unknown key 'place'"),
        ({"statuses": Nimbus.statuses | {"off": "stoped"}}, "Did you mean 'stopped'"),
    ],
)
def test_a_mistake_is_refused_as_the_class_is_made(attributes, words):
    with pytest.raises(simkit.InputError, match=f"Mine: .*{words}"):
        type("Mine", (Nimbus,), attributes)
