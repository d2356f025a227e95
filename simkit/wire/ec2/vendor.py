"""EC2's addresses and errors. Its actions are imported at its first request."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from simkit.fakes.model import Model
from simkit.ports import NoCapacity, PortError, QuotaExceeded, Unauthorized
from simkit.wire.ec2 import DUMMY_KEYS
from simkit.wire.messages import Request, Response
from simkit.wire.vendor import CertifySetup, Vendor

if TYPE_CHECKING:
    from simkit.wire.ec2.api import Api

_SERVICES = ("EC2", "STS", "IAM", "SERVICE_QUOTAS")
_SMALLEST_PAGE = 5

# From EC2's list of error codes, beside those that the fake gives by itself.
_OTHER_CODES: dict[type[PortError], tuple[int, str]] = {
    Unauthorized: (400, "AuthFailure Blocked OptInRequired UnauthorizedOperation"),
    NoCapacity: (500, "InsufficientCapacity InsufficientHostCapacity"),
    QuotaExceeded: (400, "VcpuLimitExceeded VolumeLimitExceeded"),
}


class Ec2(Vendor):
    """The instance i-00000000000000007 is the machine m-7. Any key is accepted."""

    name = "ec2"
    urls = (
        "https://ec2.*.amazonaws.com",
        "https://ec2.amazonaws.com",
        "https://sts.*.amazonaws.com",
        "https://sts.amazonaws.com",
        "https://iam.amazonaws.com",
        "https://servicequotas.*.amazonaws.com",
    )
    default_model = "ec2"
    dummy_keys = DUMMY_KEYS
    dummy_files: ClassVar[Mapping[str, str]] = {
        ".aws/credentials": "[default]\naws_access_key_id = simkit-dummy-id\n"
        "aws_secret_access_key = simkit-dummy-key\n"
    }
    gateway_timeout_body = b""  # botocore cannot parse other plain text, and would not retry.
    environment: ClassVar[Mapping[str, str]] = {
        **{f"AWS_ENDPOINT_URL_{service}": "{url}/ec2" for service in _SERVICES},
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    @classmethod
    def certify_setup(cls, adapter: str, model: Model) -> CertifySetup:
        from simkit.wire.ec2.protocol import AwsError

        image = "ami-0123456789abcdef0"
        paged = {"page_size": _SMALLEST_PAGE, "access_key_id": "AKIDDUMMY"}
        forms = {
            kind: [AwsError(code, "The request was refused.", status) for code in codes.split()]
            for kind, (status, codes) in _OTHER_CODES.items()
        }
        return CertifySetup(
            "g5.xlarge",
            image,
            "us-east-1",
            adapter_options=paged,
            other_sizes=("g6.xlarge",),
            error_forms=forms,
            page_size=_SMALLEST_PAGE,
        )

    @functools.cached_property
    def _api(self) -> Api:
        from simkit.wire.ec2.api import Api

        return Api(self)

    def fault_place(self, request: Request) -> tuple[str, bool]:
        action = _action(request)
        writes = not action.startswith(("Describe", "Get", "List"))
        # A place's name is made of words that begin in lower case.
        return f"{self.name}/{action[:1].lower()}{action[1:]}", writes

    async def handle(self, request: Request) -> Response:
        return await self._api.answer(request, _action(request))

    def failure(self, request: Request, error: PortError) -> Response:
        return self._api.failure(request, error)

    def refusal(self, request: Request, status: int, message: str) -> Response:
        from simkit.wire.ec2.protocol import AwsError

        return self.failure(request, AwsError("InvalidRequest", message, status))

    def assumed(self, invariant: str) -> str | None:
        rules = "; ".join(self._api.account.assumed) if "_api" in vars(self) else ""
        return f"This run assumed what nobody has confirmed: {rules}." if rules else None


def _action(request: Request) -> str:
    """From a header in the JSON protocol, and otherwise from the form or the query."""
    if target := request.headers.get("x-amz-target"):
        return target.rpartition(".")[2][:100]
    found = re.search(
        rb"&Action=(\w{1,100})", b"&%b&%b" % (request.body, request.query_string.encode())
    )
    return found[1].decode() if found else ""
