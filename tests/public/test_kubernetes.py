"""kubectl and the official Python client, as published, against `simkit serve`."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from kubernetes import client, config, watch

from tests.live.programs import program
from tests.outcomes import passes
from tests.wire.kubernetes.conversation import DEFINITION, deployment, job, training

MANUAL = (Path(__file__).parents[2] / "docs/reference/vendors.md").read_text()
SECTION = MANUAL.partition("## Kubernetes")[2]
CONTAINER = {"name": "main", "image": "x:1", "resources": {"limits": {"nvidia.com/gpu": "1"}}}


@pytest.fixture(scope="module")
def server_url():
    command = [sys.executable, "-m", "simkit", "serve", "--port", "0", "--time-scale", "20"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.fullmatch(r"listening on (\S+)\n", server.stdout.readline())[1]
        finally:
            server.terminate()


@pytest.fixture
def url(server_url):
    httpx.post(f"{server_url}/_simkit/reset", json={}).raise_for_status()
    return server_url


@pytest.fixture
def kubeconfig(url, tmp_path):
    content = {
        "current-context": "simkit",
        "contexts": [{"name": "simkit", "context": {"cluster": "simkit", "user": "me"}}],
        "clusters": [{"name": "simkit", "cluster": {"server": f"{url}/kubernetes"}}],
        "users": [{"name": "me", "user": {"token": "anything"}}],
    }
    (path := tmp_path / "kubeconfig").write_text(json.dumps(content))
    return path


@pytest.fixture
def api(kubeconfig):
    with config.new_client_from_config(str(kubeconfig), persist_config=False) as api:
        yield api


class Kubectl:
    def __init__(self, kubeconfig):
        self.path = program("kubectl", "kubectl")
        self.env = {"HOME": str(kubeconfig.parent), "KUBECONFIG": str(kubeconfig)}

    def start(self, line):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([self.path, *line.split()], env=self.env, text=True, **pipes)

    def __call__(self, line, document=None, fails=False):
        process = self.start(line)
        out, err = process.communicate(json.dumps(document), timeout=120)
        assert (process.returncode != 0, bool(err)) == (fails, fails), err
        return err if fails else out


@pytest.fixture
def kubectl(kubeconfig):
    return Kubectl(kubeconfig)


def manifest(name, **metadata):
    spec = {"restartPolicy": "Never", "containers": [CONTAINER]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def test_the_client_creates_reads_updates_lists_and_deletes_pods(api):
    core = client.CoreV1Api(api)
    made = [core.create_namespaced_pod("ml", manifest(name)) for name in "abc"]
    assert made[0].spec.containers[0].resources.requests == {"nvidia.com/gpu": "1"}
    core.patch_namespaced_pod("a", "ml", {"metadata": {"labels": {"k": "1"}}})
    core.patch_namespaced_pod("b", "ml", [{"op": "add", "path": "/metadata/labels", "value": {}}])
    with pytest.raises(client.ApiException) as conflict:
        core.replace_namespaced_pod("a", "ml", made[0])
    assert (conflict.value.status, json.loads(conflict.value.body)["reason"]) == (409, "Conflict")

    for event in watch.Watch().stream(core.list_namespaced_pod, "ml", label_selector="k=1"):
        if (pod := event["object"]).status.phase == "Running":
            break
    pod.metadata.labels["k"] = "2"
    core.replace_namespaced_pod("a", "ml", pod)
    assert core.read_namespaced_pod("a", "ml").metadata.labels == {"k": "2"}

    first = core.list_namespaced_pod("ml", limit=2)
    token = first.to_dict()["metadata"].get("_continue") or first.metadata.var_continue
    rest = core.list_namespaced_pod("ml", limit=2, _continue=token)
    assert [[p.metadata.name for p in page.items] for page in (first, rest)] == [["a", "b"], ["c"]]
    assert core.delete_namespaced_pod("a", "ml").metadata.deletion_grace_period_seconds == 30
    core.delete_collection_namespaced_pod("ml", grace_period_seconds=0)
    assert core.list_pod_for_all_namespaces().items == []
    assert client.VersionApi(api).get_code().minor == "34"


def test_the_client_watches_a_pod_from_creation_to_removal(api):
    core, seen = client.CoreV1Api(api), []
    since = core.list_namespaced_pod("ml").metadata.resource_version
    core.create_namespaced_pod("ml", manifest("a"))
    for event in watch.Watch().stream(core.list_namespaced_pod, "ml", resource_version=since):
        pod = event["object"]
        seen.append((event["type"], pod.status.phase, pod.metadata.deletion_grace_period_seconds))
        if seen[-1] == ("MODIFIED", "Running", None):
            core.delete_namespaced_pod("a", "ml")
        if event["type"] == "DELETED":
            break
    assert seen == [
        ("ADDED", "Pending", None),
        ("MODIFIED", "Pending", None),
        ("MODIFIED", "Running", None),
        ("MODIFIED", "Running", 30),
        ("MODIFIED", "Running", 0),
        ("DELETED", "Running", 0),
    ]


def test_the_client_keeps_a_lease(api):
    leases = client.CoordinationV1Api(api)
    spec = {"holderIdentity": "a", "renewTime": "2026-01-01T00:00:00.000001Z"}
    lease = leases.create_namespaced_lease("ml", {"metadata": {"name": "l"}, "spec": spec})
    lease.spec.holder_identity = "b"
    leases.replace_namespaced_lease("l", "ml", lease)
    leases.patch_namespaced_lease("l", "ml", {"spec": {"leaseTransitions": 1}})
    read = leases.read_namespaced_lease("l", "ml")
    assert (read.spec.holder_identity, read.spec.lease_transitions) == ("b", 1)
    assert leases.delete_namespaced_lease("l", "ml")["status"] == "Success"
    assert leases.list_namespaced_lease("ml").items == []


def test_kubectl_creates_reads_updates_lists_and_deletes_pods(kubectl):
    assert kubectl("create -f -", manifest("a")) == "pod/a created\n"
    assert "AlreadyExists" in kubectl("create -f -", manifest("a"), fails=True)
    assert kubectl("apply -f -", manifest("b", labels={"k": "1"})) == "pod/b created\n"
    assert kubectl("apply -f -", manifest("b", labels={"j": "2"})) == "pod/b configured\n"
    kubectl("label pod b tier=gpu")
    kubectl('patch pod b -p {"metadata":{"labels":{"patched":"yes"}}}')
    labels = json.loads(kubectl("get pod b -o json"))["metadata"]["labels"]
    assert labels == {"j": "2", "tier": "gpu", "patched": "yes"}
    kubectl("wait pod/a --for condition=Ready --timeout 100s")
    kubectl("replace -f -", json.loads(kubectl("get pod a -o json")))
    table = [line.split()[:4] for line in kubectl("get pods --chunk-size 1").splitlines()]
    assert table[:2] == [["NAME", "READY", "STATUS", "RESTARTS"], ["a", "1/1", "Running", "0"]]
    assert kubectl("get pods -A -l tier -o name") == "pod/b\n"
    assert "nvidia.com/gpu:  1" in kubectl("describe pod a")
    kubectl("delete pods --all")
    assert 'pods "a" not found' in kubectl("get pod a", fails=True)


def test_kubectl_applies_a_job(kubectl):
    assert kubectl("apply -f -", job("j")) == "job.batch/j created\n"
    assert kubectl("apply -f -", job("j", backoffLimit=1)) == "job.batch/j configured\n"
    pod = kubectl("get pods -l job-name=j -o name")
    kubectl(f'patch {pod} --subresource status -p {{"status":{{"phase":"Succeeded"}}}}')
    kubectl("wait job/j --for condition=Complete --timeout 100s")
    assert kubectl("get jobs --no-headers").split()[:3] == ["j", "Complete", "1/1"]
    kubectl("delete job j")
    assert kubectl("get all -o name") == ""


def test_kubectl_applies_a_deployment_and_drains_its_node(kubectl):
    for image, outcome in (("x:1", "created"), ("x:2", "configured"), ("x:2", "unchanged")):
        assert kubectl("apply -f -", deployment("web", image)) == f"deployment.apps/web {outcome}\n"
    assert "successfully rolled out" in kubectl("rollout status deployment/web")
    kubectl("scale deployment web --replicas 2")
    assert "node/node-1 drained" in kubectl("drain node-1")
    assert kubectl("get nodes --no-headers").split()[:3] == [
        "node-1",
        "Ready,SchedulingDisabled",
        "16",
    ]
    assert kubectl("get pods -o jsonpath={..phase}") == "Pending Pending"
    kubectl("uncordon node-1")
    kubectl("wait deployment/web --for condition=Available --timeout 100s")


def test_kubectl_applies_a_custom_resource(kubectl):
    kubectl("apply -f -", DEFINITION)
    kubectl("wait crd/trainings.example.com --for condition=Established")
    assert kubectl("apply -f -", training("t", model="a")) == "training.example.com/t created\n"
    assert "configured" in kubectl("apply -f -", training("t", gpus=2))
    assert "unknown field" in kubectl("apply -f -", training("t", gups=2), fails=True)
    other = "apply --server-side --field-manager other -f -"
    assert "conflict" in kubectl(other, training("t", gpus=4), fails=True)
    kubectl(f"{other} --force-conflicts", training("t", gpus=4))
    assert json.loads(kubectl("get training t -o json"))["spec"] == {"gpus": 4}


def test_kubectl_watches(kubectl):
    kubectl("create -f -", manifest("a"))
    seen = []
    with (
        kubectl.start("get pods -w --output-watch-events") as watcher,
        ThreadPoolExecutor() as pool,
    ):

        def read_until(word):
            while not (seen and word in seen[-1]):
                seen.append(next(watcher.stdout).split())

        try:
            pool.submit(read_until, "Running").result(120)
            kubectl("delete pod a")
            pool.submit(read_until, "DELETED").result(120)
        finally:
            watcher.terminate()
    assert (seen[1][:2], seen[-2][:4]) == (["ADDED", "a"], ["MODIFIED", "a", "1/1", "Terminating"])


def test_kubectl_keeps_a_lease(kubectl):
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "l"}}
    for holder in "ab":
        kubectl("apply -f -", lease | {"spec": {"holderIdentity": holder}})
    assert kubectl("get leases").split()[:5] == ["NAME", "HOLDER", "AGE", "l", "b"]
    kubectl("delete lease l")
    assert kubectl("get leases -o name") == ""


def test_the_examples_in_the_manual_work(url, kubectl, tmp_path):
    env = kubectl.env | {"PATH": str(kubectl.path.parent), "SIMKIT_URL": url}
    for language, shell, expected in [
        ("sh", ["/bin/sh", "-ec"], r"trainer +1/1 +Running"),
        ("python", [sys.executable, "-c"], r"\[\]"),
    ]:
        code = re.search(rf"```{language}\n(.*?)```", SECTION, re.DOTALL)[1]
        out = subprocess.check_output([*shell, code], env=env, cwd=tmp_path, text=True, timeout=120)
        assert re.search(expected, out)


def test_the_client_runs_inside_a_scenario_with_in_cluster_config():
    def deploy():
        config.load_incluster_config(settings := client.Configuration())
        core = client.CoreV1Api(api := client.ApiClient(settings))
        assert core.list_node().items[0].status.allocatable["nvidia.com/gpu"] == "16"
        assert client.BatchV1Api(api).create_namespaced_job("jobs", job("j")).spec.parallelism == 1
        core.create_namespaced_pod("ml", manifest("a"))
        for event in watch.Watch().stream(core.list_namespaced_pod, "ml"):
            if event["object"].status.phase == "Running":
                return event["object"].metadata.creation_timestamp.year
        return None

    async def scenario(sim):
        assert await sim.spawn(deploy) == 2026
        assert 21 < sim.now < 24

    passes(scenario, runs=3)
