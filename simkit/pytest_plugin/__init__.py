"""Runs `@simkit.scenario` tests. It imports the rest of simkit only when it meets one."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Generator
from types import FunctionType
from typing import Any

import pytest

_RESULT = pytest.StashKey[Any]()
# pytest rewrites the asserts of every package that has a plugin. A confined search cannot cache the
# result, so it would do that anew for each part of these that it is the first to import.
_LIBRARIES = ("simkit", "anyio", "hypothesis", "respx")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("simkit").addoption
    add("--simkit-runs", type=int, metavar="N", help="runs for each scenario")
    add("--simkit-seed", type=int, metavar="S", help="seed for each scenario")
    add("--simkit-subject", metavar="M:C", help="controller for scenarios that take a subject")
    add("--simkit-model", metavar="FILE", help="model file, or the name of a shipped model")
    add("--simkit-replay", metavar="TOKEN", help="run only the failure that this token describes")
    add("--simkit-sarif", metavar="FILE", help="write the findings to this file, as SARIF")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    # pytest-asyncio comes with simkit, and must not stop a project that treats warnings as errors.
    warnings.filterwarnings("ignore", '.*"asyncio_default_fixture_loop_scope" is unset')
    config.addinivalue_line("markers", "simkit: a simkit scenario (set by the plugin)")
    getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set()).difference_update(_LIBRARIES)
    # An xdist worker sends its reports to the process that writes the file.
    if (path := config.getoption("simkit_sarif")) and not hasattr(config, "workerinput"):
        from simkit.pytest_plugin.sarif import SarifWriter

        config.pluginmanager.register(SarifWriter(config.invocation_params.dir / path))


def is_scenario(item: pytest.Item) -> bool:
    return hasattr(getattr(item, "function", None), "simkit_scenario")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> Generator[None, Any, Any]:
    made = yield
    members = vars(obj).values() if issubclass(type(obj), type) else [obj]
    if any(type(it) is FunctionType and "simkit_scenario" in vars(it) for it in members):
        from simkit.pytest_plugin.collection import check_collected

        check_collected(collector, name, obj, made is not None)
    for item in made if isinstance(made, list) else ():
        if _lacks_decorator(item):
            from simkit.pytest_plugin.collection import refuse_undecorated

            refuse_undecorated(item)
    return made


def _lacks_decorator(item: Any) -> bool:
    return (
        inspect.iscoroutinefunction(getattr(item, "function", None))
        and "sim" in item._fixtureinfo.argnames
        and "sim" not in item._fixtureinfo.name2fixturedefs
        and "simkit" in vars(item.module)
    )


def pytest_collection_finish(session: pytest.Session) -> None:
    scenarios = [it.function.simkit_scenario for it in session.items if is_scenario(it)]  # type: ignore[attr-defined]
    if scenarios and (subject := session.config.getoption("simkit_subject")):
        from simkit.pytest_plugin.collection import check_subject_fits

        check_subject_fits(subject, scenarios)


def pytest_itemcollected(item: pytest.Item) -> None:
    if is_scenario(item):
        from simkit.pytest_plugin.runner import redact_name

        item.add_marker("simkit")
        redact_name(item)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if token := config.getoption("simkit_replay"):
        from simkit.pytest_plugin.runner import select_for_replay

        select_for_replay(config, items, token)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if not is_scenario(pyfuncitem):
        return None
    from simkit.pytest_plugin.runner import conclude, run_item

    result = pyfuncitem.stash[_RESULT] = run_item(pyfuncitem)
    conclude(result)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if is_scenario(item):
        from simkit.pytest_plugin.runner import redact_report

        redact_report(report)
    if call.when == "call" and _RESULT in item.stash:
        # Plain data, so that it survives the trip from an xdist worker.
        report.simkit = item.stash[_RESULT].as_json()  # type: ignore[attr-defined]
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed = [it.simkit for it in terminalreporter.stats.get("passed", ()) if hasattr(it, "simkit")]
    if passed:
        from simkit.pytest_plugin.runner import passes_line

        terminalreporter.write_line(passes_line(passed))
