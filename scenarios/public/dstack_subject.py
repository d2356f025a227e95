"""The server of the published dstack 0.22.5 on DigitalOcean, under `launch-teardown`.

    simkit check --subject scenarios/public/dstack_subject.py:Dstack

It starts by its own command. `up` and `down` send what `dstack apply` and `dstack fleet delete` do.
"""

import time
from typing import Any

import httpx

from simkit import Sim
from simkit.subjects import LauncherSubject
from simkit.wire import Response

BACKEND = "{type: digitalocean, regions: [nyc2, tor1], creds: {type: api_key, api_key: dummy}}"
FLEET = {"type": "fleet", "name": "gpus", "nodes": 1, "resources": {"gpu": "H100:1"}}
SHIM = {"service": "dstack-shim", "version": "0.1"}  # Its agent on each machine.


def fleets(action: str, **body: object) -> Any:
    api = httpx.Client(transport=httpx.HTTPTransport(retries=8), timeout=120)
    url, key = f"http://127.0.0.1:3000/api/project/main/fleets/{action}", "Bearer dummy"
    return api.post(url, json=body, headers={"authorization": key}).raise_for_status().json()


async def serve(sim: Sim) -> None:
    (home := sim.dir / ".dstack/server").mkdir(parents=True, exist_ok=True)
    (home / "config.yml").write_text(f"projects: [{{name: main, backends: [{BACKEND}]}}]")
    sim.stub("GET", "https://*dstack*", Response(404), faults=False)  # Updates and prices.
    sim.stub("GET", "http://*:10998/api/healthcheck", SHIM, faults=False)
    sim.spawn(["dstack", "server", "--no", "--token", "dummy"], daemon=True, restart=True)
    fleets("list")


class Dstack(LauncherSubject):
    settle_s = 120  # It acts within seconds, and each second of its polling takes time to run.

    async def set_up(self) -> None:
        await self.sim.prepare_disk(serve)  # The database is migrated once, not in every run.
        await serve(self.sim)

    def up(self) -> None:
        if not fleets("list"):
            fleets("apply", plan={"spec": {"configuration": FLEET, "profile": {}}}, force=True)
        while (node := fleets("list")[0]["instances"][-1])["status"].endswith("ing"):
            time.sleep(10)  # It is pending, provisioning or terminating.
        assert node["status"] == "idle" and not node["unreachable"]

    def down(self) -> None:
        fleets("delete", names=["gpus"])
        while fleets("list"):
            time.sleep(10)
