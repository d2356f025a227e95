"""The published tetra-rp package, 0.6.0 or 0.24.0, under the stock suites.

    simkit check --subject scenarios/public/tetra_rp_subject.py:TetraSubject

Its source is untouched. Two names in its serverless module are pointed at the port: the GraphQL
client, and the `runpod` SDK that it uses for health checks.
"""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

from tetra_rp.core.api.runpod import RunpodGraphQLClient
from tetra_rp.core.resources import GpuGroup, ResourceManager, ServerlessEndpoint, serverless

from simkit.ports import Endpoint, EndpointConfig, EndpointPort, read_all
from simkit.subjects import ResourceSubject

HAS_UNDEPLOY = version("tetra-rp") != "0.6.0"
# Where a saveEndpoint input keeps each field of the port's config. The rest travel as options.
WIRE_NAMES = {
    "gpu_count": "gpuCount",
    "workers_min": "workersMin",
    "workers_max": "workersMax",
    "idle_timeout_s": "idleTimeout",
}
NOT_OPTIONS = {"id", "name", "gpuIds", "template", *WIRE_NAMES.values()}


def to_config(payload: Mapping[str, Any]) -> EndpointConfig:
    template = payload["template"]
    return EndpointConfig(
        name=payload["name"],
        image=template["imageName"],
        gpus=tuple(payload["gpuIds"].split(",")),
        env={pair["key"]: pair["value"] for pair in template["env"]},
        options={key: value for key, value in payload.items() if key not in NOT_OPTIONS},
        **{field: payload[name] for field, name in WIRE_NAMES.items()},
    )


def to_reply(endpoint: Endpoint) -> dict[str, Any]:
    """The fields that the package's mutation selects. The template is not among them."""
    config = endpoint.config
    return {
        **config.options,
        **{name: getattr(config, field) for field, name in WIRE_NAMES.items()},
        "id": endpoint.id,
        "name": config.name,
        "gpuIds": ",".join(config.gpus),
        "templateId": f"template-of-{endpoint.id}",
    }


class PortClient(RunpodGraphQLClient):  # type: ignore[misc]
    """Replaces only the HTTP request, so that the client's own error handling is under test."""

    def __init__(self, cloud: EndpointPort) -> None:
        self.cloud = cloud
        self.session = None

    async def _execute_graphql(self, query: str, variables: Any = None) -> dict[str, Any]:
        if "saveEndpoint" in query:
            payload = variables["input"]
            if "id" in payload:
                saved = await self.cloud.update(payload["id"], to_config(payload))
            else:
                saved = await self.cloud.create(to_config(payload))
            return {"saveEndpoint": to_reply(saved)}
        if "deleteEndpoint" in query:
            await self.cloud.delete(variables["id"])
            return {"deleteEndpoint": None}
        listed = await read_all(self.cloud.list)
        return {"myself": {"endpoints": [{"id": endpoint.id} for endpoint in listed]}}


class TetraSubject(ResourceSubject):
    model = "runpod"
    modules = ("tetra_rp.core.utils.singleton", "tetra_rp.core.resources.resource_manager")
    undeploy_ways = ("by key", "on the object") if HAS_UNDEPLOY else ()

    async def start(self) -> None:
        cloud, blocking_cloud = self.cloud, self.blocking_cloud
        serverless.RunpodGraphQLClient = lambda: PortClient(cloud)
        serverless.runpod = SimpleNamespace(
            Endpoint=lambda key: SimpleNamespace(health=lambda: blocking_cloud.get(key))
        )
        self.objects: dict[str, Any] = {}

    def endpoint(self, config: EndpointConfig) -> Any:
        return ServerlessEndpoint(
            name=config.name,
            imageName=config.image,
            gpus=[GpuGroup(gpu) for gpu in config.gpus],
            env=dict(config.env),
            **{name: getattr(config, field) for field, name in WIRE_NAMES.items()},
        )

    async def deploy(self, config: EndpointConfig) -> str:
        endpoint = self.objects[config.name] = self.endpoint(config)
        if HAS_UNDEPLOY:
            return str((await endpoint.deploy()).id)
        # In 0.6.0 the object's own deploy() goes straight to the API, past the manager.
        return str((await ResourceManager().get_or_deploy_resource(endpoint)).id)

    async def undeploy(self, config: EndpointConfig, way: str) -> bool:
        endpoint = self.objects.get(config.name) or self.endpoint(config)
        if way == "by key":
            result = await ResourceManager().undeploy_resource(endpoint.get_resource_key())
        else:
            result = await endpoint.undeploy()
        return bool(result["success"])

    async def tracked(self) -> list[str]:
        return [resource.id for resource in ResourceManager()._resources.values()]

    if HAS_UNDEPLOY:

        def lock(self, config: EndpointConfig) -> AbstractAsyncContextManager[Any]:
            lock: AbstractAsyncContextManager[Any]
            lock = ResourceManager().resource_lock(self.endpoint(config).get_resource_key())
            return lock
