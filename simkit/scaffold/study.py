"""Runs a program in the sandbox until it is known well enough to describe."""

import os
import sys
from dataclasses import dataclass, replace

from simkit.errors import InputError
from simkit.fakes import model as models
from simkit.sandbox import child
from simkit.scaffold.demand import find_demand, measure, shrinks
from simkit.scaffold.draft import Draft
from simkit.scaffold.needs import meet_needs
from simkit.scaffold.trials import CRON_PERIOD_S, Trial, Trials

_SHOWN_LINES = 5


@dataclass(frozen=True)
class Study:
    draft: Draft
    is_one_off: bool = False  # It makes something and ends, which is a case for `probe`.
    unset: tuple[str, ...] = ()  # The variables that it reads, and does without.


def study(draft: Draft, model: str | None) -> Study:
    trials = Trials(models.load(model or "auto"))

    def work() -> Study:
        sys.path.insert(0, os.getcwd())  # As when the subject is loaded from its file.
        with trials.simulator:
            found = (_of_launcher if draft.down else _of_daemon)(trials, draft)
        unset = tuple(it for it in trials.variables if it not in found.draft.environment)
        return replace(found, unset=unset)

    return child.run(work, "the program")


def _of_launcher(trials: Trials, draft: Draft) -> Study:
    meet_needs(trials, draft)
    for filler in (1, 0):
        draft.filler = filler
        trial = trials.run(draft, (), 0)
        if trial.machines and trial.machines[0] and not trial.problem:
            draft.settings["machines"] = trial.machines[0]
            return Study(draft)
    raise _got_nowhere(trials, trial, "the command made no machine, pod or endpoint")


def _of_daemon(trials: Trials, draft: Draft) -> Study:
    first = meet_needs(trials, draft)
    found = find_demand(trials, draft, first)
    has_finished = first.has_exited and first.made and not first.problem
    if has_finished and not (found and shrinks(trials, found)):
        return Study(draft, is_one_off=True)
    if found:
        measure(trials, found)
        return Study(found)
    if not (first.has_called or draft.sources) and (first.has_exited or not first.machines):
        raise _got_nowhere(trials, first, "the program ended before it called a cloud")
    draft.settings |= {"max_machines": 3, "period_s": CRON_PERIOD_S}
    why = "no answer that was tried, over HTTP or in a file, changed its number of machines"
    draft.unfinished = "\n".join([why, *_clues(trials.run(draft, [0], CRON_PERIOD_S))])
    return Study(draft)


def _clues(trial: Trial) -> list[str]:
    said = list(dict.fromkeys(trial.output.splitlines()[-_SHOWN_LINES:]))
    return [*filter(None, [trial.problem]), *(f"| {line[:300]}" for line in said)]


def _got_nowhere(trials: Trials, trial: Trial, what: str) -> InputError:
    lines = [f"{what}, so nothing was written", *_clues(trial)]
    if trials.variables:
        lines.append(f"It reads {', '.join(trials.variables)}.")
    return InputError(
        "\n".join([*lines, "Set what it needs with --env NAME=VALUE, or try `simkit probe`."])
    )
