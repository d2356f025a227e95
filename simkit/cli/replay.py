"""`simkit replay`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli import settings
from simkit.cli.exit_codes import ExitCode
from simkit.cli.hash_seed import pin_hash_seed
from simkit.cli.options import DEFAULT_OUT, Json, Model, Out, Subject, Watchdog, check_model, finish
from simkit.cli.output import Output
from simkit.cli.unconfined import Unconfined
from simkit.engine import named_code
from simkit.engine.suites import is_in_a_suite
from simkit.engine.token import Token, decode, encode
from simkit.errors import InputError
from simkit.files.shipped import actual_path
from simkit.pytest_plugin import pinning
from simkit.workers import local
from simkit.workers.batch import Batch, plugin_options

_MAX_TOKEN_CHARACTERS = 2**24


def replay(
    token: Annotated[
        str, typer.Argument(help="From a failure's last line, or - to read it from standard input.")
    ],
    subject: Subject = None,
    model: Model = None,
    history: Annotated[
        bool, typer.Option("--history", help="Print every event, with your log lines.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stop in pdb where the rule is broken.")
    ] = False,
    pin: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add a regression test to this pytest file.")
    ] = None,
    out: Out = DEFAULT_OUT,
    json: Json = False,
    watchdog: Watchdog = None,
    unconfined: Unconfined = False,
) -> None:
    """Run one failure again. On changed code, this checks the fix."""

    def work() -> ExitCode:
        text = sys.stdin.read(_MAX_TOKEN_CHARACTERS) if token == "-" else token
        decoded = decode(text)
        is_probe = decoded.scenario.startswith("probe/")
        if is_probe and (debug or pin):
            raise InputError(
                "a probe runs a whole command, so --debug and --pin do not apply to it"
            )
        pin_hash_seed(decoded.hash_seed, text if token == "-" else None)
        output = Output(out, json, shows_history=history)
        if is_probe:
            from simkit.cli.probe import replay_probe

            return replay_probe(text, subject, model, output)
        settings.set_watchdog(settings.resolve(None, watchdog=watchdog))
        code = _replay(text, decoded, subject, model, output, debug=debug)
        if pin is not None and code is not ExitCode.INTERRUPTED:
            _pin(decoded, pin, output)
        return code

    finish(work)


def _replay(
    text: str,
    decoded: Token,
    subject: str | None,
    model: str | None,
    output: Output,
    *,
    debug: bool,
) -> ExitCode:
    name = decoded.scenario
    path = actual_path(name.partition("::")[0])
    if "::" in name and not os.path.isfile(path):
        raise InputError(f"the token is for {name}; run this from the folder that has that file")
    if "::" not in name and ("<locals>" in name or "<lambda>" in name):
        raise InputError(f"the token is for {name}; replay it with simkit.replay(function, token)")
    named_code.require_agreement(decoded, loads_scenario=True, loads_subject=subject is None)
    check_model(model)
    output.prepare()
    named_code.remember(subject=subject)
    suite = name.partition("/")[0]
    is_stock = is_in_a_suite(name)
    batch = Batch(
        [os.path.join(".", path)] if "::" in name else [suite] if is_stock else [],
        plugin_options(replay=text, subject=subject, model=model),
        is_stock,
        debug=debug,
        subject=subject or decoded.subject,
        model=model,
        replay=text,
    )
    return output.run(lambda: local.replay(batch, output))


def _pin(decoded: Token, path: Path, output: Output) -> None:
    """The token from this replay, if it failed: that has the subject and model that were named."""
    found = output.results[0].outcome.failure
    about, text = (found.id, found.token) if found else (decoded.scenario, encode(decoded))
    output.say(f"pinned as {path}::{pinning.pin(text, about, path)}")
