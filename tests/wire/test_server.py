import json
import signal
import socket
import subprocess
import sys
from random import Random

import httpx
import pytest

from simkit.errors import InputError
from simkit.ports import MachinePort, MachineSpec
from simkit.wire import Response, Vendor, route
from simkit.wire import world as world_module
from simkit.wire.messages import MAX_BODY_BYTES
from simkit.wire.server import Server


class Tiny(Vendor):
    name = "tiny"

    @route("POST", "/vms")
    async def create(self, request):
        spec = MachineSpec(request.json().get("name", "a"), "gpu-h100x1-80gb", "ubuntu")
        return {"id": (await self.port(MachinePort).create(spec)).id}

    @route("GET", "/vms/{vm}")
    async def get(self, request, vm):
        return {"status": (await self.port(MachinePort).get(vm)).status}

    @route("GET", "/ticks")
    def ticks(self, request):
        async def stream():
            while True:
                yield b"tick\n"
                await self.sleep(1)

        return Response(stream=stream())

    @route("GET", "/broken")
    def broken(self, request):
        raise KeyError("oops")


@pytest.fixture
def server():
    with Server(vendors=[Tiny], time_scale=1000) as server:
        yield server


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=30, trust_env=False) as client:
        yield client


def machines(client):
    return client.get("/_simkit/truth").json()["machines"]


def raw(server, data):
    """The status line that the bytes get, if any."""
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), 30) as connection:
        connection.sendall(data)
        return connection.makefile("rb").readline()


def test_a_machine_boots_and_is_billed_as_the_clock_advances():
    with (
        Server(vendors=[Tiny], time_scale=2) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        vm = client.post("/tiny/vms", json={}).json()["id"]
        assert client.post("/_simkit/advance", json={"seconds": 36_000}).json()["now_s"] >= 36_000
        assert client.get(f"/tiny/vms/{vm}").json() == {"status": "active"}
        bill = client.get("/_simkit/bill").json()
    assert bill["usd_per_hour"] == bill["ports"]["machines"]["usd_per_hour"] == 3.39
    assert bill["usd"] == pytest.approx(33.9, abs=0.2)


def test_a_lost_reply_leaves_a_machine_that_the_client_never_heard_of(client):
    seen = set()
    for count in range(1, 13):
        client.post("/_simkit/faults", json={"fault": "lost-reply", "at": "machines.create"})
        try:
            seen.add(client.post("/tiny/vms", json={}).status_code)
        except httpx.TransportError:
            seen.add("cut")
        assert len(machines(client)) == count
    assert seen == {504, "cut"}


def test_a_rate_limit_says_when_to_come_back(server, client):
    server.inject("rate-limit", at="machines.create", seconds=86_400)
    response = client.post("/tiny/vms", json={})
    assert response.status_code == 429 and 0 < int(response.headers["retry-after"]) <= 86_400
    assert machines(client) == []


def test_a_change_on_the_server_says_what_it_struck(client):
    assert client.post("/_simkit/faults", json={"fault": "preemption"}).json()["struck"] == []
    vm = client.post("/tiny/vms", json={}).json()["id"]
    client.post("/_simkit/advance", json={"seconds": 100})
    (struck,) = client.post("/_simkit/faults", json={"fault": "preemption"}).json()["struck"]
    assert vm in struck


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"fault": "lost_repyl", "at": "machines.create"}, "Did you mean 'lost-reply'"),
        ({"fault": "error", "at": "machine.create"}, "Did you mean 'machines.create'"),
        ({"fault": "kill", "at": "machines.create"}, "cannot strike machines.create"),
        ({"fault": "lost-reply", "at": "machines.get"}, "cannot strike machines.get"),
        ({"fault": "error"}, "say where"),
        ({"fault": "boot-failure", "target": "m-1"}, "one of: failed, stuck"),
        ({"fault": "outage", "at": "machines.get", "seconds": -1}, "seconds"),
        ({"fault": "error", "where": "machines.get"}, "where"),
    ],
)
def test_a_fault_that_could_never_strike_is_refused(client, asked, words):
    response = client.post("/_simkit/faults", json=asked)
    assert response.status_code == 400 and words in response.json()["error"]


def test_reset_empties_the_world_disarms_faults_and_cuts_streams(server, client):
    client.post("/tiny/vms", json={})
    server.inject("error", at="machines.create")
    with client.stream("GET", "/tiny/ticks") as ticks, pytest.raises(httpx.TransportError):
        lines = ticks.iter_lines()
        assert next(lines) == "tick"
        assert client.post("/_simkit/reset").status_code == 200
        list(lines)
    assert machines(client) == [] and client.get("/_simkit/bill").json()["usd"] == 0
    assert client.post("/tiny/vms", json={}).status_code == 200


def test_history_keeps_its_numbers_when_old_events_go(client, monkeypatch):
    monkeypatch.setattr(world_module, "KEPT_EVENTS", 6)
    for _ in range(10):
        client.post("/tiny/vms", json={})
    events = client.get("/_simkit/history").json()["events"]
    assert len(events) <= 12 and (events[-1]["number"], events[-1]["kind"]) == (30, "reply")
    assert client.get("/_simkit/history?after=28").json()["events"] == events[-2:]
    assert client.get("/_simkit/history?after=x").status_code == 400


def test_what_is_not_served_says_so_by_name(client):
    for path in ("/tiny/volumes", "/other/vms"):
        response = client.delete(path)
        assert response.status_code == 400 and path.split("/")[2] in response.text
    assert "POST /_simkit/faults" in client.get("/_simkit/faults").json()["error"]


def test_a_web_page_cannot_use_the_control_api(client):
    client.post("/tiny/vms", json={})
    assert client.post("/_simkit/reset", headers={"origin": "null"}).status_code == 403
    assert len(machines(client)) == 1


def test_a_route_that_raises_is_a_500_and_the_server_lives(client, capsys):
    assert client.get("/tiny/broken").status_code == 500
    assert "KeyError: 'oops'" in capsys.readouterr().err
    assert client.post("/tiny/vms", json={}).status_code == 200


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff", b"[]", b"[" * 100_000, b'{"a":' * 99 + b"1" + b"}" * 99],
    ids=["empty", "cut", "not-utf-8", "wrong-type", "very-deep", "deep"],
)
def test_a_bad_body_is_a_400(client, body):
    assert client.post("/tiny/vms", content=body).status_code == 400
    assert machines(client) == []


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_a_413(client, chunked):
    body = b" " * 3 * MAX_BODY_BYTES + b"{}"
    assert client.post("/tiny/vms", content=iter([body]) if chunked else body).status_code == 413
    assert machines(client) == []


@pytest.mark.parametrize(
    "data",
    [
        b"hello\r\n\r\n",
        b"GET / HTTP/1.1\r\n\r\n",
        b"POST /tiny/vms HTTP/1.1\r\nhost: x\r\ncontent-length: -1\r\n\r\n",
        b"POST /tiny/vms HTTP/1.1\r\nhost: x\r\ntransfer-encoding: gzip\r\n\r\n",
        b"GET /" + b"a" * 300_000,
        b"GET http://[ HTTP/1.1\r\nhost: x\r\n\r\n",
    ],
    ids=range(6),
)
def test_malformed_http_is_a_4xx(server, data):
    assert raw(server, data).startswith(b"HTTP/1.1 4")


def test_damaged_requests_never_get_a_500(server, client):
    body = json.dumps({"fault": "outage", "at": "pods.get", "seconds": 5}).encode()
    head = b"POST /_simkit/faults HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % len(body)
    random = Random(1)
    for _ in range(200):
        data = bytearray(head + body)
        for _ in range(random.randint(1, 3)):
            data[random.randrange(len(data))] = random.randrange(256)
        # The tail completes a request whose head has lost its end, or whose length has grown.
        assert raw(server, data + b"\r\n\r\n" * 30)[:10] in (b"HTTP/1.1 2", b"HTTP/1.1 4")
    assert client.post("/tiny/vms", json={}).status_code == 200


@pytest.mark.parametrize("scale", [0, -1, 1e9, float("nan")])
def test_a_senseless_time_scale_is_refused(scale):
    with pytest.raises(InputError, match="time scale"):
        Server(time_scale=scale)


def test_the_command_serves_until_it_is_terminated(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from simkit.wire import *\nclass Mine(Vendor):\n    name = 'mine'\n"
        "    @route('GET', '/depth')\n    def depth(self, request): return 7\n"
    )
    command = [sys.executable, "-m", "simkit", "serve", "--vendor", "mine.py:Mine", "--port"]
    with subprocess.Popen(
        [*command, "0"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as serve:
        try:
            words, _, url = serve.stdout.readline().strip().rpartition(" ")
            assert words == "listening on"
            assert httpx.get(f"{url}/mine/depth", trust_env=False).json() == 7
            taken = [*command, url.rpartition(":")[2]]
            second = subprocess.run(taken, cwd=tmp_path, capture_output=True, text=True)
            assert second.returncode == 2 and "already in use" in second.stderr
            serve.send_signal(signal.SIGTERM)
            assert serve.wait(30) == 0
        finally:
            serve.kill()
