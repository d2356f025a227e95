import gc
import json
import math
import random
import time

import httpx
import pytest
from msgspec.structs import replace as edit

import simkit
from simkit.adapters import AdapterSettings, KubernetesAdapter
from simkit.fakes.model import load_model
from simkit.ports import Pod, PodPort, PodSpec
from simkit.wire.server import Server
from tests.outcomes import fails, passes
from tests.pod_operations import DirectFake, OverHttp, Player, bare_model, generate
from tests.wire.kubernetes.conversation import (
    CONVERSATION,
    DEFINITION,
    DEFINITIONS,
    JOBS,
    MERGE,
    PODS,
    STEPS,
    TRAININGS,
    Line,
    deployment,
    job,
    pod,
    send,
    training,
)

IN_CLUSTER = "https://kubernetes.default.svc"
P = PODS.format(ns="ns")
ODD_VALUES = (None, True, -1, 2**70, 0.5, "", "x", "é\n", [], [None], [[]], [{}], {}, {"": {}})


@pytest.fixture
def server(request):
    model = edit(getattr(request, "param", bare_model()), latency=bare_model().latency)
    with Server(model, time_scale=50) as server:
        yield server


@pytest.fixture
def client(server):
    with httpx.Client(base_url=f"{server.url}/kubernetes", timeout=60) as client:
        yield client


def events(response):
    lines = map(json.loads, response.text.splitlines())
    return [(line["type"], line["object"]["metadata"].get("name")) for line in lines]


def test_the_statuses_are_the_real_servers(client):
    assert [line for line in CONVERSATION if send(client, "ns", line).status_code != line[0]] == []


@pytest.mark.asyncio
async def test_the_adapter_and_the_protocol_together_change_nothing(server):
    settings = AdapterSettings(f"{server.url}/kubernetes")
    async with OverHttp(settings, lambda: server.inject("server-change")) as wire:
        players = Player(wire, "ns"), Player(DirectFake(), "ns")
        for step in generate("offline", 300):
            over_http, direct = [await player.play(step) for player in players]
            assert over_http[0] == direct[0], step


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (Line(400, "GET", "/api/v1/componentstatuses"), "/api/v1/componentstatuses"),
        (Line(400, "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {}), "reviews"),
        (Line(400, "GET", f"{PODS}/a/log"), "/pods/a/log"),
        (Line(400, "POST", PODS, pod("b", spec={"resourceClaims": [{}]})), "spec.resourceClaims"),
        (Line(400, "POST", PODS, {}, "application/cbor"), "cbor"),
        (Line(400, "POST", JOBS, job("j", podFailurePolicy={})), "spec.podFailurePolicy"),
        (Line(400, "POST", JOBS, job("j", parallelism=10**9)), "spec.parallelism above"),
        (
            Line(400, "POST", JOBS.replace("jobs", "cronjobs"), {"metadata": {"name": "c"}}),
            "CronJob",
        ),
    ],
)
def test_what_is_unsupported_is_named_and_changes_nothing(client, line, named):
    client.post(P, json=pod("a"))
    before, status = client.get(P).json(), send(client, "ns", line).json()
    assert (status["kind"], status["code"]) == ("Status", 400)
    assert status["message"].startswith("simkit does not support")
    assert named in status["message"]
    assert client.get(P).json() == before


def spoilt(value, draw):
    """With one part replaced by something odd."""
    if not (isinstance(value, dict | list) and value) or draw.random() < 0.15:
        return draw.choice(ODD_VALUES)
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy = value.copy()
    copy[key] = spoilt(value[key], draw)
    return copy


@pytest.mark.parametrize("server", [load_model()], indirect=True)
def test_any_body_gets_a_result_or_a_status(client):
    draw = random.Random(1)
    lines = [line for line in CONVERSATION if line.body and line.status < 300]
    lines += [
        Line(201, "POST", DEFINITIONS, DEFINITION),
        Line(201, "POST", TRAININGS, training("t", tags=["a"])),
    ]
    lines += [Line(200, "PATCH", f"{DEFINITIONS}/trainings.example.com", DEFINITION, MERGE)]
    for line in lines:
        send(client, "ns", line)
    client.post(P, json=pod("a"))
    whole = client.get(f"{P}/a").json()
    lines += [Line(200, "PUT", f"{PODS}/a", whole), Line(200, "PATCH", f"{PODS}/a", whole, MERGE)]
    for _ in range(1000):
        line = draw.choice(lines)
        body = spoilt(line.body, draw)
        if line.method == "POST" and isinstance(body, dict) and draw.random() < 0.8:
            body = body | {"metadata": line.body["metadata"] | {"name": "another"}}
        line = line._replace(body=body)
        reply = send(client, "ns", line)
        assert reply.is_success or reply.json().get("kind") == "Status", line
        if reply.status_code == 201 and "uid" in reply.json()["metadata"] and draw.random() < 0.9:
            path = line.path.partition("?")[0].format(ns="ns")
            client.delete(f"{path}/{reply.json()['metadata']['name']}?gracePeriodSeconds=0")
    assert client.get(P).is_success


def test_a_patch_cannot_grow_without_bound(client):
    client.post(P, json=pod("a"))
    doubling = [{"op": "copy", "from": "/spec", "path": f"/spec/{n}"} for n in range(60)]
    for status, steps in ((422, doubling), (413, doubling * 2)):
        assert send(client, "ns", Line(0, "PATCH", f"{PODS}/a", steps, STEPS)).status_code == status


def test_a_json_patch_takes_an_absent_member_for_null(client):
    client.post(P, json=pod("a", labels={"k": "1"}))
    steps = [
        {"op": "test", "path": "/metadata/labels/absent", "value": None},
        {"op": "replace", "path": "/metadata/labels/new", "value": "2"},
        {"op": "move", "from": "/metadata/labels/k", "path": "/metadata/labels/moved"},
    ]
    reply = send(client, "ns", Line(0, "PATCH", f"{PODS}/a", steps, STEPS))
    assert reply.json()["metadata"]["labels"] == {"new": "2", "moved": "1"}


def test_pages_have_the_size_asked_for_and_show_one_snapshot(client):
    for name in "edcba":
        client.post(P, json=pod(name))
    first = client.get(P, params={"limit": 3}).json()
    client.delete(f"{P}/e")
    rest = client.get(P, params={"limit": 3, "continue": first["metadata"]["continue"]}).json()
    names = [[item["metadata"]["name"] for item in page["items"]] for page in (first, rest)]
    assert names == [["a", "b", "c"], ["d", "e"]]
    assert (first["metadata"]["remainingItemCount"], "continue" in rest["metadata"]) == (2, False)


def test_generated_names_differ_and_fit_a_label(client):
    made = [client.post(P, json=pod("", generateName="x" * 70)).json() for _ in range(2)]
    assert [len(name) for name in {each["metadata"]["name"] for each in made}] == [63, 63]


def test_a_watch_by_field_sees_pods_enter_and_leave(client):
    since = client.post(P, json=pod("a")).json()["metadata"]["resourceVersion"]
    for phase in ("Running", "Failed"):
        send(client, "ns", Line(200, "PATCH", f"{P}/a/status", {"status": {"phase": phase}}, MERGE))
    query = f"watch=1&timeoutSeconds=1&resourceVersion={since}&fieldSelector=status.phase"
    assert events(client.get(f"{P}?{query}=Running")) == [("ADDED", "a"), ("DELETED", "a")]
    assert events(client.get(f"{P}?{query}=Pending")) == [("DELETED", "a")]
    initial = client.get(f"{P}?watch=1&timeoutSeconds=1&sendInitialEvents=true")
    assert events(initial) == [("ADDED", "a"), ("BOOKMARK", None)]


def test_compaction_ends_an_open_watch_with_an_error_event(server, client):
    with client.stream("GET", f"{P}?watch=1") as stream:
        server.inject("server-change")
        event = json.loads(stream.read())
    assert (stream.status_code, event["type"], event["object"]["code"]) == (200, "ERROR", 410)


def test_a_rate_limit_is_plain_text(server, client):
    server.inject("rate-limit", at="pods.list", seconds=5000)
    reply = client.get(P)
    assert (reply.status_code, reply.headers["content-type"][:10]) == (429, "text/plain")
    assert 0 < int(reply.headers["retry-after"]) <= 5000


def test_a_pod_keeps_every_field_when_its_reply_is_lost():
    async def scenario(sim):
        sim.inject("lost-reply", at="pods.create")
        async with httpx.AsyncClient(base_url=IN_CLUSTER) as client:
            with pytest.raises(httpx.HTTPError):
                (await client.post(P, json=pod("a", {"command": ["go"]}))).raise_for_status()
            assert (await client.get(f"{P}/a")).json()["spec"]["containers"][0]["command"] == ["go"]

    passes(scenario)


def test_what_was_created_is_listed_whatever_the_faults():
    async def scenario(sim):
        pods = sim.port(PodPort)
        for name in "abc":
            await pods.create(Pod("ns", name, PodSpec("x")))
        await pods.watch("ns", "", "1")
        assert [each.name for each in (await pods.list("ns")).items] == ["a", "b"]

    faults = ["stale-read", "empty-list", "shifted-page", "reordered-list"]
    assert simkit.explore(scenario, runs=40, faults=faults).failure is None
    fails(scenario, faults=faults, model={"pods": {"weak_reads": True}})


def test_rival_patches_without_a_version_both_take_effect():
    def label(key):
        patch = {"metadata": {"labels": {key: "1"}}}
        with httpx.Client(base_url=IN_CLUSTER) as client:
            send(client, "ns", Line(200, "PATCH", f"{PODS}/a", patch, MERGE)).raise_for_status()

    async def scenario(sim):
        await sim.port(PodPort).create(Pod("ns", "a", PodSpec("x")))
        for process in [sim.spawn(label, key, name=key) for key in "jk"]:
            await process
        assert sim.truth(PodPort).find("ns", "a").labels == {"j": "1", "k": "1"}

    passes(scenario)


def test_the_adapter_follows_a_pod_in_virtual_time():
    async def scenario(sim: simkit.Sim):
        async with KubernetesAdapter(AdapterSettings(IN_CLUSTER)) as pods:
            since = (await pods.create(Pod("ns", "a", PodSpec("x")))).resource_version
            await sim.eventually(
                lambda: sim.truth(PodPort).live()[0].phase == "Running", within_s=60
            )
            changes = await pods.watch("ns", "", since)
        assert [event.pod.phase for event in changes.events] == ["Pending", "Running"]

    passes(scenario)


def test_a_watch_that_its_client_leaves_ends_quietly(server, client, caplog):
    with client.stream("GET", f"{P}?watch=1"):
        pass
    for _ in range(3):
        client.get("/version")
        server.run(lambda world: (world.skip(5), gc.collect()))
    assert server.run(lambda world: world.kernel.clock.next_due_s()) == math.inf
    assert caplog.records == []


def test_a_client_that_asks_what_it_may_do_hears_yes(client):
    spec = {"resourceAttributes": {"verb": "create", "resource": "pods"}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = client.post(path, json={"spec": spec}).json()
    assert (review["spec"], review["status"]) == (spec, {"allowed": True})


def test_impersonation_is_a_gap(client):
    refused = client.get(P, headers={"impersonate-user": "guest"})
    assert "does not support impersonation" in refused.json()["message"]


@pytest.mark.parametrize(
    ("limit", "statuses"),
    [
        ({"maxUnavailable": 2}, [429, 429]),
        ({"minAvailable": 1}, [201, 429]),
        ({"minAvailable": 2}, [429, 429]),
        ({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, [201, 429]),
    ],
)
def test_a_budget_over_two_bare_pods_of_which_the_first_is_not_ready(limit, statuses):
    async def scenario(sim):
        with httpx.Client(base_url=IN_CLUSTER) as api:
            budget = {"metadata": {"name": "b"}, "spec": {"selector": {}, **limit}}
            api.post("/apis/policy/v1/namespaces/ns/poddisruptionbudgets", json=budget)
            for name in "ab":
                api.post(P, json=pod(name))
            time.sleep(100)
            api.put(f"{P}/a/status", json=pod("a") | {"status": {"phase": "Running"}})
            assert [api.post(f"{P}/{it}/eviction", json={}).status_code for it in "ab"] == statuses

    passes(scenario, runs=1)


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
def test_a_budget_counts_an_evicted_pod_that_has_no_successor_yet(kind):
    async def scenario(sim):
        spec = {"selector": {"matchLabels": {"app": "always"}}, "maxUnavailable": 1}
        with httpx.Client(base_url=IN_CLUSTER) as api:
            workload = deployment("d", kind=kind, replicas=3)
            api.post(f"/apis/apps/v1/namespaces/ns/{kind.lower()}s", json=workload)
            budget = {"metadata": {"name": "b"}, "spec": spec}
            api.post("/apis/policy/v1/namespaces/ns/poddisruptionbudgets", json=budget)
            time.sleep(100)
            names = [it["metadata"]["name"] for it in api.get(P).json()["items"]]
            statuses = [api.post(f"{P}/{it}/eviction", json={}).status_code for it in names]
        assert statuses == [201, 429, 429]

    passes(scenario, runs=1)
