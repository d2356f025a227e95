"""`simkit list`."""

from enum import StrEnum
from typing import Annotated

import typer

from simkit.cli.options import Json, finish


class Topic(StrEnum):
    SUITES = "suites"
    INVARIANTS = "invariants"
    FAULTS = "faults"
    MODELS = "models"
    ADAPTERS = "adapters"
    WHATIFS = "whatifs"


def list(
    topic: Annotated[Topic | None, typer.Argument(help="With none, all of them.")] = None,
    json: Json = False,
) -> None:
    """Show the suites, invariants, faults, models, adapters and what-ifs that there are."""
    from simkit.cli import listing

    finish(lambda: listing.show([topic] if topic else [*Topic], json))
