"""The published runpod-flash package, 1.21.0, under the stock suites.

    simkit check --subject scenarios/public/runpod_flash_subject.py:FlashSubject

Nothing of it is replaced. Its own clients call RunPod's real URLs, which the run answers.
"""

import os
from contextlib import AbstractAsyncContextManager
from typing import Any

import runpod
from runpod_flash.core.resources import GpuGroup, ResourceManager, ServerlessEndpoint

from simkit.ports import EndpointConfig
from simkit.subjects import ResourceSubject


class FlashSubject(ResourceSubject):
    model = "runpod"
    modules = ("runpod_flash.core.utils.singleton", "runpod_flash.core.resources.resource_manager")
    undeploy_ways = ("by key", "on the object")

    async def start(self) -> None:
        # The package copies the variable to the SDK once, on import, which was before the run.
        runpod.api_key = os.environ["RUNPOD_API_KEY"] = "simkit-dummy-key"
        self.objects: dict[str, Any] = {}

    def endpoint(self, config: EndpointConfig) -> Any:
        return ServerlessEndpoint(
            name=config.name,
            imageName=config.image,
            gpus=[GpuGroup(gpu) for gpu in config.gpus],
            gpuCount=config.gpu_count,
            workersMin=config.workers_min,
            workersMax=config.workers_max,
            idleTimeout=config.idle_timeout_s,
            env=dict(config.env),
        )

    async def deploy(self, config: EndpointConfig) -> str:
        endpoint = self.objects[config.name] = self.endpoint(config)
        return str((await endpoint.deploy()).id)

    async def undeploy(self, config: EndpointConfig, way: str) -> bool:
        endpoint = self.objects.get(config.name) or self.endpoint(config)
        if way == "by key":
            result = await ResourceManager().undeploy_resource(endpoint.get_resource_key())
        else:
            result = await endpoint.undeploy()
        return bool(result["success"])

    async def tracked(self) -> list[str]:
        return [resource.id for resource in ResourceManager().list_all_resources().values()]

    def lock(self, config: EndpointConfig) -> AbstractAsyncContextManager[Any]:
        lock: AbstractAsyncContextManager[Any]
        lock = ResourceManager().resource_lock(self.endpoint(config).get_resource_key())
        return lock
