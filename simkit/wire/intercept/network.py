"""The network of one run: which vendor or stub is at which URL, and what is refused."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from http import HTTPMethod
from typing import Any
from urllib.parse import urlsplit

from simkit.errors import InputError, KitError
from simkit.fakes.services import Services
from simkit.faults.caller import SimulatedCaller
from simkit.faults.places import SAFE_METHODS
from simkit.kernel import sources
from simkit.kernel.context import living, local, running
from simkit.kernel.history import Violation, is_failed_check
from simkit.kernel.net.streams import Stream
from simkit.kernel.process import cancel_scope
from simkit.kernel.spelling import near_miss
from simkit.wire.flight import InFlightRequest, Receiver
from simkit.wire.gaps import Gaps
from simkit.wire.gateway import Gateway
from simkit.wire.messages import DEFAULT_PORTS, Request, Response, Unsupported, origin_of
from simkit.wire.registry import known_vendors
from simkit.wire.vendor import Vendor, paths_by_url

_MAX_REFUSALS = 200  # A client may try a gap again for ever.


class Client(SimulatedCaller):
    """Whoever wrote to a socket. It is still inside that call, unless the request was held up."""

    def __init__(self, end: Stream) -> None:
        sim_thread = end.sender or running()
        self.is_sending = not sim_thread.kernel.observing and sim_thread is local.sim_thread
        is_async = self.is_sending and end.is_sender_async
        super().__init__(sim_thread, cancel_scope.get() if is_async else None)
        if self.is_sending:
            self.place = sources.called_at()
        else:
            self.where, self.offers = "", self.offers - {"sending"}


class _Stub(Vendor):
    name = "stub"

    def __init__(self, site: Gateway, method: str, url: str, answer: Any, faults: bool) -> None:
        super().__init__(site)
        self.method = method
        self.url = url
        self.pattern = re.compile(re.escape(url).replace(r"\*", ".*") + "/?")
        self.meets_faults = faults
        self.is_used = False
        self._answer = answer

    def fault_place(self, request: Request) -> tuple[str, bool]:
        path = urlsplit(self.url).path
        return urlsplit(request.url).netloc + path, request.method not in SAFE_METHODS

    async def handle(self, request: Request) -> Response:
        answer = self._answer(request) if callable(self._answer) else self._answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, Response):
            return answer
        try:
            return Response(204) if answer is None else Response.json(answer)
        except (TypeError, ValueError) as error:
            raise InputError(f"the stub for {request.url} must give JSON: {error}") from None


class Network:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._kernel = services.kernel
        self._stubs: list[_Stub] = []
        self._routers: list[Any] = []
        self._sent_to_vendors: dict[tuple[str, str], None] = {}
        self._gaps = Gaps()
        self._advice: dict[str, str] = {}  # One of each kind.

    @functools.cached_property
    def _gateway(self) -> Gateway:
        gateway = Gateway(self._services, known_vendors())
        gateway.on_unsupported = self._unsupported
        gateway.on_route_error = self._route_failed
        return gateway

    def vendor(self, vendor: Any) -> Vendor:
        if not (isinstance(vendor, type) and issubclass(vendor, Vendor)):
            raise InputError(f"sim.vendor takes a subclass of simkit.wire.Vendor, not {vendor!r}")
        if not getattr(vendor, "name", "") or not vendor.urls:
            raise InputError(f"the vendor {vendor.__name__} must set `name` and `urls`")
        for url in paths_by_url(vendor):
            if url.rstrip("/") != _canonical(url):
                raise InputError(f"in {vendor.__name__}.urls, write {url!r} as {_canonical(url)!r}")
        present = (known for known in self._gateway.in_use if type(known) is vendor)
        return next(present, None) or self._gateway.add(vendor)

    def stub(self, method: str, url: str, answer: object, faults: bool) -> _Stub:
        if not (isinstance(method, str) and method.isalpha()):
            raise InputError(f"sim.stub takes a method first, such as 'GET', not {method!r}")
        new = _Stub(self._gateway, method.upper(), _canonical(url), answer, faults)
        others = [old for old in self._stubs if (old.method, old.url) != (new.method, new.url)]
        self._stubs = [new, *others]
        return new

    def mount(self, router: object) -> None:
        from simkit.wire.intercept.mounted import MountedRouter  # Not every search needs respx.

        self._routers.insert(0, MountedRouter(self._gateway, router))

    def sign_of_misspelling(self, stub: _Stub) -> str | None:
        """Why an unused stub looks like a mistake. One that is only there in case is none."""
        if stub.is_used:
            return None
        if stub.method not in HTTPMethod.__members__:
            return f"{stub.method} is not a method of HTTP"
        for method, url in self._sent_to_vendors:
            if method == stub.method and _differ_by_a_slip(stub.url, url.rstrip("/")):
                return f"A vendor answered {url} in its place"
        return None

    def assumptions(self, invariant: str) -> list[str]:
        """The unconfirmed rules of the vendors that were called, which bear on `invariant`."""
        vendors = self._gateway.in_use if "_gateway" in vars(self) else ()
        return [text for vendor in vendors if (text := vendor.assumed(invariant))]

    def find(self, request: Request) -> tuple[Vendor, Request] | None:
        for stub in self._stubs:
            if stub.method == request.method and stub.pattern.fullmatch(request.url):
                stub.is_used = True
                return stub, request
        for router in self._routers:
            if router.matches(request):
                return router, request
        if self._stubs:
            self._sent_to_vendors[request.method, request.url] = None
        return self._gateway.by_url(request)

    def serves(self, host: str, port: int | None) -> bool:
        """Whether anything could answer there. With no port, at any."""
        urls = (
            *(stub.url for stub in self._stubs),
            *(url for url, _, _ in self._gateway.base_urls()),
        )
        if port is None:
            is_listed = _origins(urls, with_ports=False).fullmatch(host) is not None
        else:
            origins = _origins(urls, with_ports=True)
            is_listed = any(origins.fullmatch(origin_of(it, host, port)) for it in DEFAULT_PORTS)
        return is_listed or any(router.could_serve(host, port) for router in self._routers)

    def note_unserved(self, what: str, method: str) -> str:
        gap = f"{what}, and nothing is simulated there"
        known = ", ".join(sorted(url for url, _, _ in self._gateway.base_urls())) or "none"
        self.note_gap(
            gap,
            f"Answer a URL with sim.stub({method!r}, URL, ANSWER), or add a vendor "
            f"with sim.vendor. The vendors' URLs are: {known}",
        )
        return gap

    def send(self, request: Request, receiver: Receiver, end: Stream) -> InFlightRequest:
        client = Client(end)
        if (found := self.find(request)) is None:
            what = f"{client.name} sent {request.method} {request.url}{client.place}"
            answer = Response.json({"error": self.note_unserved(what, request.method)}, 400)
            found = _Stub(self._gateway, request.method, request.url, answer, False), request
        flight = self._gateway.send(*found, client, receiver)
        if client.is_sending:
            living()
        return flight

    def _unsupported(self, error: Unsupported) -> None:
        advice = "Answer it with sim.stub, or in a subclass of the vendor"
        for gap in error.gaps:
            self.note_gap(gap + error.place, advice)

    def note_gap(self, gap: str, advice: str) -> None:
        """The search will end with no verdict. The run goes on, to find what else is lacking."""
        kernel = self._kernel
        self._gaps.add(gap)
        self._advice.setdefault(advice.partition("(")[0], advice)
        lines = self._gaps.lines()
        if len(lines) == 1:
            message = f"{lines[0]}. {advice}"
        else:
            head = f"the run met {len(self._gaps.requests)} gaps in the fakes, and has no verdict:"
            message = "\n".join([head, *(f"- {line}" for line in lines), *self._advice.values()])
        kernel.gap_error = InputError(kernel.portable(message))
        if self._gaps.requests.total() >= _MAX_REFUSALS:
            kernel.end()

    def _route_failed(self, error: Exception) -> None:
        kernel, place = self._kernel, sources.raised_at(error)
        if isinstance(error, InputError | Violation) or (place and is_failed_check(error)):
            kernel.fail_with(error, "a route or stub")
            return
        message = f"a route or stub raised {kernel.describe(error)}{place}"
        problem = InputError(message) if place else KitError(message)
        problem.__cause__ = error
        kernel.abort(problem)


@functools.lru_cache(maxsize=64)
def _origins(urls: tuple[str, ...], *, with_ports: bool) -> re.Pattern[str]:
    """Matches the origin of any of these URLs, or else its host."""
    found = ("/".join(url.split("/")[:3]) for url in urls)
    if not with_ports:
        found = (re.sub(r"^\w+://|:\d+$", "", origin) for origin in found)
    return re.compile("|".join(re.escape(it).replace(r"\*", ".*") for it in dict.fromkeys(found)))


def _differ_by_a_slip(pattern: str, url: str) -> bool:
    pairs = itertools.zip_longest(pattern.split("/"), url.split("/"), fillvalue="")
    differing = [(wanted, sent) for wanted, sent in pairs if wanted != sent and "*" not in wanted]
    if len(differing) != 1:
        return False
    wanted, sent = differing[0]
    # Ids and versions are alike without being slips.
    return not re.search(r"\d", sent) and near_miss(wanted, [sent]) is not None


def _canonical(url: str) -> str:
    try:
        parts = urlsplit(str(url))
        if parts.scheme in DEFAULT_PORTS and parts.hostname and not parts.query:
            return origin_of(parts.scheme, parts.hostname, parts.port) + parts.path.rstrip("/")
    except ValueError:
        pass
    raise InputError(f"{url!r} must be a URL that starts with http:// or https://, with no query")
