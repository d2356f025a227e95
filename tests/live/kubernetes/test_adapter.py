"""What only a real server can show of the adapter: TLS, credentials, RBAC, quotas, compaction."""

import asyncio
import json
import shutil
from dataclasses import replace

import pytest

from simkit.adapters import AdapterSettings, KubernetesAdapter
from simkit.ports import (
    Pod,
    PodSpec,
    QuotaExceeded,
    Rejected,
    Unauthorized,
    Unavailable,
    VersionExpired,
)
from simkit.ports.pod_documents import pod_document
from tests.core.test_production_docs import sample
from tests.live.kubernetes.apiserver import write_certificate, write_key
from tests.live.kubernetes.kubelet import tending

pytestmark = pytest.mark.asyncio
SPEC = PodSpec(
    "example.com/runner:1",
    "builder",
    {"PRICE": "$(HOME) costs $$5 \u2028"},
    {"nvidia.com/gpu": "1"},
    {"nvidia.com/gpu": "1"},
    "data",
    "/data",
    "/etc/runner/annotations",
    command=("sh", "-c", "echo $(date) $$"),
)


async def test_a_kubeconfig_signs_in_and_a_pod_comes_back_whole(api_server, tmp_path):
    api_server.write_kubeconfig(tmp_path / "config")
    options = {"kubeconfig": str(tmp_path / "config"), "context": "test"}
    async with KubernetesAdapter(AdapterSettings(options=options)) as pods:
        namespace = api_server.namespace(accounts=["builder"])
        since = (await pods.list(namespace)).resource_version
        made = await pods.create(Pod(namespace, "a", SPEC))
        assert made.spec == SPEC
        assert [event.pod for event in (await pods.watch(namespace, "", since)).events] == [made]


async def test_a_client_certificate_is_found_beside_its_kubeconfig(api_server):
    path = api_server.folder / "kubeconfig"
    api_server.write_kubeconfig(
        path, {"client-certificate": "client.crt", "client-key": "client.key"}
    )
    async with KubernetesAdapter(AdapterSettings(options={"kubeconfig": str(path)})) as pods:
        assert (await pods.list("empty")).items == ()


async def test_an_exec_plugins_certificate_is_renewed(api_server, tmp_path):
    def issue(folder):
        pems = [(folder / f"client.{part}").read_text() for part in ("crt", "key")]
        status = dict(zip(("clientCertificateData", "clientKeyData"), pems, strict=True))
        (tmp_path / "issued").write_text(json.dumps({"status": status}))

    write_certificate(tmp_path / "client.crt", write_key(tmp_path / "client.key"))
    issue(tmp_path)  # The server does not trust this one.
    plugin = {"apiVersion": "v1", "command": "cat", "args": [str(tmp_path / "issued")]}
    api_server.write_kubeconfig(path := tmp_path / "config", {"exec": plugin})
    async with KubernetesAdapter(AdapterSettings(options={"kubeconfig": str(path)})) as pods:
        issue(api_server.folder)
        with pytest.raises(Unauthorized, match="401"):
            await pods.list("empty")
        assert (await pods.list("empty")).items == ()


async def test_in_a_pod_a_rotated_token_is_picked_up(api_server, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", api_server.url.rpartition(":")[2])
    shutil.copy(api_server.ca_file, tmp_path / "ca.crt")
    (tmp_path / "token").write_text("expired-token")
    options = {"in_cluster": True, "service_account_dir": str(tmp_path)}
    async with KubernetesAdapter(AdapterSettings(options=options)) as pods:
        with pytest.raises(Unauthorized, match="401"):
            await pods.list("empty")
        (tmp_path / "token").write_text(f"{api_server.token}\n")
        assert (await pods.list("empty")).items == ()


async def test_an_untrusted_certificate_is_refused_before_anything_is_sent(api_server):
    async with KubernetesAdapter(AdapterSettings(api_server.url, api_server.token)) as pods:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            await pods.list("default")


async def test_the_three_kinds_of_403_are_told_apart(api_server):
    full, closing = (api_server.namespace(accounts=["builder"]) for _ in range(2))
    quotas, hard = f"/api/v1/namespaces/{full}/resourcequotas", {"requests.nvidia.com/gpu": "1"}
    with api_server.client() as client:
        # The name is taken too, and as in the fake the quota speaks first.
        namesake = pod_document(Pod(full, "a", SPEC))
        client.post(f"/api/v1/namespaces/{full}/pods", json=namesake).raise_for_status()
        quota = client.post(quotas, json={"metadata": {"name": "q"}, "spec": {"hard": hard}}).json()
        client.put(f"{quotas}/q/status", json=quota | {"status": {"hard": hard, "used": hard}})
        client.delete(f"/api/v1/namespaces/{closing}")
    guest = replace(api_server.settings(), token=api_server.powerless_token)
    for settings, namespace, error in [
        (guest, "default", Unauthorized),
        (api_server.settings(), full, QuotaExceeded),
        (api_server.settings(), closing, Rejected),
    ]:
        async with KubernetesAdapter(settings) as pods:
            with pytest.raises(error, match="403") as caught:
                await pods.create(Pod(namespace, "a", SPEC))
        assert caught.type is error


async def test_compaction_expires_watches_and_cursors(api_server):
    namespace = api_server.namespace(accounts=["builder"])
    async with KubernetesAdapter(api_server.settings(page_size=1)) as pods:
        for name in "ab":
            await pods.create(Pod(namespace, name, SPEC))
        page = await pods.list(namespace)
        api_server.compact()
        with pytest.raises(VersionExpired):
            await pods.watch(namespace, "", page.resource_version)
        with pytest.raises(VersionExpired):
            await pods.list(namespace, cursor=page.next_cursor)


async def test_the_manuals_runner_is_admitted_and_keeps_running(api_server):
    pods = []

    async def work(name):
        with api_server.client() as client:
            pods.append(client.get(f"/api/v1/namespaces/default/pods/{name}").json()["spec"])

    with tending(api_server, api_server.namespace("default")):
        await asyncio.wait_for(sample("run_job")(api_server.settings(), "build", work), 60)
    ((container,),) = [pod["containers"] for pod in pods]
    assert container["command"] == ["sleep", "infinity"]
    # The admission plugin that checks the service account adds this.
    assert any(volume["name"].startswith("kube-api-access") for volume in pods[0]["volumes"])
