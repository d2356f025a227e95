import asyncio
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

import filelock
import pytest

from tests.outcomes import fails, passes


def in_place(text):
    Path("state").write_text(text)


def by_rename(text):
    Path("new").write_text(text)
    os.replace("new", "state")


def durably(text):
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, "state")


def saving(save):
    def save_and_go_on():
        save("new")
        Path("other").touch()

    async def scenario(sim):
        state = sim.dir / "state"
        state.write_text("old")
        await asyncio.gather(sim.spawn(save_and_go_on), return_exceptions=True)
        assert state.read_text() in ("old", "new")

    return scenario


@pytest.mark.parametrize(
    ("save", "faults", "finding"),
    [
        (in_place, "kill", "assertion:kill@disk.write:1p"),
        (in_place, "disk-error", "assertion:disk-error@disk.write:1p"),
        (in_place, "disk-full", "assertion:disk-full@disk.write:1p"),
        (by_rename, ["kill", "disk-error", "disk-full"], None),
        (by_rename, "power-failure", "assertion:power-failure:1p"),
        (durably, "all", None),
    ],
)
def test_only_a_synced_rename_survives_everything(save, faults, finding):
    if finding is None:
        passes(saving(save), runs=200, faults=faults)
    else:
        assert fails(saving(save), faults=faults).id == finding


def no_lock(file):
    pass


def polled_flock(file):
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)


LOCKS = [
    polled_flock,
    lambda file: fcntl.flock(file, fcntl.LOCK_EX),
    lambda file: fcntl.lockf(file, fcntl.LOCK_EX),
]


def add_one():
    count = Path("count")
    count.write_text(str(int(count.read_text() or 0) + 1))


def counting(main):
    async def scenario(sim):
        (sim.dir / "count").write_text("0")
        await asyncio.gather(*(sim.spawn(main) for _ in range(3)))
        assert (sim.dir / "count").read_text() == "3"

    return scenario


@pytest.mark.parametrize("lock", [no_lock, *LOCKS])
def test_processes_interleave_at_file_operations_unless_locked(lock):
    def main():
        with open("lock", "w") as file:
            lock(file)
            add_one()

    fails(counting(main)) if lock is no_lock else passes(counting(main), runs=100)


@pytest.mark.parametrize("kind", [filelock.FileLock, filelock.SoftFileLock])
def test_the_filelock_package_excludes_between_processes(kind):
    def main():
        with kind("count.lock"):
            time.sleep(1)
            add_one()

    scenario = counting(main)
    assert passes(scenario).digest == passes(scenario).digest


@pytest.mark.parametrize("lock", LOCKS)
def test_a_kill_frees_a_file_lock(lock):
    def hold(seconds):
        fd = os.open("lock", os.O_CREAT | os.O_RDWR)
        lock(fd)
        time.sleep(seconds)

    async def scenario(sim):
        first = sim.spawn(hold, 1000)
        await asyncio.sleep(1)
        second = sim.spawn(hold, 0)
        await asyncio.sleep(9)
        first.kill()
        await second
        assert 10 <= sim.now < 11

    passes(scenario)


def test_record_locks_conflict_only_where_they_overlap():
    def hold(start):
        with open("lock", "a") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, start)
            time.sleep(5)

    async def scenario(sim):
        await asyncio.gather(sim.spawn(hold, 0), sim.spawn(hold, 10))
        ends = await asyncio.gather(sim.spawn(hold, 0), sim.spawn(hold, 9), return_exceptions=True)
        assert sum(isinstance(end, BlockingIOError) for end in ends) == 1

    passes(scenario)


def test_a_wait_for_a_file_lock_that_never_comes_names_the_file():
    async def scenario(sim):
        with open("a.lock", "w") as first, open("a.lock") as second:
            fcntl.flock(first, fcntl.LOCK_EX)
            fcntl.flock(second, fcntl.LOCK_EX)

    assert "waits for the file lock on a.lock" in fails(scenario, "deadlock").message


def test_file_times_are_virtual_and_everyday_operations_work():
    async def scenario(sim):
        assert os.listdir(sim.dir) == []
        os.makedirs("a/b")
        Path("a/b/c").write_bytes(b"1\n2\n")
        await asyncio.sleep(60)
        assert time.time() - os.path.getmtime("a/b/c") == 60
        Path("a/b/c").touch()
        assert time.time() == os.path.getmtime("a/b/c")
        shutil.copytree("a", "copy")
        os.symlink("copy/b/c", "link")
        with open("link", "r+") as file:
            assert list(file) == ["1\n", "2\n"]
            file.truncate(2)
        assert Path("copy/b/c").read_text() == "1\n"
        shutil.rmtree("a")
        assert os.listdir() == ["copy", "link"]

    passes(scenario, runs=3)
