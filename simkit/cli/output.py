"""Where a command's progress and results go."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from simkit.cli.exit_codes import BY_VERDICT, ExitCode
from simkit.cli.options import prepare_folder
from simkit.cli.pytest_session import Tail
from simkit.errors import InputError
from simkit.kernel.wallclock import Real
from simkit.report import junit, terminal
from simkit.report.results import ScenarioResult, to_json, verdict

_REDRAW_S = 0.1
# With no terminal, a line now and then keeps a CI job from looking dead.
_HEARTBEAT_S = 30.0


class Output:
    def __init__(self, folder: Path, json_only: bool) -> None:
        self._folder = folder.absolute()
        self._json_only = json_only
        self._stdout = sys.stdout
        self._results: dict[tuple[int, int], ScenarioResult] = {}
        self._batch = 0
        # soft_wrap keeps a token on one line, so that it can be copied.
        self._console = Console(file=sys.stderr if json_only else sys.stdout, soft_wrap=True)
        self._status = Console(file=sys.stderr)
        self._bar: Progress | None = None
        self._drawn_s = Real.monotonic()

    def user_code(self) -> contextlib.AbstractContextManager[Any]:
        """What the user's modules print as they load must not end up in the JSON."""
        return contextlib.redirect_stdout(Tail())

    def prepare(self) -> None:
        prepare_folder(self._folder)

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
        self._results[self._batch, position] = result
        self._console.print(terminal.scenario_line(result))

    def finish(self, *, interrupted: bool = False) -> ExitCode:
        self.stop_progress()
        results = [self._results[key] for key in sorted(self._results)]
        if interrupted and verdict(results) == "pass":
            results.append(ScenarioResult.of_note("the remaining scenarios", "interrupted"))
        document = to_json(results)
        if self._json_only:
            self._stdout.buffer.write(document)
            self._stdout.flush()
        else:
            self._console.print(terminal.summary(results))
        try:
            (self._folder / "report.json").write_bytes(document)
            (self._folder / "junit.xml").write_bytes(junit.to_junit(results))
        except OSError as error:
            raise InputError(f"cannot write {error.filename}: {error.strerror}") from None
        return BY_VERDICT[verdict(results)]
