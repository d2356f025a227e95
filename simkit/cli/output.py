"""Where a command's progress and results go."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from simkit.campaign.batch import Tail
from simkit.cli.exit_codes import BY_VERDICT, ExitCode
from simkit.cli.options import prepare_folder
from simkit.errors import InputError
from simkit.kernel.wallclock import Real
from simkit.report import html, junit, markdown, terminal
from simkit.report.baseline import Baseline
from simkit.report.results import ScenarioResult, to_json, verdict

_REDRAW_S = 0.1
# With no terminal, a line now and then keeps a CI job from looking dead.
_HEARTBEAT_S = 30.0


def _as_interrupt(number: int, frame: FrameType | None) -> None:
    """Through the handler for Ctrl-C if there is one, since a run has its own."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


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
        self._shows_coverage = shows_coverage
        self._shows_history = shows_history
        self._stdout = sys.stdout
        self._results: dict[tuple[int, int], ScenarioResult] = {}
        self._batch = 0
        # soft_wrap keeps a token on one line, so that it can be copied.
        self._console = Console(file=sys.stderr if json_only else sys.stdout, soft_wrap=True)
        self._status = Console(file=sys.stderr)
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
        is_terminal = self._status.is_terminal
        if Real.monotonic() - self._drawn_s < (_REDRAW_S if is_terminal else _HEARTBEAT_S):
            return
        self._drawn_s = Real.monotonic()
        text = f"{terminal.printable(name)}  {done:,} runs, {findings} found"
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
        """Do the work and report on it, even if it is interrupted."""
        # A cancelled CI job gets its report too.
        usual = signal.signal(signal.SIGTERM, _as_interrupt)
        try:
            work()
        except KeyboardInterrupt:
            self.finish(interrupted=True)
            return ExitCode.INTERRUPTED
        finally:
            signal.signal(signal.SIGTERM, usual)
            self.stop_progress()
        return self.finish()

    def finish(self, *, interrupted: bool = False) -> ExitCode:
        self.stop_progress()
        results = self.results
        if interrupted and verdict(results) == "pass":
            results.append(ScenarioResult.of_note("the remaining scenarios", "interrupted"))
        document = to_json(results)
        if self._shows_coverage:
            self._console.print(terminal.coverage_text(results), end="")
        if self._json_only:
            self._stdout.buffer.write(document)
            self._stdout.flush()
        else:
            self._console.print(terminal.summary(results, whole=self._shows_history))
            if verdict(results) == "fail":
                page = str(self.folder / "report.html").removeprefix(os.getcwd() + os.sep)
                self.say(f"Timelines: {page}")
        try:
            (self.folder / "report.json").write_bytes(document)
            (self.folder / "junit.xml").write_bytes(junit.to_junit(results))
            (self.folder / "summary.md").write_bytes(markdown.to_markdown(results))
            (self.folder / "report.html").write_bytes(html.to_html(results))
        except OSError as error:
            raise InputError(f"cannot write {error.filename}: {error.strerror}") from None
        if self.baseline is not None:
            self.baseline.add(finding.id for result in results for finding in result.accepted)
        return BY_VERDICT[verdict(results)]
