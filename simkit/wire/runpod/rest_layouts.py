"""The fields of each resource, in REST v1 and in REST v2."""

import shlex
from typing import Annotated, Any

import msgspec

from simkit.wire.runpod.catalog import types_in
from simkit.wire.runpod.layout import Count, Field, Layout, choice, commas, hidden
from simkit.wire.runpod.records import Record, split

_Names = Annotated[list[str], msgspec.Meta(min_length=1)]
_Amount = Annotated[float, msgspec.Meta(ge=0, lt=2**31)]
_NAME = {"name": Field("name")}
_ENV = Field("env", dict[str, str])
_SCALER = choice("scalerType", {name: name for name in ("QUEUE_DELAY", "REQUEST_COUNT")})
_CLOUD = choice("cloudType", {name: name for name in ("SECURE", "COMMUNITY")})
_LOGIN = _NAME | {"username": Field("username"), "password": Field("password")}
_WRITE_ONLY = {"username": hidden, "password": hidden}


def _first_of(name: str) -> Field:
    """A list in order of preference."""
    return Field(name, list[str], lambda names: next(iter(names), None), lambda first: [first])


def _pools(gpu_ids: str) -> list[str]:
    return [entry for entry in split(gpu_ids) if not entry.startswith("-")]


def _gpu_types(gpu_ids: str) -> list[str]:
    return [name for pool in _pools(gpu_ids) for name in types_in(pool)]


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return [command]


def _port_mappings(pod: Record) -> Record | None:
    ports = pod["runtime"] and pod["runtime"]["ports"]
    return {str(port["privatePort"]): port["publicPort"] for port in ports} if ports else None


def _runtime(pod: Record) -> Record | None:
    names = {"private": "privatePort", "public": "publicPort", "type": "type", "ip": "ip"}
    if pod["runtime"] is None:
        return None
    ports = [{new: port[old] for new, old in names.items()} for port in pod["runtime"]["ports"]]
    return {"uptime": pod["uptimeSeconds"], "ports": ports}


def _scaler_value(scaler: str) -> Any:
    return lambda endpoint: endpoint["scalerValue"] if endpoint["scalerType"] == scaler else None


_V1_CONTAINER = _NAME | {
    "imageName": Field("imageName"),
    "env": _ENV,
    "containerDiskInGb": Field("containerDiskInGb", Count),
    "containerRegistryAuthId": Field("containerRegistryAuthId"),
    "dockerStartCmd": Field("dockerArgs", list[str], shlex.join, _words),
    "ports": commas("ports"),
    "volumeInGb": Field("volumeInGb", Count),
    "volumeMountPath": Field("volumeMountPath"),
}
_V1_ENDPOINT = _NAME | {
    "templateId": Field("templateId"),
    "computeType": choice("computeType", {"GPU": "GPU"}),
    "gpuTypeIds": Field("gpuIds", list[str], ",".join, _gpu_types),
    "dataCenterIds": commas("locations"),
    "allowedCudaVersions": commas("allowedCudaVersions"),
    "minCudaVersion": Field("minCudaVersion"),
    "scalerType": _SCALER,
    "flashboot": choice("flashBootType", {True: "FLASHBOOT", False: "OFF"}),
    "networkVolumeId": Field("networkVolumeId"),
    "networkVolumeIds": Field("networkVolumeIds", list[str]),
    **{name: Field(name, Count) for name in ("gpuCount", "workersMin", "workersMax")},
    **{name: Field(name, Count) for name in ("idleTimeout", "scalerValue", "executionTimeoutMs")},
}
_V1_TEMPLATE = _V1_CONTAINER | {
    "isServerless": Field("isServerless", bool),
    "isPublic": Field("isPublic", bool),
    "readme": Field("readme"),
}
_V1_POD = _V1_CONTAINER | {
    "templateId": Field("templateId"),
    "computeType": choice("computeType", {"GPU": "GPU", "CPU": "CPU"}),
    "gpuTypeIds": _first_of("gpuTypeId"),
    "gpuCount": Field("gpuCount", Count),
    "dataCenterIds": _first_of("dataCenterId"),
    "cloudType": _CLOUD,
    "interruptible": Field("interruptible", bool),
    "supportPublicIp": Field("supportPublicIp", bool),
    "networkVolumeId": Field("networkVolumeId"),
}
V1 = {
    "endpoints": Layout(
        "endpoints",
        _V1_ENDPOINT,
        ("templateId",),
        {name: name for name in ("version", "createdAt", "userId")},
        created_status=200,
    ),
    "templates": Layout("templates", _V1_TEMPLATE, ("name", "imageName"), created_status=200),
    "networkvolumes": Layout(
        "volumes",
        _NAME | {"size": Field("size", Count), "dataCenterId": Field("dataCenterId")},
        ("name", "size", "dataCenterId"),
        created_status=200,
    ),
    "containerregistryauth": Layout(
        "registries", _LOGIN, tuple(_LOGIN), _WRITE_ONLY, created_status=200
    ),
    "pods": Layout(
        "pods",
        _V1_POD,
        shown={name: name for name in ("desiredStatus", "costPerHr", "machineId", "publicIp")}
        | {"image": "imageName", "portMappings": _port_mappings},
    ),
}

_V2_CONTAINER = _NAME | {
    "image": Field("imageName"),
    "env": _ENV,
    "disk": Field("containerDiskInGb", Count),
    "args": Field("dockerArgs"),
    "ports": commas("ports"),
    "registry": Field("containerRegistryAuthId", str | None),
}
_V2_ENDPOINT = _V2_CONTAINER | {
    "templateId": Field("templateId"),
    "type": choice("type", {"QUEUE": "QB", "LOAD_BALANCER": "LB"}),
    "gpu.pools": Field("gpuIds", _Names, ",".join, _pools),
    "gpu.count": Field("gpuCount", Count),
    "gpu.allowedCudaVersions": commas("allowedCudaVersions"),
    "gpu.minCudaVersion": Field("minCudaVersion"),
    "workers.min": Field("workersMin", Count),
    "workers.max": Field("workersMax", Count),
    "workers.idleTimeout": Field("idleTimeout", Count),
    "scaling.type": _SCALER,
    "scaling.queueDelay": Field("scalerValue", _Amount),
    "scaling.requestCount": Field("scalerValue", Count),
    "dataCenterIds": commas("locations"),
    "networkVolumes": Field("networkVolumeIds", list[str]),
    "timeout": Field("executionTimeoutMs", Count),
    "flashboot": choice(
        "flashBootType", {n: n for n in ("OFF", "FLASHBOOT", "PRIORITY_FLASHBOOT")}
    ),
}
_V2_POD = _V2_CONTAINER | {
    "templateId": Field("templateId"),
    "gpu.id": Field("gpuTypeId"),
    "gpu.count": Field("gpuCount", Count),
    "dataCenterIds": _first_of("dataCenterId"),
    "cloud": _CLOUD,
}
V2 = {
    "serverless": Layout(
        "endpoints",
        _V2_ENDPOINT,
        ("name", "type", "scaling.type", "gpu.pools"),
        {
            "createdAt": "createdAt",
            "templateId": hidden,
            "dataCenterIds": lambda endpoint: split(endpoint["locations"]),
            "scaling.queueDelay": _scaler_value("QUEUE_DELAY"),
            "scaling.requestCount": _scaler_value("REQUEST_COUNT"),
        },
        "endpoints",
    ),
    "templates": Layout(
        "templates",
        _V2_CONTAINER
        | {"serverless": Field("isServerless", bool), "public": Field("isPublic", bool)},
        ("name", "image"),
        list_key="templates",
    ),
    "network-volumes": Layout(
        "volumes",
        _NAME | {"size": Field("size", Count), "dataCenter": Field("dataCenterId")},
        ("name", "size", "dataCenter"),
        list_key="networkVolumes",
    ),
    "registries": Layout("registries", _LOGIN, tuple(_LOGIN), _WRITE_ONLY, "registries"),
    "pods": Layout(
        "pods",
        _V2_POD,
        ("name", "gpu.id"),
        {
            "status": "status",
            "cost": "costPerHr",
            "runtime": _runtime,
            "dataCenterId": "dataCenterId",
            "dataCenterIds": hidden,
        },
        "pods",
    ),
}
