"""The server stack that dstack is built on: FastAPI under uvicorn, on either event loop."""

import asyncio
import threading

import fastapi
import httpx
import pytest
import uvicorn
import uvloop

from tests.outcomes import passes


@pytest.mark.parametrize(("loop", "http"), [("uvloop", "httptools"), ("asyncio", "h11")])
def test_uvicorn_serves_until_it_is_told_to_stop(loop, http):
    def serve():
        app = fastapi.FastAPI()
        app.get("/health")(lambda: threading.current_thread() is not threading.main_thread())
        uvicorn.run(app, port=8000, loop=loop, http=http, log_config=None)

    async def scenario(sim):
        server = sim.spawn(serve, daemon=True)
        await asyncio.sleep(1)
        async with httpx.AsyncClient(base_url="http://localhost:8000") as client:
            replies = await asyncio.gather(*(client.get("/health") for _ in range(3)))
            assert [reply.json() for reply in replies] == [True] * 3
            server.terminate()
            await sim.eventually(lambda: not server.alive, within_s=5)
            with pytest.raises(httpx.ConnectError):
                await client.get("/health")

    assert passes(scenario, runs=8).digest == passes(scenario, runs=8).digest


def test_uvloop_keeps_virtual_time():
    async def scenario(sim):
        await sim.spawn(lambda: uvloop.run(asyncio.sleep(3600)))
        assert sim.now >= 3600

    passes(scenario, runs=2)
