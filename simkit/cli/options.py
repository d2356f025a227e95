"""The options, limits and ending that commands share."""

import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.exit_codes import ExitCode
from simkit.errors import InputError

DEFAULT_OUT = Path("reports/latest")
MAX_JOBS = 256
# With no terminal, a line now and then keeps a CI job from looking dead.
HEARTBEAT_S = 10.0
WIDTH_OF_A_FILE = 200

Out = Annotated[Path, typer.Option(metavar="DIR", help="For reports.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the JSON report on stdout.")]
Subject = Annotated[
    str | None,
    typer.Option(metavar="M:C", help="Your controller, as module:Class or path.py:Class."),
]
Model = Annotated[
    str | None, typer.Option(metavar="FILE", help="A model file, or a shipped model's name.")
]
Watchdog = Annotated[
    str | None,
    typer.Option(metavar="10s", help="Code that spins or blocks for this long is a hang."),
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask scheduler at this address.")
]


def prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write reports to {folder}: {error.strerror}") from None


def check_model(model: str | None) -> None:
    if model is not None:
        from simkit.fakes.model import load_model

        load_model(model)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def finish(work: Callable[[], ExitCode]) -> None:
    from simkit.redaction import environment, redact

    environment.watch()
    try:
        code = work()
    except InputError as error:
        print(redact(f"simkit: {error}"), file=sys.stderr)
        code = ExitCode.BAD_INPUT
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception:
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        print("simkit: this is a fault in simkit itself, not in your code", file=sys.stderr)
        code = ExitCode.KIT_FAULT
    raise typer.Exit(code)
