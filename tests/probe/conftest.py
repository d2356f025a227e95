import json
import sys
import textwrap

import pytest

from simkit.cli.output import Output
from simkit.cli.probe import run_probe
from simkit.cli.probe_settings import ProbeSettings
from simkit.probe import tokens
from simkit.probe.invocation import Invocation

# A client on bare sockets, because it starts in a fraction of the time that urllib's imports take.
PRELUDE = """
import fcntl, json, os, socket, sys, time

def call(method, path, body=None, vendor="digitalocean/v2"):
    data = json.dumps(body).encode() if body else b""
    head = f"{method} /{vendor}{path} HTTP/1.0\\r\\nauthorization: Bearer t\\r\\n"
    with socket.socket() as link:
        link.connect(("127.0.0.1", int(os.environ["SIMKIT_URL"].rpartition(":")[2])))
        link.sendall(f"{head}content-length: {len(data)}\\r\\n\\r\\n".encode() + data)
        head, _, reply = link.makefile("rb").read().partition(b"\\r\\n\\r\\n")
    if int(head.split()[1]) >= 400:
        raise OSError(reply.decode())
    return json.loads(reply or "null")

def create(name="web"):
    body = {"name": name, "size": "gpu-h100x1-80gb", "image": "i"}
    return call("POST", "/droplets", body)["droplet"]["id"]

def listed():
    return [droplet["id"] for droplet in call("GET", "/droplets?type=gpus")["droplets"]]

def destroy(number):
    call("DELETE", f"/droplets/{number}")

def status(number):
    return call("GET", f"/droplets/{number}")["droplet"]["status"]

def power_off(number):
    call("POST", f"/droplets/{number}/actions", {"type": "power_off"})
"""


class Project:
    """A working folder with one script in it."""

    command = (sys.executable, "-S", "deploy.py")

    def __init__(self, root):
        self.folder, self.out = root / "project", root / "out"
        self.folder.mkdir()

    def write(self, script):
        (self.folder / "deploy.py").write_text(PRELUDE + textwrap.dedent(script))

    def probe(
        self, script, only=None, vendor="digitalocean", jobs=None, model=None, time=None, **options
    ):
        self.write(script)
        invocation = Invocation(vendor, self.command, **options)
        token = only and tokens.encode(tokens.Replay(invocation, only, "default"))
        return run_probe(
            invocation,
            token,
            ProbeSettings(jobs=jobs, model=model, time=time),
            Output(self.out, False),
        )

    @property
    def scenarios(self):
        return json.loads((self.out / "report.json").read_text())["scenarios"]

    @property
    def findings(self):
        return {found["id"]: found for case in self.scenarios for found in case["failures"]}

    @property
    def notes(self):
        return "\n".join(note for case in self.scenarios for note in case["notes"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return project
