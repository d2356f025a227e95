"""A pool of runner pods. Each has a fixed name, so a repeated create does no harm."""

import logging
import os
import time

import httpx

PODS = "https://kubernetes.default.svc/api/v1/namespaces/default/pods"
NAMES = ("runner-0", "runner-1", "runner-2")
SPEC = {
    "restartPolicy": "Never",
    "containers": [
        {"name": "run", "image": "runner", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    ],
}


def look(http):
    wanted = NAMES[
        : http.get("https://ci.example.com/demand").raise_for_status().json()["machines"]
    ]
    listing = http.get(PODS, params={"labelSelector": "pool=blue"}).raise_for_status().json()
    pods = {pod["metadata"]["name"]: pod for pod in listing["items"]}
    for name, pod in pods.items():
        if name not in wanted or pod["status"]["phase"] in ("Failed", "Succeeded"):
            only_it = {"preconditions": {"uid": pod["metadata"]["uid"]}}
            http.request("DELETE", f"{PODS}/{name}", json=only_it).raise_for_status()
    for name in wanted:
        if name not in pods:
            metadata = {"name": name, "labels": {"app": "runner", "pool": "blue"}}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": SPEC}
            http.post(PODS, json=pod).raise_for_status()


def main():
    http = httpx.Client(timeout=30)
    while True:
        try:
            look(http)
        except httpx.HTTPError as error:
            logging.info("will look again: %r", error)
        time.sleep(float(os.environ["POLL_S"]))
