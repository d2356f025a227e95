"""`simkit check`."""

from typing import Annotated

import typer

from simkit.cli.options import DEFAULT_OUT, Json, Model, Out, Subject, finish, pin_hash_seed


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
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Search stock suites or your own scenarios for broken rules."""
    pin_hash_seed(0)
    from simkit.cli import commands
    from simkit.cli.output import Output

    output = Output(out, json)
    finish(lambda: commands.check(targets or [], subject, runs, time, seed, jobs, model, output))
