"""A live certification is killed at random moments, and `simkit cleanup` finishes for it."""

import signal
import subprocess
import time
from random import Random

from simkit.fakes.model import load_model
from simkit.faults import Fault
from simkit.ports import MachinePort, MachineSpec
from simkit.wire.server import Server
from tests.live.serve.serving import ENVIRON, SIMKIT, config_for, simkit

KILLS = 20
TIME_SCALE = 100
# Names that a careless cleanup would take for its own, one of them another run's.
THEIRS = ("production", "sk-00000000-r1", "sk-r1")
DEADLINE_S = 300


def machines(server):
    return server.run(lambda world: world.services.truth(MachinePort))


def count_creates(server):
    return server.run(
        lambda world: sum(e.kind == "send" and "create" in e.text for e in world.kernel.history)
    )


def kill_a_run(server, folder, ledger, random):
    """Some way into a create chosen by lot, which may also be slow to land or lose its reply."""
    command = [*SIMKIT, "certify", "digitalocean", "--config", "c.toml", "--live"]
    only, most = random.choice([([], 12), ([], 12), (["--only", "deploy-pipeline"], 2)])
    wanted = count_creates(server) + random.randint(1, most)
    fault = random.choice([None, Fault.LATE_REQUEST, Fault.LOST_REPLY])
    ends_s = time.monotonic() + DEADLINE_S
    with subprocess.Popen(
        [*command, *only, "--ledger", ledger], cwd=folder, env=ENVIRON, stdout=subprocess.DEVNULL
    ) as process:
        try:
            while (count := count_creates(server)) < wanted and process.poll() is None:
                assert time.monotonic() < ends_s
                if fault and count == wanted - 1:
                    server.inject(fault, at="machines.create")
                    fault = None
                time.sleep(0.005)
            time.sleep(random.choice([0, random.uniform(0, 0.05), random.uniform(0, 0.5)]))
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def test_cleanup_after_a_kill_leaves_nothing_of_the_runs_and_all_that_was_there(tmp_path):
    random, had_something_to_do = Random(20), 0
    with Server(load_model("digitalocean"), time_scale=TIME_SCALE) as server:
        (tmp_path / "c.toml").write_text(config_for("digitalocean", server.url))
        for name in THEIRS:
            spec = MachineSpec(name, "gpu-h100x1-80gb", "image")
            server.run(lambda world, spec=spec: world.services.truth(MachinePort).create(spec))
        server.run(lambda world: world.skip(3600))
        before = machines(server).live()
        for number in range(KILLS):
            kill_a_run(server, tmp_path, f"ledger-{number}", random)
            result = simkit("cleanup", f"ledger-{number}", cwd=tmp_path)
            assert result.returncode == 0, result.stdout + result.stderr
            had_something_to_do += "removed" in result.stdout
            # A request that was still on its way would land now.
            server.run(lambda world: world.skip(3600))
            assert machines(server).live() == before
    print(f"cleanup removed something after {had_something_to_do} of {KILLS} kills")
    assert had_something_to_do >= KILLS // 4
