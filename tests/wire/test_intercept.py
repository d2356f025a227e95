import asyncio
import contextlib
import subprocess
import sys
import urllib.request

import aiohttp
import httpx
import pytest
import requests
import respx

import simkit
from simkit.kernel import history
from simkit.ports import MachinePort, MachineSpec
from simkit.wire import Response, Vendor, route
from tests.outcomes import fails, in_one_process, passes

CLOUD = "https://cloud.example.test/v1"
SPEC = MachineSpec("m", "gpu-h100x1-80gb", "image")


class Cloud(Vendor):
    name = "cloud"
    urls = (CLOUD,)

    @route("POST", "/machines")
    async def create(self, request):
        return {"id": (await self.port(MachinePort).create(SPEC)).id}

    @route("POST", "/pair")
    async def create_then_list(self, request):
        await self.port(MachinePort).create(SPEC)
        await self.port(MachinePort).list()

    @route("POST", "/broken")
    def broken(self, request):
        return {}["nothing"]


async def with_httpx(url):
    return httpx.post(url).raise_for_status().json()


async def with_async_httpx(url):
    async with httpx.AsyncClient() as client:
        return (await client.post(url)).raise_for_status().json()


async def with_requests(url):
    response = requests.post(url, timeout=5)
    response.raise_for_status()
    return response.json()


async def with_urllib(url):
    return urllib.request.urlopen(url, b"", timeout=5).read()


async def with_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.post(url, json={}) as response:
        response.raise_for_status()
        return await response.json()


each_library = pytest.mark.parametrize(
    "post", [with_httpx, with_async_httpx, with_requests, with_urllib, with_aiohttp]
)


@each_library
def test_a_blind_retry_is_found_with_the_line_of_the_call(post, monkeypatch):
    async def create():
        for _ in range(2):
            with contextlib.suppress(Exception):
                return await post(f"{CLOUD}/machines")
        return None

    async def scenario(sim):
        sim.vendor(Cloud)
        await sim.spawn(create)
        assert sum(e.kind == "effect" for e in sim.history) == 1

    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example.test:3128")
    passes(scenario, runs=5)
    failure = fails(scenario, faults=["lost-reply"])
    assert failure.id == "assertion:lost-reply@machines.create:1p"
    # The line that retries, and not the helper that only passes the URL on.
    assert f"test_intercept.py:{create.__code__.co_firstlineno + 3}" in str(failure.events)


@each_library
def test_every_fault_leaves_a_run_repeatable(post):
    async def create():
        for _ in range(2):
            with contextlib.suppress(Exception):
                await post(f"{CLOUD}/machines")

    async def scenario(sim):
        sim.vendor(Cloud)
        for process in [sim.spawn(create, restart=True) for _ in range(2)]:
            await process

    assert len({passes(scenario, runs=24, faults="all").digest for _ in range(2)}) == 1


@each_library
@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("https://other.example.test/x?key=k", r"sent POST https://other.example.test/x \("),
        (f"{CLOUD}/volumes", r"does not support the route POST /volumes of cloud \("),
        (f"{CLOUD}/broken", r"a route or stub raised KeyError: 'nothing' \("),
    ],
)
def test_what_is_not_simulated_is_no_finding_and_cannot_be_hidden(post, url, words):
    async def main():
        with contextlib.suppress(BaseException):
            await post(url)

    async def scenario(sim):
        sim.vendor(Cloud)
        await sim.spawn(main)

    with pytest.raises(simkit.InputError, match=rf"{words}.*test_intercept.py:\d+\)"):
        simkit.explore(scenario)


def test_a_request_that_has_had_an_effect_is_never_refused():
    async def scenario(sim):
        sim.vendor(Cloud)
        sim.inject("refused", at="machines.list")
        with contextlib.suppress(httpx.ReadTimeout, httpx.RemoteProtocolError):
            assert httpx.post(f"{CLOUD}/pair").status_code == 504

    passes(scenario)


@pytest.mark.parametrize(
    ("fault", "at"),
    [("lost-reply", "create"), ("late-request", "create"), ("refused", "list")],
)
@in_one_process
def test_a_missing_reply_is_told_as_the_client_met_it(fault, at):
    seen = set()

    async def scenario(sim):
        sim.vendor(Cloud)
        sim.inject(fault, at=f"machines.{at}")
        try:
            symptom = f"sees a {httpx.post(f'{CLOUD}/pair').status_code}"
        except httpx.ReadTimeout:
            symptom = "is left waiting"
        except httpx.RemoteProtocolError:
            symptom = "sees the connection break"
        seen.add(symptom)
        (told,) = (event.text for event in sim.history if event.kind == "fault")
        assert f", and {symptom}" in told

    passes(scenario)
    assert len(seen) == 3


def test_rewording_an_event_leaves_stored_tokens_valid():
    event = history.Event(0, "a", "fault", "as recorded")
    before = history.digest([event], ())
    for text in ("later", "later still"):
        event.reword(text)
        assert (event.text, history.digest([event], ())) == (text, before)


def test_stubs():
    async def scenario(sim):
        assert sim.vendor(Cloud) is sim.vendor(Cloud)
        sim.stub("GET", "http://Metrics.test:80/q/*", lambda request: request.query)
        sim.stub("get", "http://metrics.test/q/b", Response(418, b"tea"))
        sim.stub("POST", f"{CLOUD}/machines")
        assert httpx.get("http://metrics.test/q/a?n=1").json() == {"n": "1"}
        assert requests.get("http://metrics.test/q/b").text == "tea"
        assert httpx.post(f"{CLOUD}/machines").status_code == 204
        assert sim.now > 0

    passes(scenario)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda sim: sim.stub("GET", "metrics.test/q"), "must be a URL"),
        (lambda sim: sim.stub("GET", "http://a.test/?q=1"), "no query"),
        (lambda sim: sim.stub("http://a.test", {}), "takes a method first"),
        (lambda sim: sim.stub("GET", "http://a.test", {1}) or httpx.get("http://a.test"), "JSON"),
        (lambda sim: sim.vendor("cloud"), "takes a subclass"),
        (lambda sim: sim.vendor(type("Bare", (Vendor,), {})), "must set `name` and `urls`"),
    ],
)
def test_misuse_is_named(misuse, words):
    async def scenario(sim):
        misuse(sim)

    with pytest.raises(simkit.InputError, match=words):
        simkit.explore(scenario)


def test_a_finding_names_the_unconfirmed_rule_that_it_rests_on():
    class Doubtful(Cloud):
        assumptions = {"assertion": "Names may repeat."}  # noqa: RUF012

    async def scenario(sim):
        sim.vendor(Doubtful)
        raise AssertionError

    assert fails(scenario).message.endswith("\nNames may repeat.")


def test_clients_made_before_the_search_serve_every_run():
    session, client = requests.Session(), httpx.Client(limits=httpx.Limits(max_connections=1))
    session.proxies = {"https": "http://proxy.example.test:3128"}

    def main():
        for post in (session.post, client.post) * 2:
            assert post(f"{CLOUD}/machines").json()

    async def scenario(sim):
        sim.vendor(Cloud)
        await asyncio.gather(*(sim.spawn(main, restart=True)._ended() for _ in range(2)))

    options = {"faults": ["kill-after"], "model": {"machines": {"quota": 99}}}
    assert passes(scenario, **options).digest == passes(scenario, **options).digest


def test_respx_routes_of_the_users_own_still_answer():
    async def scenario(sim):
        sim.vendor(Cloud)
        with respx.mock() as router:
            router.get("https://mine.test/").respond(text="mine")
            assert httpx.get("https://mine.test/").text == "mine"
            assert httpx.post(f"{CLOUD}/machines").is_success

    passes(scenario)


def test_a_library_is_left_unloaded_until_a_run_imports_it():
    program = """
import sys, simkit
async def idle(sim): pass
async def late(sim):
    import httpx, requests
    sim.stub("GET", "https://a.test", 1)
    assert httpx.get("https://a.test").json() == requests.get("https://a.test").json() == 1
simkit.explore(idle, runs=2)
assert not {"httpx", "respx", "urllib3", "aiohttp", "h11"} & set(sys.modules)
first, second = (simkit.explore(late, runs=3) for _ in range(2))
assert first.verdict == "pass" and first.digest == second.digest, first
"""
    subprocess.run([sys.executable, "-c", program], check=True)
