"""Published tools as they come, at the vendors' real URLs, with nothing but `simkit probe`."""

import platform
import shutil
from pathlib import Path

import pytest

from tests.probe.offline import ROOT, offline, simkit

TOOLS = ROOT / ".venv-live"
PATH = [TOOLS / name / "bin" for name in ("tofu", "node", "kubectl", "python-tools")]
UNKNOWN_OUTCOME = "mishandles machines.create when its outcome is unknown"


@pytest.fixture
def project(tmp_path):
    def copy(name):
        return shutil.copytree(Path(__file__).parent / "projects" / name, tmp_path / "project")

    return copy


def probe(folder, command, down=None):
    options = ["--down", down] if down else []
    return simkit(folder, "probe", *options, "--", *command.split(), path=PATH)


def test_opentofu_forgets_a_droplet_whose_create_it_did_not_see_through(project, tmp_path):
    (provider,) = (TOOLS / "tofu/bin").glob("terraform-provider-digitalocean*")
    system = f"linux_{'arm64' if platform.machine() == 'aarch64' else 'amd64'}"
    place = tmp_path / "mirror/registry.opentofu.org/digitalocean/digitalocean/1.20.0" / system
    place.mkdir(parents=True)
    shutil.copy(provider, place)
    folder = project("tofu")
    init = offline(["tofu", "init", "-plugin-dir", tmp_path / "mirror"], folder, PATH)
    assert init.returncode == 0, init.stderr
    findings = probe(folder, "tofu apply -auto-approve", "tofu destroy -auto-approve").findings
    for rule in ("one-live-per-name", "down-means-gone"):
        for fault in ("lost-reply", "kill-after"):
            assert UNKNOWN_OUTCOME in findings[f"{rule}:{fault}@machines.create:2p"]["cause"]


def test_ansible_makes_a_second_gpu_droplet_with_no_fault(project):
    findings = probe(project("ansible"), "ansible-playbook play.yml").findings
    assert findings["one-live-per-name:twice-over:2p"]["usd_per_hour"] == 3.39


def test_kubectl_apply_never_makes_a_second_pod(project):
    probed = probe(project("kubectl"), "kubectl apply -f pod.yaml")
    assert probed.code == 0
    assert "probe/lost-reply@pods.create/reset" in probed.said


def test_a_careful_curl_script_passes(project):
    assert probe(project("curl"), "./careful.sh up", "./careful.sh down").code == 0


def test_the_aws_cli_retries_safely_and_adds_an_instance_each_time(tmp_path):
    (folder := tmp_path / "project").mkdir()
    probed = probe(folder, "aws ec2 run-instances --image-id ami-0abc --instance-type p5.48xlarge")
    assert "no-orphans:twice-over:2p" in probed.findings
    assert "pass  probe/lost-reply@machines.create/reset" in probed.said


def test_the_vastai_cli_rents_again_each_time(project):
    probed = probe(project("vastai"), "./rent.sh")
    assert "one-live-per-name:twice-over:2p" in probed.findings


def test_node_is_reached_though_it_ignores_the_proxy(project):
    findings = probe(project("node"), "node deploy.mjs").findings
    assert UNKNOWN_OUTCOME in findings["one-live-per-name:lost-reply@machines.create:2p"]["cause"]


@pytest.mark.parametrize("script", ["naive", "impatient"])
def test_a_curl_script_that_tries_again_too_soon(project, script):
    findings = probe(project("curl"), f"./{script}.sh").findings
    assert "one-live-per-name:lost-reply@machines.create:1p" in findings


def test_a_boto3_script_runs_in_the_simulator_and_replays_exactly(project):
    probed = probe(folder := project("boto3"), "python naive.py", "python naive.py down")
    assert probed.was_simulated
    found = probed.findings["one-live-per-name:kill-after@machines.create:2p"]
    replayed = simkit(folder, "replay", found["token"])
    assert [*replayed.findings.values()] == [found]


def test_a_careful_boto3_script_passes(project):
    probed = probe(project("boto3"), "python careful.py", "python careful.py down")
    assert (probed.code, probed.was_simulated) == (0, True)
