"""The object-storage port over S3, or any server that speaks it and honours If-None-Match."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from simkit.adapters.aws import NO_AWS_FILES, AwsOptions, diverted_settings, keys_of
from simkit.adapters.base import SHOWN_CHARACTERS, Adapter, AdapterError, AdapterSettings
from simkit.adapters.extras import missing_extra
from simkit.adapters.options import read_options
from simkit.adapters.retry_after import RetryAfter, seconds_in
from simkit.adapters.transport import is_loopback
from simkit.ports import (
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    PortError,
    QuotaExceeded,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from simkit.ports.weights import ObjectStoragePort, WeightBytes, WeightConflict, split_uri

T = TypeVar("T")
MAX_OBJECT_BYTES = 5 * 2**30  # S3's limit for one PUT.
_BY_CODE: dict[str, type[PortError]] = {
    "ConditionalRequestConflict": Unavailable,  # Another write to the key was under way.
    "ExpiredToken": Unauthorized,
    "InvalidToken": Unauthorized,
    "PermanentRedirect": InvalidRequest,
    "QuotaExceeded": QuotaExceeded,
    "RequestTimeout": Unavailable,  # S3 gave up on the body, and so stored nothing.
}
_BY_STATUS: dict[int, type[PortError]] = {
    401: Unauthorized,
    403: Unauthorized,
    404: NotFound,
    408: OutcomeUnknown,
    412: WeightConflict,
}


class S3Adapter(Adapter):
    """The token is the secret access key. Each call is one attempt: boto3's retries are off."""

    name = "s3"
    ports = (ObjectStoragePort,)
    simulated_by = "s3"
    ownership = "name-prefix"
    token_variable = "AWS_SECRET_ACCESS_KEY"
    speaks_http = True

    def __init__(self, settings: AdapterSettings | None = None) -> None:
        super().__init__(settings)
        options = read_options(self.name, self.settings, AwsOptions)
        keys = keys_of(self, options)
        self.secrets.update(keys.values())
        self._retry_after = RetryAfter()
        self._client = _make_client(self.settings, options.region, keys)

    def diverted(self, url: str, token: str) -> Adapter:
        return type(self)(diverted_settings(self.settings, url, token))

    async def get(self, uri: str) -> WeightBytes:
        def download(**place: str) -> bytes:
            reply = _from_s3(self._client.get_object(**place))
            with contextlib.closing(reply["Body"]) as body:
                data = bytes(body.read())
            # SeaweedFS answers so for the folder that other keys are in, or once were.
            if not data and reply["ETag"] == '""':
                raise NotFound("it is a folder, and not an object")
            return data

        return WeightBytes(await self._call("GET", uri, download))

    async def put(self, uri: str, data: bytes) -> None:
        if len(data) > MAX_OBJECT_BYTES:
            raise InvalidRequest(f"an object may have {MAX_OBJECT_BYTES >> 30} GiB at most")

        def upload(**place: str) -> None:
            _from_s3(self._client.put_object(**place, Body=data, IfNoneMatch="*"))

        try:
            await self._call("PUT", uri, upload)
        except WeightConflict:
            if await self._existing(uri) != data:
                raise WeightConflict(f"{uri} exists with other content") from None

    async def delete(self, uri: str) -> None:
        def remove(**place: str) -> None:
            headers = self._client.delete_object(**place)["ResponseMetadata"]["HTTPHeaders"]
            if headers.get("content-length", "0") != "0":
                raise OutcomeUnknown("the reply has a body, so it did not come from an S3 server")

        await self._call("DELETE", uri, remove)

    async def aclose(self) -> None:
        self._client.close()

    async def _existing(self, uri: str) -> bytes:
        try:
            return (await self.get(uri)).data
        except (NotFound, OutcomeUnknown) as error:
            raise Unavailable(f"{uri} was taken, and could not be compared: {error}") from None

    async def _call(self, verb: str, uri: str, send: Callable[..., T]) -> T:
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        bucket, key = split_uri(uri)
        self._retry_after.require_over()
        try:
            result = await asyncio.to_thread(send, Bucket=bucket, Key=key)
        except ClientError as error:
            failure = self._refusal(f"{verb} {uri}", error.response)
        except PortError as error:
            failure = type(error)(f"{verb} {uri}: {error}")
        except (BotoCoreError, HTTPError, OSError) as error:
            text = self.redacted(f"{verb} {uri}: {type(error).__name__} {error}")
            failure = _kind_of_breakage(error)(text[:SHOWN_CHARACTERS])
        else:
            self.exchanges.append(f"{verb} {uri}: done")
            return result
        self.exchanges.append(str(failure))
        raise failure

    def _refusal(self, said: str, response: dict[str, Any]) -> PortError:
        about, error = response.get("ResponseMetadata", {}), response.get("Error", {})
        status, code = about.get("HTTPStatusCode", 500), error.get("Code", "")
        kind = _BY_CODE.get(code) or _BY_STATUS.get(status)
        # A message about credentials may quote ones that the default chain found.
        message = "" if kind is Unauthorized else error.get("Message") or ""
        text = self.redacted(f"{said}: {status} {code} {message}".strip())[:SHOWN_CHARACTERS]
        if status == 429 or code == "SlowDown":
            wait_s = seconds_in(about.get("HTTPHeaders", {}).get("retry-after", ""))
            return self._retry_after.begin(RateLimited(text, wait_s))
        return (kind or (InvalidRequest if 400 <= status < 500 else OutcomeUnknown))(text)


def _from_s3(reply: dict[str, Any]) -> dict[str, Any]:
    """boto3 takes any 200 for success, even a proxy's page. S3's own always has an ETag."""
    if "ETag" not in reply:
        if "Body" in reply:
            reply["Body"].close()
        raise OutcomeUnknown("the reply has no ETag, so it did not come from an S3 server")
    return reply


def _kind_of_breakage(error: Exception) -> type[PortError]:
    from botocore import exceptions as boto

    if isinstance(error, boto.EndpointConnectionError | boto.ConnectTimeoutError):
        return Unavailable
    if isinstance(error, boto.NoCredentialsError | boto.CredentialRetrievalError):
        return Unauthorized
    return InvalidRequest if isinstance(error, boto.ParamValidationError) else OutcomeUnknown


def _make_client(settings: AdapterSettings, region: str, keys: dict[str, str]) -> Any:
    try:
        import boto3
        import botocore.config
        import botocore.exceptions
        import botocore.session
    except ImportError:
        raise AdapterError(missing_extra("the s3 adapter", "s3")) from None
    if settings.url is not None and not settings.url.startswith(("http://", "https://")):
        raise AdapterError("the s3 adapter needs a url that begins with http(s)://, or none")
    try:
        is_local = is_loopback(urlsplit(settings.url or "").hostname or "")
    except ValueError:
        raise AdapterError("the url for s3 has no valid host") from None
    config = botocore.config.Config(
        proxies={} if is_local else None,
        retries={"total_max_attempts": 1, "mode": "standard"},
        connect_timeout=settings.timeout_s,
        read_timeout=settings.timeout_s,
        defaults_mode="legacy",  # "auto" would ask the metadata service for the region.
        ignore_configured_endpoint_urls=True,
        s3={"addressing_style": "path" if settings.url else "auto"},
    )
    try:
        core = botocore.session.Session(session_vars=NO_AWS_FILES if keys else None)
        return boto3.Session(botocore_session=core, region_name=region, **keys).client(
            "s3", endpoint_url=settings.url, config=config
        )
    except (botocore.exceptions.BotoCoreError, ValueError) as error:
        raise AdapterError(f"the s3 adapter cannot be set up: {error}") from None
