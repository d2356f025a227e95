"""A real kube-apiserver with etcd on loopback. It has no scheduler, kubelet or controllers."""

import base64
import contextlib
import datetime
import json
import secrets
import ssl
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from simkit.adapters import AdapterSettings
from tests.live.programs import free_ports, program, running, wait_until


@dataclass
class ApiServer:
    url: str
    token: str
    powerless_token: str  # Of a user who may do nothing.
    ca_file: Path
    etcd_url: str
    folder: Path  # Has client.crt and client.key, of an administrator.

    def client(self):
        return httpx.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {self.token}"},
            verify=ssl.create_default_context(cafile=self.ca_file),
            timeout=60,
            trust_env=False,
        )

    def settings(self, **options):
        return AdapterSettings(
            self.url, self.token, options={"ca_file": str(self.ca_file), **options}
        )

    def write_kubeconfig(self, path, user=None):
        ca = base64.b64encode(self.ca_file.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": ca}
        content = {
            "current-context": "test",
            "clusters": [{"name": "loopback", "cluster": cluster}],
            "users": [{"name": "admin", "user": user or {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "loopback", "user": "admin"}}],
        }
        path.write_text(json.dumps(content))

    def namespace(self, name=None, accounts=("default",), *, mounts_token=True):
        """With its service accounts, since no controller may be running to make the default."""
        name = name or f"test-{uuid.uuid4().hex[:8]}"
        with self.client() as client:
            reply = client.post("/api/v1/namespaces", json={"metadata": {"name": name}})
            assert reply.status_code in (201, 409), reply.text
            for account in accounts:
                body = {"metadata": {"name": account}, "automountServiceAccountToken": mounts_token}
                reply = client.post(f"/api/v1/namespaces/{name}/serviceaccounts", json=body)
                assert reply.status_code in (201, 409), reply.text
        return name

    def compact(self):
        """Forget all history, so that every version given out so far has expired."""
        self.namespace()
        self.namespace()
        with self.client() as client:
            revision = client.get("/api/v1/pods?limit=1").json()["metadata"]["resourceVersion"]
        etcdctl = program("kubernetes", "etcdctl")
        command = [etcdctl, "--endpoints", self.etcd_url, "compact", revision]
        subprocess.run(command, check=True, capture_output=True, env={}, timeout=60)

    def is_ready(self):
        try:
            with self.client() as client:
                return all(
                    client.get(path).is_success
                    for path in ("/readyz", "/api/v1/namespaces/default")
                )
        except (httpx.TransportError, OSError):
            return False


@contextlib.contextmanager
def started(folder):
    client_port, peer_port, port = free_ports(3)
    server = ApiServer(
        f"https://127.0.0.1:{port}",
        secrets.token_hex(16),
        secrets.token_hex(16),
        folder / "certs" / "apiserver.crt",
        f"http://127.0.0.1:{client_port}",
        folder,
    )
    users = f"{server.token},admin,1,system:masters\n{server.powerless_token},guest,2\n"
    (folder / "tokens.csv").write_text(users)
    write_key(folder / "sa.key")
    write_certificate(folder / "client.crt", write_key(folder / "client.key"))
    etcd = _etcd(folder, server.etcd_url, f"http://127.0.0.1:{peer_port}")
    with (
        running(etcd, folder / "etcd.log", env={}),
        running(_api_server(folder, server, port), folder / "api.log", env={}) as process,
    ):
        wait_until(server.is_ready, process, folder / "api.log")
        yield server


def write_key(path):
    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    path.write_bytes(text)
    return key


def write_certificate(path, key):
    """It signs itself, and the server is told to trust it."""
    name = x509.Name.from_rfc4514_string("CN=holder,O=system:masters")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def _etcd(folder, client_url, peer_url):
    return [
        program("kubernetes", "etcd"),
        "--unsafe-no-fsync",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={client_url}",
        f"--advertise-client-urls={client_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]


def _api_server(folder, server, port):
    return [
        program("kubernetes", "kube-apiserver"),
        f"--etcd-servers={server.etcd_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        f"--cert-dir={folder / 'certs'}",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--service-account-issuer={server.url}",
        f"--service-account-key-file={folder / 'sa.key'}",
        f"--service-account-signing-key-file={folder / 'sa.key'}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        f"--client-ca-file={folder / 'client.crt'}",
        "--authorization-mode=RBAC",
        # The cache needs a newer etcd than conda-forge has.
        "--watch-cache=false",
        "--etcd-compaction-interval=0",
    ]
