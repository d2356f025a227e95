"""A run as it goes, and its plan, as text."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.text import Text

from simkit.certify.certification import Listener
from simkit.certify.cleanup import Leftover
from simkit.certify.plan import PortPlan, worst_case_usd
from simkit.certify.results import Certificate, ClauseResult
from simkit.certify.setting import Setting
from simkit.report.terminal import printable

_MARKS = {
    "passed": ("pass", "green"),
    "failed": ("FAIL", "bold red"),
    "inconclusive": ("????", "yellow"),
    "skipped": ("skip", "yellow"),
    "not-applicable": ("n/a", "dim"),
}
_STANDINGS = {"full": "bold green", "partial": "bold yellow", "failed": "bold red"}
_SHOWN_CALLS = 12


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit here, with the run's resources still alive."""
        self.quiet = True


class Terminal(Listener):
    def __init__(self, stream: TextIO, *, live: bool) -> None:
        self._console = _Console(file=stream, soft_wrap=True)
        self._live = live

    def say(self, text: str, style: str = "", indent: str = "") -> None:
        self._console.print(Text(indent + printable(text).replace("\n", "\n" + indent), style))

    def heading(self, setting: Setting) -> None:
        name, target = setting.adapter_class.name, setting.target.description
        if self._live:
            self.say(f"LIVE: {name} against {target}", "bold")
            return
        self.say(f"SIMULATED: {name} against {target}. No real service is used.", "bold yellow")
        if setting.request.config is not None:
            self.say("Without --live, only the config's [caps] are used.")

    def clause_ended(self, result: ClauseResult) -> None:
        if result.note == "not selected":
            return
        mark, style = _MARKS[result.status]
        note = "" if result.status == "failed" else result.note.partition("\n")[0]
        if result.accepted and result.status in ("failed", "passed"):
            note = "in the baseline" + "; it passes now" * (result.status == "passed")
        line = Text.assemble((f"{mark:5} ", style), result.id)
        self._console.print(line + Text(f"  {printable(note)}", "dim") if note else line)

    def cleanup_began(self, *, interrupted: bool) -> None:
        if interrupted:
            self.say("Interrupted. Cleaning up; a second Ctrl-C abandons that.", "bold yellow")
        elif self._live:
            self.say("Cleaning up, and waiting out the visibility delay.")

    def summary(self, certificates: Sequence[Certificate], folder: Path) -> None:
        for clause in (clause for certificate in certificates for clause in certificate.clauses):
            if clause.verdict == "fail":
                self._failure(clause)
        for certificate in certificates:
            subject = f"{certificate.adapter.name}, {certificate.port} port"
            line = f"{certificate.standing.upper()} ({certificate.mode}): {subject}"
            self.say(f"\n{line}: {certificate.totals}", _STANDINGS[certificate.standing])
            self.say(f"  against {certificate.target}")
            self.say(f"  {folder / f'certificate-{certificate.port}.html'}")
            if certificate.permanent:
                self.say(f"  Made, and not removable: {', '.join(certificate.permanent)}", "yellow")

    def left_behind(self, left: Sequence[Leftover], ledger: Path) -> None:
        self.say(f"\nLEFT BEHIND, and perhaps still billed: {len(left)}", "bold red")
        for leftover in left:
            self.say(str(leftover), "red", "  ")
        if self._live:
            self.say(f"Remove them with: simkit cleanup {shlex.quote(str(ledger))}", "bold")

    def plan(self, setting: Setting, plans: Sequence[PortPlan]) -> None:
        config = setting.target.config
        caps, resource = config.caps, config.resource
        self.say(
            f"DRY RUN: {setting.adapter_class.name} against {setting.target.description}", "bold"
        )
        for step in (step for plan in plans for step in plan.steps):
            mark = _MARKS[step.instead][0] if step.instead else "run"
            note = step.why or f"up to {step.clause.creates} creates" * bool(step.clause.creates)
            self.say(f"{mark:5} {step.clause.id}  {note}".rstrip())
        for plan in plans:
            if plan.contract.keeper.permanent and self._live:
                will = (
                    "will" if setting.request.allow_permanent else "would need --allow-permanent to"
                )
                self.say(
                    f"\nThe run {will} make {plan.contract.name} that cannot be deleted.", "bold"
                )
        creates = sum(clause.creates for plan in plans for clause in plan.to_run)
        self.say(
            f"\nUp to {min(creates, caps.creates)} creates, {caps.resources} alive at once, "
            f"at ${resource.usd_per_hour or 0:,.2f} an hour each, "
            f"billed for at least {resource.minimum_billed_s:g} s.\n"
            f"Up to {caps.time_s:g} s, and {config.deadlines.cleanup_s:g} s to clean up."
        )
        if creates > caps.creates:
            self.say(f"The clauses may need {creates}, which is over caps.creates.", "yellow")
        worst = worst_case_usd(plans, config)
        self.say(f"Worst-case cost: ${worst:,.2f} (the cap is ${caps.usd:,.2f})", "bold")
        self.say("Nothing was sent to the service.")

    def _failure(self, clause: ClauseResult) -> None:
        self.say(f"\nFAILED {clause.id}: {clause.text}", "bold red")
        self.say(clause.note, indent="  ")
        if clause.exchange:
            self.say("\n".join(clause.exchange[-_SHOWN_CALLS:]), "dim", "    ")
        self.say(clause.command, indent="  ")
