"""What RunPod's four APIs share: addresses, the key, errors and rate limits."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec

from simkit.fakes.model import Model
from simkit.ports import InvalidRequest, NoCapacity, PortError, QuotaExceeded
from simkit.wire.messages import HttpError, Request, Response, authorization
from simkit.wire.runpod import DUMMY_KEYS
from simkit.wire.runpod.catalog_api import CatalogApi
from simkit.wire.runpod.errors import NoCredit, error_response, wording
from simkit.wire.runpod.limits import RequestLimits
from simkit.wire.runpod.resolvers import Resolvers
from simkit.wire.runpod.rest_api import RestApi
from simkit.wire.runpod.v2 import V2
from simkit.wire.vendor import CertifySetup, Site, route

# REST v2 and the job API both live below /v2, so these words cannot be an endpoint's id.
_V2_ROOTS = {*V2, "catalog", "billing", "clusters", "account"}
# In the JSON of a GraphQL request: whether it is a mutation, and its first field.
_FIRST_FIELD = re.compile(rb'"query":\s*"(?:\\[nrt]|\s)*(mutation)?[^{]*\{(?:\\[nrt]|\s)*(\w+)')
_APIS_BY_HOST = {
    "api.runpod.io": ("graphql", "v2"),
    "api.runpod.ai": ("jobs",),
    "rest.runpod.io": ("v1",),
    "hapi.runpod.net": ("logs",),
}


class _Query(msgspec.Struct, rename="camel"):
    query: str
    variables: dict[str, Any] | None = None
    operation_name: str | None = None


class RunPod(RestApi, CatalogApi):
    name = "runpod"
    urls: ClassVar[Mapping[str, str]] = {f"https://{host}": "" for host in _APIS_BY_HOST}
    default_model = "runpod"
    dummy_keys = DUMMY_KEYS
    dummy_files: ClassVar[Mapping[str, str]] = {
        ".runpod/config.toml": '[default]\napi_key = "simkit-dummy-key"\n'
    }
    environment: ClassVar[Mapping[str, str]] = {
        "RUNPOD_API_BASE_URL": "{url}/runpod",
        "RUNPOD_ENDPOINT_BASE_URL": "{url}/runpod/v2",
        "RUNPOD_REST_API_URL": "{url}/runpod/v1",
        "RUNPOD_API_URL": "{url}/runpod/v1",
        "RUNPOD_GRAPHQL_URL": "{url}/runpod/graphql",
        "RUNPOD_HAPI_URL": "{url}/runpod",
        "RUNPOD_CONSOLE_URL": "{url}/runpod",
        "CONSOLE_BASE_URL": "{url}/runpod",
        # Without it, tetra-rp sends another payload to any address but RunPod's own.
        "RUNPOD_ENV": "prod",
    }
    assumptions: ClassVar[Mapping[str, str]] = {
        "one-live-per-name": (
            "This assumes an unconfirmed rule: that RunPod accepts an endpoint whose inline "
            "template has the same name as another's. If not, the second create fails instead. "
            "To see that, set runpod.unique_inline_template_names in a model file."
        ),
    }

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._limits = RequestLimits(self.model.runpod.request_limits)

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        if adapter == "runpod-pods":
            several = ("2x NVIDIA L4",)
            return CertifySetup(
                "NVIDIA A40",
                "example/model:1",
                "EU-RO-1",
                path="/v2",
                adapter_options={"page_size": 2},
                other_sizes=several,
            )
        options = {
            "endpoint": {
                "timeout": 120_000,
                "args": "--fast",
                "ports": ["8000/http"],
                "flashboot": "FLASHBOOT",
            }
        }
        return CertifySetup(
            "AMPERE_16",
            "example/model:1",
            "EU-RO-1",
            path="/v2",
            adapter_options={"page_size": 2},
            resource_options=options,
        )

    def assumed(self, invariant: str) -> str | None:
        relied = "endpoints" in vars(self) and self.endpoints.repeated_a_template_name
        return super().assumed(invariant) if relied else None

    @route("POST", "/graphql")
    async def graphql(self, request: Request) -> dict[str, Any]:
        from simkit.wire.runpod.execution import execute  # graphql-core is slow to import.

        asked = request.json(_Query)
        root = Resolvers(self).root()
        return await execute(asked.query, asked.variables, asked.operation_name, root)

    def fault_place(self, request: Request) -> tuple[str, bool]:
        address, writes = super().fault_place(request)
        if _api(request) == "graphql" and (found := _FIRST_FIELD.search(request.body[:4096])):
            return f"{address}/{found[2].decode()}", found[1] is not None
        return address, writes and not re.match(r"/v2/[^/]+/(status|stream)/", request.path)

    async def handle(self, request: Request) -> Response:
        api, host = _api(request), urlsplit(request.url).hostname
        if api not in _APIS_BY_HOST.get(host or "", (api,)):
            raise HttpError(404, f"{host} does not serve {request.path}")
        scheme, key = authorization(request)
        has_key = scheme == "bearer" and bool(key)
        # The job API's documentation also shows the key with no scheme before it.
        has_key = has_key or (api == "jobs" and scheme not in ("", "bearer"))
        if not (has_key or (api == "graphql" and request.query.get("api_key"))):
            raise HttpError(401, "missing bearer token")
        if api == "v2":
            wait_s = self._limits.wait_s(self.now)
            if wait_s and self.model.runpod.enforces_request_limits:
                headers = {"retry-after": str(wait_s), **self._limits.headers(self.now, None)}
                raise HttpError(429, "rate limit exceeded", headers)
            self._limits.count(self.now)
        return self._announced(request, await super().handle(request))

    def failure(self, request: Request, error: PortError) -> Response:
        if not isinstance(error, InvalidRequest | QuotaExceeded | NoCapacity):
            return self._announced(request, super().failure(request, error))
        status = 400
        if _api(request) == "v2" and request.method != "DELETE":
            status = {InvalidRequest: 422, NoCredit: 402}.get(type(error), 400)
        return self.refusal(request, status, wording(error, self.model))

    def refusal(self, request: Request, status: int, message: str) -> Response:
        return self._announced(request, error_response(_api(request), status, message))

    def _announced(self, request: Request, response: Response) -> Response:
        if _api(request) == "v2" and response.status != 401:
            response.headers |= self._limits.headers(self.now, response.headers.get("retry-after"))
        return response


def _api(request: Request) -> str:
    version, root = (*request.path.split("/")[1:], "", "")[:2]
    if version == "v1":
        return "logs" if root == "pod" else "v1"
    if version == "v2":
        return "v2" if root in _V2_ROOTS else "jobs"
    return "graphql"
