"""The fake cluster against the real API server with kube-controller-manager."""

import contextlib
import time
from collections import Counter

import httpx
import pytest

from simkit.wire.server import Server
from tests.live.kubernetes.object_operations import WEIGHTS, Side, path_of
from tests.live.programs import program, running
from tests.pod_operations import bare_model
from tests.wire.kubernetes.conversation import (
    DEFINITION,
    DEFINITIONS,
    MERGE,
    Line,
    deployment,
    job,
    send,
)

# The real Job controller takes a second to react, so many namespaces take each step together.
NAMESPACES, STEPS = 200, 25
SETTLES_WITHIN_S = 60
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.fixture(scope="module")
def clients(api_server):
    api_server.write_kubeconfig(kubeconfig := api_server.folder / "controllers.kubeconfig")
    manager = [
        program("kubernetes", "kube-controller-manager"),
        f"--kubeconfig={kubeconfig}",
        "--controllers=garbagecollector,job,deployment,replicaset",
        "--secure-port=0",
        "--leader-elect=false",
        "--kube-api-qps=2000",
        "--kube-api-burst=2000",
    ]
    with contextlib.ExitStack() as stack:
        served = stack.enter_context(Server(bare_model(has_controllers=True)))
        fake = stack.enter_context(httpx.Client(base_url=f"{served.url}/kubernetes", timeout=60))
        real = stack.enter_context(api_server.client())
        for client in (real, fake):
            client.post(DEFINITIONS, json=DEFINITION).raise_for_status()
        # The garbage collector looks for new kinds only twice a minute, so it starts afterwards.
        assert settles(lambda: "example.com" in real.get("/apis").text)
        stack.enter_context(running(manager, api_server.folder / "controllers.log", env={}))
        yield real, fake


def settles(is_settled):
    deadline_s = time.monotonic() + SETTLES_WITHIN_S
    while not is_settled():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(0.3)
    return True


def agree(real, fake, requests):
    """The fake's controllers act at once, and the real ones must come to the same objects."""
    expected = fake.look()
    if not settles(lambda: real.look() == expected):
        got = real.look()
        differences = [
            f"{requests.get(it)}\nreal: {sorted({*got[it]} - {*expected[it]}) or got[it]}"
            f"\nfake: {sorted({*expected[it]} - {*got[it]}) or expected[it]}"
            for it in got
            if got[it] != expected[it]
        ]
        pytest.fail("\n\n".join(differences[:5]))
    return expected


def test_five_thousand_operations_get_the_same_replies_and_objects(api_server, clients):
    namespaces = [f"same-{number}" for number in range(NAMESPACES)]
    for name in namespaces:
        api_server.namespace(name, mounts_token=False)  # The fake adds no volume.
    plurals = ("trainings", "jobs", "configmaps", "pods")
    real, fake = (Side(client, namespaces, plurals) for client in clients)
    requests, outcomes, states = {}, Counter(), Counter()
    agree(real, fake, requests)
    for step in range(STEPS):
        for namespace in namespaces:
            (line, expected), (_, got) = (
                it.play(namespace, f"{namespace}/{step}") for it in (real, fake)
            )
            assert got == expected, line
            requests[namespace] = line
            outcomes[expected[:2]] += 1
        seen = str(agree(real, fake, requests))
        print(f"the objects agree after {outcomes.total()} operations", flush=True)
        for word in (
            "foregroundDeletion",
            "CompletionsReached",
            "BackoffLimitExceeded",
            "JobResumed",
        ):
            states[word] += seen.count(word)
    print(dict(outcomes), dict(states))
    assert outcomes.total() == 5000
    assert {action for action, status in outcomes if status < 300} == set(WEIGHTS)
    assert {status for _, status in outcomes} == {200, 201, 404, 409, 422}
    assert min(states.values()) > 0


def test_a_rollout_and_an_indexed_job_take_the_same_steps(api_server, clients):
    namespace = api_server.namespace(mounts_token=False)
    plurals = ("deployments", "replicasets", "jobs", "pods")
    sides = [Side(client, [namespace], plurals) for client in clients]

    def both(line_for):
        for side in sides:
            send(side.client, namespace, line := line_for(side)).raise_for_status()
        agree(*sides, {namespace: line})

    def move_pods_on(status):
        def pending(side):
            return [it for it in side.pods(namespace) if it["status"]["phase"] == "Pending"]

        def line_for(side):
            path = path_of("pods", pending(side)[0]["metadata"]["name"])
            return Line(0, "PATCH", f"{path}/status", {"status": status}, MERGE)

        while pending(sides[0]):
            both(line_for)

    web = path_of("deployments", "web")
    for line in (
        Line(0, "POST", path_of("deployments"), deployment("web", replicas=2)),
        Line(0, "PUT", web, deployment("web", "x:2", replicas=2)),
        Line(0, "PATCH", f"{web}/scale", {"spec": {"replicas": 1}}, MERGE),
        Line(0, "DELETE", web, {"propagationPolicy": "Foreground"}),
        Line(0, "POST", path_of("jobs"), job("j", completions=2, completionMode="Indexed")),
    ):
        both(lambda side, line=line: line)
        move_pods_on({"phase": "Succeeded"} if "jobs" in line.path else READY)
    assert len(sides[0].pods(namespace)) == 2
