"""The commands. Only the one that is named is imported, so that --help is quick."""

import ast
import importlib.metadata
import io
import os
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli import stale_reports
from simkit.cli.exit_codes import ExitCode
from simkit.engine.suites import STOCK_SUITES

# Each is a function in the module of the same name.
_COMMANDS = (
    *("init", "check", "replay", "whatif", "certify"),
    *("cleanup", "compare", "serve", "probe", "list"),
)
_EPILOGS = {"check": f"Suites: {', '.join(STOCK_SUITES)}."}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"simkit {importlib.metadata.version('fleet-simkit')}")
        raise typer.Exit


def simkit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the bugs that leak GPUs, by running control-plane code against simulated vendors."""


def make_app(commands: Collection[str] = _COMMANDS) -> typer.Typer:
    """Only `commands` can be run. The others are listed, and their modules are not imported."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(simkit)
    for name in _COMMANDS:
        if name in commands:
            command = getattr(importlib.import_module(f"simkit.cli.{name}"), name)
            app.command(name, epilog=_EPILOGS.get(name))(command)
        else:
            app.command(name, help=_docstring(name))(lambda: None)
    return app


def _docstring(command: str) -> str | None:
    module = ast.parse(Path(__file__).with_name(f"{command}.py").read_bytes())
    functions = {it.name: it for it in module.body if isinstance(it, ast.FunctionDef)}
    return ast.get_docstring(functions[command])


def main() -> None:
    if os.name != "posix":
        print("simkit: the simulator runs on Linux and macOS", file=sys.stderr)
        sys.exit(ExitCode.BAD_INPUT)
    for stream in (sys.stdout, sys.stderr):
        # A message from the user's code may not fit the terminal's encoding.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words, began_s = sys.argv[1:], time.time()
    named = [word for word in words if word in _COMMANDS]
    try:
        make_app(named[:1])(prog_name="simkit")
    except SystemExit as ending:
        if named and ending.code in (ExitCode.BAD_INPUT, ExitCode.KIT_FAULT):
            stale_reports.set_aside(named[0], words, began_s)
        raise
