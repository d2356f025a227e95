"""The subject for `lock-safety` and `drift-redeploy`, and the one for simkit's own manager."""

from abc import abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar

from simkit.core import FileStore, ResourceManager
from simkit.engine.sim import Sim
from simkit.invariants.resources import CONFIG_FIELDS
from simkit.ports import EndpointConfig, EndpointPort
from simkit.suites.subject import Subject


class ResourceSubject(Subject):
    """A controller that deploys named endpoints. Keep its state under the working directory."""

    suites = ("lock-safety", "drift-redeploy")
    # The fields of a config that the controller can set. The suites change and compare only these.
    fields: ClassVar[tuple[str, ...]] = tuple(name for name in CONFIG_FIELDS if name != "region")
    # The controller's ways to undeploy, each of which the suites use. Empty if it has none.
    undeploy_ways: ClassVar[tuple[str, ...]] = ("default",)
    # Turn these off for a controller that does not claim to be safe when so used.
    concurrent_calls: ClassVar[bool] = True
    concurrent_processes: ClassVar[bool] = True
    # Turn this on for one that replaces an endpoint only if the vendor cannot update it.
    updates_in_place: ClassVar[bool] = False
    # True in processes that start after an upgrade. To test one, start your previous release
    # while it is False, and the new one over the same state once it is True.
    upgraded: bool = False

    def __init__(self, sim: Sim) -> None:
        super().__init__(sim)
        self.cloud: EndpointPort = sim.port(EndpointPort)
        self.blocking_cloud = sim.blocking_port(EndpointPort)

    @abstractmethod
    def deploy(self, config: EndpointConfig) -> Any:
        """Make the endpoint match `config`, and return its id."""

    def undeploy(self, config: EndpointConfig, way: str) -> Any:
        """Remove the endpoint, and return True if the controller says that it is gone."""
        raise NotImplementedError("define undeploy, or set undeploy_ways = ()")

    @abstractmethod
    def tracked(self) -> Any:
        """The ids of the endpoints that the controller knows about."""

    def lock(self, config: EndpointConfig) -> Any:
        """A context manager, sync or async, if callers can take the controller's lock on a name."""
        raise NotImplementedError


class ManagerSubject(ResourceSubject):
    """`simkit.core.ResourceManager`."""

    fields = CONFIG_FIELDS
    updates_in_place = True
    modules = ()
    manager: ResourceManager

    async def start(self) -> None:
        self.manager = ResourceManager(self.cloud, FileStore("resources.json"))

    async def deploy(self, config: EndpointConfig) -> str:
        ready_within_s = 120 + 3 * self.sim.model.endpoints.boot_s
        return (await self.manager.get_or_deploy(config, ready_within_s=ready_within_s)).id

    async def undeploy(self, config: EndpointConfig, way: str) -> bool:
        return (await self.manager.undeploy(config.name, config.kind)).gone

    async def tracked(self) -> list[str]:
        return [record.id for record in await self.manager.tracked() if record.id]

    def lock(self, config: EndpointConfig) -> AbstractAsyncContextManager[None]:
        return self.manager.lock(config.name, config.kind)
