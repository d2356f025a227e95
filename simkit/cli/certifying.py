"""What `certify` and `cleanup` do."""

from __future__ import annotations

import asyncio
import contextlib
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from simkit.certify import files, results
from simkit.certify.baseline import failed_ids, with_failures_accepted
from simkit.certify.certification import Certification
from simkit.certify.contracts import contract_of
from simkit.certify.ledger import Ledger
from simkit.certify.plan import PortPlan, make_plan, worst_case_usd
from simkit.certify.setting import Request, Setting, address_of, named, prepared
from simkit.certify.terminal import Terminal
from simkit.cli.exit_codes import BY_VERDICT, ExitCode
from simkit.cli.options import prepare_folder
from simkit.errors import InputError
from simkit.report.baseline import Baseline


@dataclass(frozen=True)
class Options:
    out: Path
    json_only: bool = False
    dry_run: bool = False
    failed: bool = False
    baseline: Path | None = None
    accept: bool = False
    ledger: Path | None = None


def certify(request: Request, options: Options) -> ExitCode:
    stdout = sys.stdout
    terminal = Terminal(sys.stderr if options.json_only else stdout, live=request.live)
    baseline = Baseline.from_flags(options.baseline, accept=options.accept)
    if options.ledger and files.is_report(options.ledger):
        raise InputError(f"--ledger: a report could overwrite {options.ledger}; use another name")
    if options.failed:
        request = replace(request, only=[*request.only, *_last_failures(options.out)])
    # What an adapter prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr), prepared(request) as setting:
        if options.dry_run:
            code, document = _dry_run(setting, terminal)
        else:
            code, document = _run(setting, options, baseline, terminal)
    if options.json_only:
        stdout.buffer.write(files.to_json(document))
        stdout.flush()
    return code


def _last_failures(out: Path) -> list[str]:
    if not (ids := failed_ids(out / "report.json")):
        raise InputError(f"--failed has nothing to run: no clause failed in {out / 'report.json'}")
    return ids


def _dry_run(setting: Setting, terminal: Terminal) -> tuple[ExitCode, dict[str, Any]]:
    adapter, request = setting.adapter(), setting.request
    setting = named(setting, adapter, may_ask=False)
    plans = make_plan(adapter, setting.target, request.only, live=request.live)
    terminal.plan(setting, plans)
    return ExitCode.PASS, _plan_as_json(setting, plans)


def _plan_as_json(setting: Setting, plans: Sequence[PortPlan]) -> dict[str, Any]:
    return {
        "format": results.FORMAT,
        "verdict": "inconclusive",
        "scenarios": [],
        "target": setting.target.description,
        "worst_case_usd": worst_case_usd(plans, setting.target.config),
        "caps": setting.target.config.caps,
        "plan": [
            {"id": s.clause.id, "action": s.instead or "run", "creates": s.clause.creates}
            for plan in plans
            for s in plan.steps
        ],
    }


def _run(
    setting: Setting, options: Options, baseline: Baseline | None, terminal: Terminal
) -> tuple[ExitCode, dict[str, Any]]:
    adapter, request, folder = setting.adapter(), setting.request, options.out.absolute()
    plans = make_plan(adapter, setting.target, request.only, live=request.live)
    prepare_folder(folder)
    setting = named(setting, adapter, may_ask=True)
    with setting.begin_ledger(adapter, folder, options.ledger) as ledger:
        terminal.heading(setting)
        if request.live:
            terminal.say(f"If this run is killed: simkit cleanup {shlex.quote(str(ledger.path))}")
        run = Certification(setting, adapter, ledger, terminal, baseline.ids if baseline else ())
        try:
            certificates = asyncio.run(run.run(plans))
            if options.accept:
                certificates = [*map(with_failures_accepted, certificates)]
            files.write_all(certificates, folder)
            terminal.summary(certificates, options.out)
            if spent_usd := run.session.budget.spent_usd():
                terminal.say(f"At the config's price, the run has cost about ${spent_usd:,.2f}.")
        finally:
            if run.left:
                terminal.left_behind(run.left, ledger.path)
    if baseline is not None:
        baseline.add(c.id for it in certificates for c in it.clauses if c.status == "failed")
    code = ExitCode.INTERRUPTED if run.interrupted else BY_VERDICT[results.verdict(certificates)]
    return code, results.report(certificates)


def cleanup(path: Path, config: Path | None, reference: str | None) -> ExitCode:
    terminal = Terminal(sys.stdout, live=True)
    with Ledger.read(path, time.monotonic()) as ledger:
        header = ledger.header
        config = config or (Path(header.config) if header.config else None)
        if config is None or not config.exists():
            raise InputError(f"the run's config is not at {config}; name it with --config")
        with prepared(Request(reference or header.adapter, config, live=True)) as setting:
            adapter = setting.adapter()
            if (address := address_of(adapter)) != header.url:
                raise InputError(f"{path} is for {header.url}, and {config} leads to {address}")
            keepers = {contract_of(p).name: contract_of(p).keeper for p in adapter.ports}
            if strange := {entry.port for entry in ledger.entries} - set(keepers):
                raise InputError(f"{path} has {min(strange)}, which {adapter.name} does not")
            run = Certification(setting, adapter, ledger, terminal)
            asyncio.run(run.run([]))
    removed = sorted(str(resource) for part in run.session.cleanups for resource in part.removed)
    for resource in removed:
        terminal.say(f"removed {resource}")
    permanent = [e for e in ledger.entries if e.may_exist and keepers[e.port].permanent]
    for entry in permanent:
        terminal.say(f"cannot be deleted: {entry.resource}", "yellow")
    if run.left:
        terminal.left_behind(run.left, path)
    else:
        terminal.say(
            f"Nothing {'else ' * bool(permanent)}of run {header.prefix[:-1]} is left.", "green"
        )
    code = ExitCode.BROKEN_RULE if run.left else ExitCode.PASS
    return ExitCode.INTERRUPTED if run.interrupted else code
