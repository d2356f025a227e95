"""dstack's server as published: its own command, uvicorn, SQLite and its HTTP API."""

import httpx

import simkit
from simkit.ports import MachinePort
from simkit.wire import Response

BACKEND = "{type: digitalocean, regions: [nyc2, tor1], creds: {type: api_key, api_key: dummy}}"
FLEET = {"type": "fleet", "name": "gpus", "nodes": 1, "resources": {"gpu": "H100:1"}}
PLAN = {"plan": {"spec": {"configuration": FLEET, "profile": {"name": "p"}}}, "force": True}
URL, HEADERS = "http://127.0.0.1:3000/api/project/main/fleets", {"authorization": "Bearer dummy"}


async def start(sim: simkit.Sim) -> httpx.AsyncClient:
    (sim.dir / ".dstack/server").mkdir(parents=True, exist_ok=True)
    config = f"projects: [{{name: main, backends: [{BACKEND}]}}]"
    (sim.dir / ".dstack/server/config.yml").write_text(config)
    for url in ("https://get.dstack.ai/*", "https://dstack-gpu-pricing.s3.*"):
        sim.stub("GET", url, Response(404), faults=False)
    sim.spawn(["dstack", "server", "--no", "--token", "dummy"], daemon=True, restart=True)
    transport = httpx.AsyncHTTPTransport(retries=9)
    api = httpx.AsyncClient(base_url=URL, headers=HEADERS, timeout=600, transport=transport)
    (await api.post("/list")).raise_for_status()
    return api


@simkit.scenario(runs=20, faults=["lost-reply"])
async def test_a_fleet_comes_and_goes(sim: simkit.Sim) -> None:
    await sim.prepare_disk(start)  # The database is migrated once, and not in every run.
    api = await start(sim)

    async def is_gone() -> bool:
        return not (await api.post("/list")).raise_for_status().json()

    (await api.post("/apply", json=PLAN)).raise_for_status()
    await sim.eventually(lambda: any(it.public_ip for it in sim.truth(MachinePort).live()))
    (await api.post("/delete", json={"names": ["gpus"]})).raise_for_status()
    await sim.eventually(is_gone)
    assert not sim.inventory(), "dstack lists no fleet, and something is still billed"
