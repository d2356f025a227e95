"""Keeps one GPU droplet for every few queued jobs. It knows nothing of simkit.

DigitalOcean has no idempotency key, and a listing can be late or wrong. So each droplet is
written down before it is asked for, and counts against the maximum until it is known to be gone.
"""

import fcntl
import logging
import math
import os
import sqlite3
import time
import uuid
from datetime import datetime
from typing import Any

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

TOKEN = os.environ["DIGITALOCEAN_TOKEN"]
QUEUE_URL = os.environ["QUEUE_URL"]
MAX_WORKERS = int(os.environ.get("MAX_WORKERS", "3"))
JOBS_PER_WORKER = int(os.environ.get("JOBS_PER_WORKER", "10"))
POLL_S = float(os.environ.get("POLL_SECONDS", "60"))
TAG = "render-worker"
SPEC = {"size": "gpu-h100x1-80gb", "image": "gpu-h100x1-base", "tags": [TAG]}
BOOT_TIMEOUT_S = 600
# A create can land late and show later still, and the wall clock can step meanwhile.
GRACE_S = 240
# One listing can wrongly leave a droplet out. This many in a row do not.
MISSES_TO_FORGET = 3
SCHEMA = "CREATE TABLE IF NOT EXISTS workers (name PRIMARY KEY, asked_at, misses DEFAULT 0)"

Droplet = dict[str, Any]
log = logging.getLogger("scaler")


def is_passing(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code == 429 or error.response.is_server_error
    return isinstance(error, httpx.TransportError)


# Only for requests that are safe to repeat, which a create is not.
retried = retry(
    retry=retry_if_exception(is_passing),
    stop=stop_after_attempt(3),
    wait=wait_exponential(),
    reraise=True,
)


class Scaler:
    def __init__(self) -> None:
        self.queue = httpx.Client()
        self.cloud = httpx.Client(
            base_url="https://api.digitalocean.com/v2",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=30,
        )
        self.db = sqlite3.connect("scaler.db", isolation_level=None)
        self.db.execute(SCHEMA)

    @retried
    def wanted(self) -> int:
        depth: int = self.queue.get(QUEUE_URL).raise_for_status().json()["depth"]
        return min(math.ceil(depth / JOBS_PER_WORKER), MAX_WORKERS)

    @retried
    def droplets(self) -> list[Droplet]:
        found: list[Droplet] = []
        url = f"/droplets?tag_name={TAG}&per_page=200"
        while url:
            page = self.cloud.get(url).raise_for_status().json()
            found += page["droplets"]
            url = page["links"].get("pages", {}).get("next")
        # Pages can overlap, and their order can change.
        return sorted({it["id"]: it for it in found}.values(), key=lambda it: it["id"])

    def create(self) -> None:
        name = f"render-{uuid.uuid4().hex[:8]}"
        self.remember(name)
        response = self.cloud.post("/droplets", json={"name": name, **SPEC})
        if response.is_client_error:
            self.forget(name)
        response.raise_for_status()

    @retried
    def destroy(self, droplet: Droplet) -> None:
        response = self.cloud.delete(f"/droplets/{droplet['id']}")
        if response.status_code != 404:
            response.raise_for_status()
        self.forget(droplet["name"])

    def remember(self, name: str) -> None:
        self.db.execute("REPLACE INTO workers (name, asked_at) VALUES (?, ?)", (name, time.time()))

    def forget(self, name: str) -> None:
        self.db.execute("DELETE FROM workers WHERE name = ?", (name,))

    def count_unseen(self, listed: set[str], listed_at: float) -> int:
        """Bring the records up to date, and count the droplets that may exist unlisted."""
        records = self.db.execute("SELECT name, asked_at, misses FROM workers").fetchall()
        for name in sorted(listed - {name for name, _, misses in records if not misses}):
            self.remember(name)
        unseen = 0
        for name, asked_at, misses in records:
            if name in listed:
                continue
            if listed_at - asked_at < GRACE_S:
                unseen += 1
            elif misses + 1 < MISSES_TO_FORGET:
                self.db.execute("UPDATE workers SET misses = misses + 1 WHERE name = ?", (name,))
                unseen += 1
            else:
                self.forget(name)
        return unseen

    def reconcile(self) -> None:
        wanted = self.wanted()
        listed_at = time.time()
        droplets = self.droplets()
        unseen = self.count_unseen({droplet["name"] for droplet in droplets}, listed_at)
        keep = [droplet for droplet in droplets if is_healthy(droplet)][:wanted]
        for droplet in droplets:
            if droplet not in keep:
                self.destroy(droplet)
        for _ in range(wanted - len(keep) - unseen):
            self.create()


def is_healthy(droplet: Droplet) -> bool:
    age_s = time.time() - datetime.fromisoformat(droplet["created_at"]).timestamp()
    return droplet["status"] == "active" or (droplet["status"] == "new" and age_s < BOOT_TIMEOUT_S)


def main() -> None:
    with open("scaler.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        scaler = Scaler()
        while True:
            try:
                scaler.reconcile()
            except (httpx.HTTPError, sqlite3.Error) as error:
                log.info("will try again: %r", error)
            time.sleep(POLL_S)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    main()
