"""A vendor's HTTP protocol, as routes over the ports."""

from __future__ import annotations

import functools
import inspect
import math
import os
import re
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, ClassVar, Protocol, TypeVar, cast
from urllib.parse import unquote

from simkit.errors import InputError
from simkit.fakes.inventory import ResourceTable
from simkit.fakes.model import LoadedModel, Model, load, shipped_models
from simkit.faults.backend import as_vendor
from simkit.faults.places import SAFE_METHODS
from simkit.kernel.context import real_world
from simkit.ports import (
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from simkit.wire.messages import HttpError, Request, Response, unknown_route
from simkit.wire.steps import Pause, PortCall

T = TypeVar("T")
_STATUSES = (
    (RateLimited, 429),
    (Unavailable, 503),
    (NotFound, 404),
    (Unauthorized, 401),
    (QuotaExceeded, 403),
    (NoCapacity, 409),
    (OutcomeUnknown, 500),
)


class Site(Protocol):
    """The world that a vendor serves."""

    began: datetime

    @property
    def model(self) -> Model: ...

    @property
    def now(self) -> float: ...

    def truth(self, protocol: Any) -> Any: ...

    def resources_of(self, vendor: str) -> ResourceTable: ...

    def after(self, seconds: float, action: Callable[[], object]) -> None: ...


class _Port:
    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol

    def __getattr__(self, method: str) -> Callable[..., PortCall]:
        getattr(self._protocol, method)
        return lambda *args, **kwargs: PortCall(self._protocol, method, args, kwargs)


def route(method: str, path: str) -> Callable[[T], T]:
    """Marks a method of a `Vendor`, sync or async. Each `{name}` in the path is an argument.

    It takes the `Request` first. It returns a `Response`, a value for JSON, or None for a 204.
    """
    pattern = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(path.rstrip("/")))

    def mark(handler: T) -> T:
        vars(handler).setdefault("simkit_routes", []).append((method.upper(), re.compile(pattern)))
        return handler

    return mark


@dataclass(frozen=True)
class CertifySetup:
    """What `simkit certify` orders from a simulated vendor, and how it sets up the adapter."""

    size: str | None = None  # None means the model's first.
    image: str = "example-image"
    region: str | None = None
    namespace: str = "default"
    path: str = ""  # What the adapter's `url` has after /NAME.
    adapter_options: Mapping[str, Any] = field(default_factory=dict)  # As in [target.options].
    resource_options: Mapping[str, Any] = field(default_factory=dict)  # As in [resource.options].
    other_sizes: tuple[str, ...] = ()  # To order as well. With none, another of the model's.
    requests_per_s: float | None = None  # These two are as in [target].
    creates_per_s: float | None = None
    # States and errors, by name, that the vendor's API cannot tell from others.
    lacks: Collection[str] = ()
    # For an error of the port's, the vendor's further forms of it, for `failure` to put in words.
    error_forms: Mapping[type[PortError], Sequence[PortError]] = field(default_factory=dict)
    page_size: int = 0  # As in [resource], if the vendor's pages cannot be as small as that says.


class Vendor:
    """Subclass it, give `name` and `urls`, and mark methods with `route`.

    One instance serves one world, so it may keep what the port has no field for.
    """

    name: ClassVar[str]  # `simkit serve` offers the routes below /NAME.
    # Each real base URL. As a mapping, with the path at which the routes have it.
    urls: ClassVar[tuple[str, ...] | Mapping[str, str]] = ()
    # What points the vendor's own clients at `simkit serve`, whose address replaces {url}.
    environment: ClassVar[Mapping[str, str]] = {}
    # The variables in which its clients look for a key, with values that its routes accept.
    dummy_keys: ClassVar[Mapping[str, str]] = {}
    # The same in files, by their paths below HOME. {authority} is the certificate to trust.
    dummy_files: ClassVar[Mapping[str, str]] = {}
    # Applies when the user names no model: a shipped one's name, a file beside the class's own,
    # or a file's content.
    default_model: ClassVar[str | os.PathLike[str] | dict[str, Any] | None] = None
    # Vendor rules that the fake assumes and nobody has confirmed, by the invariant they bear on.
    assumptions: ClassVar[Mapping[str, str]] = {}

    gateway_timeout_body: ClassVar[bytes] = b"Gateway Timeout"

    meets_faults = True  # False spares its requests. Its port calls still meet theirs.

    def __init__(self, site: Site) -> None:
        self._site = site

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        """Override it if the adapter of that name needs more than a size and any image."""
        return CertifySetup()

    @property
    def model(self) -> Model:
        return self._site.model

    @property
    def now(self) -> float:
        """Seconds since the world began."""
        return self._site.now

    @functools.cached_property
    def inventory(self) -> ResourceTable:
        """Enter here what the vendor rents out and no port has, such as volumes or addresses."""
        return self._site.resources_of(self.name)

    def date_at(self, seconds: float) -> datetime:
        """That time of the world's, in UTC, as the client's own clock would have shown it."""
        return self._site.began + timedelta(seconds=seconds)

    def port(self, protocol: Callable[..., T]) -> T:
        """The port, for a route to await. Each call has latency, may meet a fault, is recorded."""
        return cast(T, _Port(protocol))

    def truth(self, protocol: Callable[..., object]) -> Any:
        """The fake itself, for look-ups that are no call of the client's."""
        return self._site.truth(protocol)

    def sleep(self, seconds: float) -> Awaitable[None]:
        return Pause(seconds)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Do something later with no request, as a cloud that replaces a machine does."""
        self._site.after(seconds, functools.partial(as_vendor, self.name, action))

    def assumed(self, invariant: str) -> str | None:
        """The unconfirmed rule behind a finding. Override it if only some runs depend on one."""
        return self.assumptions.get(invariant)

    def fault_place(self, request: Request) -> tuple[str, bool]:
        """The address that faults know a request by, and whether it may change something."""
        return self.name + request.path, request.method not in SAFE_METHODS

    async def handle(self, request: Request) -> Response:
        """Override it to check credentials, or to add headers to what the routes return."""
        path = request.path.rstrip("/")
        vendor: type = type(self)
        for method, pattern, name in _routes(vendor):
            if method == request.method and (match := pattern.fullmatch(path)):
                parts = {key: unquote(value) for key, value in match.groupdict().items()}
                answer = getattr(self, name)(request, **parts)
                answer = await answer if inspect.isawaitable(answer) else answer
                if isinstance(answer, Response):
                    return answer
                return Response(204) if answer is None else Response.json(answer)
        return await self.unrouted(request)

    async def unrouted(self, request: Request) -> Response:
        """Answers what no route matches."""
        raise unknown_route(request, self.name)

    def failure(self, request: Request, error: PortError) -> Response:
        """The response for an error from a port that the route did not catch."""
        status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 422)
        response = self.refusal(request, status, str(error))
        if isinstance(error, RateLimited):
            response.headers["retry-after"] = str(math.ceil(error.retry_after_s))
        return response

    def refusal(self, request: Request, status: int, message: str) -> Response:
        """The vendor's own error body."""
        return Response.json({"error": message}, status)

    def _refused(self, request: Request, error: HttpError) -> Response:
        response = self.refusal(request, error.status, str(error))
        response.headers.update(error.headers)
        return response


def model_of(vendor: type[Vendor]) -> LoadedModel | None:
    """Its `default_model`, or else the shipped model of its name."""
    hashable: type = vendor  # mypy takes the class's `__hash__` for that of its instances.
    return _model_of(hashable)


@functools.lru_cache(maxsize=256)
def _model_of(vendor: type[Vendor]) -> LoadedModel | None:
    source = vendor.default_model
    with real_world():
        if source is None:
            return load(vendor.name) if vendor.name in shipped_models() else None
        if not isinstance(source, dict | str | os.PathLike):
            raise InputError(f"{vendor.__name__}.default_model must be a name, a path or a dict")
        if not isinstance(source, dict) and source not in shipped_models():
            owner = next(it for it in vendor.__mro__ if "default_model" in vars(it))
            source = path_beside(owner, source)
        try:
            return load(source)
        except InputError as error:
            raise InputError(f"{vendor.__name__}.default_model: {error}") from None


def path_beside(owner: type, path: str | os.PathLike[str]) -> str:
    """A path that a class gives starts from the folder of the class's own file."""
    file = getattr(sys.modules.get(owner.__module__), "__file__", None) or ""
    return os.path.join(os.path.dirname(file), path)


def paths_by_url(vendor: type[Vendor]) -> Mapping[str, str]:
    """Its `urls` in their fullest form. A lone URL is what a missing comma leaves of a tuple."""
    urls = (vendor.urls,) if isinstance(vendor.urls, str) else vendor.urls
    return urls if isinstance(urls, Mapping) else dict.fromkeys(urls, "")


@functools.cache
def _routes(vendor: type) -> list[tuple[str, re.Pattern[str], str]]:
    """Literal paths come before those with parameters. An override keeps its parent's route."""
    routes = [
        (method, pattern, name)
        for owner in vendor.__mro__
        for name, member in vars(owner).items()
        for method, pattern in getattr(member, "simkit_routes", ())
    ]
    return sorted(routes, key=lambda entry: entry[1].groups)
