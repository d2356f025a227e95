"""How the S3 adapter sorts failures and finds its keys. Its contract covers the rest."""

import os
import sys

import pytest

from simkit.adapters import AdapterError, AdapterSettings, S3Adapter
from simkit.ports import (
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from tests.adapters.scripted_server import refusing, scripted

pytestmark = pytest.mark.asyncio
SECRET, URI = "secret-key-1234", "s3://bucket/key"


@pytest.fixture(autouse=True)
def no_ambient_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def adapter(url):
    return S3Adapter(AdapterSettings(url, SECRET, options={"access_key_id": "key-id"}))


def error(status, code, **headers):
    body = f"<Error><Code>{code}</Code><Message>about {SECRET}</Message></Error>"
    return status, body.encode(), headers


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(500, "InternalError"), OutcomeUnknown),
        (error(503, "ServiceUnavailable"), OutcomeUnknown),
        (error(503, "SlowDown"), RateLimited),
        (error(400, "ExpiredToken"), Unauthorized),
        (error(400, "InvalidArgument"), InvalidRequest),
        (error(403, "SignatureDoesNotMatch"), Unauthorized),
        (error(404, "NoSuchBucket"), NotFound),
        (error(409, "ConditionalRequestConflict"), Unavailable),
        ((502, b"<html>", {}), OutcomeUnknown),
        ((200, b"<html>Please sign in</html>", {}), OutcomeUnknown),
        (None, OutcomeUnknown),
    ],
)
async def test_a_put_is_sent_once_and_its_failure_sorted(reply, kind):
    with scripted(reply) as server, pytest.raises(kind) as caught:
        await (s3 := adapter(server.url)).put(URI, b"x")
    assert [request.headers["if-none-match"] for request in server.seen] == ["*"]
    assert SECRET not in f"{caught.value!r} {s3.exchanges}"


async def test_a_download_that_is_cut_short_is_no_object():
    reply = (200, b"half", {"content-length": 8, "etag": '"e"'})
    with scripted(reply) as server, pytest.raises(OutcomeUnknown):
        await adapter(server.url).get(URI)


async def test_a_proxys_page_is_neither_an_object_nor_a_deletion():
    with scripted((200, b"<html>Please sign in</html>", {})) as server:
        for call in ((s3 := adapter(server.url)).get, s3.delete):
            with pytest.raises(OutcomeUnknown):
                await call(URI)


async def test_a_folder_is_not_an_empty_object():
    with scripted((200, b"", {"etag": '""'})) as server, pytest.raises(NotFound):
        await adapter(server.url).get(URI)


async def test_a_put_that_lost_and_cannot_compare_may_be_sent_again():
    replies = (error(412, "PreconditionFailed"), error(404, "NoSuchKey"))
    with scripted(*replies) as server, pytest.raises(Unavailable, match="could not be compared"):
        await adapter(server.url).put(URI, b"x")


async def test_a_refused_connection_is_definite():
    with refusing() as address, pytest.raises(Unavailable):
        await adapter(f"http://{address}").put(URI, b"x")


async def test_nothing_is_sent_while_a_retry_after_runs():
    with scripted(error(503, "SlowDown", **{"retry-after": 600})) as server:
        s3 = adapter(server.url)
        for _ in range(2):
            with pytest.raises(RateLimited) as caught:
                await s3.get(URI)
            assert 300 < caught.value.retry_after_s <= 600
    assert len(server.seen) == 1


async def test_the_machines_aws_files_are_not_used(monkeypatch, tmp_path):
    (tmp_path / "keys").write_text("[default]\naws_access_key_id=a\naws_secret_access_key=b\n")
    (tmp_path / "config").write_text("not a config file")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "absent")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    with scripted((204, b"", {})) as server:
        with pytest.raises(AdapterError, match="needs AWS_ACCESS_KEY_ID"):
            S3Adapter(AdapterSettings(server.url))
        await adapter(server.url).delete(URI)
    (headers,) = [request.headers for request in server.seen]
    assert "Credential=key-id/" in headers["authorization"]
    assert "x-amz-security-token" not in headers


async def test_keys_come_from_the_environment_or_on_request_from_files(monkeypatch, tmp_path):
    (tmp_path / "keys").write_text("[default]\naws_access_key_id=filed\naws_secret_access_key=b\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    with scripted((204, b"", {})) as server:
        chained = AdapterSettings(server.url, options={"credentials": "default-chain"})
        await S3Adapter(chained).delete(URI)
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
            monkeypatch.setenv(f"AWS_{name}", name.lower())
        await S3Adapter(AdapterSettings(server.url)).delete(URI)
    filed, given = (request.headers for request in server.seen)
    assert "Credential=filed/" in filed["authorization"]
    assert given["x-amz-security-token"] == "session_token"


async def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with (
        refusing() as address,
        pytest.raises(AdapterError, match=r"pip install 'fleet-simkit\[s3\]'"),
    ):
        adapter(f"http://{address}")
