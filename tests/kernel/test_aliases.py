"""The globals that must follow a module when a process gets its own copy of it."""

import asyncio
from types import ModuleType

from simkit.kernel.aliases import AliasIndex
from tests.outcomes import passes


def module(name, text="", **values):
    made = ModuleType(name)
    vars(made).update(values)
    exec(text, vars(made))
    return made


def redirected(copy, *modules):
    loaded = {it.__name__: vars(it) for it in modules}
    found = AliasIndex(loaded, loaded).redirections(copy.__name__, copy)
    return {f"{namespace['__name__']}.{name}": value for namespace, name, value in found}


def test_each_kind_of_import_is_found():
    text = "class Pool: pass\ndef start(): pass\npool, size, scope = Pool(), 10**9, globals()"
    home, copy = module("home", text), module("home", text)
    earlier = module("earlier", Pool=home.Pool, pool=home.pool)
    later = module("later", whole=home, go=home.start, pool=home.pool, size=home.size)
    assert redirected(copy, earlier, home, later) == {
        "earlier.Pool": copy.Pool,
        "later.whole": copy,
        "later.go": copy.start,
        "later.pool": copy.pool,
    }


def test_a_function_belongs_to_the_module_that_defines_it():
    first = module("first", "def start(): pass")
    second, user = module("second", start=first.start), module("user", start=first.start)
    assert redirected(module("second", "def start(): pass"), first, second, user) == {}


def test_what_every_module_takes_from_a_library_is_left_alone():
    text = "from __future__ import annotations\nfrom typing import Optional"
    assert redirected(module("a", text), module("a", text), module("b", text)) == {}


def test_a_library_is_read_once_however_many_modules_a_program_has():
    reads = []

    class Counted(dict):
        def items(self):
            reads.append(self)
            return super().items()

    program = {f"part_{it}": vars(module(f"part_{it}", "def f(): pass")) for it in range(50)}
    library = Counted(f=program["part_7"]["f"])
    index = AliasIndex(program, program | {"library": library})
    copies = {name: module(name, "def f(): pass") for name in program}
    found = [it for name, copy in copies.items() for it in index.redirections(name, copy)]
    assert (len(reads), found) == (1, [(library, "f", copies["part_7"].f)])


def test_an_alias_that_is_made_after_a_process_starts_follows_its_copy(tmp_path, monkeypatch):
    (tmp_path / "late_home.py").write_text("class Pool: pass")
    (tmp_path / "late_user.py").write_text("from late_home import Pool")
    (tmp_path / "late_main.py").write_text(
        "import sys, time\n"
        "def other(): pass\n"
        "def main():\n"
        "    time.sleep(5)\n"
        "    import late_home\n"
        "    assert sys.modules['late_user'].Pool is late_home.Pool\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    async def scenario(sim):
        __import__("late_home")
        first = sim.spawn("late_main:main")
        await asyncio.sleep(1)
        __import__("late_user")
        await sim.spawn("late_main:other")
        await first

    passes(scenario, runs=2)
