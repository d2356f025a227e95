"""Faults that outlast a program's patience: they go on for hours."""

from simkit.faults.exchange import Exchange
from simkit.faults.kinds import CALLS, Fault, define_fault
from simkit.ports import NoCapacity, OutcomeUnknown, Unavailable


class ServiceUnavailable(Unavailable):
    """A 503. Unlike a refused connection, it can be the answer to one operation alone."""


@define_fault(
    "operation-outage",
    "One operation is turned down for hours, and the others work.",
    at=CALLS,
    bound="operation_outage_s",
    simpler="error",
)
def operation_outage(exchange: Exchange) -> None:
    can_sell_out = Fault.NO_CAPACITY in exchange.call.possible
    is_sold_out = can_sell_out and exchange.injector.choose(exchange.injection, 2)
    exchange.injector.refuse(
        exchange.service,
        exchange.call.operation,
        exchange.seconds,
        lambda: (
            NoCapacity("no capacity is available")
            if is_sold_out
            else ServiceUnavailable("503 Service Unavailable")
        ),
    )
    text = f"turns down every {exchange.call.operation} for {exchange.seconds:g} s"
    exchange.record(text, actor=exchange.service)


@define_fault(
    "no-answer",
    "A connection stays open and never answers.",
    at=CALLS,
    when="arrival",
    needs="connection",
    bound="no_answer_s",
    simpler="error",
)
def no_answer(exchange: Exchange) -> None:
    exchange.record(f"tries to {exchange.text}, and the connection never answers")
    exchange.broken_by, exchange.call.error = "silence", OutcomeUnknown("the request timed out")
    exchange.reply_delay_s += exchange.seconds
