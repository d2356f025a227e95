"""Runs once. It counts the queued jobs in a list, and tells a chat what it did."""

import math
import os
import sys

import cloud
import requests

if not (url := os.getenv("CI_URL")):
    sys.exit("no address for the CI server")
if os.getenv("DRY_RUN"):
    sys.exit()
jobs = requests.get(f"{url}/projects/42/jobs", timeout=9).json().get("jobs", [])
queued = sum(job["state"] == "queued" for job in jobs)
if cloud.resize(min(math.ceil(queued / 2), int(os.getenv("MAX_RUNNERS", "50")))):
    requests.post("https://chat.example.com/hooks/T0123/a1b2c3d4", json={"n": queued}, timeout=9)
