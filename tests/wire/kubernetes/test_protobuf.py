"""Bodies as client-go's typed clients send them."""

import random

import httpx
import pytest

from simkit.wire.kubernetes.protobuf import document_of
from simkit.wire.kubernetes.status import ApiError
from simkit.wire.messages import Unsupported
from simkit.wire.server import Server
from tests.pod_operations import bare_model

PROTOBUF = {"content-type": "application/vnd.kubernetes.protobuf"}
SECRETS = "/api/v1/namespaces/default/secrets"


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


def message(*fields):
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def body(kind, *fields):
    head = message((1, b"v1"), (2, kind))
    return b"k8s\0" + message((1, head), (2, message(*fields)), (3, b""), (4, b""))


METADATA = message((1, b"a"), (2, b""), (4, b""), (7, 0), (8, b""), (11, message((1, b"x"))))
SECRET = body(b"Secret", (1, METADATA), (2, message((1, b"k"), (2, b"\xff" * 300))), (3, b"own"))


def test_a_secret_is_made_and_deleted_and_another_kind_is_a_gap():
    with Server(bare_model()) as server, httpx.Client(headers=PROTOBUF) as client:
        url = f"{server.url}/kubernetes{SECRETS}"
        made = client.post(url, content=SECRET).json()
        assert (made["type"], made["data"]) == ("own", {"k": "////" * 100})
        assert made["metadata"]["labels"] == {"x": ""}
        for uid, status in (("other", 409), (made["metadata"]["uid"], 200)):
            options = body(b"DeleteOptions", (1, 0), (2, message((1, uid.encode()))))
            assert client.request("DELETE", f"{url}/a", content=options).status_code == status
        refused = client.post(url.replace("secrets", "pods"), content=body(b"Pod"))
        assert "does not support a Pod in protobuf" in refused.json()["message"]


def test_a_lease_keeps_its_microseconds_and_its_zeros():
    spec = message((1, b"me"), (4, message((1, 86_400), (2, 1_500_000))), (5, 0))
    assert document_of(body(b"Lease", (2, spec)))["spec"] == {
        "holderIdentity": "me",
        "renewTime": "1970-01-02T00:00:00.001500Z",
        "leaseTransitions": 0,
    }


def test_a_field_is_never_dropped_in_silence():
    with pytest.raises(Unsupported, match="field 9 of Secret"):
        document_of(body(b"Secret", (9, b"new")))


def test_a_damaged_body_is_read_or_refused():
    draw, endings = random.Random(0), set()
    for _ in range(2000):
        damaged = bytearray(SECRET)
        damaged[draw.randrange(70)] = draw.randrange(256)
        try:
            endings.add(type(document_of(bytes(damaged))))
        except (ApiError, Unsupported) as error:
            endings.add(type(error))
    assert endings == {dict, ApiError, Unsupported}
