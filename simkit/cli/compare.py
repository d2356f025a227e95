"""`simkit compare`."""

from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import Json, finish
from simkit.cli.unconfined import Unconfined


def compare(
    recording: Annotated[
        Path, typer.Argument(metavar="FILE", help="The exchanges that a live certification saved.")
    ],
    adapter: Annotated[
        str | None, typer.Option(metavar="M:C", help="The run's adapter, if it has moved.")
    ] = None,
    vendor: Annotated[
        str | None, typer.Option(metavar="M:C", help="A fake in place of the adapter's own.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The fake's sizes, regions and timings.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A known difference, or a pattern such as '* wording'."),
    ] = None,
    json: Json = False,
    unconfined: Unconfined = False,
) -> None:
    """Play a live certification's requests against the fake, and list each difference."""
    from simkit.certify.recording.command import CompareCommand
    from simkit.report.formats import json_bytes

    def work() -> ExitCode:
        command = CompareCommand(recording, adapter, vendor, model, ignore or ())
        differences, report = command.run(json_only=json)
        if json:
            typer.echo(json_bytes(report), nl=False)
        return ExitCode.BROKEN_RULE if differences else ExitCode.PASS

    finish(work)
