"""Faults in what a fake shows, and changes to its world that the fake itself carries out."""

from dataclasses import replace

from simkit.faults.exchange import PortExchange
from simkit.faults.kinds import CALLS, READS, define_fault
from simkit.faults.pages import has_an_edge
from simkit.kernel.clock import RESOLUTION_S
from simkit.ports import Page


@define_fault(
    "stale-read",
    "Reads show the world as it was some seconds ago.",
    at=READS,
    needs="fake",
    bound="stale_read_s",
)
def stale_read(exchange: PortExchange) -> None:
    link, lag_s = exchange.link, exchange.seconds
    # The read that sets it off must still be inside the window when it arrives.
    link.lag_until_s = exchange.kernel.clock.now + lag_s + link.latency.slowest_s + RESOLUTION_S
    link.lag_s = lag_s
    text = f"answers reads from a lagging replica for {lag_s:g} s"
    exchange.record(text, actor=link.name, where="")


@define_fault(
    "empty-list",
    "A listing succeeds with nothing in it.",
    at="list",
    when="result",
    bound="wrong_listings",
)
def empty_list(exchange: PortExchange) -> None:
    if isinstance(page := exchange.call.result, Page) and page.items:
        exchange.record("gets a listing that is wrongly empty")
        exchange.call.result = replace(page, items=(), next_cursor=None)


@define_fault("reordered-list", "A page comes in reverse order.", at="list", when="result")
def reordered_list(exchange: PortExchange) -> None:
    if isinstance(page := exchange.call.result, Page) and len(page.items) > 1:
        exchange.record("gets a listing in reverse order")
        exchange.call.result = replace(page, items=page.items[::-1])


@define_fault(
    "shifted-page",
    "An item slips between two pages.",
    at="list",
    when="result",
    bound="wrong_listings",
    simpler="empty-list",
)
def shifted_page(exchange: PortExchange) -> None:
    page = exchange.call.result
    if isinstance(page, Page) and has_an_edge(page):
        exchange.record(f"misses {page.items[-1]}, which slips between two pages")
        exchange.call.result = replace(page, items=page.items[:-1])


@define_fault(
    "repeated-row",
    "An item is listed twice, as when a new one pushes it onto the next page.",
    at="list",
    when="result",
    needs="fake",
    bound="wrong_listings",
)
def repeated_row(exchange: PortExchange) -> None:
    page = exchange.call.result
    if isinstance(page, Page) and has_an_edge(page):
        place = exchange.kernel.choices.choose(len(page.items))
        exchange.record(f"gets {page.items[place]} twice, as it slips between two pages")
        exchange.call.result = replace(page, items=(*page.items[: place + 1], *page.items[place:]))


def _leave_to_the_fake(exchange: PortExchange) -> None:
    assert exchange.injection is not None
    exchange.link.apply_server_fault(exchange.injection)


define_fault(
    "partial-batch",
    "For a while there is room for one more machine only, so a batch partly succeeds.",
    at="create",
    needs="fake",
    simpler="error",
)(_leave_to_the_fake)


def _define_server_fault(name: str, meaning: str, bound: str | float = 0) -> None:
    define_fault(
        name, meaning, at=CALLS, needs="fake", bound=bound, moves="first", has_place=False
    )(_leave_to_the_fake)


_define_server_fault("server-defaults", "Replies gain fields that were never set.")
_define_server_fault("server-change", "Someone else edits a resource.")
_define_server_fault("server-delete", "Someone else deletes a resource.")
_define_server_fault("preemption", "Workers, a pod, a machine or a trainer are taken away.")
_define_server_fault("lease-expiry", "The server loses a lease.")
_define_server_fault("boot-failure", "A pod or machine does not come up properly.")
_define_server_fault("corruption", "Bytes are damaged in storage, in transit or in a buffer.")
_define_server_fault("bad-reply", "An error envelope, a malformed body, or a fetch that hangs.")
_define_server_fault("command-failure", "A child process fails, is missing or is killed.")
_define_server_fault("redis-restart", "Redis restarts.")
_define_server_fault("device-error", "A GPU write or free fails halfway, or a pod's node is lost.")
_define_server_fault("stale-demand", "The demand source lags for a while.", "stale_demand_s")
