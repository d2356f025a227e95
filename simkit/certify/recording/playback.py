"""Sends a recording's requests to the fake, in order, and collects how the replies differ."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlencode

import httpx

from simkit.adapters import HttpAdapter
from simkit.certify.pace import Pace
from simkit.certify.recording.file import TOKEN, Exchange, document
from simkit.certify.recording.replies import OF_SHAPE, Mismatch, Replies

# The fake may be slower than the service was. It gets this long, a step at a time.
_WAITS_S = (0, *(4**step for step in range(6)))
# After this many waits in vain, and none that helped, a mismatch is not waited for.
_MAX_VAIN_WAITS = 3
_TIMEOUT_S = 30.0
_READS = ("Describe", "Get", "List")


@dataclass
class Difference:
    id: str  # The same in any recording, such as "GET /boxes/* .state value".
    service: Any  # These three are of its first occurrence.
    fake: Any
    clause: str
    count: int = 0


@dataclass
class Comparison:
    compared: int = 0
    out_of_step: int = 0  # One side was ahead of the other, so the replies cannot be alike.
    left_out: int = 0  # The service was limiting the rate, or in trouble.
    differences: dict[str, Difference] = field(default_factory=dict)


class Playback:
    def __init__(self, adapter: HttpAdapter, pace: Pace, prefix: str) -> None:
        self._adapter = adapter
        self._pace = pace
        self._replies = Replies(prefix)
        self._vain_waits: Counter[tuple[str, str, str]] = Counter()
        self._helped: set[tuple[str, str, str]] = set()

    async def run(self, recorded: Sequence[Exchange]) -> Comparison:
        exchanges = [it for it in recorded if it.status != 429 and it.status < 500]
        for exchange in exchanges:
            self._replies.ownership.note_listings(exchange.reply)
        polls, played, at_s = _polls(exchanges), [], 0.0
        adrift = set()  # They go on from a page that the fake did not have.
        async with self._adapter.make_client() as self._client:
            for number, exchange in enumerate(exchanges):
                await self._pace.sleep(exchange.at_s - at_s)
                at_s = exchange.at_s
                if any(
                    self._replies.is_unmatched(text)
                    for _, text in (*exchange.query, *exchange.form)
                ):
                    adrift.add(number)
                played.append(await self._settled(exchange, may_wait=number not in polls))
        result = Comparison(left_out=len(recorded) - len(exchanges))
        for number, (exchange, (route, found)) in enumerate(zip(exchanges, played, strict=True)):
            is_early = number in polls and any(it.kind not in OF_SHAPE for it in found)
            # Of a write, the rest follows from the request, whenever it comes.
            timed = (it for it in found if _is_a_read(exchange) or it.kind == "state")
            is_excused = any(self._replies.timing.holds(it.excuse) for it in timed)
            if is_early or is_excused or number in adrift:
                result.out_of_step += 1
                continue
            result.compared += 1
            for it in {(it.kind, it.place): it for it in found}.values():
                name = " ".join(filter(None, (route, it.place, it.kind)))
                new = Difference(name, it.service, it.fake, exchange.clause)
                result.differences.setdefault(name, new).count += 1
        return result

    async def _settled(self, exchange: Exchange, *, may_wait: bool) -> tuple[str, list[Mismatch]]:
        """A read, or a write that the fake refused, is sent again after the fake has had time."""
        route = self._route(exchange)
        awaited: set[tuple[str, str, str]] = set()
        for wait_s in _WAITS_S:
            await self._pace.sleep(wait_s)
            status, found = await self._play(exchange)
            left = {(route, it.kind, it.place) for it in found}
            self._helped |= awaited - left
            awaited = {
                it for it in left if it in self._helped or self._vain_waits[it] < _MAX_VAIN_WAITS
            }
            may_repeat = _is_a_read(exchange) or status >= 400
            if status != 429 and not (awaited and may_wait and may_repeat):
                return route, found
        self._vain_waits.update(awaited)
        return route, found

    async def _play(self, exchange: Exchange) -> tuple[int, list[Mismatch]]:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                response = await self._client.send(self._request(exchange), stream=True)
                try:
                    # A stream may never end.
                    is_whole = "content-length" in response.headers
                    reply = document(await response.aread()) if is_whole else None
                finally:
                    await response.aclose()
        except (httpx.HTTPError, TimeoutError, ValueError) as error:
            return 0, [Mismatch("status", "", exchange.status, type(error).__name__)]
        status = response.status_code
        excuse = self._replies.timing.note_values(self._route(exchange), exchange.status, status)
        if status != exchange.status:
            sides = [exchange.status, exchange.reply], [status, reply]
            return status, [Mismatch("status", f"{exchange.status}/{status}", *sides, excuse)]
        if not is_whole or exchange.reply is None:
            return status, []
        found = list(self._replies.mismatches(exchange.reply, reply))
        if any(it.kind == "items" and it.place in self._replies.ownership.listings for it in found):
            self._replies.unmatch_cursors(exchange.reply)
        return status, found

    def _request(self, exchange: Exchange) -> httpx.Request:
        translated, token = self._replies.translated, self._adapter.token
        parts = (str(translated(part)) for part in exchange.path.split("/"))
        query, form = (
            urlencode(
                [(name, translated(text, name).replace(TOKEN, token)) for name, text in pairs]
            )
            for pairs in (exchange.query, exchange.form)
        )
        body = form if exchange.json is None else json.dumps(translated(exchange.json))
        return self._client.build_request(
            exchange.method,
            self._adapter.url
            + "/".join(parts).replace(TOKEN, quote(token))
            + (query and f"?{query}"),
            headers={name: it.replace(TOKEN, token) for name, it in exchange.headers.items()},
            content=body.replace(TOKEN, token),
        )

    def _route(self, exchange: Exchange) -> str:
        is_made_up = self._replies.is_made_up
        parts = ("*" if is_made_up(unquote(it)) else it for it in exchange.path.split("/"))
        return " ".join(filter(None, (exchange.method, "/".join(parts), _action(exchange))))


def _action(exchange: Exchange) -> str:
    """In an API that has one address for everything."""
    return dict([*exchange.query, *exchange.form]).get("Action", "")


def _is_a_read(exchange: Exchange) -> bool:
    return exchange.method in ("GET", "HEAD") or _action(exchange).startswith(_READS)


def _polls(exchanges: Sequence[Exchange]) -> set[int]:
    """The reads that were made again before the next write, as when waiting for a change."""
    polls, later = set(), set[str]()
    for number, exchange in reversed([*enumerate(exchanges)]):
        request = repr((exchange.method, exchange.path, exchange.query, exchange.form))
        if not _is_a_read(exchange):
            later.clear()
        elif request in later:
            polls.add(number)
        later.add(request)
    return polls
