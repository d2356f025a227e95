"""Brings up GPU droplets with a shared volume, and takes them down. It knows nothing of simkit.

DigitalOcean has no idempotency key, and a listing can be late or wrong. So a create is never
repeated, everything can be found again by tag or name, and a command ends only once several
listings in a row agree with what it wants.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx

REGION = "tor1"
SPEC = {"size": "gpu-h100x1-80gb", "image": "gpu-h100x1-base", "region": REGION}
POLL_S = 25
# Three looks span 50 s. A create has landed and is listed by then, and not all three are wrong.
LOOKS = 3
BOOT_TIMEOUT_S = 300

Json = dict[str, Any]


@contextlib.contextmanager
def account(cluster: str) -> Iterator[httpx.Client]:
    """One command at a time. The lock ends with its process, however that ends."""
    headers = {"Authorization": f"Bearer {os.environ['DIGITALOCEAN_TOKEN']}"}
    with open(f"{cluster}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with httpx.Client(base_url="https://api.digitalocean.com/v2", headers=headers) as api:
            yield api


def droplets(api: httpx.Client, cluster: str) -> list[Json]:
    found: list[Json] = []
    url = f"/droplets?tag_name={cluster}&per_page=200"
    while url:
        page = api.get(url).raise_for_status().json()
        found += page["droplets"]
        url = page["links"].get("pages", {}).get("next")
    return found


def volumes(api: httpx.Client, cluster: str) -> list[Json]:
    reply = api.get("/volumes", params={"name": cluster, "region": REGION})
    return list(reply.raise_for_status().json()["volumes"])


def delete(api: httpx.Client, path: str) -> None:
    if (reply := api.delete(path)).status_code != 404:
        reply.raise_for_status()


def until_steady(is_right: Callable[[], bool]) -> None:
    deadline, agreed = time.monotonic() + BOOT_TIMEOUT_S, 0
    while (agreed := agreed + 1 if is_right() else 0) < LOOKS:
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster did not settle")
        time.sleep(POLL_S)


def up(cluster: str, count: int) -> None:
    names = [f"{cluster}-{rank}" for rank in range(count)]
    asked: set[str] = set()

    def is_right() -> bool:
        listed, kept = droplets(api, cluster), {}
        for droplet in listed:
            if droplet["status"] in ("new", "active") and droplet["name"] not in kept:
                kept[droplet["name"]] = droplet
            else:
                delete(api, f"/droplets/{droplet['id']}")
        for name in names:
            if name not in kept and name not in asked:
                asked.add(name)
                order = {"name": name, "tags": [cluster], **SPEC}
                api.post("/droplets", json=order).raise_for_status()
        return [droplet["status"] for droplet in listed] == ["active"] * len(kept) == all_active

    all_active = ["active"] * count
    with account(cluster) as api:
        if not volumes(api, cluster):
            order = {"name": cluster, "region": REGION, "size_gigabytes": 500}
            api.post("/volumes", json=order).raise_for_status()
        until_steady(is_right)


def down(cluster: str) -> None:
    def is_gone() -> bool:
        paths = [f"/droplets/{droplet['id']}" for droplet in droplets(api, cluster)]
        paths += [f"/volumes/{volume['id']}" for volume in volumes(api, cluster)]
        for path in paths:
            delete(api, path)
        return not paths

    with account(cluster) as api:
        until_steady(is_gone)
