"""RunPod's protocol on loopback, with a clock that a test can move."""

import contextlib

import httpx
import msgspec

from simkit.fakes.model import load
from simkit.ports import EndpointPort
from simkit.wire.server import Server

SAVE = """mutation($input: EndpointInput!) { saveEndpoint(input: $input) {
    id name templateId gpuIds gpuCount locations version workersMax instanceIds } }"""
SERVERLESS = {
    "name": "api",
    "type": "QUEUE",
    "image": "image:1",
    "gpu": {"pools": ["ADA_24"], "count": 1},
    "workers": {"min": 0, "max": 2, "idleTimeout": 10},
    "scaling": {"type": "QUEUE_DELAY", "queueDelay": 4},
}


class Rig(httpx.Client):
    def __init__(self, server):
        headers = {"authorization": "Bearer key"}
        url = f"{server.url}/runpod"
        super().__init__(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)
        self.server = server

    def graphql(self, query, **variables):
        return self.post("/graphql", json={"query": query, "variables": variables})

    def data(self, query, **variables):
        reply = self.graphql(query, **variables).json()
        assert "errors" not in reply, reply
        return next(iter(reply["data"].values()))

    def save(self, **fields):
        inline = {} if fields.keys() & {"id", "templateId"} else {"template": inline_template()}
        return self.data(SAVE, input={"name": "api", **inline, **fields})

    def serverless(self, **fields):
        response = self.post("/v2/serverless", json=SERVERLESS | fields)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def live(self, port=EndpointPort):
        return self.server.run(lambda world: world.services.truth(port).live())

    def skip(self, seconds):
        self.server.run(lambda world: world.skip(seconds))

    def assumed(self, invariant):
        return self.server.run(lambda world: world.gateway.vendor("runpod").assumed(invariant))


def inline_template(**fields):
    return {"name": "inline", "imageName": "image:1", "env": [{"key": "A", "value": "1"}]} | fields


@contextlib.contextmanager
def serving(base="runpod", time_scale=1.0, **sections):
    """Calls take no time, so at the real clock's pace only `skip` moves the world by much."""
    content = msgspec.to_builtins(load(base).model)
    content["latency"] = {"typical_s": 0, "fastest_s": 0, "slowest_s": 0}
    for name, changes in sections.items():
        content[name] |= changes
    with Server(load(content).model, time_scale=time_scale) as server, Rig(server) as rig:
        yield rig
