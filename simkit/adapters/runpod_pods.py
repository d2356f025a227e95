"""Machines as RunPod's pods, through its REST API v2."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import httpx

from simkit.adapters.runpod import RunPodBase, next_cursor, path_of
from simkit.ports import (
    InvalidRequest,
    Machine,
    MachineCapabilities,
    MachinePort,
    MachineSpec,
    Page,
    PortError,
    Unavailable,
)
from simkit.ports.machines import MachineStatus

_STATUSES: dict[str, MachineStatus] = {"RUNNING": "active", "EXITED": "off", "ERROR": "failed"}
_SEVERAL = re.compile(r"([0-9]{1,4})x (.+)")


class _WrongStatus(Unavailable):
    """The pod's status does not allow the action."""


class RunPodPodsAdapter(RunPodBase):
    """A size is a GPU type, such as "NVIDIA A40", or several of one, as in "2x NVIDIA A40"."""

    name = "runpod-pods"
    ports = (MachinePort,)
    features = frozenset({"power"})
    ignores = frozenset({"ssh_keys"})

    @property
    def capabilities(self) -> MachineCapabilities:
        bounds = (self.visibility_delay_s, self._options.late_apply_s)
        return MachineCapabilities(*bounds, self.max_name_length, tags=False)

    async def create(self, spec: MachineSpec) -> Machine:
        """The pod gets all of the account's SSH keys, whichever `spec` names."""
        if spec.tags or spec.user_data:
            raise InvalidRequest("a pod has neither tags nor user data")
        several = _SEVERAL.fullmatch(spec.size)
        body = {
            "name": spec.name,
            "image": spec.image,
            "gpu": {"id": several[2], "count": int(several[1])} if several else {"id": spec.size},
            "dataCenterIds": [spec.region] if spec.region else [],
            "ports": ["22/tcp"],
            "startSsh": True,
        }
        return self.parsed(await self.request("POST", "/pods", json=body), _machine)

    async def get(self, machine_id: str) -> Machine:
        return self.parsed(await self.request("GET", path_of("pods", machine_id)), _machine)

    async def list(self, cursor: str | None = None) -> Page[Machine]:
        return self.parsed(await self._request_page("pods", cursor), _page)

    async def power_off(self, machine_id: str) -> None:
        await self._act(machine_id, "stop")

    async def power_on(self, machine_id: str) -> None:
        await self._act(machine_id, "start")

    async def destroy(self, machine_id: str) -> None:
        await self._delete("pods", machine_id)

    def failure(self, response: httpx.Response, text: str) -> PortError:
        if response.status_code == 409 and response.request.url.path.endswith("/action"):
            return _WrongStatus(text)
        return super().failure(response, text)

    async def _act(self, machine_id: str, action: str) -> None:
        # Only a pod that is down cannot stop, and only one that is up or on its way cannot start.
        with contextlib.suppress(_WrongStatus):
            path = f"{path_of('pods', machine_id)}/action"
            self.parsed(await self.request("POST", path, json={"action": action}), dict)


def _machine(pod: Mapping[str, Any]) -> Machine:
    hardware = pod.get("gpu") or pod["cpu"]
    count, direct = hardware.get("count", 1), pod["ssh"]["direct"]
    return Machine(
        pod["id"],
        pod["name"],
        hardware["id"] if count == 1 else f"{count}x {hardware['id']}",
        pod["dataCenterId"] or "",
        _STATUSES.get(pod["status"], "booting"),
        direct["host"] if direct else None,
    )


def _page(body: Mapping[str, Any]) -> Page[Machine]:
    return Page(tuple(map(_machine, body["pods"])), next_cursor(body))
