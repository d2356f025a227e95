"""What `sim.program` answers, and the faults that children meet. test_twins.py has the rest."""

import asyncio
import contextlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from subprocess import PIPE, CompletedProcess

import pytest

import simkit
from simkit.ports import MachinePort, MachineSpec
from tests.manual.reader import sample
from tests.outcomes import complaint, fails, passes

SPEC = MachineSpec("worker", "gpu-h100x1-80gb", "ubuntu")


def output(command, **options):
    return subprocess.check_output(command, text=True, shell=isinstance(command, str), **options)


def test_the_kinds_of_answer():
    async def later(argv):
        return await asyncio.sleep(30, b"bytes")

    def talker(argv):
        print(sys.stdin.read().upper(), os.environ["WHO"], Path.cwd().name, end=" ")
        return " ".join(argv)

    async def scenario(sim):
        sim.program("nvidia-smi", "H100\n")
        sim.program("/opt/bin/later", later)
        sim.program("talker", talker)
        sim.program("broken", lambda argv: CompletedProcess(argv, 3, "out", "err"))
        sim.program("crashes", CompletedProcess([], -11))
        os.mkdir("sub")
        assert output(["/usr/bin/nvidia-smi", "-L"]) == "H100\n"
        assert output(["later"]) == "bytes" and 30 < sim.now < 31
        said = output("talker 'a b'", input="hi", env={"WHO": "me"}, cwd="sub")
        assert said == "HI me sub talker a b"
        done = subprocess.run(["broken"], capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (3, b"out", b"err")
        assert subprocess.call(["crashes"]) == -11 and os.system("crashes; exit") == 139 << 8
        assert output("nvidia-smi | talker", env={"WHO": ""}).startswith("H100\n")

    passes(scenario, runs=5)


def test_the_manuals_scenario():
    names = {"__name__": __name__}
    exec(sample("docs/reference/simulation.md", "def terraform"), names)
    passes(names["test_programs"], runs=2)


def test_which_knows_only_what_the_run_has():
    async def scenario(sim):
        sim.program("terraform", "")
        sim.program("scp", None)
        found = list(map(shutil.which, ("terraform", "ssh", "python3", "scp", "ls")))
        assert found == ["/usr/bin/terraform", "/usr/bin/ssh", sys.executable, None, None]

    passes(scenario, runs=1)


def test_an_answer_need_not_read_its_input():
    async def scenario(sim):
        sim.program("kubectl", "applied")
        with subprocess.Popen(["kubectl"], stdin=PIPE, stdout=PIPE) as child:
            time.sleep(1)
            child.stdin.write(b"x" * 200_000)
            child.stdin.close()
            assert child.stdout.read() == b"applied"

    passes(scenario, runs=3)


def test_a_timeout_kills_an_answer_before_its_effect():
    def slow(argv):
        print("begun")
        time.sleep(3600)
        Path("done").touch()

    async def scenario(sim):
        sim.program("slow", slow)
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            output(["slow"], timeout=600)
        assert caught.value.stdout == b"begun\n" and 600 <= sim.now < 601
        child = await asyncio.create_subprocess_shell("slow", stdout=PIPE)
        await child.stdout.readline()
        child.terminate()
        assert await child.wait() == -15
        await asyncio.sleep(7200)
        assert not os.path.exists("done")

    passes(scenario, runs=3)


def test_a_child_outlives_a_parent_that_is_killed():
    async def scenario(sim):
        sim.program("slow", lambda argv: time.sleep(60) or Path("done").touch())
        parent = sim.spawn(subprocess.run, ["slow"])
        await asyncio.sleep(1)
        parent.kill()
        await sim.eventually(Path("done").exists)

    passes(scenario, runs=3)


async def from_a_loop(path):
    await asyncio.create_subprocess_exec("touch", path)


@pytest.mark.parametrize(
    "start",
    [
        lambda path: subprocess.run(["/usr/bin/touch", path]),
        lambda path: os.system(f"true && touch {path}"),
        lambda path: asyncio.run(from_a_loop(path)),
    ],
)
def test_any_other_program_stops_the_run_and_shows_the_line_to_add(start, tmp_path):
    def main():
        with contextlib.suppress(BaseException):
            start(tmp_path / "new")

    async def scenario(sim):
        await sim.spawn(main)

    told = complaint(scenario)
    assert told.startswith("refused: ") and "test_children.py:" in told
    assert told.endswith('sim.program("touch", "")') and not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "answer", "command", "words"),
    [
        ("git status", "", "true", "takes a program's name"),
        ("git", 0, "true", "must be text or a subprocess.CompletedProcess, not 0"),
        ("git", lambda argv: ["a"], "git", "the answer for git must be text"),
        ("git", lambda argv: argv[5], "git", "the answer for git raised IndexError"),
        ("git", "", "for i in 1; do git; done", "has `for`, which the simulated shell lacks"),
        ("git", "", "set -o noclobber; git > f", "has the option `noclobber`, which"),
        ("git", "", "bash -n -c git", "has the option `n`, which"),
        ("git", "", "bash -c 'git tag v${RANDOM:-0}'", "RANDOM`, which the simulated shell lacks"),
        ("git", "", "git 'open", "a quote that is never closed"),
        ("git", "", "(" * 99, "levels of brackets"),
    ],
)
def test_mistakes(name, answer, command, words):
    async def scenario(sim):
        sim.program(name, answer)
        os.system(command)

    told = complaint(scenario)
    assert told.startswith("refused: ") and words in told, told


def provisioner(bug):
    """Makes one machine with a vendor's command-line tool."""
    for _ in range(20):
        listing = subprocess.run(["cloudctl", "list"], capture_output=True)
        if listing.stdout:
            return
        if listing.returncode == 0 or bug == "failure is an empty list":
            while subprocess.call(["cloudctl", "create"]) and bug == "blind retry":
                pass


def provisions(bug, **options):
    async def scenario(sim):
        made = []

        def cloudctl(argv):
            made.extend((argv[1:] == ["create"] and ["gpu"]) or [])
            return "".join(made)

        sim.program("cloudctl", cloudctl, **options)
        await sim.spawn(provisioner, bug, restart=True)
        await asyncio.sleep(1)
        assert made == ["gpu"]

    return scenario


@pytest.mark.parametrize(
    ("bug", "fault"),
    [
        ("blind retry", "lost-reply"),
        ("failure is an empty list", "command-failure"),
        ("failure is an empty list", "error@program.cloudctl"),
    ],
)
def test_faults_find_planted_bugs(bug, fault):
    passes(provisions(bug), runs=3)
    assert fault in fails(provisions(bug), faults=[fault]).id


def test_a_correct_caller_survives_every_fault():
    fired = passes(provisions(None), runs=150, faults="all").faults_fired
    assert {"command-failure", "error", "lost-reply", "late-reply", "kill", "kill-after"} <= set(
        fired
    )
    assert not {"refused", "outage", "rate-limit"} & set(fired)


def test_an_answer_can_be_spared_faults():
    told = complaint(provisions("blind retry", faults=False), faults=["lost-reply"])
    assert told.startswith("inconclusive")


def test_a_fault_can_be_aimed_at_a_program_in_a_shell():
    async def scenario(sim):
        sim.program("git", "pushed")
        sim.inject("late-reply", at="program.git", seconds=40)
        assert output("cd . && git push") == "pushed" and sim.now > 40

    passes(scenario, runs=2)


def rent_briefly(cloud):
    cloud.destroy(cloud.create(SPEC).id)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_is_a_process_that_faults_strike(method):
    def main(cloud):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            pool.submit(rent_briefly, cloud).exception()

    async def scenario(sim):
        with contextlib.suppress(simkit.ProcessKilled):
            await sim.spawn(main, sim.blocking_port(MachinePort))
        assert not sim.inventory()

    passes(scenario, runs=3)
    assert "kill-after@machines.create" in fails(scenario, faults=["kill-after"]).id


def test_a_race_between_workers_is_found():
    def add(total):
        total.value += 1

    def main():
        context = multiprocessing.get_context("fork")
        total = context.Value("i")
        workers = [context.Process(target=add, args=(total,)) for _ in range(2)]
        for step in ("start", "join"):
            for worker in workers:
                getattr(worker, step)()
        assert total.value == 2

    async def scenario(sim):
        await sim.spawn(main)

    fails(scenario)


def test_a_failed_check_in_a_worker_is_a_finding():
    def check():
        assert not "checked"

    async def scenario(sim):
        worker = multiprocessing.get_context("fork").Process(target=check)
        worker.start()
        worker.join()

    assert "test_children.py" in fails(scenario).message


def test_a_seed_gives_one_digest():
    def main():
        with multiprocessing.get_context("fork").Pool() as pool:
            return pool.map(output, ["echo a | tool", [sys.executable, "-c", "print(1)"]])

    async def scenario(sim):
        sim.program("tool", lambda argv: sys.stdin.read())
        assert await sim.spawn(main) == ["a\n", "1\n"]

    assert len({passes(scenario, runs=4, seed=7).digest for _ in range(2)}) == 1
