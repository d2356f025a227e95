"""Commands and options. Each command imports its work late, so that --help is quick."""

import importlib.metadata
import io
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.exit_codes import ExitCode
from simkit.errors import InputError
from simkit.suites import SUITES

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_DEFAULT_OUT = Path("reports/latest")

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where report.json and junit.xml go.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the JSON report on stdout.")]
Subject = Annotated[
    str | None,
    typer.Option(metavar="M:C", help="Your controller, as module:Class or path.py:Class."),
]
Model = Annotated[
    str | None, typer.Option(metavar="FILE", help="A model file, or a shipped model's name.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"simkit {importlib.metadata.version('fleet-simkit')}")
        raise typer.Exit


@app.callback()
def simkit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the bugs that leak GPUs, by running control-plane code against simulated vendors."""


@app.command(epilog=f"Suites: {', '.join(SUITES)}.")
def check(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SUITE|PATH]...", help="With none, every suite that applies."),
    ] = None,
    subject: Subject = None,
    runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Runs for each scenario.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="10m", help="Search this long in all: 30s, 10m, 2h.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="S", help="The same seed gives the same runs.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=256, metavar="N", help="Scenarios at once. Stock suites use all cores."
        ),
    ] = None,
    model: Model = None,
    out: Out = _DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Search stock suites or your own scenarios for broken rules."""
    _pin_hash_seed(0)
    from simkit.cli import commands
    from simkit.cli.output import Output

    output = Output(out, json)
    _finish(lambda: commands.check(targets or [], subject, runs, time, seed, jobs, model, output))


@app.command()
def replay(
    token: Annotated[str, typer.Argument(help="From a failure's last line.")],
    subject: Subject = None,
    model: Model = None,
    out: Out = _DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Run one failure again. On changed code, this checks the fix."""
    from simkit.cli import commands
    from simkit.cli.output import Output
    from simkit.search.token import decode

    def work() -> ExitCode:
        _pin_hash_seed(decode(token).hash_seed or 0)
        return commands.replay(token, subject, model, Output(out, json))

    _finish(work)


def _pin_hash_seed(seed: int) -> None:
    """Start again under a fixed hash seed: the user's code may iterate over sets."""
    if not os.environ.get("PYTHONHASHSEED") and not sys.flags.ignore_environment:
        environ = os.environ | {"PYTHONHASHSEED": str(seed)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environ)


def _finish(work: Callable[[], ExitCode]) -> None:
    try:
        code = work()
    except InputError as error:
        print(f"simkit: {error}", file=sys.stderr)
        code = ExitCode.BAD_INPUT
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception:
        traceback.print_exc()
        print("simkit: this is a fault in simkit itself, not in your code", file=sys.stderr)
        code = ExitCode.KIT_FAULT
    raise typer.Exit(code)


def main() -> None:
    if os.name != "posix":
        print("simkit: the simulator runs on Linux and macOS", file=sys.stderr)
        sys.exit(ExitCode.BAD_INPUT)
    for stream in (sys.stdout, sys.stderr):
        # A message from the user's code may not fit the terminal's encoding.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="simkit")
