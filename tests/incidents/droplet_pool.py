"""A pool of GPU droplets with a record of each. It knows nothing of simkit.

With AGENTS, machines run jobs and are probed. With VAULT, its key expires. With DISKS, each
machine has a volume.
"""

import contextlib
import json
import logging
import os
import threading
import time
import uuid
from pathlib import Path

import httpx

AGENTS, VAULT, DISKS = (name in os.environ for name in ("AGENTS", "VAULT", "DISKS"))
POLL_S = float(os.environ["POLL_S"])
QUEUE = "https://ci.example.com"
ORDER = {"size": "gpu-h100x1-80gb", "image": "runner", "region": "nyc2", "tags": ["ci", "blue"]}
STATE = Path("records.json")
MOST, START_S, GRACE_S, MISSES = 3, 600, 240, 3


class Pool:
    def __init__(self):
        self.http = httpx.Client(timeout=30)
        self.key, self.renew_at = "dummy", 0
        self.saved = STATE.read_text() if STATE.exists() else "{}"
        self.records = json.loads(self.saved)

    def save(self):
        if (text := json.dumps(self.records)) != self.saved:
            with open("records.new", "w") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            os.replace("records.new", STATE)
            folder = os.open(".", os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
            self.saved = text

    def cloud(self, method, path, **options):
        if VAULT and time.monotonic() >= self.renew_at:
            lease = self.http.post("https://vault.example.com/keys").raise_for_status().json()
            self.key, self.renew_at = lease["key"], time.monotonic() + lease["seconds"] / 2
        url = f"https://api.digitalocean.com/v2/{path}"
        return self.http.request(
            method, url, headers={"authorization": f"Bearer {self.key}"}, **options
        )

    def wanted(self):
        return min(self.http.get(f"{QUEUE}/demand").raise_for_status().json()["machines"], MOST)

    def droplets(self, tag="blue"):
        page = self.cloud("GET", f"droplets?tag_name={tag}&per_page=200").raise_for_status().json()
        return {droplet["name"]: droplet for droplet in page["droplets"]}

    def has_joined(self, name, droplet):
        if not AGENTS:
            return True
        for network in droplet["networks"]["v4"][:1]:
            with contextlib.suppress(httpx.TransportError):
                reply = self.http.get(f"http://{network['ip_address']}:9100/whoami")
                return reply.is_success and reply.json()["name"] == name
        return False

    def review(self, name, record, droplet):
        age_s = time.time() - record["asked_at"]
        if droplet is None:
            record["misses"] += age_s > GRACE_S
            if record["misses"] >= MISSES:
                self.forget(name)
            return
        record.update(id=droplet["id"], misses=0)
        if droplet["status"] == "active" and not record["works"]:
            record["works"] = self.has_joined(name, droplet)
        is_down = droplet["status"] in ("off", "archive")
        if is_down or (age_s > START_S and not record["works"]):
            record["fate"] = "destroy"

    def busy(self):
        if not AGENTS:
            return []
        view = self.http.get(f"{QUEUE}/agents").raise_for_status().json()
        return view["busy"] if view["synced"] else list(self.records)

    def kept(self):
        return [name for name, record in self.records.items() if record["fate"] == "keep"]

    def shrink(self, wanted, listed):
        def worth(name):
            record = self.records[name]
            return bool(record["id"]), name in listed, record["works"], -record["asked_at"]

        if (spare := len(self.kept()) - wanted) > 0:
            busy = self.busy()
            for name in sorted(set(self.kept()) - set(busy), key=worth)[:spare]:
                self.records[name]["fate"] = "withdraw" if AGENTS else "destroy"
        self.save()

    def withdraw(self, name, record):
        reply = self.http.delete(f"{QUEUE}/agents/{name}")
        if reply.status_code != 409:
            reply.raise_for_status()
        record["fate"] = "destroy" if reply.is_success else "keep"

    def destroy(self, name, record):
        reply = self.cloud("DELETE", f"droplets/{record['id']}")
        if reply.status_code != 404:
            reply.raise_for_status()
            self.forget(name)

    def clear_away(self):
        for name, record in list(self.records.items()):
            if record["fate"] == "withdraw":
                self.withdraw(name, record)
            if record["fate"] == "destroy" and record["id"]:
                self.destroy(name, record)

    def forget(self, name):
        if DISKS:
            for volume in (
                self.cloud("GET", f"volumes?name={name}").raise_for_status().json()["volumes"]
            ):
                self.cloud("DELETE", f"volumes/{volume['id']}").raise_for_status()
        del self.records[name]
        self.save()

    def create(self):
        name = f"ci-{uuid.uuid4().hex[:8]}"
        record = {"id": None, "asked_at": time.time(), "misses": 0, "works": False, "fate": "keep"}
        self.records[name] = record
        self.save()
        if DISKS:
            volume = {"name": name, "size_gigabytes": 200, "region": ORDER["region"]}
            self.cloud("POST", "volumes", json=volume).raise_for_status()
        reply = self.cloud("POST", "droplets", json=ORDER | {"name": name})
        if reply.is_client_error:
            self.forget(name)
        record["id"] = reply.raise_for_status().json()["droplet"]["id"]

    def look(self):
        wanted, listed = self.wanted(), self.droplets()
        for name, record in list(self.records.items()):
            self.review(name, record, listed.get(name))
        self.shrink(wanted, listed)
        self.clear_away()
        for _ in range(min(wanted - len(self.kept()), MOST - len(self.records))):
            self.create()
        self.save()


def keep_looking(pool, lock):
    while True:
        try:
            with lock:
                pool.look()
        except (httpx.HTTPError, OSError) as error:
            logging.info("will look again: %r", error)
        time.sleep(POLL_S)


def main():
    pool, lock = Pool(), threading.Lock()
    keep_looking(pool, lock)
