"""The adapter's ways in, and replies that only a broken server gives. See also tests/live."""

import json
import sys
from dataclasses import replace

import httpx
import pytest
import yaml

from simkit.adapters import AdapterError, AdapterSettings, KubernetesAdapter
from simkit.adapters.kubernetes.access import ClusterOptions
from simkit.adapters.options import read_options
from simkit.certify.config import load_config
from simkit.ports import InvalidRequest, NotFound, OutcomeUnknown, PodSpec, Unauthorized
from simkit.ports.pod_documents import pod_document, read_spec
from simkit.ports.pods import Pod
from simkit.wire import Response, Vendor
from simkit.wire.server import Server
from tests.test_docs import blocks

SECRET = "token-8c1f77e0"
EMPTY = {"metadata": {"resourceVersion": "9"}, "items": []}


@pytest.fixture
def stub():
    class Stub(Vendor):
        name = "stub"
        requests, replies = [], []

        async def handle(self, request):
            self.requests.append(request)
            return self.replies.pop(0) if self.replies else Response.json(EMPTY)

    with Server(vendors=[Stub], time_scale=1000) as server:
        Stub.url = f"{server.url}/stub"
        yield Stub


def kubeconfig(folder, url, user):
    content = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": url} if url else {"extensions": []}}],
        "users": [{"name": "u", "user": user}],
    }
    (folder / "config").write_text(yaml.safe_dump(content))
    return AdapterSettings(options={"kubeconfig": str(folder / "config")})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (AdapterSettings(), "exactly one of"),
        (AdapterSettings("http://127.0.0.1", options={"in_cluster": True}), "exactly one of"),
        (AdapterSettings("http://127.0.0.1", options={"context": "x"}), "needs the option"),
        (AdapterSettings("http://127.0.0.1", options={"page": 2}), "has no option 'page'"),
        (AdapterSettings("https://127.0.0.1", options={"ca_file": "absent"}), "CA from absent"),
        (AdapterSettings(options={"in_cluster": True}), "this is no pod"),
        (AdapterSettings(options={"kubeconfig": "absent"}), "absent is not a file"),
    ],
)
def test_bad_settings_are_explained(settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(AdapterError, match=message):
        KubernetesAdapter(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"users:\n- token: {SECRET}: x", "not YAML at line 2"),
        (f"- {SECRET}", "form of a kubeconfig"),
        ("", "form of a kubeconfig"),
        ("current-context: gone\ncontexts: []", "gone"),
    ],
)
def test_a_bad_kubeconfig_is_explained_and_not_quoted(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(AdapterError, match=message) as caught:
        KubernetesAdapter(AdapterSettings(options={"kubeconfig": str(tmp_path / "config")}))
    assert SECRET not in str(caught.value)


def test_a_cluster_with_no_server_does_not_mean_localhost(tmp_path):
    with pytest.raises(AdapterError, match="needs a server"):
        KubernetesAdapter(kubeconfig(tmp_path, None, {"token": SECRET}))


@pytest.mark.asyncio
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_kubeconfigs_token_is_sent_and_never_shown(stub, tmp_path, encoding):
    settings = kubeconfig(tmp_path, stub.url, {"token": SECRET})
    text = (tmp_path / "config").read_text()
    (tmp_path / "config").write_text(text, encoding, newline="\r\n")
    stub.replies.append(Response(500, f"bad header: Bearer {SECRET}".encode()))
    async with KubernetesAdapter(settings) as pods:
        with pytest.raises(OutcomeUnknown, match="Bearer <secret>"):
            await pods.list("ns")
    assert stub.requests[0].headers["authorization"] == f"Bearer {SECRET}"
    assert SECRET not in str(pods.exchanges)


@pytest.mark.asyncio
async def test_an_exec_plugin_is_asked_again_when_its_token_has_expired(stub, tmp_path):
    version = "client.authentication.k8s.io/v1"
    plugin = {"apiVersion": version, "command": "cat", "args": [str(tmp_path / "issued")]}

    def issue(token):
        status = {"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"}
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        (tmp_path / "issued").write_text(json.dumps(credential))

    issue("first")
    async with KubernetesAdapter(kubeconfig(tmp_path, stub.url, {"exec": plugin})) as pods:
        await pods.list("ns")
        issue("second")
        await pods.list("ns")
    assert [r.headers["authorization"] for r in stub.requests] == ["Bearer first", "Bearer second"]


@pytest.mark.asyncio
async def test_an_exec_plugin_is_asked_again_after_a_401_and_may_not_fail(stub, tmp_path):
    issued = tmp_path / "issued"
    plugin = {"apiVersion": "v1", "command": "cat", "args": [str(issued)]}
    settings = kubeconfig(tmp_path, stub.url, {"exec": plugin})
    with pytest.raises(AdapterError, match="exec plugin cat exited with 1"):
        KubernetesAdapter(settings)
    issued.write_text('{"status": {"token": "first"}}')
    async with KubernetesAdapter(settings) as pods:
        issued.write_text(SECRET)
        stub.replies.append(Response(401))
        for message in ("401", "printed no ExecCredential$"):
            with pytest.raises(Unauthorized, match=message):
                await pods.list("ns")
        issued.write_text('{"status": {"token": "second"}}')
        await pods.list("ns")
    assert [r.headers["authorization"] for r in stub.requests] == ["Bearer first", "Bearer second"]


@pytest.mark.asyncio
async def test_a_token_file_is_read_for_each_request(stub, tmp_path):
    (tmp_path / "token").write_text("first\n")
    async with KubernetesAdapter(kubeconfig(tmp_path, stub.url, {"tokenFile": "token"})) as pods:
        await pods.list("ns")
        (tmp_path / "token").write_text("second\n")
        await pods.list("ns")
    assert [r.headers["authorization"] for r in stub.requests] == ["Bearer first", "Bearer second"]


@pytest.mark.asyncio
async def test_a_lease_keeps_its_labels_and_annotations_through_updates():
    metadata = {"name": "l", "labels": {"k": "1"}, "annotations": {"note": "mine"}}
    with Server(time_scale=1000) as server:
        settings = AdapterSettings(f"{server.url}/kubernetes")
        leases = f"{settings.url}/apis/coordination.k8s.io/v1/namespaces/ns/leases"
        httpx.post(leases, json={"metadata": metadata, "spec": {"leaseDurationSeconds": 9}})
        async with KubernetesAdapter(settings) as reader, KubernetesAdapter(settings) as writer:
            lease = await reader.get_lease("ns", "l")
            for holder in "ab":
                lease = await writer.update_lease(replace(lease, holder=holder))
        assert metadata.items() <= httpx.get(f"{leases}/l").json()["metadata"].items()


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(AdapterError, match=r"pip install 'fleet-simkit\[kubernetes\]'"):
        KubernetesAdapter(kubeconfig(tmp_path, "http://127.0.0.1", {}))


@pytest.mark.asyncio
@pytest.mark.parametrize("name", ["", ".", "..", "a/status", "?labelSelector=k"])
async def test_a_name_cannot_lead_to_another_route(stub, name):
    async with KubernetesAdapter(AdapterSettings(stub.url)) as pods:
        for place in (("ns", name), (name, "a")):
            with pytest.raises(NotFound):
                await pods.delete(*place)
    assert stub.requests == []


@pytest.mark.asyncio
async def test_a_404_from_something_else_does_not_mean_that_the_pod_is_gone(stub):
    stub.replies.append(Response(404, b"default backend"))
    async with KubernetesAdapter(AdapterSettings(stub.url)) as pods:
        with pytest.raises(InvalidRequest, match="check the url"):
            await pods.delete("ns", "a")


@pytest.mark.asyncio
@pytest.mark.parametrize("line", [b"<html>", b'{"type": "ADDED", "obj', b'{"type": "ADDED"}\n'])
async def test_a_garbled_watch_is_not_taken_for_a_quiet_one(stub, line):
    stub.replies += [Response.json(EMPTY), Response(200, line)]
    async with KubernetesAdapter(AdapterSettings(stub.url)) as pods:
        with pytest.raises(OutcomeUnknown):
            await pods.watch("ns", "", "1")


def test_values_stay_literal_and_what_webhooks_add_is_passed_over():
    spec = PodSpec("x", env={"A": "$(HOME) $$"}, claim="data", annotations_path="/etc/pod/notes")
    sent = pod_document(Pod("ns", "a", spec))["spec"]
    assert sent["containers"][0]["env"] == [{"name": "A", "value": "$$(HOME) $$$$"}]
    sent["containers"].insert(0, {"name": "mesh", "image": "proxy"})
    sent["volumes"].insert(0, {"name": "kube-api-access", "projected": {}})
    assert read_spec(sent) == spec


def test_the_config_in_the_manual_loads(tmp_path):
    (config,) = blocks("docs/reference/adapters.md", "toml", "kubeconfig")
    (tmp_path / "cluster.toml").write_text(config)
    options = load_config(tmp_path / "cluster.toml").target.options
    assert (
        read_options("kubernetes", AdapterSettings(options=options), ClusterOptions).context
        == "staging"
    )
