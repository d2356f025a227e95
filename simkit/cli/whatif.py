"""`simkit whatif`."""

from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.options import DEFAULT_OUT, Cluster, Json, finish


def whatif(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A what-if file, or a shipped one: runner-pool, submit-queue, weight-rollout, ...",
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a key. Several values, as 32,40,48, vary it."
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=256, metavar="N", help="Replications at once. A long run uses all cores."
        ),
    ] = None,
    cluster: Cluster = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where whatif.html, .json and .csv go.")
    ] = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Simulate a pool, a queue or a rollout, and find the cheapest setup that meets a goal."""
    from simkit.cli.whatif_run import run

    finish(lambda: run(file, settings or [], jobs, cluster, out, json))
