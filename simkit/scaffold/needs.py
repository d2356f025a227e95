"""Finds what a program needs in order to run: variables, files, and answers to its requests."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from simkit.probe.credentials import is_file_of_them
from simkit.scaffold.draft import Draft
from simkit.scaffold.shapes import Shape
from simkit.scaffold.trials import LONGEST_WAIT_S, REQUIRED, Trial, Trials
from simkit.wire.registry import dummy_keys

_MOST_ROUNDS, _MOST_EVENTS = 30, 300
# A variable's value, by its name.
_VALUES = {
    r"^AWS_(DEFAULT_)?REGION$": "us-east-1",
    r"(URL|URI|ENDPOINT|WEBHOOK)$": "https://{}.example.com",
    r"HOST$": "{}.example.com",
    r"(FILE|PATH)$": "{}.json",
    r"(TOKEN|KEY|SECRET|PASSWORD)$": "dummy-{}",
    r"(SECONDS|SECS|_S|INTERVAL|PERIOD|TIMEOUT)$": "60",
    r"(^|_)MIN(_|$)": "0",
}
_NUMBER = "3"


def meet_needs(trials: Trials, draft: Draft) -> Trial:
    """Run it until a run asks for nothing new. Zeros and other numbers take it different ways."""
    for _ in range(_MOST_ROUNDS):
        draft.filler = 1
        before = draft.subject()
        for filler in (0, 1):
            draft.filler = filler
            trial = _run(trials, draft)
            _add_sources(trials, draft, trial)
        _add_variables(trials, draft, trial)
        if draft.subject() == before and _is_idle(trial):
            draft.entry = draft.entry.uncalled_function() or draft.entry
        if draft.subject() == before and trial.problem and not trial.has_called:
            _add_library_variable(trials, draft, trial)
        if draft.subject() == before:
            break
    return trial


def _run(trials: Trials, draft: Draft, demands: Sequence[int] = (0,)) -> Trial:
    return trials.run(draft, demands, LONGEST_WAIT_S, most_events=_MOST_EVENTS, spies=True)


def meet_later_needs(trials: Trials, draft: Draft, demands: Sequence[int]) -> None:
    """Those that show only as the fleet grows and shrinks."""
    for _ in range(_MOST_ROUNDS):
        before = draft.subject()
        trial = _run(trials, draft, demands)
        _add_sources(trials, draft, trial)
        _add_variables(trials, draft, trial)
        if draft.subject() == before:
            break


def _is_idle(trial: Trial) -> bool:
    asks = any(source.method for source in trial.reads_s)
    return trial.has_exited and not (trial.has_called or asks or trial.problem)


def _add_sources(trials: Trials, draft: Draft, trial: Trial) -> None:
    for source in trial.reads_s:
        name = source.place
        if source.method:
            shape = Shape("number" if source.method == "GET" else "object")
            draft.sources.setdefault(source, shape)
        elif source not in draft.sources and name not in draft.files:
            is_needed = os.path.isfile(name) and not is_file_of_them(Path(name))
            draft.files += [name] if is_needed else []
    # A file that the program writes is about real machines, so a run starts without it.
    draft.files = [it for it in draft.files if it not in trials.written]


def _add_variables(trials: Trials, draft: Draft, trial: Trial) -> None:
    """One that has no default is set only if the program gets nowhere without it."""
    before, keys = dict(draft.environment), dummy_keys()
    said = f"{trial.problem}\n{trial.output}".lower()
    for name, default in trials.variables.items():
        is_wanted = default is None and (name.lower() in said or _is_known(name))
        if name in keys:
            draft.environment.setdefault(name, keys[name])
        elif default is REQUIRED or (is_wanted and not trial.has_called):
            draft.environment.setdefault(name, _value_for(name))
    for name, value in before.items():
        if re.search(rf"(literal|convert).*'{re.escape(value)}'", said):
            draft.environment[name] = _NUMBER


def _add_library_variable(trials: Trials, draft: Draft, trial: Trial) -> None:
    """One whose last word is in the error, if it gets the program past that."""
    words = re.findall("[A-Z]+", f"{trial.problem} {trial.output}".upper())
    for name in sorted(
        trials.library_variables - dummy_keys().keys(), key=lambda it: (len(it), it)
    ):
        if name.rpartition("_")[2] in words and _is_known(name):
            tried = replace(draft, environment={name: _value_for(name)} | draft.environment)
            if _run(trials, tried).problem != trial.problem:
                draft.environment = tried.environment
                return


def _is_known(name: str) -> bool:
    return any(re.search(pattern, name) for pattern in _VALUES)


def _value_for(name: str) -> str:
    value = next((text for it, text in _VALUES.items() if re.search(it, name)), "dummy-{}")
    return value.format(re.sub(r"[\W_]+", "-", name.lower()))
