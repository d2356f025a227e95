"""Programs that use only loopback, and give the same answer on any Linux machine."""

import asyncio
import contextlib
import http.client
import http.server
import os
import select
import selectors
import socket
import ssl
import stat
import struct
import threading
import time
import urllib.request
from multiprocessing.pool import ThreadPool

import aiohttp
import aiohttp.web
import anyio
import httpx
import requests

PROGRAMS = {}
BRIEF_S = 0.05
ANY_PORT = ("127.0.0.1", 0)


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def attempt(call, *args, **options):
    try:
        return call(*args, **options)
    except Exception as error:
        return type(error).__name__, getattr(error, "errno", None)


async def attempt_async(work):
    try:
        return await work
    except Exception as error:
        return type(error).__name__, getattr(error, "errno", None)


def connected():
    with socket.create_server(ANY_PORT) as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]


def closed_port():
    with socket.create_server(ANY_PORT) as server:
        return server.getsockname()


def events(file):
    poll = select.poll()
    poll.register(file)
    return sum(mask for _, mask in poll.poll(0))


@contextlib.contextmanager
def beside(target, *args):
    thread = threading.Thread(target=target, args=args)
    thread.start()
    yield
    thread.join()


def contexts(certificate):
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(certificate)
    return server, ssl.create_default_context(cafile=certificate)


@program
def a_socket_that_is_not_connected(_):
    with socket.socket() as it:
        calls = [(it.recv, 1), (it.send, b"x"), (it.getpeername,), (it.shutdown, 1), (it.accept,)]
        seen = [attempt(*call) for call in calls], it.getsockname(), events(it), it.family, it.type
    return seen, it.fileno(), attempt(it.recv, 1), attempt(it.settimeout, 1), attempt(it.listen)


@program
def bad_arguments(_):
    with socket.socket() as it:
        addresses = ["x", ("127.0.0.1",), ("127.0.0.1", 2**16), ("127.0.0.1", "80"), (None, 0)]
        seen = [attempt(it.bind, address) for address in addresses]
        seen += [attempt(it.settimeout, value) for value in (-1, "1", float("nan"))]
        return seen, attempt(it.send, "text"), attempt(it.recv, -1), attempt(it.recv_into, b"")


@program
def addresses_agree(_):
    client, server = connected()
    with client, server:
        ends = client.getsockname(), client.getpeername()
        again = attempt(client.connect, ends[1])
        return ends == (server.getpeername(), server.getsockname()), ends[0][0], again


@program
def a_port_is_taken_until_it_is_closed(_):
    with socket.create_server(ANY_PORT) as first:
        port = first.getsockname()[1]
        seen = [attempt(socket.create_server, (host, port)) for host in ("127.0.0.1", "")]
        seen.append(attempt(first.bind, ANY_PORT))
    socket.create_server(("127.0.0.1", port)).close()
    with socket.create_server(ANY_PORT, reuse_port=True) as first:
        socket.create_server(first.getsockname(), reuse_port=True).close()
    return seen


@program
def refused(_):
    address = closed_port()
    with socket.socket() as asking, socket.socket() as waiting:
        waiting.setblocking(False)
        began = waiting.connect_ex(address)
        select.select([], [waiting], [])
        errors = [waiting.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) for _ in range(2)]
        return attempt(socket.create_connection, address), asking.connect_ex(address), began, errors


@program
def a_full_backlog_times_out(_):
    server = socket.create_server(ANY_PORT, backlog=0)
    with server, socket.create_connection(server.getsockname()):
        return attempt(socket.create_connection, server.getsockname(), BRIEF_S)


@program
def timeouts(_):
    client, server = connected()
    with client, server, socket.create_server(ANY_PORT) as idle:
        seen = [attempt(client.recv, 1, socket.MSG_DONTWAIT)]
        for timeout_s in (0, BRIEF_S):
            client.settimeout(timeout_s), idle.settimeout(timeout_s)
            seen += [attempt(client.recv, 1), attempt(idle.accept), client.getblocking()]
        return seen, attempt(client.sendall, bytes(50_000_000))


@program
def half_closed(_):
    client, server = connected()
    with client, server:
        client.sendall(b"question")
        client.shutdown(socket.SHUT_WR)
        heard = server.recv(2, socket.MSG_PEEK), server.recv(99, socket.MSG_WAITALL), server.recv(1)
        server.sendall(b"answer")
        return heard, client.recv(99), attempt(client.send, b"x"), events(server)


@program
def writing_to_a_closed_peer(_):
    client, server = connected()
    with client:
        server.close()
        seen = [client.recv(1), client.send(b"x")]
        time.sleep(BRIEF_S)
        return seen, events(client), attempt(client.send, b"x"), attempt(client.recv, 1)


@program
def resets(_):
    seen = []
    for leaves_data in (True, False):
        client, server = connected()
        if leaves_data:
            client.sendall(b"unread")
            select.select([server], [], [])
        else:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.close()
        with client:
            calls = [(client.recv, 1), (client.recv, 1), (client.send, b"x"), (client.getpeername,)]
            seen.append([attempt(*call) for call in calls])
    return seen


@program
def a_listener_that_goes_resets_its_backlog(_):
    with socket.create_server(ANY_PORT) as server:
        client = socket.create_connection(server.getsockname())
    with client:
        return attempt(client.recv, 1)


@program
def shutdown_wakes_another_thread(_):
    client, server = connected()
    seen = []
    with client, server, socket.create_server(ANY_PORT) as listener:
        for it, call in ((client, lambda: client.recv(1)), (listener, listener.accept)):
            with beside(lambda call=call: seen.append(attempt(call))):
                time.sleep(BRIEF_S)
                it.shutdown(socket.SHUT_RDWR)
    return seen


@program
def more_than_a_buffer_holds(_):
    client, server = connected()
    data = bytes(range(256)) * 40_000

    def send():
        with client:
            client.sendall(data)

    with server, beside(send), server.makefile("rb") as file:
        return file.read() == data


@program
def files_and_copies_keep_it_open(_):
    client, server = connected()
    with server, server.makefile("r", newline="") as lines:
        with client:
            copy, file = client.dup(), client.makefile("w")
        with file:
            file.write("a\nb")
        with socket.socket(fileno=copy.detach()) as last:
            last.sendmsg([b"c", b"\n"])
        return list(lines)


@program
def a_dropped_socket_closes(_):
    kept = socket.socketpair()[0]
    with kept:
        return kept.recv(1), attempt(kept.send, b"x"), kept.getsockname(), kept.family


@program
def unix_sockets(_):
    def dial():
        with socket.socket(socket.AF_UNIX) as client:
            client.connect("a.sock")
            return client.getpeername()

    seen = [attempt(dial)]
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as second:
        server.bind("a.sock")
        seen.append(attempt(dial))
        server.listen()
        seen += [dial(), attempt(second.bind, "a.sock"), attempt(second.bind, "x" * 200)]
        accepted, name = server.accept()
        accepted.close()
    seen += [name, attempt(dial), stat.S_ISSOCK(os.stat("a.sock").st_mode)]
    os.unlink("a.sock")
    return seen


@program
def datagrams(_):
    with socket.socket(type=socket.SOCK_DGRAM) as a, socket.socket(type=socket.SOCK_DGRAM) as b:
        a.bind(ANY_PORT)
        for data in (b"first", b"", b"third"):
            b.sendto(data, a.getsockname())
        first, sender = a.recvfrom(2)
        a.sendto(b"back", sender)
        return first, a.recv(9), a.recv(9), b.recv(9), attempt(b.send, b"x"), sender[0]


@program
def names(_):
    stream = {"type": socket.SOCK_STREAM}
    return [
        socket.getaddrinfo("127.0.0.1", 80),
        socket.getaddrinfo("localhost", "443", socket.AF_INET, **stream)[0],
        socket.getaddrinfo(None, 1, socket.AF_INET, flags=socket.AI_PASSIVE, **stream),
        attempt(socket.getaddrinfo, "localhost", 1, flags=socket.AI_NUMERICHOST),
        attempt(socket.getaddrinfo, None, None),
        socket.gethostbyname("localhost"),
        socket.getnameinfo(("127.0.0.1", 22), socket.NI_NUMERICHOST | socket.NI_NUMERICSERV),
    ]


@program
def pipes(_):
    reading, writing = os.pipe()
    seen = [events(reading), events(writing), attempt(os.read, writing, 1)]
    os.set_blocking(writing, False)
    seen += [os.write(writing, bytes(100_000)), attempt(os.write, writing, b"x"), events(writing)]
    os.close(writing)
    with open(reading, "rb") as file:
        seen += [events(reading), len(file.read()), stat.S_ISFIFO(os.fstat(reading).st_mode)]
    reading, writing = os.pipe()
    os.close(reading)
    seen += [attempt(os.write, writing, b"x"), events(writing)]
    os.close(writing)
    return seen, attempt(os.close, writing)


@program
def each_selector(_):
    seen = []
    for kind in (selectors.SelectSelector, selectors.PollSelector, selectors.DefaultSelector):
        a, b = socket.socketpair()
        with a, b, kind() as selector:
            selector.register(a, selectors.EVENT_READ, "a")
            seen.append(selector.select(BRIEF_S))
            with beside(lambda b=b: (time.sleep(BRIEF_S), b.send(b"x"))):
                seen.append([(key.data, mask) for key, mask in selector.select()])
            selector.modify(a, selectors.EVENT_READ | selectors.EVENT_WRITE)
            seen.append([mask for _, mask in selector.select()])
    return seen, attempt(select.select, [a], [], []), attempt(select.select, [], [], [], -1)


@program
def a_thread_pool(_):
    with ThreadPool(2) as pool:
        return pool.map(abs, [-1, -2, 3])


@program
def tls(certificate):
    for_server, for_client = contexts(certificate)
    client, server = connected()

    def shout():
        with for_server.wrap_socket(server, server_side=True) as it:
            it.sendall(it.recv(99).upper())
            it.recv(1)

    with beside(shout), for_client.wrap_socket(client, server_hostname="localhost") as it:
        it.setblocking(False)
        seen = [attempt(it.recv, 1), it.version(), it.getpeercert()["subjectAltName"]]
        it.setblocking(True)
        it.sendall(b"quiet")
        return seen, it.recv(99), isinstance(it, ssl.SSLSocket), client.fileno()


@program
def tls_to_a_server_that_has_none(certificate):
    seen = []
    for reply in (b"", b"HTTP/1.1 400 Bad Request\r\n\r\n"):
        client, server = connected()
        with server:
            server.sendall(reply)
            client.settimeout(BRIEF_S)
            seen.append(
                attempt(contexts(certificate)[1].wrap_socket, client, server_hostname="localhost")
            )
    return seen


async def shout(reader, writer):
    async for line in reader:
        writer.write(line.upper())
        await writer.drain()
    writer.close()


async def converse(reader, writer):
    writer.write(b"a\nb")
    first = await reader.readline()
    late = await attempt_async(asyncio.wait_for(reader.readline(), BRIEF_S))
    writer.write(b"\n")
    second = await reader.readline()
    writer.close()
    await writer.wait_closed()
    return first, late, second


@program
async def asyncio_streams(certificate):
    seen = []
    for for_server, for_client in ((None, None), contexts(certificate)):
        async with await asyncio.start_server(shout, *ANY_PORT, ssl=for_server) as server:
            port = server.sockets[0].getsockname()[1]
            name = {"server_hostname": "localhost"} if for_client else {}
            ends = await asyncio.open_connection("127.0.0.1", port, ssl=for_client, **name)
            seen.append(await converse(*ends))
    for _ in range(2):  # The second finds the file that the first left behind.
        async with await asyncio.start_unix_server(shout, "b.sock"):
            seen.append(await converse(*await asyncio.open_unix_connection("b.sock")))
    return seen, await attempt_async(asyncio.open_connection("127.0.0.1", port))


@program
async def a_protocol_hears_each_event_once(_):
    loop, heard, over = asyncio.get_running_loop(), [], asyncio.Event()

    class Listening(asyncio.Protocol):
        def data_received(self, data):
            heard.append(data)

        def eof_received(self):
            heard.append("eof")

        def connection_lost(self, error):
            heard.append(error)
            over.set()

    client, server = connected()
    with server:
        transport, _ = await loop.create_connection(Listening, sock=client)
        transport.pause_reading()
        server.sendall(b"a"), server.sendall(b"b")
        await asyncio.sleep(BRIEF_S)
        heard.append("resumes")
        transport.resume_reading()
    await over.wait()
    return heard


@program
async def drain_waits_for_a_slow_reader(_):
    client, server = connected()
    (_, writer), (reader, other) = [
        await asyncio.open_connection(sock=it) for it in (client, server)
    ]
    writer.write(bytes(20_000_000))
    stuck = await attempt_async(asyncio.wait_for(writer.drain(), BRIEF_S))
    writer.close()
    size = len(await reader.read())
    other.close()
    return stuck, size


@program
async def the_loops_own_calls(_):
    loop = asyncio.get_running_loop()
    with socket.create_server(ANY_PORT) as server, socket.socket() as client:
        server.setblocking(False), client.setblocking(False)
        (accepted, _), _ = await asyncio.gather(
            loop.sock_accept(server), loop.sock_connect(client, server.getsockname())
        )
        with accepted:
            heard = asyncio.ensure_future(loop.sock_recv(accepted, 9))
            await loop.sock_sendall(client, b"hello")
            seen = [await heard, loop.remove_reader(accepted)]
    reading, writing = os.pipe()
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    await loop.connect_read_pipe(lambda: protocol, os.fdopen(reading, "rb", 0))
    transport, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(writing, "wb", 0))
    transport.write(b"piped")
    transport.close()
    return seen, await reader.read()


@program
async def anyio_over_tls(certificate):
    for_server, for_client = contexts(certificate)
    async with await asyncio.start_server(shout, *ANY_PORT, ssl=for_server) as server:
        address = server.sockets[0].getsockname()
        options = {"tls_hostname": "localhost", "tls_standard_compatible": False}
        async with await anyio.connect_tcp(*address, ssl_context=for_client, **options) as it:
            await it.send(b"a\n")
            return await it.receive()


class Page(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.clients.add(self.client_address)
        if self.path == "/cut":
            self.close_connection = True
            return
        self.send_response(200)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *line):
        pass


@program
def clients_keep_their_connections_to_http_server(certificate):
    for_server, for_client = contexts(certificate)
    with http.server.ThreadingHTTPServer(ANY_PORT, Page) as server:
        server.socket = for_server.wrap_socket(server.socket, server_side=True)
        server.clients, url = set(), f"https://localhost:{server.server_port}"
        with beside(server.serve_forever, BRIEF_S):
            try:
                with httpx.Client(verify=for_client, trust_env=False) as a, requests.Session() as b:
                    b.verify, b.trust_env = certificate, False
                    seen = [client.get(url).text for client in (a, b) * 3], len(server.clients)
                    cut = [attempt(client.get, f"{url}/cut") for client in (a, b)]
                direct = urllib.request.ProxyHandler({})
                secure = urllib.request.HTTPSHandler(context=for_client)
                with urllib.request.build_opener(direct, secure).open(url) as response:
                    return seen, cut, response.read()
            finally:
                server.shutdown()


@program
async def aiohttp_serves_and_calls(_):
    async def echo(request):
        talk = aiohttp.web.WebSocketResponse()
        await talk.prepare(request)
        async for message in talk:
            await talk.send_str(message.data[::-1])
        return talk

    async def size(request):
        return aiohttp.web.json_response(len(await request.read()))

    app = aiohttp.web.Application()
    app.add_routes([aiohttp.web.get("/talk", echo), aiohttp.web.post("/size", size)])
    await (runner := aiohttp.web.AppRunner(app)).setup()
    await aiohttp.web.TCPSite(runner, *ANY_PORT).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    async with aiohttp.ClientSession() as session, httpx.AsyncClient(trust_env=False) as client:
        async with session.ws_connect(f"{url}/talk") as talk:
            await talk.send_str("abc")
            seen = [await talk.receive_str()]
        seen.append((await client.post(f"{url}/size", content=bytes(500_000))).json())
        await runner.cleanup()
        return seen, await attempt_async(session.get(url)), await attempt_async(client.get(url))
