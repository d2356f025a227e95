"""What is known about a program so far, and the subject that says so."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from simkit.scaffold.entry import Entry
from simkit.scaffold.shapes import Code, Shape, literal

FILE, CLASS = "simkit_subject.py", "Program"


class Source(NamedTuple):
    """Something that the program reads, and that no fake provides."""

    method: str  # Empty for a file.
    place: str

    def __str__(self) -> str:
        return f"{self.method or 'the file'} {self.place}"


@dataclass
class Draft:
    entry: Entry
    down: Entry | None
    environment: dict[str, str]
    sources: dict[Source, Shape] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # The project's, which the run's disk needs.
    demand: Shape | None = None  # The part of a source that holds it.
    amount: str = "machines"  # What that part is set to.
    filler: int = 0  # Every other number and length.
    settings: dict[str, object] = field(default_factory=dict)
    unfinished: str = ""  # Why the user must write `set_demand`.

    @property
    def demand_source(self) -> Source | None:
        holders = (it for it, shape in self.sources.items() if self.demand in [*shape.amounts()])
        return next(holders, None)

    def subject(self) -> str:
        base = "LauncherSubject" if self.down else "AutoscalerSubject"
        members = "\n\n".join("\n".join(lines) for lines in self._members() if lines)
        body = "".join(f"    {line}\n" if line else "\n" for line in members.split("\n"))
        folders = dict.fromkeys(it.folder for it in (self.entry, self.down) if it)
        paths = [f"sys.path.insert(0, str(HERE / {literal(it)}))" for it in folders if it != "."]
        head = ["HERE = Path(__file__).parent", *paths] if paths or self.files else []
        needs = {
            "json": any(not it.method for it in self.sources),
            "pkgutil": self.down and ":" in self.entry.main + self.down.main,
            "runpy": self.down and not (":" in self.entry.main and ":" in self.down.main),
            "shutil": self.files,
            "sys": self.down or paths,
        }
        imports = [f"import {name}" for name, is_needed in needs.items() if is_needed]
        blocks = [
            ['"""Describes the program to simkit. `simkit init` wrote it, for you to edit."""'],
            imports + ["from pathlib import Path"] * bool(head),
            [f"from simkit.subjects import {base}"],
            head,
        ]
        top = "\n\n".join("\n".join(lines) for lines in blocks if lines)
        return f"{top}\n\n\nclass {CLASS}({base}):\n{body}"

    def _members(self) -> Iterator[list[str]]:
        start = {} if self.down else {"main": self.entry.main, "arguments": self.entry.arguments}
        pairs = [f"    {literal(name)}: {literal(it)},\n" for name, it in self.environment.items()]
        given = {**start, "environment": pairs and Code(f"{{\n{''.join(pairs)}}}")}
        values = {name: value for name, value in given.items() if value} | self.settings
        yield [f"{name} = {literal(value)}" for name, value in values.items()]
        set_up = [line for it in self.files for line in _copy(it)]
        for source in self.sources:
            set_up += self._answer(source) if source != self.demand_source else []
        yield _method("set_up(self)" if self.down else "start(self)", set_up)
        if self.down:
            yield _method("up(self)", _run(self.entry))
            yield _method("down(self)", _run(self.down))
            return
        body = self._answer(self.demand_source) if self.demand_source else ["pass"]
        if self.unfinished:
            advice = "Make what the program reads call for this many machines"
            body = [f"raise NotImplementedError({literal(advice)})", *body * bool(self.demand)]
        yield _method("set_demand(self, machines)", body)

    def _answer(self, source: Source) -> list[str]:
        value = literal(self.sources[source].value(self.filler, self.demand, self.amount))
        if source.method:
            return [f"self.sim.stub({literal(source.method)}, {literal(source.place)}, {value})"]
        # Renamed into place, or the program could find it half written.
        return [
            *_make_folder(source.place),
            f'(self.sim.dir / ".draft").write_text(json.dumps({value}))',
            f'(self.sim.dir / ".draft").replace(self.sim.dir / {literal(source.place)})',
        ]


def _method(signature: str, body: list[str]) -> list[str]:
    return [f"def {signature}:", *(f"    {line}" for line in body)] if body else []


def _make_folder(file: str) -> list[str]:
    folder = file.rpartition("/")[0]
    return [f"(self.sim.dir / {literal(folder)}).mkdir(parents=True, exist_ok=True)"] * bool(folder)


def _copy(file: str) -> list[str]:
    name = literal(file)
    return [*_make_folder(file), f"shutil.copyfile(HERE / {name}, self.sim.dir / {name})"]


def _run(entry: Entry) -> list[str]:
    call = f'runpy.run_module({literal(entry.main)}, run_name="__main__")'
    if ":" in entry.main:
        call = f"pkgutil.resolve_name({literal(entry.main)})()"
        call = f"sys.exit({call})" if entry.returns_status else f"return {call}"
    return [f"sys.argv = {literal([entry.module, *entry.arguments])}", call]
