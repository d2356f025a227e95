"""What published libraries do, each in a small one that is installed for the test."""

import asyncio
import datetime
import pickle
import threading
import time

import pytest

from tests.outcomes import fails, in_one_process, passes

PORTAL = """
import queue, threading

shared = None

class Portal:
    def __new__(cls):
        if not hasattr(cls, "_one"):
            cls._one = super().__new__(cls)
            cls._one.thread = threading.Thread(target=cls._one.serve, daemon=True)
            cls._one.thread.start()
        return cls._one

    def serve(self):
        self.jobs = queue.Queue()
        while True:
            self.jobs.get().set()

    def call(self):
        while not hasattr(self, "jobs"):
            pass
        self.jobs.put(done := threading.Event())
        return done.wait()

def call():
    global shared
    shared = shared or Portal()
    return shared.call()
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    return folder


def test_a_portal_to_a_thread_works_in_each_process_and_run(installed):
    (installed / "portal.py").write_text(PORTAL)

    def main():
        import portal

        return portal.call() and portal.call()

    async def scenario(sim):
        assert await sim.spawn(main) and await sim.spawn(main) and main()

    passes(scenario, runs=5)


def test_a_busy_wait_lets_time_pass():
    def main():
        flags = []
        threading.Timer(60, flags.append, [1]).start()
        while not flags: pass  # fmt: skip  # noqa: E701
        return time.monotonic()

    async def scenario(sim):
        began = time.monotonic()
        assert 60 <= await sim.spawn(main) - began < 67

    assert passes(scenario, runs=5).digest == passes(scenario, runs=5).digest


def test_a_busy_wait_with_no_end_is_a_finding():
    def main():
        (thread := threading.Thread(target=int)).start()
        while thread:
            continue

    async def scenario(sim):
        await sim.spawn(main)

    assert "busy wait" in fails(scenario, "livelock").message


def test_the_date_classes_are_the_real_ones():
    by_type = {datetime.datetime: "datetime", datetime.date: "date"}

    def main():
        class Meta(type):
            pass

        class Day(datetime.date, metaclass=Meta):
            pass

        time.sleep(86_400)
        now = pickle.loads(pickle.dumps(datetime.datetime.now(datetime.UTC)))
        assert by_type[type(now)] == by_type[datetime.datetime]
        assert (type(Day.today()), str(Day.today())) == (Day, "2026-01-02")
        assert now.replace(tzinfo=None) == datetime.datetime.today() == datetime.datetime.utcnow()

    async def scenario(sim):
        await sim.spawn(main)

    passes(scenario, runs=2)


def test_the_first_version_of_pydantic_loads_in_a_run():
    async def scenario(sim):
        await sim.spawn(__import__, "pydantic.v1")

    passes(scenario, runs=1)


@in_one_process
def test_a_lazy_module_is_left_asleep_when_a_search_ends(installed):
    (installed / "lazy.py").write_text(
        "from time import time\n"
        "def __dir__(): return ['heavy']\n"
        "def __getattr__(name): raise (AttributeError if name[0] == '_' else RuntimeError)(name)"
    )
    real_now = vars(datetime.datetime)["now"]

    async def scenario(sim):
        await sim.spawn(__import__, "lazy")

    for _ in range(2):
        passes(scenario, runs=1)
    assert __import__("lazy").time is time.time
    assert vars(datetime.datetime)["now"] is real_now


def test_a_failure_in_an_installed_package_shows_its_traceback(installed):
    (installed / "deep.py").write_text(
        "def outer():\n    inner({})\ndef inner(row):\n    return row['size']"
    )

    def main():
        __import__("deep").outer()

    async def scenario(sim):
        await sim.spawn(main)

    assert fails(scenario, "unhandled-exception").message.splitlines()[1:] == [
        "KeyError came through:",
        "  deep.py:2 in outer",
        "  deep.py:4 in inner",
        "    return row['size']",
    ]


def test_a_set_of_coroutines_starts_in_an_order_that_is_not_their_addresses():
    async def scenario(sim):
        async def note(word):
            sim.note(word)

        for done in asyncio.as_completed({note(word) for word in "dcbahgfe"}):
            await done
        assert [it.text for it in sim.history if it.kind == "note"] == list("abcdefgh")

    passes(scenario, runs=1)
