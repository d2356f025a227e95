"""An adapter's contracts as tests in its author's own pytest run."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio

from simkit.certify.confinement import Await, Confined
from simkit.certify.discovery import find_adapter, opened
from simkit.certify.plan import clauses_of, make_plan
from simkit.certify.session import CertifySession
from simkit.certify.setting import CertifyRequest, named, prepared
from simkit.errors import InputError
from simkit.report.certificate import ClauseResult
from simkit.report.terminal import plain_failure_text

_Ask = Callable[[Any], Any]


def contract_tests(
    adapter: str,
    config: str | os.PathLike[str] | None = None,
    *,
    model: str | None = None,
    live: bool = False,
    allow_permanent: bool = False,
    out: str | os.PathLike[str] = "reports/latest",
) -> type:
    """A test class with one test for each clause. Give it a name that begins with `Test`.

    The arguments are those of `simkit certify`. A live run's ledger goes into `out`.
    """
    path = Path(config) if config else None
    request = CertifyRequest(adapter, path, live, allow_permanent=allow_permanent, model=model)
    if live:
        return _live_tests(_Run(request, Path(out)), _clause_ids(adapter))
    with Confined(lambda reference, wait_for: _clause_ids(reference)) as confined:
        return _confined_tests(_Run(request, Path(out)), confined.call(adapter))


def _live_tests(run: _Run, ids: list[str]) -> type:
    @pytest.mark.asyncio(loop_scope="class")
    class Contracts:
        @pytest_asyncio.fixture(scope="class", loop_scope="class")
        @classmethod
        async def simkit_run(cls) -> AsyncIterator[None]:
            await run.begin()
            yield
            _fail_with(await run.end())

        @pytest.mark.parametrize("clause", ids)
        async def test_clause(self, simkit_run: None, clause: str) -> None:
            _conclude(await run.attempt(clause))

    return Contracts


def _confined_tests(run: _Run, ids: list[str]) -> type:
    class Contracts:
        @pytest.fixture(scope="class")
        @classmethod
        def simkit_run(cls) -> Iterator[_Ask]:
            with Confined(run.answer) as confined:
                _or_fail(confined.call, ("begin",))
                yield confined.call
                _fail_with(_or_fail(confined.call, ("end",)))

        @pytest.mark.parametrize("clause", ids)
        def test_clause(self, simkit_run: Any, clause: str) -> None:
            _conclude(_or_fail(simkit_run, ("attempt", clause)))

    return Contracts


def _conclude(result: ClauseResult) -> None:
    if result.status == "not-applicable":
        pytest.skip(result.note)
    if result.status != "passed":
        _fail_with([f"{result.status}: {result.about}", plain_failure_text(result)])


def _fail_with(lines: list[str]) -> None:
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)


def _clause_ids(adapter: str) -> list[str]:
    ports = find_adapter(adapter).ports
    return [clause.id for protocol in ports for clause in clauses_of(protocol, suites=False)]


def _or_fail(ask: _Ask, request: tuple[str, ...]) -> Any:
    try:
        return ask(request)
    except InputError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


class _Run:
    """One session for all the tests of a class. It lives where the adapter does."""

    def __init__(self, request: CertifyRequest, out: Path) -> None:
        self._request = request
        self._out = out

    def answer(self, request: tuple[str, ...], wait_for: Await) -> Any:
        return wait_for(getattr(self, request[0])(*request[1:]))

    async def begin(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            setting = stack.enter_context(prepared(self._request))
            adapter = setting.adapter()
            setting = named(setting, adapter, may_ask=False)
            plans = make_plan(adapter, setting.target, live=self._request.live, suites=False)
            self._steps = {step.clause.id: (plan, step) for plan in plans for step in plan.steps}
            self._ledger = stack.enter_context(setting.begin_ledger(adapter, self._out))
            await stack.enter_async_context(opened(adapter))
            self._session = CertifySession(setting, adapter, self._ledger)
            for plan in plans:
                await self._session.check_access(plan)
            self._resources = stack.pop_all()

    async def attempt(self, clause: str) -> ClauseResult:
        return await self._session.attempt(*self._steps[clause])

    async def end(self) -> list[str]:
        """What to say of anything that is left."""
        async with self._resources:
            left = [str(it) for port in await self._session.clean_up() for it in port]
        hint = [f"simkit cleanup {self._ledger.path}"] if self._request.live else []
        return ["left behind:", *left, *hint] if left else []
