"""The CPU time of one HTTP call in a run, for each client. Give it trees to compare."""

import argparse
import json
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
import boto3
import httpx
import requests

URL = "https://config.example.com/worker"
BATCHES, CALLS = 7, 20


async def least_ms(call: Callable[[], object]) -> float:
    batches_s = []
    for _ in range(BATCHES):
        began_s = time.process_time()
        for _ in range(CALLS):
            if isinstance(result := call(), Awaitable):
                await result
        batches_s.append(time.process_time() - began_s)
    return min(batches_s) / CALLS * 1000


async def measure() -> None:
    async def new_async_httpx() -> None:
        async with httpx.AsyncClient() as client:
            await client.get(URL)

    async def with_aiohttp() -> None:
        async with session.get(URL) as response:
            await response.read()

    async def new_aiohttp() -> None:
        async with aiohttp.ClientSession() as own, own.get(URL) as response:
            await response.read()

    ec2 = boto3.Session("dummy", "dummy").client("ec2", "us-east-1")
    kept_httpx, kept_requests = httpx.Client(), requests.Session()
    async with httpx.AsyncClient() as kept_async, aiohttp.ClientSession() as session:
        calls: dict[str, Callable[[], object]] = {
            "httpx, kept client": lambda: kept_httpx.get(URL),
            "httpx, new client": lambda: httpx.get(URL),
            "async httpx, kept": lambda: kept_async.get(URL),
            "async httpx, new": new_async_httpx,
            "requests, kept": lambda: kept_requests.get(URL),
            "requests, new": lambda: requests.get(URL),
            "urllib": lambda: urllib.request.urlopen(URL).read(),
            "aiohttp, kept": with_aiohttp,
            "aiohttp, new": new_aiohttp,
            "boto3, kept": ec2.describe_instances,
        }
        os.write(1, json.dumps({name: await least_ms(it) for name, it in calls.items()}).encode())


def in_a_run() -> None:
    import simkit

    async def scenario(sim: simkit.Sim) -> None:
        sim.stub("GET", URL, {"size": "large"})
        await sim.spawn(measure)

    outcome = simkit.explore(scenario, runs=1, faults=[])
    assert outcome.verdict == "pass", outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", nargs="*", type=Path, default=[Path(__file__).parents[1]])
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        in_a_run()
        return
    command = [sys.executable, __file__, "--inside"]
    columns = [
        json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree)}))
        for tree in options.trees
    ]
    print(f"{'ms of CPU':20}" + "".join(f"{it.resolve().name:>12}" for it in options.trees))
    for name in columns[0]:
        print(f"{name:20}" + "".join(f"{column[name]:12.2f}" for column in columns))


if __name__ == "__main__":
    main()
