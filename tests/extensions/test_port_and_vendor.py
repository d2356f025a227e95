"""Another package adds the manual's port and vendor, and edits nothing in simkit."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from tests.cli.running import ENVIRON, scenarios_of
from tests.test_docs import ROOT, blocks

ENTRY_POINTS = "[simkit.ports]\ndisks = acme_sim\n[simkit.vendors]\nacme = acme_sim:Acme\n"
# It imports nothing of the package, so only the entry points can make it work.
SCENARIO = """
import os, httpx, simkit
from simkit.invariants import OneLivePerName

def order():
    assert os.environ["ACME_TOKEN"] == "acme-dummy-token"
    for _ in range(2):
        try:
            body = {"name": "data", "size_gb": 500}
            return httpx.post("https://api.acme.example/disks", json=body).raise_for_status()
        except httpx.HTTPError:
            pass

@simkit.scenario(runs=30, faults=["lost-reply@disks.create"])
async def test_order(sim):
    sim.check(OneLivePerName(sim.inventory))
    await sim.spawn(order)
"""
COMMAND = """
import json, os, socket

url, body = os.environ["ACME_URL"], json.dumps({"name": "data", "size_gb": 500})
assert os.environ["ACME_TOKEN"] == "acme-dummy-token"
with socket.create_connection(("127.0.0.1", int(url.split("/")[2].split(":")[1]))) as link:
    head = f"POST /acme/disks HTTP/1.0\\r\\ncontent-length: {len(body)}\\r\\n\\r\\n"
    link.sendall((head + body).encode())
    assert b" 200 " in link.makefile("rb").readline()
"""


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site-packages"
    files = {
        "acme_sim.py": "\n".join(blocks("docs/reference/extending.md", "python", "DiskPort")),
        "acme_sim-1.dist-info/METADATA": "Name: acme-sim\nVersion: 1",
        "acme_sim-1.dist-info/entry_points.txt": ENTRY_POINTS,
        "../project/test_mine.py": SCENARIO,
        "../project/deploy.py": COMMAND,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def path_with(site):
    return os.pathsep.join([str(site), str(ROOT), *sys.path])


@pytest.fixture
def installed(cli, site):
    return lambda *arguments: cli(*arguments, PYTHONPATH=path_with(site))


def check(installed, *options):
    return installed("check", "project/test_mine.py", "--jobs=1", "--json", *options)


def test_a_run_meets_faults_on_the_port_and_the_failure_replays(installed):
    ((failure,),) = (it["failures"] for it in scenarios_of(check(installed)))
    assert failure["id"] == "one-live-per-name:lost-reply@disks.create:1p"
    assert failure["usd_per_hour"] == 500 * 0.002
    assert "create disk data: d-2" in json.dumps(failure)
    (again,) = scenarios_of(installed("replay", failure["token"], "--json"))
    assert [(it["id"], it["usd_per_hour"]) for it in again["failures"]] == [(failure["id"], 1)]


def test_a_model_file_sets_the_ports_section(installed, tmp_path):
    (tmp_path / "m.toml").write_text("[Disks]\nusd-per-gb-hour = 0.01")
    ((failure,),) = (it["failures"] for it in scenarios_of(check(installed, "--model=m.toml")))
    assert failure["usd_per_hour"] == 5
    (tmp_path / "m.toml").write_text("[disks]\nusd_per_gb_our = 0.01")
    result = check(installed, "--model=m.toml")
    assert (
        result.returncode == 2 and "Did you mean 'usd_per_gb_hour'" in result.stderr + result.stdout
    )


def test_serve_offers_the_vendor_and_strikes_the_port(site, tmp_path):
    command = [sys.executable, "-m", "simkit", "serve", "--port=0", "--time-scale=1000"]
    environ = ENVIRON | {"PYTHONPATH": path_with(site)}
    with subprocess.Popen(command, cwd=tmp_path, env=environ, stdout=subprocess.PIPE) as server:
        try:
            url = server.stdout.readline().split()[-1].decode()
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                fault = {"fault": "error", "at": "disks.create"}
                client.post("/_simkit/faults", json=fault).raise_for_status()
                order = {"name": "data", "size_gb": 500}
                statuses = [client.post("/acme/disks", json=order).status_code for _ in "ab"]
                (disk,) = client.get("/_simkit/truth").json()["resources"]
                bill = client.get("/_simkit/bill").json()
        finally:
            server.terminate()
    assert statuses == [500, 200]
    assert (disk["kind"], disk["id"], bill["ports"]["disks"]["usd_per_hour"]) == ("disk", "d-1", 1)


def test_probe_finds_the_vendor_by_name_and_counts_its_resources(site, tmp_path):
    command = [sys.executable, "-m", "simkit", "probe", "--vendor=acme", "--json", "--"]
    result = subprocess.run(
        [*command, sys.executable, "-S", "deploy.py"],
        cwd=tmp_path / "project",
        env=ENVIRON | {"PYTHONPATH": path_with(site)},
        capture_output=True,
        text=True,
    )
    costs = {
        it["id"]: it["usd_per_hour"] for case in scenarios_of(result) for it in case["failures"]
    }
    assert costs["one-live-per-name:twice-over:2p"] == 1


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("acme_sim:FakeDisks", "entry point acme in simkit.vendors is not a subclass"),
        ("acme_sim:Acne", "cannot load the entry point acme = acme_sim:Acne"),
    ],
)
def test_a_bad_entry_point_is_named(installed, site, entry, words):
    text = ENTRY_POINTS.replace("acme_sim:Acme", entry)
    (site / "acme_sim-1.dist-info/entry_points.txt").write_text(text)
    result = check(installed)
    assert result.returncode == 2 and words in result.stderr + result.stdout
    assert "Traceback" not in result.stderr
