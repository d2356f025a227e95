"""Vendors and machines as a run's sockets meet them."""

import asyncio
import contextlib
import socket
import time

import httpx
import pytest
import requests

from simkit.ports import MachinePort, MachineSpec
from simkit.wire import Response
from simkit.wire.connection import Connection
from simkit.wire.intercept.quick import QuickConnection
from tests.outcomes import complaint, fails, passes
from tests.wire.test_intercept import CLOUD, Cloud, each_library

SPEC = MachineSpec("m", "gpu-h100x1-80gb", "image")
MODEL = {"machines": {"boot_s": 60, "address_delay_s": 0, "ssh_delay_s": 20}}


def state_of(host, port=22):
    try:
        socket.create_connection((host, port), 0.5).close()
    except OSError as error:
        return type(error).__name__
    return "open"


def newest(sim):
    return list(sim.truth(MachinePort).rentals.values())[-1]


def test_ports_open_after_the_boot_and_close_with_the_machine():
    async def scenario(sim):
        cloud, seen = sim.port(MachinePort), []
        machine = await cloud.create(SPEC)
        address = newest(sim).public_ip
        for wait_s in (10, 55, 20):
            await asyncio.sleep(wait_s)
            seen.append({state_of(address), state_of(address, 8000)})
        assert seen == [{"TimeoutError"}, {"ConnectionRefusedError"}, {"open"}]
        with socket.create_connection((address, 22)) as client:
            assert client.recv(99).startswith(b"SSH-2.0-")
        await cloud.power_off(machine.id)
        assert state_of(address) == "TimeoutError"
        await cloud.power_on(machine.id)
        await asyncio.sleep(100)
        assert state_of(address) == "open"
        await cloud.destroy(machine.id)
        assert state_of(address) == "TimeoutError"

    passes(scenario, runs=3, model=MODEL)


def test_an_agent_answers_only_while_its_machine_is_up():
    async def scenario(sim):
        sim.stub("GET", "http://*:8000/health", lambda request: request.url)
        machine = await sim.port(MachinePort).create(SPEC)
        await asyncio.sleep(100)
        name = f"ec2-{newest(sim).public_ip.replace('.', '-')}.compute.amazonaws.com"
        urls = [f"http://{host}:8000/health" for host in (newest(sim).public_ip, name)]
        with httpx.Client(limits=httpx.Limits(keepalive_expiry=None)) as client:
            assert [client.get(url).json() for url in urls] == urls
            await sim.port(MachinePort).destroy(machine.id)
            for error in (httpx.ReadTimeout, httpx.ConnectTimeout):
                with pytest.raises(error):
                    client.get(urls[0])

    passes(scenario, runs=3, model=MODEL)


def test_a_launcher_that_takes_active_for_ready_is_found():
    def launch(cloud, tries):
        machine = cloud.create(SPEC)
        time.sleep(10)
        while not (address := cloud.get(machine.id).public_ip):
            time.sleep(5)
        for _ in range(tries - 1):
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"http://{address}:8000/health", timeout=5)
            time.sleep(5)
        return requests.get(f"http://{address}:8000/health", timeout=5)

    def scenario_with(tries):
        async def scenario(sim):
            sim.stub("GET", "http://*:8000/health")
            await sim.spawn(launch, sim.blocking_port(MachinePort), tries)

        return scenario

    passes(scenario_with(10), runs=3, model=MODEL)
    failure = fails(scenario_with(1), "unhandled-exception", model=MODEL)
    assert "Connection refused" in failure.message


def test_a_reserved_address_follows_its_droplet():
    async def scenario(sim):
        base, key = "https://api.digitalocean.com/v2", {"authorization": "Bearer dummy"}
        with httpx.Client(base_url=base, headers=key) as api:
            order = {"name": "a", "size": SPEC.size, "image": "ubuntu"}
            number = api.post("/droplets", json=order).json()["droplet"]["id"]
            await asyncio.sleep(600)
            made = api.post("/reserved_ips", json={"droplet_id": number}).json()
            assert state_of(made["reserved_ip"]["ip"]) == "open"

    passes(scenario, runs=2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda host: httpx.get(f"http://{host}:81/up"), ":81/up (tests/wire/test_hosts.py:"),
        (lambda host: socket.create_connection((host, 22)).send(b"SSH-2.0-x\r\n"), "other than"),
    ],
)
def test_what_a_machine_does_not_answer_is_a_gap(call, words):
    async def scenario(sim):
        await sim.port(MachinePort).create(SPEC)
        await asyncio.sleep(600)
        call(newest(sim).public_ip)

    assert (told := complaint(scenario)).startswith("refused: ") and words in told


@each_library
def test_a_request_that_a_partition_held_back_still_lands(post):
    async def create():
        with contextlib.suppress(Exception):
            await post(f"{CLOUD}/machines")

    async def scenario(sim):
        sim.vendor(Cloud)
        sim.disconnect("https://cloud.example.test", seconds=2)
        await sim.spawn(create)
        assert sim.now >= 3 and [it.created_by for it in sim.inventory()] == ["p1"]

    passes(scenario, runs=3)


def test_a_write_on_a_kept_connection_lands_after_its_client_has_given_up():
    def main(sim):
        with httpx.Client() as client:
            client.post(f"{CLOUD}/machines")
            sim.disconnect("cloud.example.test", seconds=60)
            with pytest.raises(httpx.ReadTimeout):
                client.post(f"{CLOUD}/machines")

    async def scenario(sim):
        sim.vendor(Cloud)
        await sim.spawn(main, sim)
        assert len(sim.inventory()) == 1
        await asyncio.sleep(100)
        assert [it.created_by for it in sim.inventory()] == ["p1", "p1"]

    passes(scenario, runs=3)


def test_a_stub_on_the_runs_own_host_goes_by_the_name_that_was_asked_for():
    async def scenario(sim):
        for host in ("localhost", "127.0.0.1"):
            sim.stub("GET", f"http://{host}:9090/name", host)
        for host in ("localhost", "127.0.0.1"):
            assert httpx.get(f"http://{host}:9090/name").json() == host

    passes(scenario, runs=2)


HEAD = b" HTTP/1.1\r\nHost: a\r\n"


@pytest.mark.parametrize(
    "pieces",
    [
        [b"GET /a?b=c" + HEAD + b"X-Empty: \r\n\r\n", b"HEAD /b" + HEAD + b"\r\n"],
        [b"POST /a" + HEAD + b"Content-Length: 3\r\n\r\n", b"a", b"bc"],
        [b"GET /stream" + HEAD + b"\r\nGET /none" + HEAD + b"\r\n"],
        [b"GET /none" + HEAD + b"Connection: close\r\n\r\n"],
        [b"POST /a" + HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"],
        [b"POST /a" + HEAD + b"Content-Length: 99999999\r\n\r\n"],
        [b"POST /a" + HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"],
        [b"GET /a HTTP/1.1\r\nAccept: *\r\n\r\n"],
        [b"GET /a HT", b"TP/1.1\r\nHost: a\r\n\r\n"],
    ],
)
def test_the_short_cut_answers_as_h11_does(pieces):
    def transcript(kind):
        requests, written, closes = [], [], []

        def dispatch(request, receiver):
            requests.append(request)
            status, streams = 204 if request.path == "/none" else 200, request.path == "/stream"
            receiver.head(Response(status, b"body", {"x-a": "b"}, object() if streams else None))
            if streams:
                receiver.chunk(b"more")
            receiver.end()

        connection = kind("http://a", dispatch, written.append, closes.append)
        for piece in pieces:
            connection.received(piece)
        connection.finish()
        return requests, b"".join(written).lower(), closes

    assert transcript(QuickConnection) == transcript(Connection)


def test_a_tunnel_to_a_name_that_is_not_text_is_a_bad_request():
    async def scenario(sim):
        sim.stub("GET", "http://proxy.example/", "ok")
        with socket.create_connection(("proxy.example", 80)) as connection:
            connection.sendall(b"CONNECT \xffh:443 HTTP/1.1\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 400"

    passes(scenario, runs=1)
