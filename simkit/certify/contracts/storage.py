"""The contract of write-once object storage."""

import asyncio
import contextlib
import random
from collections.abc import Mapping, Sequence
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from simkit.certify.clause import Contract
from simkit.certify.context import ClauseContext, expect, expect_equal, raises
from simkit.certify.contracts.refusals import Call, add_refusal_clauses
from simkit.certify.sequences import Side, StepRecorder, add_sequence_clause
from simkit.certify.tracker import ResourceTracker, TrackedResource
from simkit.ports import InvalidRequest, NotFound, QuotaExceeded, Unavailable
from simkit.ports.weights import ObjectStoragePort, WeightConflict

_LARGE_BYTES = 9 * 2**20 + 1  # Past the size at which S3 clients begin to work in parts.
_RIVALS = 4
# Pairs that a careless translation of a key would take for one.
_KEYS = ("a b", "a%20b", "a+b", "é/模型.bin", "k=v&x;y,z@1", "in/deep/folders/a.b")
_SEQUENCE_KEYS = ("a", "ab")


class ObjectTracker(ResourceTracker):
    removals = frozenset({"delete"})
    billed = False
    unique_names = True

    def made_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        return _object(arguments["uri"]) if method == "put" else None

    def changed_by(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource | None:
        return _object(arguments["uri"])

    async def find(self, port: Any, wanted: Sequence[TrackedResource]) -> list[TrackedResource]:
        found = []
        for uri in dict.fromkeys(resource.name for resource in wanted):
            with contextlib.suppress(NotFound, InvalidRequest):
                await port.get(uri)
                found.append(_object(uri))
        return found

    async def remove(self, port: Any, resource: TrackedResource) -> None:
        await port.delete(resource.name)


def _object(uri: str) -> TrackedResource:
    # One version of a model is many small objects, so they are capped by creates alone.
    return TrackedResource(uri, kind="object", counted=False)


def fresh_uri(context: ClauseContext) -> str:
    return f"s3://{context.config.resource.options['bucket']}/{context.name()}"


CONTRACT = Contract(
    ObjectStoragePort,
    version=2,
    tracker=ObjectTracker(),
    read=lambda context, port: port.get(fresh_uri(context)),
    create=lambda context, port: port.put(fresh_uri(context), b"weights"),
    other_calls=(lambda context, port: port.delete(fresh_uri(context)),),
    has_pages=False,
    parses_replies=False,
    needs=("options.bucket",),
    errors=(NotFound, QuotaExceeded, WeightConflict, Unavailable),
    fields=("uri", "data"),
)


async def _expect_stored(context: ClauseContext, uri: str, data: bytes) -> None:
    async for attempt in context.until_visible():
        with attempt:
            got = (await context.port.get(uri)).data
            expect(isinstance(got, bytes), f"{uri} came back as {type(got).__name__}, not bytes")
            expect_equal(len(got), len(data), f"the size of {uri}")
            expect(got == data, f"{uri} came back with other bytes than were put")


async def _expect_gone(context: ClauseContext, uri: str) -> None:
    async for attempt in context.until_visible():
        with attempt, raises(NotFound):
            await context.port.get(uri)


@CONTRACT.clause("get.returns-what-was-put", creates=2, at_once=0, fields=("data",))
async def _round_trip(context: ClauseContext) -> None:
    """An object reads back byte for byte, even an empty one."""
    for data in (bytes(range(256)) + b"\r\n\0", b""):
        await context.port.put(uri := fresh_uri(context), data)
        await _expect_stored(context, uri, data)


@CONTRACT.clause("get.large", creates=1, at_once=0)
async def _large(context: ClauseContext) -> None:
    """An object of 9 MiB reads back whole."""
    data = random.Random(context.seed).randbytes(_LARGE_BYTES)
    await context.port.put(uri := fresh_uri(context), data)
    await _expect_stored(context, uri, data)


@CONTRACT.clause("get.missing", creates=1, at_once=0)
async def _missing(context: ClauseContext) -> None:
    """A key that was never put is NotFound, even if other keys begin with it."""
    await context.port.put(f"{(folder := fresh_uri(context))}/inside", b"x")
    for uri in (fresh_uri(context), folder, f"{folder}/inside/deeper"):
        with raises(NotFound):
            await context.port.get(uri)


@CONTRACT.clause("put.repeat-is-harmless", creates=2, at_once=0)
async def _repeat(context: ClauseContext) -> None:
    """Putting the same bytes again succeeds, so a put whose reply was lost can be repeated."""
    uri = fresh_uri(context)
    for _ in range(2):
        await context.port.put(uri, b"same")
    await _expect_stored(context, uri, b"same")


@CONTRACT.clause("put.write-once", creates=2, at_once=0)
async def _write_once(context: ClauseContext) -> None:
    """Other bytes under a key that is taken are a WeightConflict, and the first bytes stay."""
    await context.port.put(uri := fresh_uri(context), b"first")
    with raises(WeightConflict):
        await context.port.put(uri, b"other")
    await _expect_stored(context, uri, b"first")


@CONTRACT.clause("put.one-rival-wins", creates=_RIVALS, at_once=0)
async def _rivals(context: ClauseContext) -> None:
    """Of several different puts to one key at once, exactly one succeeds, and its bytes stay."""
    uri, winners = fresh_uri(context), []

    async def put(data: bytes) -> None:
        with contextlib.suppress(WeightConflict):
            await context.port.put(uri, data)
            winners.append(data)

    rivals = (put(bytes([number]) * 65_536) for number in range(_RIVALS))
    # All of them end before any failure is raised, so that none lands after the cleanup.
    for ending in await asyncio.gather(*rivals, return_exceptions=True):
        if ending is not None:
            raise ending
    expect_equal(len(winners), 1, "the puts that succeeded")
    await _expect_stored(context, uri, winners[0])


@CONTRACT.clause("uri.keys-are-literal", creates=len(_KEYS), at_once=0, fields=("uri",))
async def _literal_keys(context: ClauseContext) -> None:
    """Spaces, %, + and letters outside ASCII are part of a key, and no two keys are merged."""
    folder = fresh_uri(context)
    for key in _KEYS:
        await context.port.put(f"{folder}/{key}", key.encode())
    for key in _KEYS:
        await _expect_stored(context, f"{folder}/{key}", key.encode())


@CONTRACT.clause("uri.malformed")
async def _malformed(context: ClauseContext) -> None:
    """A URI with no key, no scheme, a query or a fragment is an InvalidRequest."""
    good = fresh_uri(context)
    for uri in (good.rpartition("/")[0], good.removeprefix("s3://"), f"{good}?a=1", f"{good}#a"):
        with raises(InvalidRequest):
            await context.port.get(uri)


@CONTRACT.clause("delete.removes-only-that-key", creates=2, at_once=0)
async def _delete(context: ClauseContext) -> None:
    """A deleted object is NotFound. One whose key merely begins the same way stays."""
    uri = f"{fresh_uri(context)}/shard"
    await context.port.put(uri, b"goes")
    await context.port.put(f"{uri}2", b"stays")
    await context.port.delete(uri)
    await _expect_gone(context, uri)
    await _expect_stored(context, f"{uri}2", b"stays")


@CONTRACT.clause("delete.absent-is-harmless")
async def _delete_absent(context: ClauseContext) -> None:
    """Deleting what is not there succeeds, so a delete can be repeated."""
    await context.port.delete(fresh_uri(context))


@CONTRACT.clause("delete.frees-the-key", creates=2, at_once=0)
async def _reuse(context: ClauseContext) -> None:
    """After a delete, the key takes new bytes."""
    await context.port.put(uri := fresh_uri(context), b"old")
    await context.port.delete(uri)
    await _expect_gone(context, uri)
    await context.port.put(uri, b"new")
    await _expect_stored(context, uri, b"new")


@CONTRACT.clause("calls.spare-neighbours", creates=4, at_once=0)
async def _spares_neighbours(context: ClauseContext) -> None:
    """A put and a delete change no object beside, above or below their key's folder."""
    folder = fresh_uri(context)
    others = [f"{folder}/{key}" for key in ("other", "in/other", "in/deeper/shard")]
    for uri in others:
        await context.port.put(uri, uri.encode())
    await context.port.put(f"{folder}/in/shard", b"goes")
    for uri in (f"{folder}/in/shard", f"{folder}/in/deeper", f"{folder}/in/*"):
        await context.port.delete(uri)
    await context.pace.sleep(context.guard.visibility_s)
    for uri in others:
        await _expect_stored(context, uri, uri.encode())


@CONTRACT.clause("put.clashing-keys", creates=8, at_once=0, staged=True)
async def _clashing_keys(context: ClauseContext) -> None:
    """A key above, below or by way of another is stored by itself, or is an InvalidRequest."""
    folder = fresh_uri(context)
    await context.port.put(first := f"{folder}/in/shard", b"first")
    for key in (
        "in",
        "in/shard/below",
        "in/shard/far/below",
        "x/../in/shard",
        "./in/shard",
        "in//shard",
    ):
        with contextlib.suppress(InvalidRequest):
            await context.port.put(uri := f"{folder}/{key}", b"second")
            await _expect_stored(context, uri, b"second")
    await _expect_stored(context, first, b"first")


async def _every_call(context: ClauseContext) -> dict[str, Call]:
    await context.port.put(uri := fresh_uri(context), b"weights")
    return {"get": lambda port: port.get(uri), "delete": lambda port: port.delete(uri)}


add_refusal_clauses(CONTRACT, "put", _every_call, creates=1)


class ObjectSteps(StepRecorder):
    keys = st.sampled_from(_SEQUENCE_KEYS)

    @precondition(lambda self: self.may_create)
    @rule(key=keys, data=st.sampled_from([b"one", b"two", b""]))
    def create(self, key: str, data: bytes) -> None:
        self.steps.append(("create", key, data))

    @rule(key=keys, action=st.sampled_from(["get", "remove"]))
    def touch(self, key: str, action: str) -> None:
        self.steps.append((action, key))


class ObjectSide(Side):
    reads = frozenset({"get"})

    async def create(self, key: str, data: bytes) -> None:
        await self.port.put(self._uri(key), data)

    async def get(self, key: str) -> object:
        return (await self.port.get(self._uri(key))).data

    async def remove(self, key: str) -> None:
        await self.port.delete(self._uri(key))

    async def view(self) -> object:
        return {key: await self.take(("get", key)) for key in _SEQUENCE_KEYS}

    def _uri(self, key: str) -> str:
        return f"s3://{self.context.config.resource.options['bucket']}/{self.stem}/{key}"


add_sequence_clause(CONTRACT, ObjectSteps, ObjectSide)
