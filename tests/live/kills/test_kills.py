"""Real processes, real files, real adapters and `simkit serve`, under SIGKILL."""

import asyncio
import contextlib
import json
from collections import Counter
from random import Random

import httpx
import pytest

from simkit.core import FileStore
from simkit.core.resources import intent_log
from tests.live.kills.killing import Journal, Moment, kill_during
from tests.live.kills.victims import Broken, Manager, Submitting
from tests.live.serve.serving import serving

ROUNDS = 10
KILLS_IN_A_ROUND = 20
# Real seconds, so they are short. Each bound is above what the model below can do.
BOUNDS = {"visibility_delay_s": 0.06, "late_apply_s": 0.02}
MODEL = """
latency = {{ typical_s = 0.003, fastest_s = 0.001, slowest_s = 0.01 }}
endpoints = {{ visibility_delay_s = {lag_s}, page_size = 100 }}
tasks = {{ visibility_delay_s = {lag_s}, run_s = [0.01, 0.1] }}
"""


@contextlib.contextmanager
def cloud(folder, lag_s):
    (folder / "model.toml").write_text(MODEL.format(lag_s=lag_s))
    with serving("--model", str(folder / "model.toml")) as url:
        yield url


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with cloud(tmp_path_factory.mktemp("cloud"), lag_s=0.05) as url:
        yield url


def kill_often(kind, url, folder, store_class=FileStore):
    """Each round has a new world, and ends with a run that is left to finish."""
    left_behind = Counter()
    with httpx.Client(base_url=f"{url}/_simkit", trust_env=False, timeout=120) as control:
        for number in range(ROUNDS):
            control.post("/reset").raise_for_status()
            (home := folder / str(number)).mkdir()
            with contextlib.closing(Journal(home / "journal")) as journal:
                victim = kind(control, url, home, journal, BOUNDS, store_class, left_behind)
                play_round(victim, Random(number), getattr(store_class, "never_calls", ()))
    return left_behind


def play_round(victim, random, never_called):
    for _ in range(KILLS_IN_A_ROUND):
        own = Random(random.random())
        kill_during(lambda own=own: victim.work(own), Moment.drawn(random, never_called))
        asyncio.run(victim.judge())
    asyncio.run(victim.recover())


@pytest.mark.parametrize(
    ("kind", "requests"), [(Manager, ["create", "update", "delete"]), (Submitting, ["add"])]
)
def test_no_state_is_lost_and_there_is_no_duplicate_or_orphan(
    kind, requests, url, tmp_path, monkeypatch
):
    # With three names, the manager's log is then appended to about as often as it is rewritten.
    monkeypatch.setattr(intent_log, "LARGE_FROM_RECORDS", 2)
    left_behind = kill_often(kind, url, tmp_path)
    kills = ROUNDS * KILLS_IN_A_ROUND
    print(f"{kind.__name__}: {kills} kills left {dict(left_behind)}")
    assert left_behind["an unfinished call"] >= 0.75 * kills
    windows = ["a half-made write", "an effect not yet recorded"]
    for window in (*windows, *(f"a pending {request}" for request in requests)):
        assert left_behind[window], f"no kill left {window}"


class WritesInPlace(FileStore):
    never_calls = ("fsync", "replace")

    async def write(self, document):
        with open(str(self), "wb") as file:
            file.write(document)
            file.flush()


class WritesOnlyOutcomes(FileStore):
    """As a controller that sends first, and writes afterwards."""

    async def write(self, document):
        state = json.loads(document)
        if not any(record["pending"] for record in state.get("resources", [state])):
            await super().write(document)


@pytest.mark.parametrize("kind", [Manager, Submitting])
@pytest.mark.parametrize(
    ("store_class", "promise"),
    [(WritesInPlace, "^state lost"), (WritesOnlyOutcomes, "^orphan")],
)
def test_a_careless_store_is_caught(kind, store_class, promise, url, tmp_path):
    with pytest.raises(Broken, match=promise):
        kill_often(kind, url, tmp_path, store_class)


@pytest.mark.parametrize("kind", [Manager, Submitting])
def test_listings_that_lag_past_the_declared_bound_give_a_duplicate(kind, tmp_path):
    class GoesOnPastOrphans(kind):
        async def judge(self):
            try:
                await super().judge()
            except Broken as broken:
                if not str(broken).startswith("orphan"):
                    raise

    with cloud(tmp_path, lag_s=3600) as url, pytest.raises(Broken, match=r"^duplicate"):
        kill_often(GoesOnPastOrphans, url, tmp_path)
