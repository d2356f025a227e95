"""What ten times the resources on an account cost a call, for each cloud but EC2."""

import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import httpx

import simkit

FEW, MANY, ROUNDS, MOST_GROWTH = 100, 1000, 30, 2
MODEL = {"machines": {"quota": 100_000}}
POD = {"spec": {"containers": [{"name": "c", "image": "any"}]}}
Call = Callable[..., Any]  # It takes a label, a method, a URL and a body.
# It rents one, and gives its URL, and either "DELETE" or the URL and body of a POST that ends it.
Rent = Callable[[Call, str], tuple[str, str, Any]]


def digitalocean(call: Call, name: str) -> tuple[str, str, Any]:
    url = "https://api.digitalocean.com/v2/droplets"
    order = {"name": name, "size": "s-1vcpu-1gb", "image": "any", "region": "nyc2"}
    return f"{url}/{call('create', 'POST', url, order)['droplet']['id']}", "DELETE", None


def kubernetes(call: Call, name: str) -> tuple[str, str, Any]:
    url = "https://kubernetes.default.svc/api/v1/namespaces/default/pods"
    call("create", "POST", url, POD | {"metadata": {"name": name}})
    return f"{url}/{name}", "DELETE", None


def lambda_cloud(call: Call, name: str) -> tuple[str, str, Any]:
    url = "https://cloud.lambda.ai/api/v1"
    order = {"region_name": "us-east-1", "instance_type_name": "gpu_1x_a10", "ssh_key_names": ["k"]}
    ids = call("create", "POST", f"{url}/instance-operations/launch", order)["data"]
    return f"{url}/instances/{ids['instance_ids'][0]}", f"{url}/instance-operations/terminate", ids


def runpod(call: Call, name: str) -> tuple[str, str, Any]:
    url = "https://api.runpod.io/v2/pods"
    order = {"name": name, "image": "any", "cpu": {"id": "cpu3c", "vcpuCount": 2}}
    return f"{url}/{call('create', 'POST', url, order)['id']}", "DELETE", None


def vast(call: Call, name: str) -> tuple[str, str, Any]:
    url = "https://console.vast.ai/api/v0"
    offer = call("search", "POST", f"{url}/bundles/", {"limit": 1})["offers"][0]
    made = call("create", "PUT", f"{url}/asks/{offer['id']}/", {"image": "any", "disk": 10})
    return f"{url}/instances/{made['new_contract']}/", "DELETE", None


def measure(rent: Rent) -> list[dict[str, float]]:
    """Median milliseconds for each call, beside FEW and then MANY other machines."""
    client = httpx.Client(headers={"Authorization": "Bearer dummy"})
    samples_ms: dict[str, list[float]] = defaultdict(list)

    def call(label: str, method: str, url: str, body: object = None) -> Any:
        time.sleep(15)  # Within every vendor's rate limit.
        began_s = time.process_time()
        reply = client.request(method, url, json=body)
        samples_ms[label].append((time.process_time() - began_s) * 1000)
        assert reply.is_success, reply.text
        return reply.content and reply.json()

    medians = []
    for first, last in ((0, FEW), (FEW, MANY)):
        for number in range(first, last):
            rent(call, f"kept-{number}")
        samples_ms.clear()
        for number in range(ROUNDS):
            url, how, body = rent(call, f"timed-{last}-{number}")
            call("get", "GET", url)
            call("delete", *(("POST", how, body) if body else (how, url)))
        medians.append({label: statistics.median(it) for label, it in samples_ms.items()})
    return medians


def meets_target(rent: Rent) -> bool:
    async def scenario(sim: simkit.Sim) -> None:
        few, many = measure(rent)
        for label, before_ms in few.items():
            costs = f"{before_ms:10.2f}{many[label]:10.2f}{many[label] / before_ms:10.2f}"
            os.write(1, f"{rent.__name__:14}{label:8}{costs}\n".encode())
        if max(many[label] / few[label] for label in few) > MOST_GROWTH:
            raise simkit.InputError(f"a call costs over twice as much at {MANY}")

    try:
        outcome = simkit.explore(scenario, runs=1, faults=[], model=MODEL)
    except simkit.InputError as error:
        print(f"{rent.__name__}: {error}", flush=True)
        return False
    for finding in outcome.failures:
        print(f"{rent.__name__}: {finding.message}", flush=True)
    return bool(outcome)


def main() -> int:
    print(f"{'ms of CPU':22}{FEW:10}{MANY:10}{'growth':>10}", flush=True)
    met = [meets_target(it) for it in (digitalocean, kubernetes, lambda_cloud, runpod, vast)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
