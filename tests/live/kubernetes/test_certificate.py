"""`simkit certify kubernetes --live`, with the pod contract and the runner-pool suite."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from simkit.ports import Pod, PodSpec
from simkit.ports.pod_documents import pod_document
from simkit.wire.kubernetes.vendor import Kubernetes
from tests.live.kubernetes.kubelet import tending

ROOT = Path(__file__).parents[3]
PLANTED = f"{__name__}:Planted"
# The fake words errors otherwise, keeps a simpler record of who set each field, and adds no volume
# for the service account's token.
KNOWN = re.compile(r"managedFields|wording$|\.causes |\.volume(s|Mounts) items$")
CONFIG = """
format = 1

[target]
name = "kube-apiserver {version} with etcd on loopback, and a stand-in for the kubelet"
options = {{ kubeconfig = "kubeconfig", page_size = 2, visibility_delay_s = 0.5, late_apply_s = 1 }}

[resource]
namespace = "{namespace}"
image = "example.com/runner:1"
usd_per_hour = 0
page_size = 2

[deadlines]
ready_s = 30
poll_s = 0.2
"""


def test_the_adapter_certifies_live_and_leaves_only_what_was_there(api_server, tmp_path):
    namespace = api_server.namespace("simkit")
    pods = f"/api/v1/namespaces/{namespace}/pods"
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    api_server.write_kubeconfig(tmp_path / "kubeconfig")
    with api_server.client() as client, tending(api_server, namespace):
        client.post(pods, json=pod_document(Pod(namespace, "bystander", PodSpec("x"))))
        version = client.get("/version").json()["gitVersion"]
        (tmp_path / "cluster.toml").write_text(CONFIG.format(version=version, namespace=namespace))
        command = ["certify", "kubernetes", "--live", "--config", "cluster.toml", "--out", "out"]
        done = subprocess.run([sys.executable, "-m", "simkit", *command], cwd=tmp_path, timeout=900)
        left = [i["metadata"] for path in (pods, leases) for i in client.get(path).json()["items"]]
    out = tmp_path / "out"
    if folder := os.environ.get("SIMKIT_CERTIFICATES"):
        shutil.copytree(out, Path(folder, "kubernetes-real-apiserver"), dirs_exist_ok=True)
    assert done.returncode == 0
    assert [(item["name"], "deletionTimestamp" in item) for item in left] == [("bystander", False)]
    certificate = json.loads((out / "certificate-pods.json").read_text())
    assert (certificate["mode"], certificate["standing"]) == ("live", "full")
    passed = {clause["id"] for clause in certificate["clauses"] if clause["status"] == "passed"}
    assert "pods.token.is-never-shown" in passed
    for scenario in ("concurrency", "lost-reply", "cancellation", "restart"):
        assert f"runner-pool/{scenario}" in passed
    assert not [f for f in out.rglob("*") if f.is_file() and api_server.token in f.read_text()]
    (recording,) = out.glob("exchanges-*.jsonl")
    known, planted = (differences(recording, vendor) for vendor in ("kubernetes", PLANTED))
    print(*sorted(known), sep="\n")
    assert [it for it in known if it.startswith("POST") and not KNOWN.search(it)] == []
    assert f"POST {pods} .spec.dnsPolicy value" in planted - known


class Planted(Kubernetes):
    async def handle(self, request):
        response = await super().handle(request)
        response.body = response.body.replace(b'"ClusterFirst"', b'"Default"')
        return response


def differences(recording, vendor):
    command = [sys.executable, "-m", "simkit", "compare", recording, "--vendor", vendor, "--json"]
    done = subprocess.run(command, capture_output=True, cwd=ROOT, timeout=900)
    report = json.loads(done.stdout)
    assert report["compared"] > 300, done.stderr
    return {it["id"] for it in report["differences"]}
