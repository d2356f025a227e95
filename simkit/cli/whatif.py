"""`simkit whatif`."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from simkit.cli.exit_codes import ExitCode
from simkit.cli.options import (
    DEFAULT_OUT,
    HEARTBEAT_S,
    MAX_JOBS,
    WIDTH_OF_A_FILE,
    Cluster,
    Json,
    available_cores,
    finish,
    prepare_folder,
)
from simkit.whatif import WhatIfResult
from simkit.whatif.kind import Sample
from simkit.whatif.loading import load_plan
from simkit.whatif.output.terminal import renderables
from simkit.whatif.running import Cores, Map, study_of
from simkit.whatif.settings import parse_setting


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
            "--set",
            metavar="KEY=VALUE",
            help="Change a key. 32,40,48 varies it, and 1..64 optimises it.",
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_JOBS,
            metavar="N",
            help="Replications at once. A long run uses all cores.",
        ),
    ] = None,
    cluster: Cluster = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the page, the JSON and the CSV files go.")
    ] = DEFAULT_OUT,
    json: Json = False,
) -> None:
    """Simulate a pool, a queue or a rollout, and find the cheapest setup that meets a goal."""
    finish(lambda: _run(file, settings or [], jobs, cluster, out, json))


def _run(
    file: str, settings: Sequence[str], jobs: int | None, cluster: str | None, out: Path, json: bool
) -> ExitCode:
    plan = load_plan(file, dict(map(parse_setting, settings)))
    prepare_folder(out)
    total = None if plan.space else len(plan.cases) * plan.replications
    study, is_interrupted = None, False
    try:
        with _mapping(jobs, cluster) as run_all, _with_progress(run_all, total) as counted:
            study = study_of(plan, counted)
            result = study.run()
    except KeyboardInterrupt:
        if study is None or not study.has_a_result:
            raise
        result, is_interrupted = study.result(), True
    _show(result, json)
    result.write(out)
    print(f"The page is {out / 'whatif.html'}", file=sys.stderr if json else sys.stdout)
    if is_interrupted:
        return ExitCode.INTERRUPTED
    if result.best is not None or not result.goals:
        return ExitCode.PASS
    is_unsure = any(case.goal == "unsure" for case in result.cases)
    return ExitCode.INCONCLUSIVE if is_unsure else ExitCode.BROKEN_RULE


@contextlib.contextmanager
def _mapping(jobs: int | None, address: str | None) -> Iterator[Map]:
    if address is None:
        with Cores(jobs or available_cores(), only_if_slow=jobs is None) as cores:
            yield cores
        return
    from simkit.workers import cluster

    with cluster.connected(address) as client:
        yield cluster.map_on(client)


@contextlib.contextmanager
def _with_progress(run_all: Map, total: int | None) -> Iterator[Map]:
    console = Console(file=sys.stderr)
    bar = Progress(console=console, transient=True) if console.is_terminal else None
    task = bar.add_task("Simulating", total=total) if bar else None
    done, said_s = 0, time.monotonic()

    def counted(work: Any, tasks: Any) -> Iterator[Sample]:
        nonlocal done, said_s
        for sample in run_all(work, tasks):
            yield sample
            done += 1
            if bar and task is not None:
                bar.advance(task)
            elif time.monotonic() - said_s > HEARTBEAT_S:
                said_s = time.monotonic()
                of = f" of {total:,}" if total else ""
                print(f"...   {done:,}{of} replications", file=sys.stderr)

    with bar or contextlib.nullcontext():
        yield counted


def _show(result: WhatIfResult, json: bool) -> None:
    if json:
        print(result.to_json(), end="", flush=True)
    stream = sys.stderr if json else sys.stdout
    console = Console(file=stream, width=None if stream.isatty() else WIDTH_OF_A_FILE)
    for part in renderables(result):
        console.print(part, soft_wrap=not hasattr(part, "columns"))
