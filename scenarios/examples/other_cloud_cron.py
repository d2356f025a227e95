"""A script for cron that scales workers on another cloud. It believes every listing."""

import argparse
from pathlib import Path

import httpx


def scale(most: int) -> None:
    cloud = httpx.Client(base_url="https://api.cloud.example/v1")
    workers, after = [], ""
    while after is not None:
        page = cloud.get("/instances", params={"after": after}).raise_for_status().json()
        workers += [instance for instance in page["data"] if instance["label"] == "worker"]
        after = page["next"]
    wanted = min(int(Path("wanted.txt").read_text()), most)
    keep = [worker for worker in workers if worker["state"] == "running"][:wanted]
    for worker in workers:
        if worker not in keep:
            cloud.delete(f"/instances/{worker['id']}").raise_for_status()
    for _ in range(wanted - len(keep)):
        order = {"label": "worker", "flavor": "gpu-h100x1-80gb"}
        cloud.post("/instances", json=order).raise_for_status()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--max", type=int, required=True)
    scale(parser.parse_args().max)
