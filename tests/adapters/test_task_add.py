"""How the task-add adapter reads replies. Its contract, in tests/certify, covers the rest."""

import json
import random
from dataclasses import replace

import httpx
import pytest
import respx

from simkit.adapters import AdapterError, AdapterSettings, TaskAddAdapter
from simkit.ports import (
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    PortError,
    RateLimited,
    Rejected,
    Unauthorized,
)
from simkit.ports.tasks import MalformedTaskReply, QueuedTask, TaskRequest

pytestmark = pytest.mark.asyncio
TOKEN = "xc-secret-1234"
ADDRESS = "https://me:hunter2@hub.example/models/acme/tiny.git?sig=abc123"
REQUEST = TaskRequest(ADDRESS, "text-generation", "MetaX_c-500", "vllm", "s", "a: 1\n")
RECORD = {"taskId": 7, "modelId": "acme/tiny", "gpuType": "g", "status": "waiting"}
LISTING = {"current": 1, "pages": 1, "total": 1, "records": [RECORD]}


class Answering(TaskAddAdapter):
    def __init__(self, status=200, headers=None, text=None, **envelope):
        super().__init__(AdapterSettings("https://task-add.example", "configured"))
        self.router = respx.Router()
        text = json.dumps({"code": 0} | envelope) if text is None else text
        self.router.route().respond(status, text=text, headers=headers)

    def make_client(self):
        return httpx.AsyncClient(transport=httpx.MockTransport(self.router.async_handler))


async def test_an_add_sends_six_fields_and_the_token_of_the_call():
    adapter = Answering(data={"id": "9007199254740993"})
    task = await adapter.add(TOKEN, REQUEST)
    assert task == QueuedTask(9007199254740993, "acme/tiny", "MetaX_c-500", "waiting")
    sent = adapter.router.calls.last.request
    assert (sent.headers["xc-token"], len(json.loads(sent.content))) == (TOKEN, 6)
    await adapter.add("", REQUEST)
    assert adapter.router.calls.last.request.headers["xc-token"] == "configured"


async def test_a_listing_is_of_the_account_and_takes_numbers_as_strings():
    listing = {"current": "1", "pages": "2", "total": "51", "records": [RECORD | {"taskId": "7"}]}
    page = await (adapter := Answering(data=listing)).list(TOKEN)
    assert (page.items[0].id, page.next_cursor, page.total) == (7, "2", 51)
    assert adapter.router.calls.last.request.url.params["onlyMine"] == "true"


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (200, 40100, Unauthorized),
        (200, 40101, Unauthorized),
        (200, 40400, NotFound),
        (200, 50000, OutcomeUnknown),
        (200, 50001, OutcomeUnknown),
        (200, 40000, OutcomeUnknown),
        (400, 40000, InvalidRequest),
        (400, 50001, OutcomeUnknown),
        (401, None, Unauthorized),
        (409, 40900, Rejected),
        (429, 42900, RateLimited),
        (500, 40400, OutcomeUnknown),
        (302, None, OutcomeUnknown),
    ],
)
async def test_each_failure_is_sorted_sent_once_and_kept_free_of_secrets(status, code, kind):
    adapter = Answering(status, code=code, message=f"{TOKEN} cannot fetch {ADDRESS}")
    with pytest.raises(kind) as caught:
        await adapter.add(TOKEN, REQUEST)
    assert isinstance(caught.value, InvalidRequest) == (kind is InvalidRequest)
    assert adapter.router.calls.call_count == 1
    shown = f"{caught.value!r} {adapter.exchanges}"
    assert [secret for secret in (TOKEN, "hunter2", "abc123") if secret in shown] == []


@pytest.mark.parametrize(
    ("reply", "part"),
    [
        ({"text": "<html>"}, "json"),
        ({"text": "[" * 100_000}, "json"),
        ({"data": None}, "data"),
        ({"data": LISTING | {"total": -1}}, "data"),
        ({"data": LISTING | {"current": 2}}, "data"),
        ({"data": LISTING | {"records": [{"taskId": 1}]}}, "records"),
    ],
)
async def test_a_malformed_listing_names_the_layer(reply, part):
    with pytest.raises(MalformedTaskReply) as caught:
        await Answering(**reply).list(TOKEN)
    assert caught.value.part == part


async def test_any_reply_gives_a_page_or_a_port_error():
    generator, good = random.Random(1), json.dumps({"code": 0, "data": LISTING})
    pages = 0
    for _ in range(300):
        at = generator.randrange(len(good))
        text = (
            good[:at] + generator.choice(["", "0", '"', "null", "-", "e9", "[]"]) + good[at + 1 :]
        )
        try:
            pages += len((await Answering(text=text).list(TOKEN)).items)
        except PortError:
            continue
    assert 0 < pages < 300


async def test_what_cannot_be_sent_is_refused_here():
    adapter = Answering()
    with pytest.raises(Unauthorized):
        await adapter.add("line\nbreak", REQUEST)
    for changes in ({"framework": ""}, {"framework": "\ud800"}, {"model_address": "http://["}):
        with pytest.raises(InvalidRequest):
            await adapter.add(TOKEN, replace(REQUEST, **changes))
    assert adapter.router.calls.call_count == 0


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (AdapterSettings(), "needs a url"),
        (AdapterSettings("https://task-add.example", options={"size": 1}), "no option 'size'"),
        (AdapterSettings("https://task-add.example", options={"page_size": 0}), "page_size"),
    ],
)
async def test_bad_settings_are_refused(settings, said):
    with pytest.raises(AdapterError, match=said):
        TaskAddAdapter(settings)
