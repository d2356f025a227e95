"""Writes the scenarios' findings as SARIF when pytest ends, for --simkit-sarif."""

import sys
from pathlib import Path

import pytest

from simkit.errors import InputError
from simkit.report.files import write_reports
from simkit.report.results import ScenarioResult
from simkit.report.sarif import to_sarif


class SarifWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._results: list[ScenarioResult] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "simkit"):
            self._results.append(ScenarioResult.from_json(report.simkit))
        elif report.failed and "simkit" in report.keywords:
            self._results.append(ScenarioResult.of_note(report.nodeid, f"its {report.when} failed"))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._results.append(ScenarioResult.of_note(report.nodeid, "it cannot be collected"))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        results = sorted(self._results, key=lambda it: it.name)
        has_ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if session.shouldfail or not has_ended:
            results.append(ScenarioResult.of_note("the remaining scenarios", "pytest stopped"))
        try:
            write_reports(self._path.parent, {self._path.name: lambda: to_sarif(results)})
        except InputError as error:
            print(f"\nsimkit: {error}", file=sys.stderr)
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
