"""A large package is imported once, and no process can tell."""

import asyncio
import os
import sys
import textwrap

import pytest

import simkit
from simkit.kernel import images, modules
from tests.kernel.test_module_state import IMPORTS, KINDS
from tests.outcomes import fails, passes

# `tally` is a library, so it counts across runs.
HEAD = IMPORTS + "import atexit, logging, os, signal, sys, time, uuid, tally\n"
HEAD += "tally.loads.append(__name__)\n"
MORE_KINDS = {
    "bounded cache": (
        "@functools.lru_cache(2, typed=True)\ndef f(*a, **k): return []\nn = f(1, b=2), f('a')",
        "f(2), f(3), f(4)",
        "f(1, b=2) is n[0], f('a') is n[1]",
    ),
    "dunder": ("class C: __all_of__ = {}", "C.__all_of__[1] = 1", "C.__all_of__"),
    "subclasses": (
        "class C: pass\nclass D(C): pass",
        "tally.kept.append(type('E', (C,), {}))",
        "[it.__name__ for it in C.__subclasses__()]",
    ),
    "thread's own": ("n = threading.local(); n.a = [1]", "n.a.append(2)", "n.a"),
    "context": ("n = contextvars.ContextVar('n'); n.set([1])", "n.get().append(2)", "n.get()"),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "LARGE_S", 0)
    monkeypatch.setattr(images, "_LEEWAY_S", 10)

    def write(path, text):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(HEAD + textwrap.dedent(text))

    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/tally.py").write_text("loads, kept = [], []")
    for folder in (tmp_path, tmp_path / "site-packages"):
        monkeypatch.syspath_prepend(folder)
    return write


def loads(name):
    return __import__("tally").loads.count(name)


def same_with_and_without(scenario, monkeypatch, runs=3, **options):
    digest = passes(scenario, runs=runs, **options).digest
    monkeypatch.setattr(images, "_MAX_STRIKES", 0)
    monkeypatch.setitem(globals(), "loads", lambda name: 1)
    assert passes(scenario, runs=runs, **options).digest == digest


def test_each_process_finds_every_kind_of_state_as_new(write):
    kinds = KINDS | MORE_KINDS
    for number, (start, change, look) in enumerate(kinds.values()):
        text = f"{start}\ndef look(): return repr(({look}))\ndef change(): {change}\n"
        write(f"kind_{number}.py", text + "def main(): return look(), change() or look()")

    async def scenario(sim):
        for number, kind in enumerate(kinds):
            first, second = [await sim.spawn(f"kind_{number}:main") for _ in range(2)]
            assert first == second and first[0] != first[1], kind
            assert loads(f"kind_{number}") == 1, kind

    passes(scenario, runs=2)


# What an import does, and an expression that shows whether the process has it.
EFFECTS = {
    "variable": ("os.environ['SET'] = 'yes'", "os.environ['SET'] == 'yes'"),
    "path": ("sys.path.append('/nowhere')", "sys.path.count('/nowhere') == 1"),
    "folder": ("os.makedirs('a/b', exist_ok=True)", "os.rmdir('a/b') or not os.rmdir('a')"),
    "signal": ("signal.signal(15, print)", "signal.getsignal(15) is print"),
    "log": (
        "kept = io.StringIO(); log = logging.getLogger('big')\n"
        "log.addHandler(logging.StreamHandler(kept))\ndef say(): log.warning('a')",
        "len(log.handlers) == 1",
    ),
    "exit": ("atexit.register(os.mkdir, 'left')", "not os.path.exists('left')"),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_what_an_import_does_to_its_process_is_done_again(write, monkeypatch, effect):
    write("big.py", "{}\ndef main(): return {}".format(*EFFECTS[effect]))

    async def scenario(sim):
        for _ in range(2):
            assert await sim.spawn("big:main")
            if effect == "exit":
                os.rmdir("left")
        assert loads("big") == 1

    same_with_and_without(scenario, monkeypatch)


@pytest.mark.parametrize(
    "read",
    [
        "os.environ['WORD']",
        "dict(os.environ)['WORD']",
        "sys.argv[-1]",
        "open('../word').read()",
        "os.listdir('../words')[0]",
        "'ab'[os.path.exists('../words/b')]",
        "os.getcwd()[-1]",
    ],
)
def test_an_import_is_used_again_only_for_the_same_answers(write, monkeypatch, tmp_path, read):
    write("big.py", f"word = {read}")
    write("tool.py", "import big\nassert big.word == sys.argv[1]")

    async def scenario(sim):
        os.mkdir("words")
        for word in "abab":
            (sim.dir / "word").write_text(word)
            (sim.dir / "words" / word).touch()
            command = ["python", tmp_path / "tool.py", word]
            await sim.spawn(command, env={"WORD": word}, cwd=word if "cwd" in read else "here")
            os.remove(f"words/{word}")
        assert loads("big") <= 4

    same_with_and_without(scenario, monkeypatch)


@pytest.mark.parametrize(
    "value",
    [
        "uuid.uuid4().hex",
        "random.random()",
        "time.time()",
        "os.getpid()",
        "id(asyncio.get_event_loop()), asyncio.get_event_loop()",
        "time.sleep(1) or time.monotonic()",
        "(f := open('count', 'a')).write('a') and f.close() or os.path.getsize('count')",
    ],
)
def test_a_module_that_differs_each_time_runs_each_time(write, monkeypatch, value):
    write("big/__init__.py", f"from big import heavy\nn = {value}\ndef main(): return str(n)")
    write("big/heavy.py", "from . import base")
    write("big/base.py", "")

    async def scenario(sim):
        seen = {await sim.spawn("big:main") for _ in range(4) if not await asyncio.sleep(1)}
        assert len(seen) == 4
        assert loads("big.heavy") <= 3

    same_with_and_without(scenario, monkeypatch)


def test_state_that_cannot_be_put_back_is_made_anew(write):
    write("big.py", "numbers = (n for n in range(9))\ndef main(): return next(numbers)")

    async def scenario(sim):
        assert [await sim.spawn("big:main") for _ in range(3)] == [0, 0, 0]

    passes(scenario, runs=2)


def test_a_later_import_sees_what_the_process_set_before_it(write, monkeypatch):
    write("big/__init__.py", "")
    write("big/settings.py", "mode, plugins = None, []")
    write("big/late.py", "from big import settings\nmode = settings.mode\nsettings.plugins += [1]")
    write(
        "big/cli.py",
        """
        from big import settings
        def main(mode):
            settings.mode = mode
            if mode:
                from big import late
                return late.mode, len(settings.plugins)
            return "big.late" in sys.modules, len(settings.plugins)
        """,
    )

    async def scenario(sim):
        for mode in ("a", "", "b", "a", ["a"], ["a"], ""):
            assert await sim.spawn("big.cli:main", mode) == (mode or False, bool(mode))
        assert loads("big.cli") == 1

    same_with_and_without(scenario, monkeypatch)


def test_processes_at_once_and_restarts_have_their_own(write, monkeypatch):
    write(
        "big.py",
        """
        class Guard:
            def __del__(self): os.mkdir("finalized")
        calls = []
        def main():
            calls.append(Guard())
            for _ in range(3):
                open("file", "w").close()
            assert len(calls) == 1 and not os.path.exists("finalized")
        """,
    )

    async def scenario(sim):
        await asyncio.gather(*(sim.spawn("big:main", restart=True) for _ in range(2)))
        assert loads("big") <= 2

    same_with_and_without(scenario, monkeypatch, runs=12, faults=["kill"])


def test_a_result_is_not_taken_back(write):
    write("big.py", "calls = []\ndef main(n): calls.append(n); return {'calls': calls}")

    async def scenario(sim):
        results = [await sim.spawn("big:main", n) for n in range(2)]
        assert results == [{"calls": [0]}, {"calls": [1]}]

    passes(scenario, runs=3)


# The import sets up a library, whose state is not put back.
IN_A_LIBRARY = "tally.kept.clear()\ndef main(): tally.kept.append(1); return len(tally.kept)"


def test_a_failure_that_only_reuse_brings_about_is_not_reported(write):
    write("big.py", IN_A_LIBRARY)

    async def scenario(sim):
        assert await sim.spawn("big:main") == 1

    passes(scenario, runs=5)


def test_reuse_ends_once_it_changes_a_history(write, monkeypatch):
    write("big.py", IN_A_LIBRARY)

    async def scenario(sim):
        sim.note(str(await sim.spawn("big:main")))

    same_with_and_without(scenario, monkeypatch, runs=5)


def test_a_real_failure_is_reported_and_replays(write):
    write(
        "big.py",
        """
        try: 1 / 0
        except Exception: pass
        def main(): open('a', 'w').close(); open('b', 'w').close()
        """,
    )

    async def scenario(sim):
        await asyncio.gather(sim.spawn("big:main"), return_exceptions=True)
        assert os.path.exists("a") == os.path.exists("b")

    assert fails(scenario, faults=["kill"]).id == "assertion:kill@disk.create:1p"


def test_a_small_program_is_simply_run_again(write, monkeypatch):
    monkeypatch.setattr(images, "LARGE_S", 60)
    write("small.py", "def main(): pass")

    async def scenario(sim: simkit.Sim):
        for _ in range(3):
            await sim.spawn("small:main")
        assert loads("small") == 3

    passes(scenario, runs=1)


def test_few_runs_of_a_large_program_are_traced(write, monkeypatch):
    write("big.py", "def main(): threading.Thread(target=os.mkdir, args=['a']).start()")

    async def scenario(sim):
        await asyncio.gather(sim.spawn("big:main"), return_exceptions=True)
        kept = __import__("tally").kept
        kept.append(sys.gettrace() is not None)
        sim.sometimes("often traced", sum(kept) > 2)

    passes(scenario, runs=8, faults=["kill"])
    monkeypatch.setattr(modules, "_MANY_MODULES", 0)
    assert simkit.explore(scenario, runs=8, faults=["kill"]).verdict == "inconclusive"


def test_an_import_in_which_a_library_asks_for_the_process_id_is_reused(write, tmp_path):
    (tmp_path / "site-packages/asks.py").write_text("import os\ndef pid(): return os.getpid()")
    write("app.py", "import asks\nasks.pid()\ndef main(): pass")

    async def scenario(sim):
        for _ in range(2):
            await sim.spawn("app:main")
        assert loads("app") == 1

    passes(scenario, runs=2)
