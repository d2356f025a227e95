"""Faults on requests that reach no port, and on routes that do more than call one."""

import asyncio
import contextlib
import time

import httpx
import pytest
import respx

import simkit
from simkit.faults.places import request_name
from simkit.ports import MachinePort
from simkit.wire import Response, Vendor, route
from simkit.wire.server import Server
from tests.outcomes import complaint, fails, passes
from tests.wire.test_intercept import CLOUD, SPEC, each_library

JOBS = "https://queue.example.test/jobs"
AT_JOBS = "POST queue.example.test/jobs"


class Cloud(Vendor):
    name = "cloud"
    urls = (CLOUD,)

    def __init__(self, site):
        super().__init__(site)
        self.by_key, self.volumes = {}, []

    @route("POST", "/volumes")
    def add_volume(self, request):
        self.volumes.append(self.now)
        return {}

    @route("POST", "/store-after")
    async def store_after(self, request):
        if (key := request.headers["idempotency-key"]) not in self.by_key:
            self.by_key[key] = (await self.port(MachinePort).create(SPEC)).id
        return {}

    @route("POST", "/store-last")
    async def store_last(self, request):
        if (key := request.headers["idempotency-key"]) not in self.by_key:
            await self.port(MachinePort).create(SPEC)
            await self.port(MachinePort).list()
            self.by_key[key] = "made"
        return {}

    @route("POST", "/reserve-first")
    async def reserve_first(self, request):
        if (key := request.headers["idempotency-key"]) not in self.by_key:
            self.by_key[key] = None
            self.by_key[key] = (await self.port(MachinePort).create(SPEC)).id
        return {} if self.by_key[key] else Response(409)

    @route("POST", "/look-then-add")
    async def look_then_add(self, request):
        await self.port(MachinePort).list()
        return self.add_volume(request)


def retry(url, key=lambda attempt: "k"):
    for attempt in range(200):
        with contextlib.suppress(httpx.HTTPError):
            return httpx.post(url, headers={"idempotency-key": key(attempt)}).raise_for_status()
        time.sleep(1)
    raise AssertionError("it never succeeded")


@pytest.mark.parametrize(
    ("fault", "seen", "applied"),
    [
        ("refused", {"ConnectError"}, 0),
        ("outage", {"ConnectError"}, 0),
        ("error", {500}, 0),
        ("rate-limit", {429}, 0),
        ("late-reply", {"ReadTimeout"}, 1),
        ("lost-reply", {"ReadTimeout", "RemoteProtocolError", 504}, 1),
        ("late-request", {"ReadTimeout", "RemoteProtocolError", 504}, 1),
        ("kill", {None}, 0),
        ("kill-after", {None}, 1),
    ],
)
@pytest.mark.parametrize("server", ["stub", "route", "router"])
def test_each_fault_strikes_a_request_that_calls_no_port(server, fault, seen, applied):
    async def scenario(sim):
        url, at, heard, told = JOBS, AT_JOBS, [], [None]
        if server == "stub":
            sim.stub("POST", JOBS, heard.append)
        elif server == "route":
            url, at, heard = f"{CLOUD}/volumes", "POST cloud/volumes", sim.vendor(Cloud).volumes
        else:
            sim.mount(router := respx.Router())
            heard = router.post(JOBS).calls

        def post():
            try:
                told[0] = httpx.post(url).status_code
            except httpx.HTTPError as error:
                told[0] = type(error).__name__

        sim.inject(fault, at=at)
        with contextlib.suppress(simkit.ProcessKilled):
            await sim.spawn(post)
        assert not (fault == "late-request" and heard)
        await asyncio.sleep(60)
        assert told[0] in seen
        assert len(heard) == applied

    passes(scenario, runs=4)


@pytest.mark.parametrize("place", ["", "@http", "@queue.example.test/", f"@{AT_JOBS}/*"])
def test_a_search_finds_a_blind_retry_at_a_stub(place):
    async def scenario(sim):
        heard = []
        sim.stub("POST", f"{JOBS}/*", heard.append)
        await sim.spawn(retry, f"{JOBS}/alpha")
        assert len(heard) == 1

    assert fails(scenario, faults=f"lost-reply{place}").id == f"assertion:lost-reply@{AT_JOBS}/*:1p"


def test_a_stub_can_be_spared():
    async def scenario(sim):
        sim.stub("GET", JOBS, 1, faults=False)
        assert httpx.get(JOBS).json() == 1

    assert complaint(scenario, faults="all").startswith("inconclusive")


def test_a_request_offers_only_the_faults_that_its_port_calls_do_not():
    async def scenario(sim):
        cloud = sim.vendor(Cloud)
        await sim.spawn(retry, f"{CLOUD}/store-after", str)
        await sim.spawn(retry, f"{CLOUD}/look-then-add")
        assert cloud.volumes

    coverage = passes(scenario, faults="error|lost-reply").coverage
    assert {name: set(it) for name, it in coverage.items() if " " in name} == {
        "POST cloud/look-then-add": {"lost-reply"}
    }


@pytest.mark.parametrize(
    ("path", "faults"),
    [
        ("store-after", "all"),
        ("store-last", "lost-reply|late-reply|late-request|refused"),
        ("reserve-first", "lost-reply|late-reply|late-request"),
    ],
)
def test_a_retry_with_the_same_idempotency_key_is_safe_and_one_with_another_is_not(path, faults):
    def scenario_with(key):
        async def scenario(sim):
            sim.vendor(Cloud)
            await sim.spawn(retry, f"{CLOUD}/{path}", key, restart=True)
            await asyncio.sleep(100)
            assert len(sim.truth(MachinePort).rentals) == 1

        return scenario

    within_its_patience = {"bounds": {"operation_outage_s": 60}}
    passes(scenario_with(lambda attempt: "k"), faults=faults, runs=100, model=within_its_patience)
    for fault in ("lost-reply", "late-request"):
        assert "@machines.create" in fails(scenario_with(str), faults=fault).id


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("runpod/v1/templates/tpl-12/", "runpod/v1/templates/*"),
        ("runpod/graphql/saveTemplate", "runpod/graphql/saveTemplate"),
        ("chat.test/post/abcdefghijklmnopqrstuvwx", "chat.test/post/*"),
        ("hooks.chat.test/services/plain-words", "hooks.chat.test/*/*"),
    ],
)
def test_a_name_holds_no_id_or_credential(address, name):
    assert request_name("POST", address) == f"POST {name}"


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        (f"error@GET {JOBS}", "is no request"),
        ("error@GET queue.test/jobs/12", r"as 'GET queue.test/jobs/\*'"),
        ("kill-after@GET queue.test/jobs", "cannot strike"),
        ("preemption@http", "cannot strike"),
    ],
)
def test_a_place_that_no_request_can_have_is_refused(faults, words):
    with pytest.raises(simkit.InputError, match=words):
        simkit.explore(asyncio.sleep, faults=faults)


def test_a_served_request_meets_the_fault_aimed_at_it():
    query = {"query": 'mutation {\n saveTemplate(input: {name: "t"}) { id } }'}
    with Server(time_scale=1000) as server, httpx.Client(trust_env=False) as client:
        server.inject("error", at="POST runpod/graphql/saveTemplate")
        url = f"{server.url}/runpod/graphql?api_key=dummy"
        assert [client.post(url, json=query).status_code for _ in range(2)] == [500, 200]
        with pytest.raises(simkit.InputError, match="unknown operation"):
            server.inject("error", at="POST runpot/graphql")


ROUTER = respx.Router(base_url="https://queue.example.test")
ROUTER.post("/jobs", name="add").mock(side_effect=[httpx.Response(200, json=n) for n in range(9)])


@each_library
def test_a_mounted_router_serves_every_library_and_starts_each_run_afresh(post):
    async def add():
        for _ in range(8):
            with contextlib.suppress(Exception):
                return await post(JOBS)
        return None

    async def scenario(sim):
        sim.mount(ROUTER)
        assert await sim.spawn(add) in (0, b"0")
        assert (ROUTER["add"].call_count, sim.now > 0) == (1, True)

    passes(scenario, runs=12, faults="error")
    assert fails(scenario, faults="lost-reply").id == f"assertion:lost-reply@{AT_JOBS}:1p"


def test_side_effects_take_virtual_time_and_can_break_the_connection():
    async def slow(request, name):
        await asyncio.sleep(3)
        return httpx.Response(200, text=name + request.url.params["q"])

    def main():
        started_s = time.monotonic()
        assert httpx.get(f"{JOBS}/a?q=1").text == "a1"
        assert time.monotonic() - started_s > 3
        for error in (httpx.ConnectError, httpx.ReadTimeout, httpx.RemoteProtocolError):
            with pytest.raises(error):
                httpx.post(JOBS)
        assert httpx.post(f"{CLOUD}/volumes").json() == {}

    async def scenario(sim):
        sim.vendor(Cloud)
        sim.mount(router := respx.Router())
        router.get(url__regex=rf"{JOBS}/(?P<name>\w+)").mock(side_effect=slow)
        router.post(JOBS).side_effect = [httpx.ConnectError, httpx.ReadTimeout, httpx.ReadError]
        router.route(host="cloud.example.test").pass_through()
        await sim.spawn(main)

    passes(scenario, runs=4)


def test_a_router_that_was_started_before_the_search_meets_faults_too():
    async def scenario(sim):
        sim.mount(router)
        httpx.get(JOBS).raise_for_status()

    with respx.mock(assert_all_called=False) as router:
        router.get(JOBS)
        assert "error@GET" in fails(scenario, "unhandled-exception", faults="error").id


def test_only_a_router_can_be_mounted():
    async def scenario(sim):
        sim.mount(Cloud)

    assert "takes a respx router" in complaint(scenario)
