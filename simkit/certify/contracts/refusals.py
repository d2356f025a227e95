"""Each error that a port defines, raised at a simulated service and put in its vendor's words."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from simkit.certify.clause import Clause, Contract
from simkit.certify.context import ClauseContext, expect
from simkit.certify.errors import Broken, NotApplicable
from simkit.certify.met import names_in
from simkit.ports import (
    InvalidRequest,
    NoCapacity,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unauthorized,
    Unavailable,
)

Call = Callable[[Any], Awaitable[object]]  # It takes the port.
# Makes what the calls need, and returns one for each of the port's methods.
EveryCall = Callable[[ClauseContext], Awaitable[Mapping[str, Call]]]
_TO_A_CREATE: dict[type[PortError], str] = {
    NoCapacity: "no capacity is available",
    QuotaExceeded: "exceeded quota: the account may have no more",
    InvalidRequest: "this can never be done",
    Rejected: "a policy forbids this",
    Unavailable: "try again",
}
_TO_ANY_CALL: dict[type[PortError], str] = {
    Unauthorized: "the key has been revoked",
    RateLimited: "too many requests",
    OutcomeUnknown: "500 Internal Server Error",
}
_RETRY_AFTER_S = 1.0


def add_refusal_clauses(contract: Contract, create: str, calls: EveryCall, creates: int) -> None:
    """`create` names the method that `contract.create` calls."""

    def add(kind: type[PortError], whom: str, every: EveryCall, creates: int) -> None:
        async def check(context: ClauseContext) -> str | None:
            notes = [await _refuse(context, kind, *it) for it in (await every(context)).items()]
            return next(filter(None, notes), None)

        name = re.sub("(?<=.)[A-Z]", r"-\g<0>", kind.__name__).lower()
        text = f"{whom} that meets the vendor's own form of {kind.__name__} raises that."
        at_once = creates if contract.tracker.billed else 0
        clause = Clause(
            f"{contract.name}.errors.{name}", text, check, None, creates, at_once, staged=True
        )
        contract.clauses.append(clause)

    async def only_a_create(context: ClauseContext) -> dict[str, Call]:
        return {create: lambda port: contract.create(context, port)}

    async def every_call(context: ClauseContext) -> dict[str, Call]:
        return {**await only_a_create(context), **await calls(context)}

    for kind in _TO_A_CREATE:
        if kind is InvalidRequest or kind in contract.errors:
            add(kind, "A create", only_a_create, 0)
    for kind in _TO_ANY_CALL:
        add(kind, "Each call", every_call, creates)


async def _refuse(context: ClauseContext, kind: type[PortError], method: str, call: Call) -> str:
    stage = context.target.stage
    assert stage is not None
    if not stage.forms(kind):
        raise NotApplicable(f"this service never gives {kind.__name__}")
    if kind.__name__ in stage.lacks:
        error = await _raised(context, kind, method, call)
        expect(isinstance(error, Rejected), _told(kind, method, error))
        raise NotApplicable(f"the vendor's API does not tell {kind.__name__} from other refusals")
    for form in range(stage.forms(kind)):
        error = await _raised(context, kind, method, call, form)
        if not _is_sorted(context, kind, method, error):
            break
    else:
        return ""
    # simkit's default status for these is no vendor's, and the adapter need not know it.
    if kind in (NoCapacity, QuotaExceeded):
        with contextlib.closing(stage.other_wordings()) as vendors:
            for vendor in vendors:
                if _is_sorted(context, kind, method, await _raised(context, kind, method, call)):
                    return f"in the words of {vendor}, since the fake has no `failure` of its own"
    raise Broken(_told(kind, method, error))


async def _raised(
    context: ClauseContext, kind: type[PortError], method: str, call: Call, form: int = 0
) -> PortError | None:
    stage, guard = context.target.stage, context.guard
    assert stage is not None
    text, asked = (_TO_A_CREATE | _TO_ANY_CALL)[kind], itertools.count()

    def next_error() -> PortError:
        if kind is not RateLimited:
            return kind(text)
        # An adapter may wait and ask again. It must not wait for ever here.
        return Unauthorized(text) if next(asked) else RateLimited(text, _RETRY_AFTER_S)

    # A new adapter each time, since a Retry-After holds back its later requests.
    async with context.stranger(repeats=False) as port:
        with stage.refusing(
            guard.protocol, next_error, form, writes=guard.operations[method][0].writes
        ):
            try:
                await call(port)
            except PortError as error:
                has_waited = isinstance(error, Unauthorized) and next(asked) > 1
                return RateLimited(text) if has_waited else error
    return None


def _is_sorted(
    context: ClauseContext, kind: type[PortError], method: str, error: PortError | None
) -> bool:
    is_a_failed_read = kind is OutcomeUnknown and not context.guard.operations[method][0].writes
    is_sorted = isinstance(error, kind)
    if kind is Rejected:
        is_sorted = type(error) in (Rejected, InvalidRequest)
    if is_sorted:
        context.meet(*names_in(error))
    return is_sorted or (is_a_failed_read and isinstance(error, Unavailable))


def _told(kind: type[PortError], method: str, error: PortError | None) -> str:
    got = "succeeded" if error is None else f"raised {type(error).__name__}: {error}"
    return f"the service answered {method} with {kind.__name__}, and the adapter {got}"
