"""The work of `simkit compare`."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from simkit.adapters import HttpAdapter
from simkit.certify.confinement import Await, Confined
from simkit.certify.discovery import build, find_adapter
from simkit.certify.recording.file import FORMAT, Exchange, Header, read_recording
from simkit.certify.recording.playback import Comparison, Difference, Playback
from simkit.certify.targets import served
from simkit.certify.terminal import Terminal
from simkit.engine.loading import load_vendor
from simkit.errors import InputError
from simkit.fakes.model import load, load_model
from simkit.faults.link import Latency
from simkit.report.units import counted
from simkit.wire.vendor import model_of

_SHOWN_CHARACTERS = 160


@dataclass(frozen=True)
class CompareCommand:
    recording: Path
    adapter: str | None = None
    vendor: str | None = None
    model: str | None = None
    ignore: Sequence[str] = ()

    def run(self, *, json_only: bool = False) -> tuple[list[Difference], dict[str, Any]]:
        """The differences that are not ignored, and the report."""
        header, exchanges = read_recording(self.recording)
        # The file names code to import, and may be a stranger's.
        confined = Confined(lambda _, wait_for: self._play(header, exchanges, wait_for))
        with confined:
            result: Comparison = confined.call()
        if not result.compared:
            raise InputError(f"{self.recording} has no exchange that can be compared")
        found = sorted(result.differences.values(), key=lambda it: it.id)
        new = [it for it in found if not self._ignores(it)]
        _show(Terminal(sys.stderr if json_only else sys.stdout), header, result, new)
        report = {"format": FORMAT, "verdict": "fail" if new else "pass", "target": header.target}
        listed = [asdict(it) | {"ignored": self._ignores(it)} for it in found]
        return new, report | asdict(result) | {"differences": listed}

    def _ignores(self, difference: Difference) -> bool:
        # Brackets are part of an id, and no set of characters.
        patterns = (pattern.replace("[", "[[]") for pattern in self.ignore)
        return any(fnmatch.fnmatchcase(difference.id, pattern) for pattern in patterns)

    def _play(self, header: Header, exchanges: list[Exchange], wait_for: Await) -> Comparison:
        with contextlib.redirect_stdout(sys.stderr):
            adapter_class = find_adapter(self.adapter or header.adapter)
            vendor = self.vendor or adapter_class.simulated_by
            if vendor is None or not issubclass(adapter_class, HttpAdapter):
                raise InputError(
                    f"{adapter_class.name} has no fake over HTTP; name one with --vendor"
                )
            vendor = load_vendor(vendor) if isinstance(vendor, str) else vendor
            model = (
                load_model(self.model)
                if self.model
                else (model_of(vendor) or load("default")).model
            )
            model = structs.replace(model, latency=Latency(0, 0, 0))
            with served(vendor, adapter_class, header.resource, model, time_scale=1) as target:
                adapter = build(adapter_class, target)
                assert isinstance(adapter, HttpAdapter)
                result: Comparison = wait_for(
                    Playback(adapter, target.pace, header.prefix).run(exchanges)
                )
                return result


def _show(terminal: Terminal, header: Header, result: Comparison, new: list[Difference]) -> None:
    terminal.say(f"The fake, beside {header.target} on {header.date}", "bold")
    for it in new:
        terminal.say(f"\n{it.id}", "yellow")
        terminal.say(f"  {counted(it.count, 'time')}, first in {it.clause or 'a cleanup'}")
        for side, value in (("service", it.service), ("fake", it.fake)):
            is_absent = it.id.endswith(" missing" if side == "fake" else " extra")
            text = "(absent)" if is_absent else json.dumps(value, ensure_ascii=False)
            terminal.say(f"  {side + ':':8} {text[:_SHOWN_CHARACTERS]}")
    ignored = len(result.differences) - len(new)
    terminal.say(
        f"\n{counted(len(new), 'difference')} in {counted(result.compared, 'exchange')}"
        + (f", and {ignored} ignored" if ignored else ""),
        "bold red" if new else "bold green",
    )
    terminal.say(
        f"Not compared: {result.out_of_step} in which one side was ahead, "
        f"and {result.left_out} in which the service gave a 429 or a 5xx."
    )
