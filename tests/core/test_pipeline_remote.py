"""The scripts meant for a machine, run by a real shell. Local scripts stand in for its programs."""

import asyncio
import base64
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
import yaml

from simkit.core import (
    FileStore,
    GitPushPipeline,
    MachineLedger,
    MachineWorkload,
    ProvisionPipeline,
    RunRegistry,
    SshAccess,
    SubprocessRunner,
    SyncPipeline,
)
from simkit.fakes.machines import FakeMachines
from simkit.fakes.model import load_model
from simkit.ports import MachineSpec

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses sh")

STAND_INS = {
    "ssh": (
        'while :; do case "$1" in -[oil]) shift 2;; -*) shift;; *) break;; esac; done\n'
        'shift; exec sh -c "$*"'
    ),
    "scp": 'while [ "$1" != -- ]; do shift; done; cp "${2#*:}" "$3"',
    "rsync": 'while [ "$1" != -- ]; do shift; done; cp -R "$2." "${3#*:}"',
    "podman": '[ "$1" = run ] || exit 0; cd "$6"; shift 7; exec "$@"',
    "git": 'printf "%s\\n" "$@" >> "$0.calls"',
    "apt-get": "exit 100",
}


@pytest.fixture
def workload(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, script in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return MachineWorkload(
        "example/trainer:1",
        folder=str(tmp_path / "machine"),
        benchmark=("sh", "-c", "echo 42 > plan.json"),
        train=("echo", "{'loss': 0.5, 'step': 9}"),
    )


def boot(user_data):
    config = yaml.safe_load(user_data)
    (file,) = config["write_files"]
    assert user_data.startswith("#cloud-config\n")
    assert config["runcmd"] == [[file["path"]]]
    subprocess.run(["sh"], input=base64.b64decode(file["content"]), check=False)


class InstantCloud:
    """The fake cloud on a real loop. A machine's first boot happens here, during the create."""

    def __init__(self):
        self.clock_s = 0
        self.fake = FakeMachines(load_model().machines, lambda: self.clock_s)
        self.capabilities = self.fake.capabilities

    async def create(self, spec):
        boot(spec.user_data)
        return self.fake.create(spec)

    async def get(self, machine_id):
        self.clock_s += 20
        return self.fake.get(machine_id)

    async def destroy(self, machine_id):
        self.fake.destroy(machine_id)


def finished(pipeline):
    async def main():
        runs = RunRegistry(SubprocessRunner())
        run_id = runs.start(pipeline)
        return [event async for event in runs.subscribe(run_id)], runs.get(run_id)

    return asyncio.run(main())


def provision(tmp_path, workload):
    cloud = InstantCloud()
    ledger = MachineLedger(cloud, FileStore(tmp_path / "machines.json"))
    spec = MachineSpec("gpu", "gpu-h100x1-80gb", "image")
    plan = tmp_path / "out" / "plan.json"
    options = {"until": "trained", "plan_to": plan, "poll_s": 0.001}
    return *finished(ProvisionPipeline(ledger, spec, workload, **options)), cloud.fake.live()


def test_provision_from_first_boot_to_metrics(tmp_path, workload):
    events, report, live = provision(tmp_path, workload)
    assert (report.status, report.message) == ("succeeded", "")
    assert report.outputs == {"machine_id": live[0].id, "public_ip": live[0].public_ip}
    assert (tmp_path / "out" / "plan.json").read_text() == "42\n"
    assert [event.data for event in events if event.kind == "step"] == [{"step": 9, "loss": 0.5}]


@pytest.mark.parametrize(
    ("command", "phase", "code", "reported"),
    [("setup", "bootstrap", 9, 9), ("train", "train", 3, 3), ("train", "train", 255, 254)],
)
def test_a_failure_on_the_machine_fails_the_run(tmp_path, workload, command, phase, code, reported):
    broken = replace(workload, **{command: ("sh", "-c", f"echo why; exit {code}")})
    events, report, live = provision(tmp_path, broken)
    assert (report.status, report.exit_code, live) == ("failed", reported, ())
    assert report.message.startswith(f"{phase} exited")
    assert "why" in [event.data.get("line") for event in events]


def test_the_users_text_stays_text_on_the_machine(tmp_path, workload):
    text = f"a'b\" $(touch {tmp_path}/oops)\u2028: #é"
    boot(replace(workload, repo_url=text, ref=text, train=("printf", "%s", text)).cloud_init())
    assert (tmp_path / "machine.run" / "train.log").read_text("utf-8") == text
    assert f"--\n{text}\n{text}\n" in (tmp_path / "bin" / "git.calls").read_text("utf-8")
    assert not (tmp_path / "oops").exists()


@pytest.mark.parametrize(
    ("benchmark", "fetch", "labels"),
    [
        (True, True, ["prepare", "rsync", "benchmark", "fetch-plan"]),
        (True, False, ["prepare", "rsync", "benchmark"]),
        (False, True, ["prepare", "rsync"]),
    ],
)
def test_sync(tmp_path, workload, benchmark, fetch, labels):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree" / "train.py").write_text("code")
    plan = tmp_path / "out" / "plan.json"
    options = {"benchmark": benchmark, "plan_to": plan if fetch else None}
    _, report = finished(SyncPipeline(tmp_path / "tree", "gpu.test", workload, **options))
    assert (report.status, list(report.exit_codes)) == ("succeeded", labels)
    assert (tmp_path / "machine" / "train.py").read_text() == "code"
    assert plan.exists() is (benchmark and fetch)


@pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")
def test_real_rsync_mirrors_the_tree_and_spares_what_is_left_out(tmp_path, workload):
    (tmp_path / "bin" / "rsync").unlink()
    for path in ("my: tree/a.py", "my: tree/.git/HEAD", "machine/old.py", "machine/out/model"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    options = {"benchmark": False, "ssh": SshAccess(identity_file="/keys/it's mine")}
    _, report = finished(SyncPipeline(tmp_path / "my: tree", "gpu.test", workload, **options))
    assert report.status == "succeeded"
    assert sorted(path.name for path in (tmp_path / "machine").iterdir()) == ["a.py", "out"]


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs ssh")
def test_real_ssh_accepts_the_options_and_the_users_own_win():
    ssh = SshAccess("me", 2222, options=("ConnectTimeout=9",))
    program, *arguments = ssh.run("gpu.test", "true", terminal=True)
    # -G prints the settings and connects to nothing.
    shown = subprocess.check_output([program, "-G", "-F", os.devnull, *arguments], text=True)
    assert {"user me", "port 2222", "connecttimeout 9", "batchmode yes"} <= set(shown.splitlines())


@pytest.mark.parametrize("inside", ["", ".git", "build"])
def test_sync_does_not_mirror_an_empty_folder_over_a_machine(tmp_path, workload, inside):
    (tmp_path / "tree" / inside).mkdir(parents=True)
    _, report = finished(SyncPipeline(tmp_path / "tree", "gpu.test", workload))
    assert (report.status, report.exit_codes) == ("failed", {})


def test_sync_commands(workload):
    ssh = SshAccess("me", 2222, "/keys/it's mine")
    steps = SyncPipeline("/tree", "2001:db8::1", workload, ssh=ssh).steps()
    _, rsync, benchmark = (step.argv for step in steps)
    assert {"--delete", "--exclude=.git"} <= set(rsync)
    assert rsync[4].startswith("ssh -i '/keys/it''s mine' -o Port=2222")
    assert rsync[-2:] == ("/tree/", f"me@[2001:db8::1]:{workload.folder}/")
    assert "-tt" in benchmark


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: MachineWorkload("image", folder="/"), "folder must be"),
        (lambda: MachineWorkload("image", folder="/a b"), "folder must be"),
        (lambda: MachineWorkload("image", plan_file="../x"), "plan_file must be"),
        (lambda: MachineWorkload("image", train="python train.py"), "list of arguments"),
        (lambda: MachineWorkload("--privileged"), "start with a dash"),
        (lambda: SshAccess("-o"), "not a user name"),
        (lambda: SyncPipeline(".", "-v", MachineWorkload("image")), "not a host"),
        (lambda: SyncPipeline(".", "gpu", MachineWorkload("image"), exclude="data"), "one string"),
        (lambda: SshAccess(options="ProxyJump=bastion"), "one string"),
        (lambda: GitPushPipeline(".", "me/project", hosting_cli="gh"), "one string"),
    ],
)
def test_bad_settings(build, words):
    with pytest.raises(ValueError, match=words):
        build()
