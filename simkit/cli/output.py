"""Where a command's progress and results go."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from simkit.cli.endings import Unfailing, stops_as_interrupts, uninterrupted
from simkit.cli.exit_codes import BY_VERDICT, ExitCode
from simkit.cli.options import HEARTBEAT_S, prepare_folder
from simkit.errors import InputError
from simkit.kernel.wallclock import Real
from simkit.redaction import redact
from simkit.report import formats, terminal
from simkit.report.baseline import Baseline
from simkit.report.results import ScenarioResult, verdict
from simkit.workers.batch import Tail

_REDRAW_S = 0.1
_THE_REST = "the remaining scenarios"
_Stop = KeyboardInterrupt | Exception | None


class Output:
    def __init__(
        self,
        folder: Path,
        json_only: bool,
        *,
        shows_coverage: bool = False,
        shows_history: bool = False,
    ) -> None:
        self.folder = folder.absolute()
        self.baseline: Baseline | None = None
        self._json_only = json_only
        self.shows_coverage = shows_coverage
        self._shows_history = shows_history
        self._stdout, self._stderr = Unfailing(sys.stdout), Unfailing(sys.stderr)
        self._results: dict[tuple[int, int], ScenarioResult] = {}
        self._batch = 0
        # soft_wrap keeps a token on one line, so that it can be copied.
        self._console = Console(
            file=cast(TextIO, self._stderr if json_only else self._stdout), soft_wrap=True
        )
        self._status = Console(file=cast(TextIO, self._stderr))
        self._bar: Progress | None = None
        self._drawn_s = Real.monotonic()

    @property
    def results(self) -> list[ScenarioResult]:
        return [self._results[key] for key in sorted(self._results)]

    def say(self, line: str) -> None:
        self._console.print(terminal.printable(line), markup=False, highlight=False)

    def user_code(self) -> contextlib.AbstractContextManager[Any]:
        """What the user's modules print as they load must not end up in the JSON."""
        return contextlib.redirect_stdout(Tail())

    def prepare(self) -> None:
        prepare_folder(self.folder)

    def progress(self, name: str, done: int, total: int | None, findings: int) -> None:
        self._draw(f"{terminal.printable(name)}  {done:,} runs, {findings} found", done, total)

    def waiting(self, what: str) -> None:
        self._draw(what, 0, None)

    def _draw(self, text: str, done: int, total: int | None) -> None:
        is_terminal = self._status.is_terminal
        if Real.monotonic() - self._drawn_s < (_REDRAW_S if is_terminal else HEARTBEAT_S):
            return
        self._drawn_s = Real.monotonic()
        if not is_terminal:
            self._status.print(f"...   {text}", markup=False, highlight=False, soft_wrap=True)
            return
        if self._bar is None:
            # No refresh thread: it would run beside the simulation.
            self._bar = Progress(
                BarColumn(20),
                TextColumn("{task.description}", markup=False),
                console=self._status,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task(text, total=total)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0], description=text, completed=done, total=total, refresh=True
        )

    def stop_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def begin_batch(self) -> None:
        self._batch += 1

    def add(self, result: ScenarioResult, position: int) -> None:
        self.stop_progress()
        self._drawn_s = Real.monotonic()
        if self.baseline is not None:
            result = self.baseline.apply(result)
        self._results[self._batch, position] = result
        self._console.print(terminal.scenario_line(result))

    def run(self, work: Callable[[], object]) -> ExitCode:
        """Do the work and report on it, even if it is interrupted or stops with an error.

        An error is raised only if no scenario had finished. Otherwise it is printed, so that the
        caller still gets to save what was found.
        """
        with stops_as_interrupts():
            stop = self._attempt(work)
            with uninterrupted():
                self.stop_progress()
                results, stop = self._write(stop)
            if isinstance(stop, Exception) and not self._results:
                raise stop
            # A reader that has stalled must not make the command deaf to signals.
            with contextlib.suppress(KeyboardInterrupt):
                self._show(results)
                if isinstance(stop, Exception):
                    self._stderr.write(f"simkit: {terminal.printable(_why(stop))}\n")
        if stop is None:
            return BY_VERDICT[verdict(results)]
        if isinstance(stop, KeyboardInterrupt):
            return ExitCode.INTERRUPTED
        return ExitCode.BAD_INPUT if isinstance(stop, InputError) else ExitCode.KIT_FAULT

    def _attempt(self, work: Callable[[], object]) -> _Stop:
        try:
            for line in self.baseline.outdated() if self.baseline else ():
                self.say(line)
            work()
        except (KeyboardInterrupt, Exception) as stop:
            return stop
        return None

    def _write(self, stop: _Stop) -> tuple[list[ScenarioResult], _Stop]:
        results = self.results
        try:
            if self.baseline is not None:
                self.baseline.add_findings(it for result in results for it in result.accepted)
        except InputError as error:
            stop = stop or error
        if isinstance(stop, Exception):
            kind: Literal["input", "kit"] = "input" if isinstance(stop, InputError) else "kit"
            results.append(ScenarioResult.of_note(_THE_REST, _why(stop), kind))
        elif stop is not None:
            results.append(ScenarioResult.of_note(_THE_REST, "interrupted"))
        try:
            formats.write_all(self.folder, results)
        except Exception as error:
            stop = stop if isinstance(stop, Exception) else error
        return results, stop

    def _show(self, results: list[ScenarioResult]) -> None:
        if self.shows_coverage:
            self._console.print(terminal.coverage_text(results), end="")
        if self._json_only:
            self._stdout.write(formats.to_json(results))
            return
        self._console.print(terminal.summary(results, whole=self._shows_history))
        if verdict(results) == "fail" and (page := self.folder / "report.html").is_file():
            self.say(f"Timelines: {str(page).removeprefix(os.getcwd() + os.sep)}")


def _why(error: Exception) -> str:
    if isinstance(error, InputError):
        return redact(str(error))
    trace = redact("".join(traceback.format_exception(error)).rstrip())
    return f"this is a fault in simkit itself, not in your code\n{trace}"
