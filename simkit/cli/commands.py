"""What `check` and `replay` do."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import available_cores
from simkit.cli.output import Output
from simkit.cli.pytest_session import Batch, run_batch
from simkit.cli.workers import run_in_workers
from simkit.errors import InputError, suggestion
from simkit.fakes import load_model
from simkit.report.results import ScenarioResult
from simkit.search import api, loading, token
from simkit.suites import SUITES, suite_file

_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600}


def check(
    targets: Sequence[str],
    subject: str | None,
    runs: int | None,
    duration: str | None,
    seed: int | None,
    jobs: int | None,
    model: str | None,
    output: Output,
) -> ExitCode:
    seconds = None if duration is None else _seconds(duration)
    suites = [target for target in dict.fromkeys(targets) if target in SUITES]
    paths = [_existing(target) for target in targets if target not in SUITES]
    fitting = _check_inputs(subject, model, output)
    if unfit := [suite for suite in suites if suite not in fitting]:
        raise InputError(f"{subject} is a subject for {', '.join(fitting)}, not for {unfit[0]}")
    stock = [str(suite_file(suite)) for suite in (suites if targets else fitting)]
    options = _options(runs=runs, seed=seed, subject=subject, model=model)
    batches = []
    # The user's files go first, so that a mistake in them does not wait for the stock suites,
    # and by default in one process, since their fixtures may not bear being set up twice.
    for files, usual_jobs in ((paths, 1), (stock, min(available_cores(), 3 * len(stock)))):
        if files:
            share_s = seconds and seconds * len(files) / len(stock + paths)
            batches.append(Batch(files, options, files is stock, share_s, jobs or usual_jobs))
    return _run(batches, output)


def replay(text: str, subject: str | None, model: str | None, output: Output) -> ExitCode:
    decoded = token.decode(text)
    name = decoded.scenario
    _check_inputs(subject or decoded.subject, model, output)
    options = _options(replay=text, subject=subject, model=model)
    if "::" in name:
        path = loading.actual_path(name.partition("::")[0])
        if not os.path.isfile(path):
            raise InputError(
                f"the token is for {name}; run this from the folder that has that file"
            )
        return _run([Batch([os.path.join(".", path)], options, stock=False)], output)
    if (suite := name.partition("/")[0]) in SUITES and ":" not in name:
        return _run([Batch([str(suite_file(suite))], options, stock=True)], output)
    if "<locals>" in name or "<lambda>" in name:
        raise InputError(f"the token is for {name}; replay it with simkit.replay(function, token)")
    with output.user_code():
        outcome = api.replay(loading.load(name, "scenario"), text, subject=subject)
    output.add(ScenarioResult(name, outcome), 0)
    return output.finish()


def _check_inputs(subject: str | None, model: str | None, output: Output) -> Sequence[str]:
    """Refuse bad input before any search. Returns the suites that the subject can take."""
    if model is not None:
        load_model(model)
    with output.user_code():
        suites = SUITES if subject is None else api.load_subject(subject).suites  # type: ignore[attr-defined]
    output.prepare()
    return suites


def _run(batches: Sequence[Batch], output: Output) -> ExitCode:
    try:
        for batch in batches:
            output.begin_batch()
            (run_batch if batch.jobs == 1 else run_in_workers)(batch, output)
    except KeyboardInterrupt:
        output.finish(interrupted=True)
        return ExitCode.INTERRUPTED
    finally:
        output.stop_progress()
    return output.finish()


def _options(**values: object) -> list[str]:
    return [f"--simkit-{name}={value}" for name, value in values.items() if value is not None]


def _existing(target: str) -> str:
    path = target.partition("::")[0]
    if os.path.exists(path):
        return target
    # The README's paths work from an installed wheel too.
    if os.path.exists(shipped := loading.actual_path(path)):
        return shipped + target.removeprefix(path)
    if os.sep in path or path.endswith(".py"):
        raise InputError(f"there is no file or folder {path}")
    raise InputError(f"unknown suite {target!r}. {suggestion(target, SUITES)}")


def _seconds(duration: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh]?)", duration.strip().lower())
    if match is None or not float(match[1]):
        raise InputError(f"--time takes a length such as 30s, 10m or 2h, not {duration!r}")
    return float(match[1]) * _UNITS_S[match[2]]
