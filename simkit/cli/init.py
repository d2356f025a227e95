"""`simkit init`."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import Model, check_model, finish
from simkit.cli.unconfined import Unconfined
from simkit.errors import InputError
from simkit.files.text import encodable
from simkit.probe.invocation import Invocation
from simkit.probe.workspace import read_settings
from simkit.redaction import redact
from simkit.report.terminal import printable
from simkit.scaffold import project
from simkit.scaffold.draft import CLASS, FILE, Draft
from simkit.scaffold.entry import Entry, entry_of
from simkit.scaffold.shapes import literal
from simkit.scaffold.study import Study, study

_MEANINGS = {
    "min_machines": "what it kept with no demand",
    "max_machines": "the most that it kept. Add any spare that it may have while replacing one",
    "period_s": "from one look at the demand to the next",
    "restart_s": "it ends by itself, so cron is taken to run it. Set both to cron's period",
    "settle_s": "the time that it gets to come right after faults",
}


def init(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", help="What starts your program, or module:function."),
    ] = None,
    down: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="For a launcher: what removes it all, in quotes."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A variable, in place of a guess. No real keys."),
    ] = None,
    model: Model = None,
    unconfined: Unconfined = False,
) -> None:
    """Watch your program run, and write a subject, settings and a CI workflow for it."""

    def work() -> ExitCode:
        words, line = (command, down) if command else _ask(down)
        check_model(model)
        return _init(Invocation(None, tuple(words), tuple(env or ()), down=line), model)

    finish(work)


def _ask(down: str | None) -> tuple[list[str], str | None]:
    words: list[str] = []
    try:
        if sys.stdin and sys.stdin.isatty():
            words = shlex.split(input("The command that starts your program: "))
        if words and down is None:
            down = input("The command that removes what it made (Enter for none): ").strip() or None
    except (EOFError, ValueError):
        words = []
    if not words:
        raise InputError("name the command that starts your program: simkit init -- python app.py")
    return words, down


def _init(given: Invocation, model: str | None) -> ExitCode:
    _check_fit_to_commit(given)
    entries = [entry_of(given.words(action)) for action in given.actions]
    shared = {"model": model} if model else {}
    if entries[0] is None or entries[-1] is None:
        return _set_up_probe(given, None, shared)
    if os.path.lexists(FILE):
        raise InputError(f"{FILE} exists, and is left as it is. For a new one, move it away")
    _say("Watching it run in the simulator, with no faults and nothing real in reach.")
    draft = Draft(entries[0], entries[1] if given.down else None, read_settings(given.env))
    found = study(draft, model)
    draft = found.draft
    if found.is_one_off and ":" in draft.entry.main and not shutil.which(given.command[0]):
        raise InputError("it makes something and ends. Name what removes that, with --down")
    _say("", "Guessed:", *(f"  {line}" for line in _guesses(found, entries[0], given)), "")
    if found.is_one_off:
        return _set_up_probe(given, draft, shared)
    _say(project.write_new(Path(FILE), draft.subject()))
    is_set = _add_settings("tool.simkit", {"subject": f"{FILE}:{CLASS}", **shared})
    _say(project.add_workflow(None, draft.entry), "")
    if draft.unfinished:
        _say(f"The subject is not finished: {draft.unfinished}", "")
    steps = [f"edit set_demand and the settings in {FILE}"] * bool(draft.unfinished)
    _say_next([*steps, "simkit check"], is_set)
    return ExitCode.INCONCLUSIVE if draft.unfinished else ExitCode.PASS


def _check_fit_to_commit(given: Invocation) -> None:
    for setting in given.env:
        if "=" not in setting:
            raise InputError(f"--env takes NAME=VALUE here, since {setting} goes into a file")
    values = [setting.partition("=")[2] for setting in given.env]
    for word in (*given.command, given.down or "", *values):
        if encodable(word) != word:
            raise InputError("the command line is not valid UTF-8, so no file could hold it")
        if redact(word) != word:
            raise InputError("a credential would go into a file. Give a dummy value in its place")


def _set_up_probe(given: Invocation, draft: Draft | None, shared: dict[str, str]) -> ExitCode:
    for action in given.actions:
        if not (draft or shutil.which(program := given.words(action)[0])):
            raise InputError(f"cannot run {program!r}: there is no such program")
    environment = draft.environment if draft else read_settings(given.env)
    answers = [
        {"method": source.method, "url": source.place, "json": shape.value(draft.filler)}
        for source, shape in (draft.sources.items() if draft else ())
        if draft
    ]
    env = [f"{name}={value}" for name, value in environment.items()]
    values = {"command": given.command, "down": given.down, "env": env, "answers": answers}
    why = "It makes something and ends" if draft else "No subject can start it, so it was not run"
    _say(f"{why}. It is a case for `simkit probe`.")
    needed = {key: value for key, value in values.items() if value}
    is_set = _add_settings("tool.simkit.probe", {**needed, **shared})
    _say(project.add_workflow("simkit probe", draft.entry if draft else None), "")
    _say_next(["simkit probe"], is_set)
    return ExitCode.PASS


def _guesses(found: Study, given_entry: Entry, given: Invocation) -> Iterator[str]:
    draft = found.draft
    if draft.entry != given_entry:
        yield f"{given_entry.main} only defines things, so it starts at {draft.entry.main}"
    for name in sorted(draft.environment.keys() - read_settings(given.env).keys()):
        yield f"{name}={draft.environment[name]}"
    for source, shape in draft.sources.items():
        answer = literal(shape.value(draft.filler, draft.demand, draft.amount))
        yield f"{source} {'is the demand:' if source == draft.demand_source else 'gives'} {answer}"
    yield from (f"{name} is copied to each run's disk" for name in draft.files)
    for name, value in () if draft.unfinished else draft.settings.items():
        yield f"{name} = {value}: {_MEANINGS.get(name, 'what it made')}"
    if draft.down:
        yield "Two commands may overlap. If not, set concurrent_processes = False"
        yield "Other people use the account too. If not, set neighbours = False"
    elif not found.is_one_off:
        yield "Other people use the account too. If not, have foreign_machines() return []"
    if found.unset:
        yield f"These are left unset: {', '.join(found.unset)}"


def _add_settings(table: str, values: dict[str, object]) -> bool:
    if done := project.add_table(table, values):
        _say(done)
    else:
        _say("Left pyproject.toml as it is, since it cannot take this table at its end:", "")
        _say(project.table_text(table, values))
    return bool(done)


def _say_next(steps: Sequence[str], is_set: bool) -> None:
    first = [] if is_set else ["put those settings into pyproject.toml"]
    _say("Next:", *(f"  {step}" for step in (*first, *steps)))
    _say("For CI, set the repository variable SIMKIT_GIT_URL, as the workflow says.")


def _say(*lines: str) -> None:
    print(printable(redact("\n".join(lines))), flush=True)
