"""What DigitalOcean's routes share: addresses, the token, errors and rate limits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from simkit.fakes.model import Model
from simkit.ports import NoCapacity, NotFound, PortError, QuotaExceeded, RateLimited, Unavailable
from simkit.wire.digitalocean import DUMMY_KEYS
from simkit.wire.digitalocean.account import Account
from simkit.wire.digitalocean.addresses import Addresses
from simkit.wire.digitalocean.associated import Associated
from simkit.wire.digitalocean.droplets import Droplets
from simkit.wire.digitalocean.firewalls import Firewalls
from simkit.wire.digitalocean.projects import Projects
from simkit.wire.digitalocean.rate_limit import PER_HOUR, RequestLog
from simkit.wire.digitalocean.tags import Tags
from simkit.wire.digitalocean.volumes import Volumes
from simkit.wire.messages import HttpError, Request, Response, authorization
from simkit.wire.vendor import CertifySetup, Site

_ERROR_IDS = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    412: "precondition_failed",
    413: "request_entity_too_large",
    422: "unprocessable_entity",
    429: "too_many_requests",
}


class DigitalOcean(Droplets, Associated, Volumes, Addresses, Firewalls, Projects, Tags, Account):
    """Droplet 7 is the machine m-7. Any bearer token is accepted."""

    name = "digitalocean"
    urls = (
        "https://api.digitalocean.com",
        "https://api.devcloud.amd.com",
        "https://api-amd.digitalocean.com",
    )
    default_model = "digitalocean"
    dummy_keys = DUMMY_KEYS
    dummy_files: ClassVar[Mapping[str, str]] = {
        ".config/doctl/config.yaml": "access-token: simkit-dummy-token\n"
    }
    environment: ClassVar[Mapping[str, str]] = {
        "DIGITALOCEAN_API_URL": "{url}/digitalocean/",
        "DIGITALOCEAN_END_POINT": "{url}/digitalocean/v2/",
        "AMD_DEV_CLOUD_API_BASE": "{url}/digitalocean",
    }

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._requests = RequestLog()

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        paged = {"page_size": 2}
        if adapter == "amd":
            return CertifySetup("gpu-mi300x1-192gb", "gpu-amd-base", "atl1", adapter_options=paged)
        return CertifySetup("gpu-h100x1-80gb", "gpu-h100x1-base", "nyc3", adapter_options=paged)

    async def handle(self, request: Request) -> Response:
        scheme, token = authorization(request)
        if scheme != "bearer" or not token:
            raise HttpError(401, "Unable to authenticate you: send Authorization: Bearer TOKEN")
        if self.cloud.model.request_limits:
            if not self._requests.remaining(self.now):
                raise HttpError(429, "the hourly request limit is used up")
            if wait_s := self._requests.burst_wait_s(self.now):
                raise RateLimited("too many requests in one minute", wait_s)
        self._requests.add(self.now)
        # The base URL ends in a slash, as Go clients need. A script may well add another.
        path = request.path[1:] if request.path.startswith("//") else request.path
        return self._with_limits(await super().handle(replace(request, path=path)))

    def failure(self, request: Request, error: PortError) -> Response:
        if isinstance(error, QuotaExceeded):
            return self.refusal(request, 422, f"this will exceed your droplet limit: {error}")
        if isinstance(error, NoCapacity):
            return self.refusal(request, 422, f"This size is unavailable: {error}")
        if type(error) is Unavailable:
            return self.refusal(request, 422, "Droplet already has a pending event.")
        if isinstance(error, NotFound):
            return self.refusal(request, 404, "The resource you requested could not be found.")
        response = super().failure(request, error)
        if isinstance(error, RateLimited):
            response.headers["ratelimit-remaining"] = "0"
        return response

    def refusal(self, request: Request, status: int, message: str) -> Response:
        body = {"id": _ERROR_IDS.get(status, "server_error"), "message": message}
        return self._with_limits(Response.json(body, status))

    def _with_limits(self, response: Response) -> Response:
        reset = self.date_at(self._requests.reset_s(self.now))
        response.headers |= {
            "ratelimit-limit": str(PER_HOUR),
            "ratelimit-remaining": str(self._requests.remaining(self.now)),
            "ratelimit-reset": str(math.ceil(reset.timestamp())),
        }
        return response
