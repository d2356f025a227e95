"""`simkit check`. Workers wait for this to load, so what few checks need is imported late."""

import contextlib
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import (
    MAX_JOBS,
    Cluster,
    Json,
    Model,
    Subject,
    Watchdog,
    available_cores,
    check_model,
    finish,
)
from simkit.cli.output import Output
from simkit.cli.settings import Settings, resolve, set_watchdog
from simkit.cli.unconfined import Unconfined
from simkit.engine import named_code
from simkit.engine.suites import STOCK_SUITES, scenarios, stock_name, suite_names
from simkit.errors import InputError, suggestion
from simkit.files.shipped import actual_path
from simkit.report.baseline import Baseline
from simkit.sandbox import child
from simkit.workers import bundle
from simkit.workers.batch import Batch, plugin_options
from simkit.workers.coordinator import Coordinator
from simkit.workers.local import LocalPool
from simkit.workers.saved import SavedFailures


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
            min=1, max=MAX_JOBS, metavar="N", help="Workers. The default is one for each core."
        ),
    ] = None,
    cluster: Cluster = None,
    ship: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Send this to the cluster too, beside your code."),
    ] = None,
    model: Model = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="quick, nightly, or one from pyproject.toml."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Findings that do not fail the check.")
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Add what is found to the baseline.")
    ] = False,
    saved: Annotated[
        bool | None,
        typer.Option("--saved/--no-saved", help="Try earlier failures first, and save new ones."),
    ] = None,
    coverage: Annotated[
        bool,
        typer.Option("--coverage", help="Print the faults and `except` clauses that were missed."),
    ] = False,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="For reports. The default is reports/latest.")
    ] = None,
    json: Json = False,
    watchdog: Watchdog = None,
    unconfined: Unconfined = False,
) -> None:
    """Search stock suites or your own scenarios for broken rules."""

    def work() -> ExitCode:
        settings = resolve(
            profile,
            targets=targets or None,
            subject=subject,
            model=model,
            runs=runs,
            time=time,
            watchdog=watchdog,
            seed=seed,
            jobs=jobs,
            cluster=cluster,
            ship=ship or None,
            baseline=baseline,
            saved=saved,
            out=out,
        )
        output = Output(Path(settings.out), json, shows_coverage=coverage)
        return _run(settings, output, accept=accept)

    finish(work)


def _run(settings: Settings, output: Output, *, accept: bool) -> ExitCode:
    output.baseline = Baseline.from_flags(settings.baseline, accept=accept)
    if settings.seed == "random":
        seed = secrets.randbelow(2**31)
        settings = msgspec.structs.replace(settings, seed=seed)
        output.say(f"seed {seed}")
    set_watchdog(settings)
    batches = _batches(settings, output)
    saved = (
        SavedFailures(output.folder, settings.subject, settings.model) if settings.saved else None
    )
    if saved is not None:
        batches = [replace(batch, saved=_trusted(saved)) for batch in batches]
    with contextlib.ExitStack() as stack:
        run = _way_to_run(settings, batches, output, stack)

        def work() -> None:
            for batch in batches:
                output.begin_batch()
                run(batch)

        try:
            code = output.run(work)
        finally:
            _remember(output, settings.subject)
    if saved is not None:
        saved.update(output.results)
    return code


def _trusted(saved: SavedFailures) -> dict[str, tuple[str, ...]]:
    return {
        scenario: tuple(filter(named_code.has_trusted_inputs, tokens))
        for scenario, tokens in saved.tokens().items()
    }


def _remember(output: Output, subject: str | None) -> None:
    named_code.remember([result.name for result in output.results], subject)
    for result in output.results:
        named_code.remember_findings((*result.outcome.failures, *result.accepted))


def _batches(settings: Settings, output: Output) -> list[Batch]:
    targets, subject, seconds = settings.targets, settings.subject, settings.seconds
    suites = [target for target in dict.fromkeys(targets) if _is_stock(target)]
    paths = [_existing(target) for target in targets if target not in suites]
    check_model(settings.model)
    output.prepare()
    stock = suites if targets else list(STOCK_SUITES)
    model = settings.model
    if settings.cluster is not None:
        paths = [bundle.portable(path) for path in paths]
        subject, model = subject and bundle.portable(subject), model and bundle.portable(model)
    options = plugin_options(runs=settings.runs, seed=settings.seed, subject=subject, model=model)
    # The user's files go first, so that a mistake in them does not wait for the stock suites.
    return [
        Batch(
            files,
            options,
            files is stock,
            seconds and seconds * len(files) / len(stock + paths),
            subject=subject,
            named_suites=suites,
            reports_handlers=output.shows_coverage,
        )
        for files in (paths, stock)
        if files
    ]


def _way_to_run(
    settings: Settings, batches: Sequence[Batch], output: Output, stack: contextlib.ExitStack
) -> Callable[[Batch], None]:
    if settings.cluster is not None:
        from simkit.workers import cluster

        files = _files_for_cluster(settings, batches)
        client = stack.enter_context(cluster.connected(settings.cluster))
        return lambda it: Coordinator(it, cluster.ClusterPool(client, it, files), output).run()
    jobs = settings.jobs or available_cores()
    return lambda it: Coordinator(it, LocalPool(it, jobs), output).run()


def _files_for_cluster(settings: Settings, batches: Sequence[Batch]) -> bytes:
    paths = [path for batch in batches if not batch.stock for path in batch.paths]
    references = [it for it in (*paths, settings.subject, settings.model) if it]
    if not (references or settings.ship):
        return b""
    return bundle.pack([*bundle.files_of(references), *settings.ship])


def _is_stock(target: str) -> bool:
    suite, slash, _ = target.partition("/")
    if suite not in suite_names() or not slash:
        return suite in suite_names()
    if os.path.exists(target.partition("::")[0]):
        return False
    names = child.run(lambda: [stock_name(suite, it) for it in scenarios(suite)], "the import")
    if target not in names:
        raise InputError(f"unknown scenario {target!r}. {suggestion(target, names)}")
    return True


def _existing(target: str) -> str:
    path = target.partition("::")[0]
    # The README's paths work from an installed wheel too.
    if os.path.exists(actual_path(path)):
        return target
    if os.sep in path or path.endswith(".py"):
        raise InputError(f"there is no file or folder {path}")
    raise InputError(f"unknown suite {target!r}. {suggestion(target, suite_names())}")
