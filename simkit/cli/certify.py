"""`simkit certify`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli import stale_reports
from simkit.cli.exit_codes import BY_VERDICT, ExitCode
from simkit.cli.options import DEFAULT_OUT, Json, Out, finish, prepare_folder
from simkit.cli.unconfined import Unconfined
from simkit.errors import InputError


def certify(
    adapter: Annotated[
        str,
        typer.Argument(
            metavar="ADAPTER",
            help="A name from `simkit list adapters`, module:Class or path.py:Class.",
        ),
    ],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The endpoint, size, price and caps.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE", help="The simulated vendor's sizes, regions and timings."
        ),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Use the endpoint in --config. This may cost money.")
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the plan and the worst-case cost; send nothing."),
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A clause, a suite, or a pattern such as '*.http.*'."),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the clauses that failed in the report in --out.")
    ] = False,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Clauses whose failure is accepted.")
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Add the clauses that fail to the baseline.")
    ] = False,
    allow_permanent: Annotated[
        bool, typer.Option("--allow-permanent", help="Live, make tasks, which cannot be deleted.")
    ] = False,
    ledger: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file. By default, one in --out.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="For generated steps and faults.")] = 0,
    out: Out = DEFAULT_OUT,
    json: Json = False,
    unconfined: Unconfined = False,
) -> None:
    """Check an adapter against its ports' contracts and the stock suites."""
    from simkit.certify.commands import CertifyCommand
    from simkit.certify.setting import CertifyRequest
    from simkit.report import certificate, formats, results
    from simkit.report.baseline import Baseline

    def work() -> ExitCode:
        known, selected = Baseline.from_flags(baseline, accept=accept), only or []
        if ledger and formats.is_report(ledger):
            raise InputError(f"--ledger: a report could overwrite {ledger}; use another name")
        if failed:
            last = stale_reports.latest(out / "report.json")
            if not (ids := certificate.failed_ids(last)):
                raise InputError(f"--failed has nothing to run: no clause failed in {last}")
            selected += ids
        request = CertifyRequest(adapter, config, live, seed, allow_permanent, selected, model)
        command = CertifyCommand(request, out, json, known, ledger)
        if dry_run:
            code, document = ExitCode.PASS, formats.json_bytes(command.dry_run())
        else:
            if ledger and os.path.lexists(ledger):
                raise InputError(f"{ledger} exists, and a ledger is never overwritten")
            prepare_folder(out.absolute())
            ending = command.run()
            by_verdict = BY_VERDICT[results.verdict(ending.results)]
            code = ExitCode.INTERRUPTED if ending.interrupted else by_verdict
            document = formats.to_json(ending.results, ending.certificates)
        if json:
            typer.echo(document, nl=False)
        return code

    finish(work)
