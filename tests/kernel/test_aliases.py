"""The globals that must follow a module when a process gets its own copy of it."""

from types import ModuleType

from simkit.kernel.aliases import find_aliases


def module(name, text="", **values):
    made = ModuleType(name)
    vars(made).update(values)
    exec(text, vars(made))
    return made


def aliases(names, *modules):
    found = find_aliases(names, {it.__name__: vars(it) for it in modules})
    return {
        home: {(it.namespace["__name__"], it.name, it.attribute) for it in each}
        for home, each in found.items()
    }


def test_each_kind_of_import_is_found():
    earlier = module("earlier", "cache = {}")
    text = "class Pool: pass\ndef start(): pass\npool, size, scope = Pool(), 10**9, globals()"
    home = module("home", text, cache=earlier.cache)
    earlier.Pool = home.Pool
    later = module("later", whole=home, go=home.start, pool=home.pool, size=home.size)
    assert aliases(["home"], earlier, home, later) == {
        "home": {
            ("earlier", "Pool", "Pool"),
            ("later", "whole", None),
            ("later", "go", "start"),
            ("later", "pool", "pool"),
        }
    }


def test_a_function_belongs_to_the_module_that_defines_it():
    first = module("first", "def start(): pass")
    second, user = module("second", start=first.start), module("user", start=first.start)
    assert aliases(["first", "second"], first, second, user) == {
        "first": {("second", "start", "start"), ("user", "start", "start")},
        "second": set(),
    }


def test_a_library_is_read_once_however_many_modules_a_program_has():
    reads = []

    class Counted(dict):
        def items(self):
            reads.append(self)
            return super().items()

    program = {f"part_{it}": vars(module(f"part_{it}", "def f(): pass")) for it in range(50)}
    library = Counted(f=program["part_7"]["f"])
    found = find_aliases(program, program | {"library": library})
    assert (len(reads), found["part_7"]) == (1, [(library, "f", "f")])
