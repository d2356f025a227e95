"""The life of one request: to its route and back, through its own faults and its port calls'."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, Literal, Protocol, cast

from simkit.errors import InputError
from simkit.fakes.model import Model
from simkit.fakes.services import Services
from simkit.faults.backend import as_vendor, current_caller
from simkit.faults.caller import Call, Caller
from simkit.faults.exchange import Exchange, PortExchange
from simkit.faults.kinds import Fault, Point, possible_faults
from simkit.faults.places import request_kinds, request_name
from simkit.ports import PortError, Unauthorized
from simkit.wire.messages import MAX_BODY_BYTES, HttpError, Request, Response, Unsupported
from simkit.wire.steps import Pause, PortCall, Wait
from simkit.wire.vendor import Vendor

# "refused": the connection never opened. "reset": it closed before the response was whole.
Breakage = Literal["refused", "reset"]
# How a missing reply looks to the client. Each means that the request may have taken effect.
_SYMPTOMS = {
    "reset": "sees the connection break",
    "hang": "is left waiting",
    "gateway-timeout": "sees a 504",
}
SILENCES = tuple(_SYMPTOMS)
_RETRY_POLL_S = 0.01
_Work = Coroutine[Any, Any, None]


class Receiver(Protocol):
    """The client's end. It gets `head`, `chunk`s if there is a stream, then `end`; or `broken`."""

    def head(self, response: Response) -> None: ...

    def chunk(self, data: bytes) -> None: ...

    def end(self) -> None: ...

    def broken(self, how: Breakage) -> None: ...


class Carrier(Protocol):
    """What a request needs of the gateway."""

    services: Services
    on_unsupported: Callable[[Unsupported], object]
    on_route_error: Callable[[Exception], object]
    late_requests: list[InFlightRequest]

    @property
    def model(self) -> Model: ...

    @property
    def in_use(self) -> list[Vendor]: ...


class BrokenConnection(BaseException):
    """Ends a route with no response. `how` is "refused", or one of `SILENCES`.

    It is no `Exception`, so that routes cannot catch it by mistake.
    """

    def __init__(self, how: str) -> None:
        self.how = how


class _RequestExchange(Exchange):
    """A request as a fault point. It offers the faults that its route's port calls do not.

    Which those are is known only when the route ends, so the point is noted then. A fault that
    is aimed at it is looked up before the route begins.
    """

    is_over_http = True
    _point: Point | None = None

    def __init__(self, gateway: Carrier, vendor: Vendor, request: Request, caller: Caller) -> None:
        address, writes = vendor.fault_place(request)
        name = request_name(request.method, address)
        call = Call(name, {"request": request}, caller.name, writes)
        service = address.partition("/")[0]
        super().__init__(gateway.services.injector, caller, service, call, f"send {name}")
        self.reply_name = f"the reply to {name}"
        self.kinds = request_kinds(writes)
        self.flight_again = functools.partial(InFlightRequest, gateway, vendor, request, caller)

    def send(self) -> None:
        if not (self.caller.exempt or self.injector.calm):
            self.call.possible = possible_faults(self.kinds, self.caller.offers)
            self.caller.begin_request(self.call)
            point = self.injector.next_point(self.call.operation, self.call.possible)
            if injection := self.injector.planned_for(point):
                self.injector.points.append(replace(point, possible=frozenset([injection.fault])))
            self.injection, self._point = injection, None if injection else point
            self.act("send")

    def leave_to(self, port_call: Call) -> None:
        # To a port, a read with no reply is one more `error`, so `lost-reply` spares it here too.
        spared = () if self.call.writes else (Fault.LOST_REPLY,)
        self.call.possible = self.call.possible.difference(port_call.possible, spared)

    def note_point(self) -> None:
        # A fault that some package defines, and nobody asked for, must not change the search.
        is_open = any(it.is_builtin or it in self.injector.asked_for for it in self.call.possible)
        if self._point is not None and is_open:
            self.injector.points.append(replace(self._point, possible=self.call.possible))

    def apply(self) -> None:
        self.flight_again(None).start()


class InFlightRequest:
    """One request under way. As on a real network, it goes on if the client gives up.

    With no `receiver` it is one that the network held back or repeated, and it meets no faults.
    """

    def __init__(
        self,
        gateway: Carrier,
        vendor: Vendor,
        request: Request,
        caller: Caller,
        receiver: Receiver | None,
    ) -> None:
        self._gateway = gateway
        self._kernel = gateway.services.kernel
        self._vendor = vendor
        self._request = request
        self._caller = caller
        self._receiver = receiver
        self._own = _RequestExchange(gateway, vendor, request, caller)
        self._latest: PortExchange | None = None
        # The exchange whose reply is lost, and how the client comes to see that.
        self._lost: tuple[Exchange, str] | None = None
        # After a `late-request`: the retry that overtook it, and then its write, still to apply.
        self._retry: InFlightRequest | None = None
        self._held: PortExchange | None = None
        self._is_quiet = receiver is None
        self._is_routing = self._is_streaming = self._has_written = False

    def start(self) -> None:
        if self._vendor.meets_faults and not self._is_quiet:
            self._own.send()
        self._work: _Work = self._serve()
        self._resume()

    def abandon(self) -> None:
        """The client has stopped listening."""
        self._receiver = None
        if self._latest is not None and not self._latest.answered:
            self._latest.call.abandoned = True

    @property
    def _listener(self) -> Receiver | None:
        return None if self._caller.dead else self._receiver

    async def _serve(self) -> None:
        try:
            response = await self._response()
            if self._own.reply_delay_s:
                await Pause(self._own.reply_delay_s)
            if self._lost is not None:
                raise BrokenConnection(self._lost[1])
            assert response is not None
            self._is_streaming = True
            await self._deliver(response)
        except BrokenConnection as broken:
            await self._break(broken.how)
        except Exception as error:
            self._gateway.on_route_error(error)
            if self._is_streaming:
                await self._break("reset")
            else:
                message = f"the route for {self._request.path} failed: {error!r}"
                await self._deliver(Response.json({"error": message}, 500))

    async def _response(self) -> Response | None:
        """Run the route to its end, with the request's own fault before or after it."""
        own, call = self._own, self._own.call
        is_applied = self._is_quiet or not self._vendor.meets_faults or own.arrive()
        if is_applied:
            call.result = await self._route()
            if call.result is not None:
                own.act("result")
        elif own.effect_delay_s is not None:
            self._kernel.clock.after(own.effect_delay_s, own.apply)
        elif call.error is not None and own.broken_by is None:
            call.result = self._vendor.failure(self._request, call.error)
        own.note_point()
        if self._latest is None:
            # A route that calls no port takes time too, or a loop that polls it would never end.
            await Pause(2 * self._gateway.model.latency.typical_s)
            status = "no response" if call.result is None else call.result.status
            path = self._request.path or "/"
            # An API with one path for everything, such as EC2's, is told by its action.
            is_action = path == "/" and "/" in call.operation
            asked = call.operation if is_action else f"{self._request.method} {path}"
            text = f"{asked}: {status}"
            self._kernel.record(self._caller.name, "request", text, None, self._caller.where)
        if is_applied and self._lost is None and not self._caller.dead:
            own.act("reply")
        if own.broken_by is not None:
            self._lose(own)
        return cast(Response | None, call.result)

    async def _route(self) -> Response | None:
        vendor, request = self._vendor, self._request
        self._is_routing = True
        try:
            if len(request.body) > MAX_BODY_BYTES:
                raise HttpError(413, f"a body may have {MAX_BODY_BYTES:,} bytes at most")
            if vendor in self._gateway.in_use and self._bears_expired_credential():
                raise Unauthorized("the credential has expired")
            return await vendor.handle(request)
        except PortError as error:
            return vendor.failure(request, error)
        except HttpError as error:
            if isinstance(error, Unsupported):
                self._note_gap(error)
            return vendor._refused(request, error)
        except BrokenConnection as broken:
            self._lost = self._lost or (self._own, broken.how)
            return None
        finally:
            self._is_routing = False

    def _bears_expired_credential(self) -> bool:
        request, caller = self._request, self._caller
        credentials = self._gateway.services.injector.credentials
        return credentials.is_refused(
            request.headers, request.query_string, caller.name, caller.where
        )

    def _note_gap(self, error: Unsupported) -> None:
        error.place = self._caller.place
        self._gateway.on_unsupported(error)

    async def _deliver(self, response: Response) -> None:
        if self._listener is not None:
            self._listener.head(response)
        if response.stream is not None:
            try:
                async for data in response.stream:
                    if self._listener is None:
                        return
                    if data:
                        self._listener.chunk(data)
            except (PortError, Unsupported) as error:
                if isinstance(error, Unsupported):
                    self._note_gap(error)
                raise BrokenConnection("reset") from None
        if self._listener is not None:
            self._listener.end()

    def _lose(self, exchange: Exchange) -> str:
        """Settle how the client sees that it has no reply."""
        if self._is_streaming:
            how = "reset"
        elif exchange.broken_by == "refusal" and not self._has_written:
            # A client takes a refused connection to mean that nothing was done.
            how = "refused"
        else:
            choose = functools.partial(exchange.injector.choose, exchange.injection)
            how = self._caller.silence or SILENCES[choose(len(SILENCES))]
        self._lost, self._is_quiet = (exchange, how), True
        return how

    async def _break(self, how: str) -> None:
        seen = "reset" if how == "refused" and self._caller.is_connected else how
        if self._lost is not None and self._listener is not None and seen in _SYMPTOMS:
            self._lost[0].seen_as(_SYMPTOMS[seen])
        if how == "gateway-timeout":
            body = self._vendor.gateway_timeout_body
            await self._deliver(Response(504, body, {"content-type": "text/plain"}))
        else:
            if how == "hang":
                await Pause(self._gateway.model.bounds.late_reply_s)
            if self._listener is not None:
                self._listener.broken("refused" if how == "refused" else "reset")
        self._receiver = None

    def _resume(self, value: Any = None, error: BaseException | None = None) -> None:
        if self._is_streaming and self._listener is None:
            self._work.close()
        else:
            self._advance(self._work, value, error)
        # The calls from here on are the server's, made while the caller waits.
        self._caller.offers -= {"sending"}

    def _advance(self, work: _Work, value: Any = None, error: BaseException | None = None) -> None:
        # This thread's event loop would adopt a route's stream, and later fail to close it.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)
        previous = current_caller.set(self._caller.name)
        try:
            go_on, given = (work.send, value) if error is None else (work.throw, error)
            step = as_vendor(self._vendor.name, go_on, given)
        except StopIteration:
            return
        finally:
            sys.set_asyncgen_hooks(*hooks)
            current_caller.reset(previous)
        if isinstance(step, PortCall):
            self._call(step)
        elif isinstance(step, Pause):
            resume = self._resume if work is self._work else lambda: self._advance(work)
            self._kernel.clock.after(step.seconds, resume)
        elif isinstance(step, Wait):
            step.start(self._resume)
        else:
            self._resume(error=InputError("a route may await only self.port(...) and self.sleep"))

    def _call(self, step: PortCall) -> None:
        try:
            link = self._gateway.services.link(step.protocol)
            exchange = PortExchange(link, self._caller, step.method, step.args, step.kwargs)
        except Exception as error:
            self._resume(error=error)
            return
        if (effect := step.effect) is not None:
            exchange.effect = lambda **arguments: effect()
        exchange.effect = functools.partial(as_vendor, self._vendor.name, exchange.effect)
        held, self._held, self._latest = self._held, None, exchange
        self._own.leave_to(exchange.call)
        for late in self._gateway.late_requests if exchange.call.writes else ():
            if late._identity == self._identity:
                late._retry = self
        if held is not None and held.call.operation == exchange.call.operation:
            held.apply()
            self._resume(held.call.result, held.call.error)
            return
        exchange.is_over_http, exchange.is_quiet = True, self._is_quiet
        exchange.call.abandoned = self._is_quiet or self._receiver is None
        exchange.on_late_effect = lambda: self._apply_late(exchange)
        send = functools.partial(exchange.send, lambda: self._on_reply(exchange, step))
        if self._is_quiet:
            send()
        else:
            self._caller.admit(exchange.call, send)

    def _on_reply(self, exchange: PortExchange, step: PortCall) -> None:
        call = exchange.call
        how = self._lose(exchange) if exchange.broken_by else None
        if how is not None and (how == "refused" or self._is_streaming):
            self._resume(error=BrokenConnection(how))
        elif exchange.broken_by == "refusal":
            # It is too late to turn the request away, so only its reply is lost.
            self._call(step)
        elif how is not None and exchange.effect_delay_s is not None:
            # The client gives up now, and the route goes on when its write lands.
            self._gateway.late_requests.append(self)
            self._advance(self._break(how))
        elif self._is_streaming and exchange.reply_delay_s:
            self._kernel.clock.after(
                exchange.reply_delay_s, lambda: self._resume(call.result, call.error)
            )
        else:
            self._has_written |= call.writes and call.error is None
            self._own.reply_delay_s += exchange.reply_delay_s
            self._resume(call.result, call.error)

    def _apply_late(self, exchange: PortExchange) -> None:
        """A late request is late as a whole, so its route must see what a retry has done since."""
        waiting, retry = self._gateway.late_requests, self._retry
        if retry is not None and retry._is_routing and retry not in waiting:
            self._kernel.clock.after(_RETRY_POLL_S, exchange.on_late_effect)
            return
        exchange.effect_delay_s = None
        if self not in waiting:
            exchange.apply()
            return
        waiting.remove(self)
        if retry is None or self._has_written:
            exchange.apply()
            self._resume(exchange.call.result, exchange.call.error)
        else:
            self._work.close()
            again = self._own.flight_again(None)
            again._held = exchange
            again.start()

    @property
    def _identity(self) -> object:
        """What a request and its retry have in common."""
        request = self._request
        keys = [value for name, value in request.headers.items() if "idempotency" in name]
        return request.method, request.url, request.query_string, request.body, keys
