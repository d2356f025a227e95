"""Runs scenarios through pytest, out of sight, and hands their results over as they come."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import pytest

from simkit.engine.suites import suite_file
from simkit.errors import InputError, KitError
from simkit.files.shipped import SCENARIOS, actual_path
from simkit.pytest_plugin import is_scenario
from simkit.pytest_plugin.runner import CAMPAIGN, Campaign, scenario_name
from simkit.report.results import ScenarioResult
from simkit.workers.batch import Batch, Tail

# Nothing of the user's reaches a stock suite: no config file, conftest.py, addopts or plugin.
_STOCK_OPTIONS = (
    *("-c", os.devnull, "--rootdir", str(SCENARIOS), "--noconftest", "--disable-plugin-autoload"),
    *("-p", "simkit.pytest_plugin", "-p", "no:logging", "-p", "no:warnings"),
)


class Collector:
    """The pytest plugin through which a session's results and problems come out."""

    def __init__(self, batch: Batch) -> None:
        self.campaign = Campaign(
            batch.seconds is not None, batch.saved, batch.debug, batch.reports_handlers
        )
        self.problem: Exception | None = None
        self.interrupted = False
        self.names: dict[str, str] = {}
        self._session: pytest.Session | None = None

    def add(self, result: ScenarioResult) -> None:
        raise NotImplementedError

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[CAMPAIGN] = self.campaign

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = filter(is_scenario, items)
        self.names = {item.nodeid: scenario_name(item) for item in items}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.stop(InputError(f"cannot load {report.nodeid}: {_cause(report)}"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = self.names[report.nodeid]
        if data := getattr(report, "simkit", None):
            result = ScenarioResult.from_json(data)
            if result.error is None:
                self.add(result)
            else:
                kind = InputError if result.error == "input" else KitError
                self.stop(kind(f"{name}: {result.outcome.notes[0]}"))
        elif report.failed:
            self.stop(InputError(f"cannot run {name}: {_cause(report)}"))
        elif report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "Skipped"
            self.add(ScenarioResult.of_note(name, why))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[Any]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt

    def stop(self, problem: Exception) -> None:
        self.problem = self.problem or problem
        if self._session is not None:
            self._session.shouldfail = "simkit cannot go on"


def _cause(report: pytest.CollectReport | pytest.TestReport) -> str:
    """The error and the user's line, out of a pytest traceback."""
    lines = report.longreprtext.splitlines()
    said = [line[1:].strip() for line in lines if line.startswith("E ")] or lines[-1:]
    places = [
        line.partition(": in ")[0] for line in lines if ": in " in line and line[0] not in " E"
    ]
    if len(said) > 1 and said[0].startswith("File "):
        places.append(said[0].removeprefix("File "))
    cause = said[-1].removeprefix("simkit.errors.InputError: ")
    return f"{cause} ({places[-1]})" if places else cause


@contextlib.contextmanager
def _without_environment(*names: str) -> Iterator[None]:
    saved = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(saved)


def run_session(batch: Batch, collector: Collector) -> None:
    output, options, stock = Tail(), batch.options, batch.stock
    paths = [*map(_stock_id if stock else _found, batch.paths)]
    arguments = [*(_STOCK_OPTIONS if stock else ()), "-p", "no:cacheprovider", *options]
    arguments += ["--capture=no", "--tb=short", "--color=no", *paths]
    with (
        _without_environment(*(("PYTEST_ADDOPTS", "PYTEST_PLUGINS") if stock else ())),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(),
    ):
        status = pytest.main(arguments, plugins=[collector, _OneProcess()])
    if collector.interrupted:
        raise KeyboardInterrupt
    if collector.problem is not None:
        raise collector.problem
    said = output.getvalue().strip()
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise InputError(
            f"{', '.join(paths)} has no test decorated with @simkit.scenario. "
            "To put a controller under the stock suites, use --subject path.py:Class"
        )
    if status == pytest.ExitCode.USAGE_ERROR:
        raise InputError(said.rpartition("ERROR: ")[2])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise KitError(f"pytest stopped with status {status}:\n{said}")


def _stock_id(target: str) -> str:
    suite, _, name = target.partition("/")
    file = str(suite_file(suite))
    return f"{file}::test_{name.replace('-', '_')}" if name else file


def _found(target: str) -> str:
    path, separator, inside = target.partition("::")
    return actual_path(path) + separator + inside


class _OneProcess:
    """A project's `addopts = -n auto` would move scenarios to workers that report no progress."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Any:
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses = 0
        return (yield)
