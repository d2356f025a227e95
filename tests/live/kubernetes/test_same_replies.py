"""The pod fake against the real API server: through the port, and reply by reply over HTTP."""

import re
from collections import Counter

import httpx
import pytest

from simkit.adapters import AdapterSettings
from simkit.wire.server import Server
from tests.pod_operations import (
    WEIGHTS,
    Aliases,
    DirectFake,
    OverHttp,
    Player,
    bare_model,
    generate,
    normal_body,
)
from tests.wire.kubernetes.conversation import CONVERSATION, send

ROUNDS, OPERATIONS_PER_ROUND = 10, 100
ERRORS = {
    "Rejected",
    "NotFound",
    "NameTaken",
    "VersionConflict",
    "VersionExpired",
    "InvalidRequest",
}


@pytest.fixture
def served():
    with Server(bare_model(), time_scale=50) as server:
        yield server


@pytest.mark.asyncio
async def test_a_thousand_operations_get_the_same_replies(api_server, served):
    settings = AdapterSettings(f"{served.url}/kubernetes")
    outcomes = Counter()
    async with (
        OverHttp(api_server.settings(), api_server.compact) as real,
        OverHttp(settings, lambda: served.inject("server-change")) as wire,
    ):
        for seed in range(ROUNDS):
            namespace = api_server.namespace(None, ("default", "builder"), mounts_token=False)
            players = [Player(port, namespace) for port in (real, wire, DirectFake())]
            for step in generate(seed, OPERATIONS_PER_ROUND):
                expected, over_http, direct = [await player.play(step) for player in players]
                assert direct[0] == expected[0], step
                assert over_http == expected, step
                outcomes[expected[0] if isinstance(expected[0], str) else step.action] += 1
    print(dict(outcomes))
    assert outcomes.total() == 1000
    assert set(outcomes) == ERRORS | set(WEIGHTS)
    assert sum(outcomes[error] for error in ERRORS) < 500


def test_requests_that_the_adapter_never_sends_get_the_same_replies(api_server, served):
    namespace, aliases = api_server.namespace(mounts_token=False), (Aliases(), Aliases())
    with api_server.client() as real, httpx.Client(base_url=f"{served.url}/kubernetes") as wire:
        for line in CONVERSATION:
            replies = [send(client, namespace, line) for client in (real, wire)]
            assert [reply.status_code for reply in replies] == [line.status] * 2, line
            kind = re.search(r"(\w+)s\b", line.path.partition("namespaces/")[2].partition("/")[2])[
                1
            ]
            expected, got = map(normal_body, [r.json() for r in replies], aliases, [kind] * 2)
            assert got == expected, line
