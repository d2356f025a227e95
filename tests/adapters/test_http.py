import asyncio

import pytest

from simkit.adapters import AdapterError, AdapterSettings, HttpAdapter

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
