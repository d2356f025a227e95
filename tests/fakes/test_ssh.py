import asyncio
import os
import subprocess
import time
from pathlib import Path
from subprocess import PIPE

import httpx
import pytest

from simkit.ports import MachinePort, MachineSpec, PortError
from tests.outcomes import complaint, fails, passes

SPEC = MachineSpec("worker", "gpu-h100x1-80gb", "ubuntu")


def sh(command, **options):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


def booted(sim):
    cloud = sim.blocking_port(MachinePort)
    machine = cloud.create(SPEC)
    time.sleep(120)
    return cloud, cloud.get(machine.id)


def test_ssh_follows_the_machines_life():
    async def scenario(sim):
        cloud = sim.blocking_port(MachinePort)
        machine = cloud.create(SPEC)
        rental = sim.truth(MachinePort).rentals[machine.id]
        probe = f"ssh -T root@{rental.public_ip} -p 22 -o ConnectTimeout=2s uptime"
        assert sh(probe)[1].endswith("port 22: Connection timed out\n") and 2 < sim.now < 4
        time.sleep(rental.addressed_s + 1 - sim.now)
        assert sh(probe)[1].endswith("Connection refused\n")
        time.sleep(60)
        assert sh(probe) == (0, "")
        assert sh(f"ssh {rental.public_ip} 'echo up && false || exit 3'") == (3, "up\n")
        assert sh(f"ssh {rental.public_ip} 'pgrep ray && exit 1'") == (0, "")
        job = subprocess.Popen(["ssh", rental.public_ip, "sleep 9999"], stderr=PIPE)
        time.sleep(100)
        cloud.destroy(machine.id)
        assert job.wait(1) == 255 and b"closed by remote host" in job.stderr.read()
        assert sh(probe)[0] == sh("ssh root@None true")[0] == sh("ssh -Z")[0] == 255

    passes(scenario, runs=3)


def test_aliases_and_jump_hosts():
    async def scenario(sim):
        cloud, machine = booted(sim)
        os.makedirs(".ssh/generated")
        Path(".ssh/config").write_text("Include generated/*\nHost other\n  HostName 192.0.2.1\n")
        Path(".ssh/generated/a").write_text(f"Host head\n  HostName={machine.public_ip}\n")
        inner = f"-o 'ProxyCommand=ssh -W %h:%p -p 22 root@{machine.public_ip}' -p 10022 localhost"
        commands = [
            "ssh head",
            f"ssh -F none {inner}",
            f"ssh -J head -o HostName={machine.private_ip} x",
        ]
        assert [sh(f"{it} true")[0] for it in [*commands, "ssh other"]] == [0, 0, 0, 255]
        cloud.destroy(machine.id)
        assert [sh(f"{it} true")[0] for it in commands] == [255] * 3

    passes(scenario, runs=2)


def test_copies():
    async def scenario(sim):
        cloud, machine = booted(sim)
        Path("job.py").write_text("train")
        remote = f"root@{machine.public_ip}"
        assert sh(f"scp -P 22 -i key job.py {remote}:/srv/") == (0, "")
        fetch = f"rsync -Pavz --exclude a:b -e 'ssh -p 22' {remote}:'/srv/job.py' back"
        assert sh(fetch) == (0, "") and Path("back").read_text() == "train"
        assert sh(f"scp absent {remote}:")[0] == 1
        assert "OpenSSH_" in sh("ssh -V")[1] and sh("rsync --version")[0] == 0
        cloud.destroy(machine.id)
        assert sh(fetch)[0] == 255

    async def local(sim):
        sh("rsync a b")

    passes(scenario, runs=2)
    assert 'sim.program("rsync", "")' in complaint(local)


def test_a_tunnel_in_the_background_with_a_control_socket():
    async def scenario(sim):
        cloud, machine = booted(sim)
        sim.stub("GET", f"http://{machine.public_ip}:10998/health", "ok")
        ssh = f"ssh -F none -S control root@{machine.public_ip}"
        start = f"{ssh} -E log -N -f -o ControlMaster=auto -o ExitOnForwardFailure=yes"
        start += f" -o StreamLocalBindUnlink=yes -L {sim.dir}/shim:localhost:10998"
        start += " -L localhost:7000:localhost:10998"
        assert sh(f"{ssh} -O check")[0] == 255
        assert sh(start) == (0, "") and os.path.exists("control")
        assert httpx.get("http://localhost:7000/health").json() == "ok"
        with httpx.Client(transport=httpx.HTTPTransport(uds="shim")) as client:
            assert client.get("http://localhost/health").json() == "ok"
        assert sh(start)[0] == 255 and "Address already in use" in Path("log").read_text()
        assert sh(f"{ssh} -O check")[0] == sh(f"{ssh} -O exit")[0] == 0
        assert not os.path.exists("control") and sh(start)[0] == 0
        cloud.destroy(machine.id)
        assert sh(f"{ssh} -O check")[0] == 255
        with pytest.raises(httpx.ConnectError):
            httpx.get("http://localhost:7000/health")

    passes(scenario, runs=3)


def test_a_tunnel_that_lasts_as_long_as_its_input():
    async def scenario(sim):
        _, machine = booted(sim)
        sim.stub("GET", f"http://{machine.public_ip}:80/", "ok")
        command = f'ssh -T -L 8080:localhost:80 root@{machine.public_ip} "echo ack && cat"'
        tunnel = await asyncio.create_subprocess_shell(command, stdin=PIPE, stdout=PIPE)
        assert await tunnel.stdout.readline() == b"ack\n"
        await asyncio.sleep(3600)
        assert httpx.get("http://127.0.0.1:8080/").json() == "ok"
        tunnel.stdin.close()
        assert await tunnel.wait() == 0

    passes(scenario, runs=3)


def set_up(cloud, machine_id, bug):
    """Waits for a machine's first boot, and gives it back if that fails."""
    for _ in range(40):
        time.sleep(10)
        try:
            address = cloud.get(machine_id).public_ip
        except PortError:
            continue
        status, _ = sh(f"ssh root@{address} true")
        if status == 0:
            return True
        if bug and address and time.monotonic() > 100_100:
            break
    return False


@pytest.mark.parametrize("fault", ["refused", "outage", "lost-reply"])
def test_faults_find_a_caller_that_gives_up_at_the_first_failure(fault):
    def scenario_with(bug):
        async def scenario(sim):
            cloud, machine = booted(sim)
            assert await sim.spawn(set_up, cloud, machine.id, bug)

        return scenario

    assert "@program.ssh" in fails(scenario_with(True), faults=[f"{fault}@program"]).id
    passes(scenario_with(False), runs=30, faults=[f"{fault}@program"])


def test_a_machine_that_never_answers_shows_through_ssh():
    async def scenario(sim):
        sim.port(MachinePort)
        sim.inject("boot-failure", target="no-ssh")
        cloud, machine = booted(sim)
        assert not set_up(cloud, machine.id, False)

    passes(scenario, runs=2)


def test_what_the_real_ssh_refuses_fails():
    async def scenario(sim):
        address = booted(sim)[1].public_ip
        Path("loop").write_text(f"Include {sim.dir}/loop\n" * 3)
        Path("typo").write_text("Host other\n  HostNmae 10.0.0.1\n")
        refusals = {
            f"ssh -F typo {address}": "Bad configuration option: hostnmae",
            f"ssh -p None {address}": "Bad port",
            f"ssh {address}:22": "Could not resolve",
            f"ssh -o ConnectTimeout=1.5 {address}": "invalid time",
            f"ssh -L 70000:localhost:80 {address}": "Bad local forwarding",
            f"ssh -F {sim.dir}/loop {address}": "recursive",
            f"scp {address}:file": "usage",
            f"ssh -o StrictHostKeyCheck=no {address}": "Bad configuration option",
            f"rsync -e 'ssh -o Timeout=5' loop {address}:": "Bad configuration option: timeout",
            f"ssh -o User= {address}": "no argument",
            f"scp -F absent loop {address}:": "Can't open user config file absent",
        }
        for command, cause in refusals.items():
            status, said = sh(command)
            assert status == 255 and cause in said, command
        assert sh("ssh -E log \udcff")[0] == 255 and b"\xff" in Path("log").read_bytes()
        assert sh(f"ssh -o 'ProxyCommand=ssh -p %p -W %h:%p {address}' {address}") == (0, "")
        assert sh(f"ssh -F /dev/null -o IgnoreUnknown=x,Mine* -o mine2=1 {address}") == (0, "")
        assert sh(f"ssh -o ConnectTimeout=1m30s ssh://root@{address}:22") == (0, "")

    passes(scenario, runs=1)


def test_a_configuration_with_comments_quotes_and_matches():
    async def scenario(sim):
        address = booted(sim)[1].public_ip
        os.mkdir("in")
        Path("in/config").write_text(
            f'Host "a" # b\n HostName {address} # the head\nMatch host x,c\n HostName {address}\n'
            f"Match all\n User{' ' * 50_000}x{' ' * 50_000}y\n"
        )
        assert [sh(f"ssh -F config {it}", cwd="in")[0] for it in "abc"] == [0, 255, 0]

    passes(scenario, runs=1)


def test_each_host_has_its_own_master_and_another_file_at_its_path_stays():
    async def scenario(sim):
        first, second = (booted(sim)[1].public_ip for _ in range(2))
        Path("taken").write_text("kept")
        assert sh(f"ssh -MNf -S %h {first} && ssh -S %h -O check {first}")[0] == 0
        assert sh(f"ssh -S %h -O check {second}")[0] == 255
        assert sh(f"ssh -MNf -S taken {first} && ssh -S taken -O exit {first}")[0] == 0
        assert Path("taken").read_text() == "kept"

    passes(scenario, runs=1)
