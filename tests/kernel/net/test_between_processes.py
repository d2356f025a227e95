"""Simulated processes call one another, are killed, and have the network cut between them."""

import asyncio
import contextlib
import errno
import http.server
import re
import socket
import socketserver
import time

import httpx
import pytest

import simkit
from tests.outcomes import complaint, fails, passes

ADDRESS = ("127.0.0.1", 7000)


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                self.wfile.write(line)


def echo_server():
    with socketserver.ThreadingTCPServer(("", ADDRESS[1]), Echo) as server:
        server.serve_forever()


async def started(sim, **options):
    server = sim.spawn(echo_server, daemon=True, **options)
    await asyncio.sleep(1)
    return server


def echo(client):
    client.sendall(b"a\n")
    return client.recv(9)


def test_a_kill_closes_the_sockets_and_frees_the_port():
    async def scenario(sim):
        server = await started(sim, restart=True)
        with socket.create_connection(ADDRESS) as client:
            assert echo(client) == b"a\n"
            server.kill()
            assert client.recv(9) == b""
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(ADDRESS)
        await asyncio.sleep(2)
        with socket.create_connection((socket.gethostname(), ADDRESS[1])) as client:
            assert echo(client) == b"a\n"

    passes(scenario, runs=8)


def test_a_partition_holds_traffic_back_until_it_heals():
    async def scenario(sim):
        await started(sim)
        with socket.create_connection(ADDRESS) as client:
            sim.disconnect("localhost:7000", seconds=20)
            with pytest.raises(TimeoutError):
                socket.create_connection(ADDRESS, 5)
            assert (echo(client), sim.now) == (b"a\n", 21)
        sim.disconnect("127.0.0.1", seconds=20)
        socket.create_connection(ADDRESS).close()
        assert sim.now == 21 + 31  # Linux tries again after 1, 3, 7, 15 and 31 s.
        sim.disconnect("127.0.0.1")
        with pytest.raises(TimeoutError) as caught:
            socket.create_connection(ADDRESS)
        assert (caught.value.errno, sim.now) == (errno.ETIMEDOUT, 52 + 127)

    passes(scenario, runs=4)


@pytest.mark.parametrize(
    ("how", "error", "opens_again"),
    [
        ("reset", ConnectionResetError, True),
        ("silence", TimeoutError, True),
        ("refuse", ConnectionResetError, False),
    ],
)
def test_other_cuts(how, error, opens_again):
    async def scenario(sim):
        await started(sim)
        with socket.create_connection(ADDRESS, 600) as client, socket.socket() as new:
            sim.disconnect("localhost", how)
            with pytest.raises(error):
                echo(client)
            assert new.connect_ex(ADDRESS) == (0 if opens_again else errno.ECONNREFUSED)
            assert not opens_again or echo(new) == b"a\n"

    passes(scenario, runs=4)


def test_a_client_with_no_timeout_is_found_waiting_on_a_silent_connection():
    def main(timeout_s):
        with socket.create_connection(ADDRESS, timeout_s) as client:
            time.sleep(2)
            with contextlib.suppress(TimeoutError):
                echo(client)

    def scenario_with(timeout_s):
        async def scenario(sim):
            await started(sim)
            client = sim.spawn(main, timeout_s)
            await asyncio.sleep(1)
            sim.disconnect("localhost:7000", "silence")
            await sim.eventually(lambda: not client.alive, within_s=60)

        return scenario

    passes(scenario_with(30), runs=4)
    message = fails(scenario_with(None), "eventually").message
    assert "waits for data on a socket (" in message and "test_between_processes.py:" in message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("a.test", "drop"), "takes one of partition"),
        (("a.test", "reset", 5), "takes no seconds"),
        (("a.test", "refuse", -1), "seconds above 0"),
        (("a.test:port",), "one 'HOST' or 'HOST:PORT'"),
        ((ADDRESS,), "one 'HOST' or 'HOST:PORT'"),
    ],
)
def test_misuse_is_named(arguments, words):
    async def scenario(sim):
        sim.disconnect(*arguments)

    with pytest.raises(simkit.InputError, match=words):
        simkit.explore(scenario)


def test_a_race_inside_a_server_is_found_and_runs_repeat():
    def scenario_with(server_class):
        class Counter(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                count = self.server.count
                time.sleep(0.1)
                self.server.count = count + 1
                self.send_response(200, str(count))
                self.end_headers()

            def log_message(self, *line):
                pass

        def serve():
            with server_class(ADDRESS, Counter) as server:
                server.count = 0
                server.serve_forever()

        async def take():
            async with httpx.AsyncClient() as client:
                return (await client.post("http://localhost:7000")).reason_phrase

        async def scenario(sim):
            sim.spawn(serve, daemon=True)
            await asyncio.sleep(1)
            assert sorted([await it for it in [sim.spawn(take), sim.spawn(take)]]) == ["0", "1"]

        return scenario

    fails(scenario_with(http.server.ThreadingHTTPServer))
    in_turn = scenario_with(http.server.HTTPServer)
    assert passes(in_turn, runs=12).digest == passes(in_turn, runs=12).digest


def test_an_error_in_an_asyncio_handler_is_not_lost():
    async def scenario(sim):
        class Wrong(asyncio.Protocol):
            def data_received(self, data):
                assert data == b"expected"

        await asyncio.get_running_loop().create_server(Wrong, *ADDRESS)
        reader, writer = await asyncio.open_connection(*ADDRESS)
        writer.write(b"other")
        await reader.read()

    assert "a connection's handler" in fails(scenario).message


def test_a_long_exchange_takes_no_time_and_polling_lets_time_pass():
    async def scenario(sim):
        await started(sim)
        with socket.create_connection(ADDRESS, 1) as client:
            assert all(echo(client) for _ in range(3000)) and sim.now == 1
            client.setblocking(False)
            while sim.now < 2:
                with contextlib.suppress(BlockingIOError):
                    client.recv(1)

    passes(scenario, runs=1)


def test_a_selector_loop_made_by_hand_is_simulated():
    def main():
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(asyncio.sleep(3600))

    async def scenario(sim):
        await sim.spawn(main)
        assert sim.now >= 3600

    passes(scenario, runs=2)


def test_a_task_made_by_hand_is_known_to_its_loop():
    async def scenario(sim):
        task = asyncio.Task(asyncio.sleep(1))
        assert task in asyncio.all_tasks() and isinstance(asyncio.current_task(), asyncio.Task)
        await task

    passes(scenario, runs=2)


def test_a_process_learns_its_own_address():
    async def scenario(sim):
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect(("router.example.test", 80))
            own = probe.getsockname()[0]
        assert own == socket.gethostbyname(socket.getfqdn()) and not own.startswith("127.")
        with socket.create_server(ADDRESS), pytest.raises(ConnectionRefusedError):
            socket.create_connection((own, ADDRESS[1]))
        with pytest.raises(socket.gaierror):
            socket.gethostbyname("nobody.invalid")

    passes(scenario, runs=2)


def unix_client():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("/run/nobody.sock")


UNSERVED = {
    "escape: .*connect a real socket to ..db.example.test., 5432": [
        lambda: socket.create_connection(("db.example.test", 5432)).close(),
        lambda: socket.create_connection(("db.example.test", 5432)).recv(1),
        lambda: socket.create_connection(("db.example.test", 5432)).sendall(b"\0\0\0\x08"),
    ],
    "escape: .*connect a real socket to ..127.0.0.1": [lambda: socket.create_connection(ADDRESS)],
    "escape: .*connect a real socket to ./run/nobody.sock": [unix_client],
    "escape: .*look up the real host": [lambda: socket.gethostbyname("db.example.test")],
    "escape: .*send a real datagram": [
        lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ADDRESS)
    ],
    "refused: p1 sent a request to 127.0.0.1:7000": [
        lambda: httpx.get("http://localhost:7000"),
        lambda: asyncio.run(httpx.AsyncClient().get("http://localhost:7000")),
    ],
}


@pytest.mark.parametrize(
    ("words", "call"), [(words, call) for words, calls in UNSERVED.items() for call in calls]
)
@pytest.mark.parametrize("hidden", [(), Exception])
def test_what_nothing_serves_is_never_a_pass(words, call, hidden):
    def main():
        with contextlib.suppress(hidden):
            call()

    async def scenario(sim):
        await sim.spawn(main)

    told = complaint(scenario)
    assert re.match(words, told) and "test_between_processes.py:" in told, told


def test_a_client_that_does_not_wait_for_its_server_is_a_finding():
    def slow_server():
        time.sleep(5)
        echo_server()

    def client(tries):
        for _ in range(tries - 1):
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection(ADDRESS).close()
            time.sleep(1)
        return socket.create_connection(ADDRESS).close()

    def scenario_with(tries):
        async def scenario(sim):
            sim.spawn(slow_server, daemon=True)
            await sim.spawn(client, tries)

        return scenario

    passes(scenario_with(10), runs=4)
    assert "ConnectionRefusedError" in fails(scenario_with(1), "unhandled-exception").message
