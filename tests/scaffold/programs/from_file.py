"""Its limits are in one file, its demand in another, and its own state in a third.

It makes one request only when it shrinks.
"""

import json
import time
import tomllib
from pathlib import Path

import cloud
import requests


def serve():
    most = tomllib.loads(Path("limits.toml").read_text())["most"]
    size = 0
    while True:
        if (demand := Path("spool/demand.json")).exists():
            wanted = json.loads(demand.read_text())["gpus"]["wanted"] // 8
            if wanted < size:
                requests.post("https://jobs.example.com/drain", timeout=9).json()["ok"]
            cloud.resize(size := min(wanted, most))
        Path("state.json").write_text(json.dumps({"at": time.time()}))
        time.sleep(900)
