"""The manual's `certify` commands, each cut to one clause. `make test-live` has whole runs.

Every address in a config is a loopback server of the test's own.
"""

import json
import re
import shutil

from simkit.certify.discovery import find_adapter
from simkit.certify.plan import clauses_of
from simkit.cli.exit_codes import ExitCode
from simkit.fakes.model import load_model
from simkit.wire.server import Server
from tests.certify.rig import SIZE, TinyCloud
from tests.manual.reader import sample, typed
from tests.test_docs import ROOT

GUIDE = "docs/certify.md"
KUBERNETES = "docs/reference/adapters.md"
BRIEF_DEADLINES = "[deadlines]\nvisibility_delay_s = 0.05\nlate_apply_s = 0.05\npoll_s = 0.01\n"


def certify(block, folder, **variables):
    for line in block.splitlines():
        command = line.partition("#")[0]
        if "--dry-run" in command:
            done = typed(command, folder, **variables)
            assert (done.returncode, done.stdout[:7]) == (ExitCode.PASS, "DRY RUN"), done.stderr
            continue
        name = command.split()[2]
        adapter = TinyCloud if name.endswith(":TinyCloud") else find_adapter(name)
        clause = clauses_of(adapter.ports[0], suites=False)[0].id
        done = typed(f"{command} --only {clause} --json", folder, **variables)
        assert done.returncode == ExitCode.INCONCLUSIVE, (command, done.stderr)
        certificate = json.loads(done.stdout)["certificates"][0]
        assert certificate["mode"] == ("live" if "--live" in command else "simulated")
        assert clause in [c["id"] for c in certificate["clauses"] if c["status"] == "passed"]


def aimed_at(url, config):
    config, replaced = re.subn(r'(?m)^url = ".*"', f'url = "{url}"', config)
    assert replaced == 1
    return config


def test_with_no_set_up(tmp_path):
    certify(sample(GUIDE, "simkit certify scenarios/"), tmp_path)


def test_runpod(tmp_path):
    config = (ROOT / "scenarios/examples/certify/runpod.toml").read_text()
    with Server(load_model("runpod"), time_scale=100) as server:
        (tmp_path / "runpod.toml").write_text(aimed_at(f"{server.url}/runpod/v2", config))
        certify(sample(GUIDE, "simkit certify runpod"), tmp_path, RUNPOD_API_KEY="any-token")


def test_kubernetes(tmp_path):
    (tmp_path / "cluster.toml").write_text(sample(KUBERNETES, "kubeconfig =") + BRIEF_DEADLINES)
    (tmp_path / ".kube").mkdir()
    with Server(time_scale=100) as server:
        kubeconfig = {
            "clusters": [{"name": "fake", "cluster": {"server": f"{server.url}/kubernetes"}}],
            "contexts": [{"name": "staging", "context": {"cluster": "fake"}}],
        }
        (tmp_path / ".kube/config").write_text(json.dumps(kubeconfig))
        certify(sample(KUBERNETES, "simkit certify"), tmp_path, HOME=str(tmp_path))


def test_the_guides_adapter_live_and_its_cleanup(tmp_path):
    (tmp_path / "tiny_cloud.py").write_text(sample(GUIDE, "class TinyCloud"))
    shutil.copy(ROOT / "scenarios/examples/tiny_cloud_fake.py", tmp_path)
    config = sample(GUIDE, "tiny-cloud.example").replace("gpu-small", SIZE) + BRIEF_DEADLINES
    export, _, commands = sample(GUIDE, "--config tiny.toml").partition("\n")
    token = {re.fullmatch(r"export (\w+)=\.\.\.", export)[1]: "any-token"}
    with Server(vendors=[TinyCloud.simulated_by], time_scale=100) as server:
        (tmp_path / "tiny.toml").write_text(aimed_at(f"{server.url}/tiny-cloud", config))
        certify(commands, tmp_path, **token)
        (ledger,) = tmp_path.glob("reports/latest/ledger-*")
        cleanup = re.sub(r"ledger-\S+", ledger.name, sample(GUIDE, "simkit cleanup"))
        done = typed(cleanup, tmp_path, **token)
    assert done.returncode == ExitCode.PASS, done.stderr
    (recording,) = tmp_path.glob("reports/latest/exchanges-*")
    done = typed(
        re.sub(r"exchanges-\S+", recording.name, sample(GUIDE, "simkit compare")), tmp_path
    )
    assert "0 differences" in done.stdout, done.stderr


def test_the_contract_under_pytest(tmp_path):
    (tmp_path / "test_mine.py").write_text(sample(GUIDE, "simkit.contract_tests"))
    done = typed("pytest test_mine.py -k returns-what-was-asked", tmp_path)
    assert "1 passed" in done.stdout, done.stdout
