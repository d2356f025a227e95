"""An adapter's contracts as tests in its author's own pytest run."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio

from simkit.certify.discovery import find_adapter, opened
from simkit.certify.plan import PortPlan, clauses_of, make_plan
from simkit.certify.session import Session
from simkit.certify.setting import Request, named, prepared

_Run = tuple[Session, list[PortPlan]]


def contract_tests(
    adapter: str,
    config: str | os.PathLike[str] | None = None,
    *,
    live: bool = False,
    allow_permanent: bool = False,
    out: str | os.PathLike[str] = "reports/latest",
) -> type:
    """A test class with one test for each clause. Give it a name that begins with `Test`.

    The arguments are those of `simkit certify`. A live run's ledger goes into `out`.
    """
    request = Request(adapter, Path(config) if config else None, live, 0, allow_permanent)
    cases = [
        pytest.param(number, clause.id, id=clause.id)
        for number, protocol in enumerate(find_adapter(adapter).ports)
        for clause in clauses_of(protocol, suites=False)
    ]

    @pytest.mark.asyncio(loop_scope="class")
    class Contracts:
        @pytest_asyncio.fixture(scope="class", loop_scope="class")
        @classmethod
        async def simkit_run(cls) -> AsyncIterator[_Run]:
            with prepared(request) as setting:
                built = setting.adapter()
                target = named(setting, built, may_ask=False).target
                plans = make_plan(built, target, live=live, suites=False)
                with setting.begin_ledger(built, Path(out)) as ledger:
                    async with opened(built):
                        session = Session(
                            built, target, ledger, live=live, allow_permanent=allow_permanent
                        )
                        for plan in plans:
                            await session.check_access(plan)
                        yield session, plans
                        left = [str(it) for port in await session.clean_up() for it in port]
            if left:
                lines = ["left behind:", *left, f"simkit cleanup {ledger.path}"]
                pytest.fail("\n".join(lines), pytrace=False)

        @pytest.mark.parametrize(("port", "clause"), cases)
        async def test_clause(self, simkit_run: Any, port: int, clause: str) -> None:
            session, plans = simkit_run
            step = next(step for step in plans[port].steps if step.clause.id == clause)
            result = await session.attempt(plans[port], step)
            if result.status == "not-applicable":
                pytest.skip(result.note)
            if result.status != "passed":
                lines = [f"{result.status}: {result.text}", result.note, *result.exchange]
                pytest.fail("\n".join(lines), pytrace=False)

    return Contracts
