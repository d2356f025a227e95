"""The clauses that every port has: how an adapter treats its token, and a service in trouble."""

from __future__ import annotations

import asyncio
import contextlib
import difflib
import io
import itertools
import logging
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from simkit.adapters import Adapter
from simkit.adapters.base import SHORTEST_SECRET
from simkit.certify.clause import Clause, Contract, Sample, text_of
from simkit.certify.context import ClauseContext, expect
from simkit.certify.contracts import contract_of
from simkit.certify.errors import Broken, Inconclusive, NotApplicable
from simkit.certify.loopback import refusing_url, serving
from simkit.certify.met import names_in
from simkit.certify.stub import CANARY, Answer, Stub
from simkit.ports import (
    NotFound,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unauthorized,
    Unavailable,
)
from simkit.wire.messages import Request, Response

_RETRY_AFTER_S = 2
_SHORT_TIMEOUTS_S = (0.3, 3.0)
# On top of the adapter's own timeout. It leaves room for one that retries its reads.
_PATIENCE_S = 30.0
_ALIKE = 0.8
# At DEBUG these libraries print whole requests, whoever calls them.
_WIRE_LOGGERS = ("botocore", "httpcore", "hpack", "urllib3")


def shared_clauses(contract: Contract) -> list[Clause]:
    checks = {
        "http.failed-create-is-unknown": _failed_create_is_unknown,
        "http.failed-read-is-not-absence": _failed_read_is_not_absence,
        "http.refusal-is-definite": _refusal_is_definite,
        "http.lost-reply-is-unknown": _lost_reply_is_unknown,
        "http.timeout-is-unknown": _timeout_is_unknown,
        "http.unreadable-reply-is-unknown": _unreadable_reply_is_unknown,
        "http.no-connection-is-sorted": _no_connection_is_sorted,
        "http.bad-token-is-unauthorized": _bad_token_is_unauthorized,
        "http.create-is-sent-once": _create_is_sent_once,
        "http.retry-after-is-honoured": _retry_after_is_honoured,
        "http.quoted-token-is-hidden": _quoted_token_is_hidden,
        "token.is-never-shown": _token_is_never_shown,
    }
    if not contract.parses_replies:
        del checks["http.unreadable-reply-is-unknown"]
    return [Clause(f"{contract.name}.{name}", text_of(c), c) for name, c in checks.items()]


def speaks_http(adapter: Adapter) -> bool:
    has_http_url = (adapter.settings.url or "").startswith(("http://", "https://"))
    return has_http_url if adapter.speaks_http is None else adapter.speaks_http


@dataclass
class _Bench:
    """A copy of the adapter that talks to the stub."""

    context: ClauseContext
    stub: Stub

    @property
    def reads(self) -> list[Sample]:
        contract = contract_of(self.context.guard.protocol)
        return [contract.read, *contract.other_calls]

    async def call(self, sample: Sample, answer: Answer) -> Exception | None:
        """The error that the call raises, if any."""
        adapter, contract = self.context.adapter, contract_of(self.context.guard.protocol)
        self.stub.answer, self.stub.heard = answer, []
        self.stub.passes_reads = sample is contract.create
        try:
            async with asyncio.timeout(adapter.settings.timeout_s + _PATIENCE_S) as limit:
                await sample(self.context, adapter.port(contract.protocol))
        except Exception as error:
            expect(not limit.expired(), "the call did not end, long after settings.timeout_s")
            self.context.meet(*names_in(error))
            return error
        return None

    async def create(self, answer: Answer) -> Exception | None:
        error = await self.call(contract_of(self.context.guard.protocol).create, answer)
        if not self.stub.heard:
            raise Inconclusive(f"the create was never sent: {_described(error)}")
        return error


@contextlib.asynccontextmanager
async def _bench(context: ClauseContext, timeout_s: float | None = None) -> AsyncIterator[_Bench]:
    adapter, contract = context.adapter, contract_of(context.guard.protocol)
    upstream = getattr(adapter, "url", None) or adapter.settings.url
    with serving(partial(Stub, upstream, adapter.token, adapter.settings.timeout_s)) as stub:
        stub.reads_by_post = adapter.reads_by_post
        stub.before_a_read = _pacing(context)
        settings = replace(adapter.settings, timeout_s=timeout_s or adapter.settings.timeout_s)
        async with type(adapter)(settings) as twin, twin.diverted(stub.url, CANARY) as diverted:
            bench = _Bench(replace(context, adapter=diverted), stub)
            try:
                # No write is tried until a read has shown that requests do come here.
                await bench.call(contract.read, _status(401))
                if not stub.heard and timeout_s is None:
                    raise Broken("the adapter does not send its requests to settings.url")
                stub.lines.clear()
                yield bench
            except Broken as error:
                raise Broken(diverted.redacted(str(error)).replace(CANARY, "<secret>")) from None
            finally:
                context.guard.calls.extend(f"> {line}" for line in stub.lines)


def _pacing(context: ClauseContext) -> Callable[[], None]:
    """The reads that the stub passes on count toward the vendor's limit too."""
    rate = context.config.target.requests_per_s
    wait = context.pace.skip if context.pace.can_skip else time.sleep
    return lambda: wait(1 / rate) if rate else None


def _status(status: int, **headers: str) -> Answer:
    return lambda request: Response.json({"message": "simulated trouble"}, status, headers)


def _described(error: Exception | None) -> str:
    return "success" if error is None else f"{type(error).__name__}: {error}"


def _expect_kind(error: Exception | None, what: str, *kinds: type[PortError]) -> None:
    wanted = " or ".join(kind.__name__ for kind in kinds)
    expect(isinstance(error, kinds), f"{what}: expected {wanted}, got {_described(error)}")


async def _failed_create_is_unknown(context: ClauseContext) -> None:
    """A create that is answered 500, 502 or 504 raises OutcomeUnknown: it may have happened."""
    async with _bench(context) as bench:
        for status in (500, 502, 504):
            error = await bench.create(_status(status))
            _expect_kind(error, f"a create answered {status}", OutcomeUnknown)


async def _refusal_is_definite(context: ClauseContext) -> None:
    """A create that is answered 400, 403 or 422 is Rejected. A read's 403 is not an absence."""
    async with _bench(context) as bench:
        for status in (400, 403, 422):
            error = await bench.create(_status(status))
            _expect_kind(error, f"a create answered {status}", Rejected)
            is_passing = isinstance(error, Unavailable | NotFound)
            expect(not is_passing, f"a create answered {status} raised {_described(error)}")
        error = await bench.call(bench.reads[0], _status(403))
        _expect_kind(error, "a read answered 403", Unauthorized, QuotaExceeded)


async def _failed_read_is_not_absence(context: ClauseContext) -> None:
    """A read or a delete that is answered 500 is not taken for an absence or a success."""
    async with _bench(context) as bench:
        for sample in bench.reads:
            error = await bench.call(sample, _status(500))
            if bench.stub.heard:
                what = f"a {bench.stub.heard[0].request.method} answered 500"
                _expect_kind(error, what, OutcomeUnknown, Unavailable)


async def _lost_reply_is_unknown(context: ClauseContext) -> None:
    """A create whose connection is cut after the request raises OutcomeUnknown."""
    async with _bench(context) as bench:
        error = await bench.create(lambda request: "drop")
        _expect_kind(error, "a create whose reply is lost", OutcomeUnknown)


async def _timeout_is_unknown(context: ClauseContext) -> None:
    """A create that gets no reply ends after settings.timeout_s, and raises OutcomeUnknown."""
    # On a busy machine the shorter timeout can strike before anything is sent.
    for timeout_s in _SHORT_TIMEOUTS_S:
        with contextlib.suppress(Inconclusive):
            async with _bench(context, timeout_s) as bench:
                if bench.stub.heard:
                    error = await bench.create(lambda request: "hang")
                    return _expect_kind(error, "a create that times out", OutcomeUnknown)
    raise Inconclusive(f"the create was not sent within {_SHORT_TIMEOUTS_S[-1]:g} s")


async def _unreadable_reply_is_unknown(context: ClauseContext) -> None:
    """A 200 with a body that is not the service's, such as a proxy's page, is OutcomeUnknown."""

    def page(request: Request) -> Response:
        return Response(200, b"<html>Please sign in</html>", {"content-type": "text/html"})

    async with _bench(context) as bench:
        _expect_kind(await bench.create(page), "a create answered with a page", OutcomeUnknown)
        error = await bench.call(bench.reads[0], page)
        _expect_kind(error, "a read answered with a page", OutcomeUnknown, Unavailable)
        error = await bench.create(lambda request: Response.json({}))
        _expect_kind(error, "a create answered with {}", OutcomeUnknown)


async def _no_connection_is_sorted(context: ClauseContext) -> None:
    """A refused connection raises Unavailable or OutcomeUnknown, and not a library's own error."""
    contract = contract_of(context.guard.protocol)
    with refusing_url() as url:
        async with context.adapter.diverted(url, CANARY) as diverted:
            bench = _Bench(replace(context, adapter=diverted), Stub(None, "", 0))
            error = await bench.call(contract.read, _status(500))
    expect(not isinstance(error, NotFound), "a refused connection was read as NotFound")
    _expect_kind(error, "a refused connection", Unavailable, OutcomeUnknown)


async def _bad_token_is_unauthorized(context: ClauseContext) -> None:
    """A 401 raises Unauthorized, which tells a controller that nothing was done."""
    async with _bench(context) as bench:
        error = await bench.call(bench.reads[0], _status(401))
        _expect_kind(error, "a read answered 401", Unauthorized)
        _expect_kind(await bench.create(_status(401)), "a create answered 401", Unauthorized)


async def _create_is_sent_once(context: ClauseContext) -> None:
    """The adapter never sends a create again by itself, whatever became of the first."""
    troubles: dict[str, Answer] = {f"a {s}": _status(s) for s in (500, 502, 503, 504)}
    troubles["a lost reply"] = lambda request: "drop"
    async with _bench(context) as bench:
        for name, answer in troubles.items():
            await bench.create(answer)
            first, *later = [heard.request for heard in bench.stub.heard]
            repeats = sum(_alike(first, request) for request in later)
            expect(not repeats, f"after {name}, the create was sent {1 + repeats} times")


def _alike(first: Request, second: Request) -> bool:
    """A resent request may differ in a nonce. A look-up by POST differs in much more."""
    bodies = difflib.SequenceMatcher(None, first.body[:2000], second.body[:2000], autojunk=False)
    return (first.method, first.path) == (second.method, second.path) and bodies.ratio() > _ALIKE


async def _retry_after_is_honoured(context: ClauseContext) -> None:
    """After a 429 the adapter raises RateLimited with the Retry-After, or waits that long."""
    limited = _status(429, **{"retry-after": str(_RETRY_AFTER_S)})
    answers = itertools.chain([limited], itertools.repeat(_status(401)))
    async with _bench(context) as bench:
        error = await bench.call(bench.reads[0], lambda request: next(answers)(request))
        first, *later = bench.stub.heard
        if later:
            waited_s = later[0].at_s - first.at_s
            told = f"told to wait {_RETRY_AFTER_S} s, it asked again after {waited_s:.1f} s"
            return expect(waited_s >= _RETRY_AFTER_S * 0.95, told)
        _expect_kind(error, "a 429", RateLimited)
        said_s = getattr(error, "retry_after_s", 0)
        told = f"Retry-After was {_RETRY_AFTER_S}, and retry_after_s is {said_s!r}"
        return expect(said_s >= _RETRY_AFTER_S * 0.95, told)


async def _quoted_token_is_hidden(context: ClauseContext) -> None:
    """A token that the service quotes back reaches no error, log, output or exchange."""

    def quoting(status: int) -> Answer:
        def answer(request: Request) -> Response:
            sent = (*request.headers.values(), request.query_string, request.body.decode("latin-1"))
            message = f"not accepted: {CANARY if any(CANARY in text for text in sent) else ''}"
            return Response.json({"message": message, "error": message, "detail": message}, status)

        return answer

    with _overheard() as places:
        async with _bench(context) as bench:
            adapter, contract = bench.context.adapter, contract_of(context.guard.protocol)
            for sample, status in itertools.product((contract.read, contract.create), (400, 500)):
                if error := await bench.call(sample, quoting(status)):
                    told = "".join(traceback.format_exception(error)) + repr(error)
                    places[f"the error for a {status}"] = io.StringIO(told)
            places["adapter.exchanges"] = io.StringIO("\n".join(adapter.exchanges))
    _expect_hidden(CANARY, places)


async def _token_is_never_shown(context: ClauseContext) -> None:
    """The token is in no reply or error of this run, in no log or output, and not in repr()."""
    adapter, guard = context.adapter, context.guard
    if len(adapter.token) < SHORTEST_SECRET:
        raise NotApplicable(f"the run has no token of {SHORTEST_SECRET} characters or more")
    with _overheard() as places, contextlib.suppress(PortError):
        await contract_of(guard.protocol).read(context, context.port)
    places["repr(adapter)"] = io.StringIO(f"{adapter!r} {adapter}")
    places["adapter.exchanges"] = io.StringIO("\n".join(adapter.exchanges))
    _expect_hidden(adapter.token, places)
    expect(not guard.leaks, f"the token shows in {''.join(guard.leaks[:1])}")


def _expect_hidden(token: str, places: dict[str, io.StringIO]) -> None:
    shown = [name for name, text in places.items() if token in text.getvalue()]
    expect(not shown, f"the token shows in {' and in '.join(shown)}")


@contextlib.contextmanager
def _overheard() -> Iterator[dict[str, io.StringIO]]:
    output, log = io.StringIO(), io.StringIO()
    handler, root = logging.StreamHandler(log), logging.getLogger()
    handler.addFilter(lambda r: r.levelno > logging.DEBUG or not r.name.startswith(_WIRE_LOGGERS))
    handlers, level, root.handlers = root.handlers, root.level, [handler]
    root.setLevel(logging.DEBUG)
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            yield {"what the adapter prints": output, "the log": log}
    finally:
        root.handlers = handlers
        root.setLevel(level)
