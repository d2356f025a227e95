"""pydo as published, against `simkit serve`, and the examples of docs/probe.md."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import pydo
import pytest
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.core.pipeline.policies import HeadersPolicy

from tests.test_docs import blocks

ROOT = Path(__file__).parent.parent.parent
EXAMPLES = ROOT / "scenarios/examples/probe"
BODY = {"name": "gpu-a", "region": "atl1", "size": "gpu-mi300x1-192gb", "image": "some-slug"}
SIMKIT = [sys.executable, "-m", "simkit"]
RESENT = "one-live-per-name:lost-reply@machines.create:1p"


@pytest.fixture(scope="module")
def url():
    command = [*SIMKIT, "serve", "--port", "0", "--model", "digitalocean"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@pytest.fixture
def control(url, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with httpx.Client(base_url=f"{url}/_simkit", trust_env=False) as control:
        control.post("/reset").raise_for_status()
        yield lambda path, **body: control.post(path, json=body).raise_for_status()


def connect(url, authorization="Bearer dummy"):
    policy = HeadersPolicy({"Authorization": authorization})
    return pydo.Client("dummy", endpoint=f"{url}/digitalocean", authentication_policy=policy)


def test_create_read_update_list_and_delete(url, control):
    client = connect(url)
    made = client.droplets.create(BODY | {"tags": ["run:42"]})
    number, action = made["droplet"]["id"], made["links"]["actions"][0]["id"]
    other = client.droplets.create(BODY | {"name": "gpu-b"})["droplet"]["id"]
    control("/advance", seconds=60)
    assert client.actions.get(action)["action"]["status"] == "completed"
    assert client.droplets.get(number)["droplet"]["status"] == "active"

    action = client.droplet_actions.post(number, {"type": "power_off"})["action"]["id"]
    assert client.droplet_actions.get(number, action)["action"]["status"] == "completed"
    assert client.droplets.get(number)["droplet"]["status"] == "off"
    assert client.droplet_actions.list(number)["meta"]["total"] == 2

    assert client.droplets.list()["droplets"] == []
    second_page = client.droplets.list(type="gpus", per_page=1, page=2)
    assert [droplet["id"] for droplet in second_page["droplets"]] == [other]
    assert BODY["size"] in [size["slug"] for size in client.sizes.list()["sizes"]]

    assert client.droplets.destroy_by_tag(tag_name="run:42") is None
    assert client.droplets.destroy(other) is None
    assert client.droplets.get(number)["id"] == "not_found"
    assert client.droplets.list(type="gpus")["meta"]["total"] == 0


def test_errors_become_its_own_exceptions(url, control):
    with pytest.raises(HttpResponseError, match="letters, digits") as refused:
        connect(url).droplets.create(BODY | {"name": "no_underscores"})
    assert refused.value.status_code == 422
    with pytest.raises(ClientAuthenticationError):
        connect(url, "").droplets.list()


def test_the_sample_in_the_manual(url, control):
    (sample,) = blocks("docs/reference/vendors.md", "python", "import pydo")
    names = {}
    exec(sample.replace("http://127.0.0.1:8642", url), names)
    assert names["droplet"]["status"] == "new"


@pytest.fixture
def simkit(tmp_path):
    """Runs a command line from the docs, in the examples' folder. Returns the report."""
    environ = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "XDG_STATE_HOME": str(tmp_path),
    }

    def run(line):
        _, verb, *rest = shlex.split(line)
        command = [*SIMKIT, verb, "--json", "--out", str(tmp_path), *rest]
        result = subprocess.run(command, cwd=EXAMPLES, env=environ, stdout=subprocess.PIPE)
        report = json.loads(result.stdout)
        assert result.returncode == {"pass": 0, "fail": 1}[report["verdict"]], report
        return {found["id"]: found for case in report["scenarios"] for found in case["failures"]}

    return run


def documented(ending, page="docs/probe.md"):
    lines = [line.partition(" #")[0].strip() for line in "".join(blocks(page, "sh")).splitlines()]
    return next(line for line in lines if line.endswith(ending))


def test_one_create_can_make_two_droplets(simkit):
    assert len((EXAMPLES / "naive.py").read_text().splitlines()) == 10
    found = simkit(documented("naive.py"))[RESENT]
    assert found["usd_per_hour"] == 3.39
    assert [event["actor"] for event in found["events"] if "create machine" in event["text"]] == [
        "run 1"
    ] * 2
    assert list(simkit(f"simkit replay {found['token']}")) == [RESENT]


def test_the_reports_command_shows_it_and_its_remedy_works(simkit):
    line = documented("naive.py", "reports/pydo.md")
    assert list(simkit(line)) == [RESENT]
    assert simkit(line.replace("naive.py", "careful.py")) == {}


def test_a_careful_script_passes(simkit):
    assert simkit(documented("careful.py")) == {}


def test_a_shell_script_that_uses_curl(simkit):
    assert set(simkit(documented("deploy.sh"))) == {
        "one-live-per-name:sigint@machines.create:2p",
        "one-live-per-name:sigterm@machines.create:2p",
        "one-live-per-name:kill-after@machines.create:2p",
        "one-live-per-name:lost-reply@machines.create:2p",
        "one-live-per-name:twice-at-once:2p",
    }
