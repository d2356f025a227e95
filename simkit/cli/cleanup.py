"""`simkit cleanup`."""

from pathlib import Path
from typing import Annotated

import typer

from simkit.cli.options import finish


def cleanup(
    ledger: Annotated[Path, typer.Argument(metavar="LEDGER", help="The ledger of a live run.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The run's config, if it has moved.")
    ] = None,
    adapter: Annotated[
        str | None, typer.Option(metavar="M:C", help="The run's adapter, if it has moved.")
    ] = None,
) -> None:
    """Remove whatever a killed certification left, and nothing else."""
    from simkit.cli import certifying

    finish(lambda: certifying.cleanup(ledger, config, adapter))
