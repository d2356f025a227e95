import asyncio
import time

import pytest

from simkit.adapters import AdapterError, AdapterSettings, HttpAdapter, KubernetesAdapter
from simkit.adapters.retry_after import seconds_in
from simkit.ports import Unavailable
from tests.adapters.scripted_server import refusing, scripted

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\ndone\n\r\n"


class Plain(HttpAdapter):
    name = "plain"


@pytest.mark.parametrize("ending", [b"", b"0\r\n\r\n"], ids=["still open", "already ended"])
def test_a_stream_that_is_left_early_gives_its_connection_back(ending):
    async def answer(reader, writer):
        while line := await reader.readline():
            if line == b"\r\n":
                writer.write(HEAD + ending)
        writer.close()

    async def main():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with Plain(AdapterSettings(url)) as adapter:
                for _ in range(3):
                    await adapter.request("GET", "/", until=lambda line: line == "done")
                return [c for c in adapter._client._transport._pool.connections if not c.is_idle()]

    assert asyncio.run(main()) == []


@pytest.mark.parametrize(
    "url", ["ftp://x", "http://", "http://x:99999", "http://[x]", "http://x:y"]
)
def test_a_bad_url_is_refused_when_the_adapter_is_made(url):
    with pytest.raises(AdapterError):
        Plain(AdapterSettings(url))


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("kind", [Plain, KubernetesAdapter])
def test_loopback_is_never_reached_through_a_proxy(kind, scheme, monkeypatch):
    async def ask(url):
        async with kind(AdapterSettings(url)) as adapter:
            await adapter.request("GET", "/")

    with scripted((200, b"", {})) as proxy, refusing() as address:
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(Unavailable, match="ConnectError"):
            asyncio.run(ask(f"{scheme}://{address}"))


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Thu, 01 Jan 2026 00:01:00 GMT", 60),
        ("Thursday, 01-Jan-26 00:01:00 GMT", 60),
        ("Thu Jan  1 00:01:00 2026", 60),
        ("Thu, 01 Jan 99999999999999999999 00:01:00 GMT", 1),
        ("soon", 1),
    ],
)
def test_retry_after_is_read_alike_in_any_time_zone(header, seconds):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "WEST+8")
            patch.setattr(time, "time", lambda: 1_767_225_600.0)
            time.tzset()
            assert seconds_in(header) == seconds
    finally:
        time.tzset()
