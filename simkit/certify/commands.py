"""The work of `simkit certify` and `simkit cleanup`."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from msgspec import structs

from simkit.adapters import Adapter, HttpAdapter
from simkit.certify.certification import SIGNALS, Certification
from simkit.certify.cleanup import Leftover
from simkit.certify.confinement import INTERRUPT, Await, Confined
from simkit.certify.contracts import contract_of
from simkit.certify.dry_run import plan_as_json, show_plan
from simkit.certify.ledger import RunLedger
from simkit.certify.plan import make_plan
from simkit.certify.recording.file import FORMAT, Header
from simkit.certify.recording.recorder import Recorder
from simkit.certify.session import CertifySession
from simkit.certify.setting import CertifyRequest, Setting, address_of, named, prepared
from simkit.certify.terminal import Terminal
from simkit.errors import InputError
from simkit.report import formats
from simkit.report.baseline import Baseline
from simkit.report.certificate import Certificate
from simkit.report.files import write_reports
from simkit.report.results import ScenarioResult
from simkit.report.terminal import STYLES, summary

T = TypeVar("T")


@dataclass(frozen=True)
class Ending:
    """All that leaves the adapter's process."""

    certificates: list[Certificate]
    left: list[Leftover]
    spent_usd: float
    interrupted: bool
    ledger: Path | None  # A simulated run's file goes with its scratch folder.
    ledger_content: bytes

    @property
    def results(self) -> list[ScenarioResult]:
        return [result for certificate in self.certificates for result in certificate.results]


@dataclass(frozen=True)
class CertifyCommand:
    request: CertifyRequest
    out: Path
    json_only: bool = False
    baseline: Baseline | None = None
    ledger: Path | None = None

    def dry_run(self) -> dict[str, Any]:
        # A plan for a config is a plan for the endpoint in it.
        request = replace(self.request, live=self.request.live or self.request.config is not None)

        def plan(wait_for: Await) -> dict[str, Any]:
            terminal = self._terminal()
            with contextlib.redirect_stdout(sys.stderr), prepared(request) as setting:
                adapter = setting.adapter()
                setting = named(setting, adapter, may_ask=False)
                plans = make_plan(adapter, setting.target, request.only, live=request.live)
                show_plan(terminal, setting, plans)
                return plan_as_json(setting, plans)

        return self._beside_adapter(plan, real_environment=request.live)

    def run(self) -> Ending:
        ending, terminal = self._beside_adapter(self._certify), self._terminal()
        try:
            formats.write_all(self.out.absolute(), ending.results, ending.certificates)
            if self.ledger and not self.request.live:
                write_reports(self.ledger.parent, {self.ledger.name: lambda: ending.ledger_content})
            terminal.say(summary(ending.results))
            for one in ending.certificates:
                page = self.out / f"certificate-{one.port}.html"
                terminal.say("\n" + "\n  ".join([*one.summary, str(page)]), STYLES[one.verdict])
            if usd := ending.spent_usd:
                terminal.say(f"At the config's price, the run has cost about ${usd:,.2f}.")
        finally:
            terminal.left_behind(ending.left, ending.ledger)
        if self.baseline is not None:
            self.baseline.add_findings(it for result in ending.results for it in result.accepted)
        return ending

    def _terminal(self) -> Terminal:
        return Terminal(sys.stderr if self.json_only else sys.stdout)

    def _beside_adapter(self, work: Callable[[Await], T], *, real_environment: bool = False) -> T:
        """Only --live runs the adapter in this process."""
        if self.request.live:
            return work(asyncio.run)
        confined = Confined(lambda _, wait_for: work(wait_for), real_environment=real_environment)
        with confined, confined.interruptible():
            result: T = confined.call()
            return result

    def _certify(self, wait_for: Await) -> Ending:
        request, terminal, folder = self.request, self._terminal(), self.out.absolute()
        # What an adapter prints must not end up in the JSON.
        with contextlib.redirect_stdout(sys.stderr), prepared(request) as setting:
            adapter = setting.adapter()
            plans = make_plan(adapter, setting.target, request.only, live=request.live)
            setting = named(setting, adapter, may_ask=True)
            with setting.begin_ledger(adapter, folder, self.ledger) as ledger:
                _show_heading(terminal, setting, ledger.path)
                kept = ledger.path if request.live else None
                signals = SIGNALS if request.live else [INTERRUPT]
                run = Certification(setting, adapter, ledger, terminal, self.baseline, signals)
                try:
                    _start_recording(terminal, setting, adapter, ledger, run.session)
                    certificates = wait_for(run.run(plans))
                except BaseException:
                    terminal.left_behind(run.left, kept)
                    raise
            spent_usd = run.session.budget.spent_usd()
            content = b"" if request.live else ledger.path.read_bytes()
            return Ending(certificates, run.left, spent_usd, run.interrupted, kept, content)


def _start_recording(
    terminal: Terminal,
    setting: Setting,
    adapter: Adapter,
    ledger: RunLedger,
    session: CertifySession,
) -> None:
    if not (setting.request.live and isinstance(adapter, HttpAdapter)):
        return
    run, resource = ledger.header, setting.target.config.resource
    # Options may hold secrets, and the fake needs only this one.
    options = {key: it for key, it in resource.options.items() if key == "framework"}
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    about = (run.prefix, run.adapter, setting.target.description, today)
    header = Header(FORMAT, *about, structs.replace(resource, options=options))
    path = ledger.path.with_name(f"exchanges-{run.prefix[:-1]}.jsonl")
    session.tap.listeners.append(Recorder(path, header, adapter, lambda: session.doing).note)
    terminal.say(f"To check the fake afterwards: simkit compare {shlex.quote(str(path))}")


def _show_heading(terminal: Terminal, setting: Setting, ledger: Path) -> None:
    subject = f"{setting.adapter_class.name} against {setting.target.description}"
    if setting.request.live:
        terminal.say(f"LIVE: {subject}", "bold")
        terminal.say(f"If this run is killed: simkit cleanup {shlex.quote(str(ledger))}")
        return
    terminal.say(f"SIMULATED: {subject}. No real service is used.", "bold yellow")
    if setting.request.config is not None:
        terminal.say("Without --live, only the config's [resource] and [caps] are used.")


def cleanup(path: Path, config: Path | None, reference: str | None) -> Certification:
    terminal = Terminal(sys.stdout)
    with RunLedger.read(path, time.monotonic()) as ledger:
        header = ledger.header
        config = config or (Path(header.config) if header.config else None)
        if config is None or not config.exists():
            raise InputError(f"the run's config is not at {config}; name it with --config")
        with prepared(CertifyRequest(reference or header.adapter, config, live=True)) as setting:
            adapter = setting.adapter()
            if (address := address_of(adapter)) != header.url:
                raise InputError(f"{path} is for {header.url}, and {config} leads to {address}")
            trackers = {contract_of(p).name: contract_of(p).tracker for p in adapter.ports}
            if strange := {entry.port for entry in ledger.entries} - set(trackers):
                raise InputError(f"{path} has {min(strange)}, which {adapter.name} does not")
            run = Certification(setting, adapter, ledger, terminal)
            asyncio.run(run.run([]))
    removed = sorted(str(resource) for part in run.session.cleanups for resource in part.removed)
    for resource in removed:
        terminal.say(f"removed {resource}")
    permanent = [e for e in ledger.entries if e.may_exist and trackers[e.port].permanent]
    for entry in permanent:
        terminal.say(f"cannot be deleted: {entry.resource}", "yellow")
    terminal.left_behind(run.left, path)
    if not run.left:
        nothing = "Nothing else" if permanent else "Nothing"
        terminal.say(f"{nothing} of run {header.prefix[:-1]} is left.", "green")
    return run
