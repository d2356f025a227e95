"""An operator for `kopf run`. A Training has one Deployment of GPU workers, which goes with it."""

from typing import Any

import httpx
import kopf

DEPLOYMENTS = "https://kubernetes.default.svc/apis/apps/v1/namespaces/default/deployments"


@kopf.on.create("trainings")
def start(name: str, spec: Any, **_: object) -> str:
    labels = {"training": name}
    worker = {
        "name": "worker",
        "image": "trainer:1",
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }
    deployment = {
        "metadata": {"name": name},
        "spec": {
            "replicas": spec["workers"],
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [worker]}},
        },
    }
    kopf.adopt(deployment)
    if (reply := httpx.post(DEPLOYMENTS, json=deployment)).status_code != httpx.codes.CONFLICT:
        reply.raise_for_status()
    return name


@kopf.on.delete("trainings")
def stop(name: str, **_: object) -> None:
    if (reply := httpx.delete(f"{DEPLOYMENTS}/{name}")).status_code != httpx.codes.NOT_FOUND:
        reply.raise_for_status()
