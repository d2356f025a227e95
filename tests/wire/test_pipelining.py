"""Requests that are sent without waiting for the answers before them."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from simkit.wire import Response, Vendor, route
from simkit.wire.connection import Connection
from simkit.wire.intercept.quick import QuickConnection
from simkit.wire.server import Server


class Echo(Vendor):
    name = "echo"

    @route("GET", "/{word}")
    def echo(self, request, word):
        return {"word": word, "padding": "x" * int(request.headers.get("reply-bytes", 0))}


def answered(requests):
    """The numbers in the answers, up to the server's end of the connection."""
    with (
        Server(vendors=[Echo], time_scale=100_000) as server,
        socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 60) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(lambda: (client.sendall(b"".join(requests)), client.shutdown(socket.SHUT_WR)))
        with client.makefile("rb") as replies:
            return [int(number) for number in re.findall(rb"number-(\d+)", replies.read())]


def request(path, number, header=""):
    return f"GET /{path}/number-{number} HTTP/1.1\r\nhost: x\r\n{header}\r\n".encode()


@pytest.mark.parametrize(
    ("paths", "count", "header"),
    [
        (["nowhere"], 3000, ""),
        (["echo", "nowhere"], 1000, f"padding: {'x' * 3000}\r\n"),
        (["echo"], 100, "reply-bytes: 400000\r\n"),
    ],
    ids=["answered at once", "more than is buffered", "long answers"],
)
def test_every_request_is_answered_in_order(paths, count, header):
    requests = [request(paths[n % len(paths)], n, header) for n in range(count)]
    # The last asks for the close, since a bare end of input means that the client gave up.
    requests.append(request("nowhere", count, "connection: close\r\n"))
    assert answered(requests) == list(range(count + 1))


def test_a_client_that_does_not_read_is_neither_answered_nor_read_further():
    paths, throttled, closed = [], [], []

    def dispatch(request, receiver):
        paths.append(request.path)
        receiver.head(Response.json({}))
        receiver.end()
        if len(paths) == 10:
            connection.pause()

    connection = Connection("", dispatch, len, closed.append, throttled.append)
    connection.received(b"".join(request("a", n) for n in range(2000)))
    assert (len(paths), throttled[-1]) == (10, True)
    connection.finish()
    assert not closed
    connection.resume()
    assert paths == [f"/a/number-{n}" for n in range(2000)]
    assert (throttled[-1], closed) == (False, [None])


@pytest.mark.parametrize("kind", [Connection, QuickConnection])
@pytest.mark.parametrize(("option", "count"), [("close", 1), ("te, Close", 1), ("closed", 2)])
def test_no_request_is_served_after_one_that_closes(kind, option, count):
    served, closes = [], []

    def dispatch(asked, receiver):
        served.append(asked.path)
        receiver.head(Response(204))
        receiver.end()

    connection = kind("http://x", dispatch, len, closes.append)
    connection.received(request("echo", 1, f"connection: {option}\r\n") + request("echo", 2))
    connection.finish()
    assert (len(served), closes) == (count, [None])
