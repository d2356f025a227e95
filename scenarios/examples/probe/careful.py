"""Make sure that there is one GPU droplet, whatever became of the last run."""

import fcntl
import os
import time
from pathlib import Path

import pydo

# A new droplet is missing from listings for a few seconds.
VISIBILITY_DELAY_S = 6
BODY = {"name": "trainer", "region": "tor1", "size": "gpu-h100x1-80gb", "image": "gpu-h100x1-base"}
ORDERED = Path("trainer.ordered")

url = f"{os.environ['SIMKIT_URL']}/digitalocean"
# By default, pydo sends a create again after a 500, 503 or 504.
client = pydo.Client(os.environ["DIGITALOCEAN_TOKEN"], endpoint=url, retry_total=0)

with open("trainer.lock", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    if ORDERED.exists():
        time.sleep(max(0, ORDERED.stat().st_mtime + VISIBILITY_DELAY_S - time.time()))
    found = client.droplets.list(name=BODY["name"], type="gpus", enforce_https=False)["droplets"]
    if not found:
        ORDERED.touch()
        found = [client.droplets.create(BODY, enforce_https=False)["droplet"]]
    print(found[0]["id"])
