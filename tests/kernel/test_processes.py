import asyncio
import contextlib
import logging
import os
import random
import secrets
import signal
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import pytest

import simkit
from simkit.ports import EndpointPort, PortError
from tests.outcomes import fails, in_one_process, passes


def test_sync_and_async_processes_return_their_results():
    async def twice(value):
        await asyncio.sleep(1)
        return 2 * value

    async def scenario(sim):
        assert await sim.spawn(twice, 1) == 2
        assert await sim.spawn(lambda: asyncio.run(twice(2))) == 4
        assert await sim.spawn("math:sqrt", 9) == 3
        with pytest.raises(ZeroDivisionError):
            await sim.spawn(lambda: 1 / 0)
        with pytest.raises(ChildProcessError, match="exited with 3"):
            await sim.spawn(sys.exit, 3)
        assert await sim.spawn(sys.exit, 0) is None

    passes(scenario)


def test_a_blocking_call_stalls_only_its_own_process():
    async def scenario(sim):
        await asyncio.gather(*(sim.spawn(time.sleep, 100) for _ in range(3)))
        assert 100 <= sim.now < 101

    passes(scenario)


def test_each_process_has_its_own_environment_directory_and_id():
    def look(name):
        os.environ["WHO"] = name
        time.sleep(1)
        Path("mine").write_text(name)
        return os.environ["WHO"], os.getenv("GIVEN"), Path.cwd().name, Path.home(), os.getpid()

    async def scenario(sim):
        a, b = await asyncio.gather(
            sim.spawn(look, "a", env={"GIVEN": "1"}, cwd="x"), sim.spawn(look, "b", cwd="y")
        )
        assert (a[:4], b[:4]) == (("a", "1", "x", sim.dir), ("b", None, "y", sim.dir))
        assert a[4] != b[4] and "WHO" not in os.environ
        assert (sim.dir / "x" / "mine").read_text() == "a"

    before = os.getcwd(), dict(os.environ)
    passes(scenario)
    assert (os.getcwd(), dict(os.environ)) == before


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    files = {
        "shop/__init__.py": "",
        "shop/state.py": "class Manager:\n    seen = []\nmanager = Manager()\n",
        "shop_user.py": (
            "import time, shop.state\nfrom shop.state import Manager, manager\n"
            "def main(name):\n    Manager.seen.append(name)\n    manager.last = name\n"
            "    time.sleep(1)\n    return Manager.seen, shop.state.Manager.seen, manager.last\n"
        ),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("shop", "shop.state", "shop_user"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("imported_before", [False, True])
@pytest.mark.parametrize("modules", [None, ["shop.state"], ["shop"]])
def test_each_process_has_its_own_module_state(project, imported_before, modules):
    if imported_before:
        __import__("shop_user")

    async def scenario(sim):
        both = [sim.spawn("shop_user:main", name, modules=modules) for name in "ab"]
        assert await asyncio.gather(*both) == [(["a"], ["a"], "a"), (["b"], ["b"], "b")]

    passes(scenario)
    assert __import__("shop_user").Manager.seen == []


@pytest.mark.parametrize("is_async", [False, True])
def test_a_kill_runs_no_cleanup_and_loses_buffers(is_async):
    @contextlib.contextmanager
    def working(cleaned):
        with open("out", "w") as file:
            try:
                file.write("buffered")
                yield
            finally:
                cleaned.append(True)
                Path("cleaned").touch()

    def blocking(cleaned):
        with working(cleaned):
            time.sleep(100)

    async def awaiting(cleaned):
        with working(cleaned):
            await asyncio.sleep(100)

    async def scenario(sim):
        cleaned = []
        process = sim.spawn(awaiting if is_async else blocking, cleaned)
        await asyncio.sleep(1)
        process.kill()
        with pytest.raises(simkit.ProcessKilled):
            await process
        await asyncio.sleep(200)
        assert not cleaned and not process.alive
        assert [(path.name, path.read_text()) for path in sim.dir.iterdir()] == [("out", "")]

    passes(scenario)


def test_a_process_restarts_after_a_kill_or_a_crash():
    def flaky():
        with open("starts", "a") as file:
            file.write("x")
        time.sleep(10)
        return 1 / (len(Path("starts").read_text()) - 2)

    async def scenario(sim):
        process = sim.spawn(flaky, restart=True)
        await asyncio.sleep(5)
        process.kill()
        assert (await process, process.restarts) == (1, 2)

    passes(scenario)


@in_one_process
def test_the_run_waits_for_a_one_shot_and_not_for_a_daemon():
    finished = []

    def daemon():
        signal.signal(signal.SIGTERM, print)
        while True:
            with contextlib.suppress(Exception):
                time.sleep(1)

    async def scenario(sim):
        sim.spawn(daemon, daemon=True)
        sim.spawn(lambda: time.sleep(50) or finished.append(True))

    passes(scenario, runs=5)
    assert len(finished) >= 5  # A run that is watched for shared state is made twice.


def test_a_process_that_dies_unseen_is_a_failure():
    async def scenario(sim):
        sim.spawn(lambda: {}["key"], name="worker", daemon=True)
        await asyncio.sleep(1)

    assert "process worker" in fails(scenario, "unhandled-exception").message


def test_code_that_swallows_every_exception_cannot_hold_up_the_end_of_a_run():
    def stubborn():
        while True:
            with contextlib.suppress(BaseException):
                time.sleep(1)

    async def scenario(sim):
        sim.spawn(stubborn, daemon=True)
        await asyncio.sleep(5)

    passes(scenario, runs=2)


def test_a_pid_file_tells_the_living_from_the_dead():
    def holder():
        Path("pid").write_text(str(os.getpid()))
        time.sleep(100)

    async def scenario(sim):
        sim.spawn(holder)
        await asyncio.sleep(1)
        pid = int((sim.dir / "pid").read_text())
        os.kill(pid, 0)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)

    passes(scenario)


@in_one_process
def test_a_log_file_hears_only_its_own_process_and_does_not_outlive_it():
    logger = logging.getLogger("simkit-test-log")

    def main(name):
        logger.addHandler(logging.FileHandler(f"{name}.log"))
        time.sleep(1)
        logger.error(name)

    async def scenario(sim):
        await asyncio.gather(sim.spawn(main, "a"), sim.spawn(main, "b"))
        assert (sim.dir / "a.log").read_text() == "a\n"

    passes(scenario)
    assert logger.handlers == []


def test_entropy_comes_from_the_seed():
    async def scenario(sim):
        with tempfile.NamedTemporaryFile() as file:
            drawn = random.random(), random.Random().random(), uuid.uuid4(), os.urandom(4)
            sim.note(f"{drawn} {secrets.token_hex()} {file.name} {os.getrandom(4)}")

    state = random.getstate()
    digests = [passes(scenario, seed=seed).digest for seed in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]
    assert random.getstate() == state


def test_a_search_leaves_no_thread_or_descriptor_behind():
    def leaky():
        os.open("raw", os.O_CREAT)
        threading.Thread(target=time.sleep, args=(100,)).start()
        with open("file", "w"):
            time.sleep(100)

    async def scenario(sim):
        process = sim.spawn(leaky)
        await asyncio.sleep(1)
        process.kill()

    before = len(os.listdir("/dev/fd")), threading.active_count()
    passes(scenario, runs=100)
    assert (len(os.listdir("/dev/fd")), threading.active_count()) == before


def test_a_process_does_not_see_the_command_line_that_started_the_search():
    before = sys.argv

    async def scenario(sim):
        assert await sim.spawn(lambda: sys.argv, name="a") == ["a"]

    passes(scenario, runs=2)
    assert sys.argv is before


def test_no_thread_outlives_a_search_wherever_its_process_was_struck():
    async def deploy(cloud):
        with contextlib.suppress(PortError, OSError):
            await cloud.list()
            Path("in-a-task").write_text("x")
            await asyncio.to_thread(Path("in-a-thread").write_text, "x")

    async def scenario(sim):
        for _ in range(2):
            sim.spawn(deploy, sim.port(EndpointPort))

    before = set(sys._current_frames())
    outcome = simkit.explore(scenario, runs=60, faults=["kill", "power-failure", "cancel"])
    assert outcome.verdict == "pass" and outcome.faults_fired["kill"]
    # A thread that has handed the baton on may need a moment to end.
    for _ in range(500):
        if not (left := set(sys._current_frames()) - before):
            break
        time.sleep(0.01)
    assert not left


def test_a_finalizer_that_outlives_its_run_does_nothing(tmp_path):
    class Guard:
        def __del__(self):
            (tmp_path / "finalized").mkdir(exist_ok=True)

    async def scenario(sim):
        cycle = [Guard(), [[] for _ in range(30_000)]]  # Enough to start the collector.
        cycle.append(cycle)

    passes(scenario, runs=4)
    assert not (tmp_path / "finalized").exists()
