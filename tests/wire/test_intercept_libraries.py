"""Each case runs against a real loopback server and inside a run, and must end the same way."""

import asyncio
import contextlib
import http.server
import json
import socket
import threading
import time
import urllib.request

import aiohttp
import httpx
import pytest
import requests
import urllib3

from simkit.ports import MachinePort
from simkit.sandbox import child
from simkit.wire import Response, Vendor, flight, route
from tests.outcomes import passes

# Only the calls that are meant to time out get this, and their server never answers.
BRIEF_S = 0.2
PATIENT_S = 30


class RealServer(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        path, _, query = self.path.partition("?")
        body = self.body()
        self.server.hits.append(f"{self.command} {path}")
        if path.startswith("/echo"):
            self.answer(200, json.dumps([self.command, path, query, body.decode()]).encode())
        elif path == "/busy":
            self.answer(503, b"busy")
        elif path == "/moved":
            self.answer(307, b"", location="/echo")
        elif path.startswith("/stream"):
            self.send_response(200)
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"2\r\na\n\r\n2\r\nb\n\r\n" + b"0\r\n\r\n" * (path == "/stream"))
        if path.endswith("silent"):
            self.server.over.wait(PATIENT_S)
        self.close_connection = path.endswith(("cut", "silent"))

    do_GET = do_POST = do_HEAD = serve

    def body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        whole = b""
        while piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            whole += piece
        return whole

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *line):
        pass


class Simulated(Vendor):
    name = "simulated"
    urls = ("https://api.example.test",)

    async def handle(self, request):
        path = request.path
        self.hits.append(f"{request.method} {path}")
        if path.startswith("/echo"):
            echo = [request.method, path, request.query_string, request.body.decode()]
            return Response(200, json.dumps(echo).encode())
        if path.startswith("/stream"):
            return Response(stream=self.lines(path))
        await self.trouble(path)
        moved = Response(307, b"", {"location": "/echo"})
        return moved if path == "/moved" else Response(503, b"busy")

    async def lines(self, path):
        for line in (b"a\n", b"b\n"):
            yield line
            await self.sleep(0.01)
        await self.trouble(path)

    async def trouble(self, path):
        if path.endswith("silent"):
            await self.sleep(3600)
        if path.endswith("cut"):
            self.sim.inject("lost-reply", at="machines.destroy")
            await self.port(MachinePort).destroy("none")


class Down(Vendor):
    name = "down"
    urls = ("https://down.example.test",)

    @route("GET", "/")
    @route("POST", "/")
    async def anything(self, request):
        self.sim.inject("refused", at="machines.list")
        await self.port(MachinePort).list()


def by_httpx(method, url, timeout_s, **options):
    with httpx.Client(timeout=timeout_s, follow_redirects=True, trust_env=False) as client:
        response = client.request(method, url, content=options.get("body"))
        return response.status_code, response.reason_phrase, response.text


async def by_async_httpx(method, url, timeout_s, **options):
    async with httpx.AsyncClient(timeout=timeout_s, follow_redirects=True, trust_env=False) as api:
        response = await api.request(method, url, content=options.get("body"))
        return response.status_code, response.reason_phrase, response.text


def by_requests(method, url, timeout_s, retries=0, **options):
    with requests.Session() as session:
        session.trust_env = False
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries))
        response = session.request(method, url, data=options.get("body"), timeout=timeout_s)
        return response.status_code, response.reason, response.text


def by_requests_with_retries(method, url, timeout_s, **options):
    retries = urllib3.Retry(total=1, status_forcelist=[503])
    return by_requests(method, url, timeout_s, retries, **options)


def by_urllib(method, url, timeout_s, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, options.get("body"), method=method)
    with opener.open(request, timeout=timeout_s) as response:
        return response.status, response.reason, response.read().decode()


async def by_aiohttp(method, url, timeout_s, **options):
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout_s)) as session,
        session.request(method, url, data=options.get("body")) as response,
    ):
        return response.status, response.reason, await response.text()


def outcome(call, *args, **options):
    """The result, or the kind of error and of the one that it wraps."""
    try:
        result = call(*args, **options)
        return asyncio.run(result) if asyncio.iscoroutine(result) else result
    except Exception as error:
        inner = error.args[0] if isinstance(error, requests.RequestException) else None
        return type(error).__name__, type(getattr(inner, "reason", inner)).__name__


@contextlib.contextmanager
def real_server():
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), RealServer) as server,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        server.hits, server.over = [], threading.Event()
        server.urls = [f"http://127.0.0.1:{s.getsockname()[1]}" for s in (server.socket, deaf)]
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield server
        finally:
            server.over.set()
            server.shutdown()


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.setattr(flight, "SILENCES", ("reset",))

    def both_ways(case):
        seen = []

        async def scenario(sim):
            up, down = sim.vendor(Simulated), sim.vendor(Down)
            up.sim, down.sim, up.hits = sim, sim, []
            seen.append((await sim.spawn(case, *Simulated.urls, *Down.urls), up.hits))

        def simulate():
            passes(scenario, runs=2, model={"latency": {"slowest_s": 0.05}})
            return seen

        seen = child.run(simulate, "the test")
        with real_server() as server:
            result = case(*server.urls)
            deadline = time.monotonic() + PATIENT_S
            while len(server.hits) < len(seen[0][1]) and time.monotonic() < deadline:
                time.sleep(0.01)
            assert seen[0] == seen[-1] == (result, server.hits)
        return result

    return both_ways


CLIENTS = [by_httpx, by_async_httpx, by_requests, by_requests_with_retries, by_urllib, by_aiohttp]


@pytest.mark.parametrize("client", CLIENTS)
def test_answers_and_errors_are_the_real_ones(compare, client):
    def case(up, down):
        urls = [f"{up}/{path}" for path in ("echo/a%20b?x=1&y=%26", "busy", "moved", "cut")]
        urls += [f"{up}/stream", f"{up}/stream-cut", f"{down}/"]
        return [outcome(client, "HEAD", f"{up}/echo", PATIENT_S)] + [
            outcome(client, method, url, PATIENT_S, body=body)
            for url in urls
            for method, body in (("GET", None), ("POST", b"payload"))
        ]

    assert compare(case)[2] == (200, "OK", '["POST", "/echo/a%20b", "x=1&y=%26", "payload"]')


@pytest.mark.parametrize("client", CLIENTS)
def test_timeouts_are_the_real_ones(compare, client):
    def case(up, down):
        return [outcome(client, "GET", f"{up}/silent", BRIEF_S)]

    assert "Timeout" in str(compare(case))


def test_a_stream_arrives_piece_by_piece_and_then_times_out(compare):
    async def with_aiohttp(url, lines):
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=1)) as session,
            session.get(url) as response,
        ):
            async for line in response.content:
                lines.append(line.decode().strip())

    def with_httpx(url, lines):
        with httpx.stream("GET", url, timeout=1, trust_env=False) as response:
            lines.extend(response.iter_lines())

    def with_urllib3(url, lines):
        response = urllib3.PoolManager().request("GET", url, timeout=1, preload_content=False)
        lines.extend(piece.decode().strip() for piece in response.stream())

    def case(up, down):
        lines = []
        readers = (with_aiohttp, with_httpx, with_urllib3)
        return [outcome(read, f"{up}/stream-silent", lines) for read in readers], lines

    assert compare(case)[1] == ["a", "b"] * 3


def test_what_httpx_leaves_to_its_pool(compare):
    def exhaust(url):
        limits, timeout = httpx.Limits(max_connections=1), httpx.Timeout(PATIENT_S, pool=BRIEF_S)
        with httpx.Client(limits=limits, timeout=timeout, trust_env=False) as client:
            assert client.get(url).is_success
            with client.stream("GET", url):
                client.get(url)

    def retry(url):
        began = time.monotonic()
        with httpx.Client(transport=httpx.HTTPTransport(retries=2)) as client:
            return outcome(client.post, url), time.monotonic() - began >= 0.5

    def case(up, down):
        echo = f"{up}/echo"
        return [
            outcome(exhaust, echo),
            retry(down),
            outcome(httpx.get, echo, headers={"authorization": "Bearer "}, trust_env=False),
            outcome(httpx.get, "/no-host", trust_env=False),
            httpx.post(echo, content=iter([b"a", b"b"]), trust_env=False).text,
            by_requests("POST", echo, PATIENT_S, body=iter([b"a", b"b"])),
        ]

    assert compare(case)[0][0] == "PoolTimeout"
