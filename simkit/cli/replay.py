"""`simkit replay`."""

from typing import Annotated

import typer

from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import DEFAULT_OUT, Json, Model, Out, Subject, finish, pin_hash_seed


def replay(
    token: Annotated[str, typer.Argument(help="From a failure's last line.")],
    subject: Subject = None,
    model: Model = None,
    out: Out = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Run one failure again. On changed code, this checks the fix."""
    from simkit.cli import commands
    from simkit.cli.output import Output
    from simkit.search.token import decode

    def work() -> ExitCode:
        if decode(token).scenario.startswith("probe/"):
            from simkit.cli import probing

            return probing.replay(token, subject, model, Output(out, json))
        pin_hash_seed(decode(token).hash_seed or 0)
        return commands.replay(token, subject, model, Output(out, json))

    finish(work)
