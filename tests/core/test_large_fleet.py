"""The resource manager once its log is appended to and its listings are shared."""

import asyncio
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import simkit
from simkit.core import FileStore, ResourceError, ResourceManager
from simkit.core.resources import drift, intent_log
from simkit.ports import Endpoint, EndpointCapabilities, EndpointConfig, NotFound, Page, Rejected
from simkit.subjects import ManagerSubject
from tests.outcomes import passes
from tests.stock import scenarios

SAMPLES = Path(__file__).parents[1] / "samples"
FLEET = 40


def config(name):
    return EndpointConfig(str(name), "image:1", env={"KEY": "hunter2"})


class Cloud:
    capabilities = EndpointCapabilities(0, 0)

    def __init__(self, list_s=0):
        self.live, self.made, self.lists, self.list_s = {}, 0, 0, list_s

    async def create(self, config):
        self.made += 1
        self.live[id] = Endpoint(id := f"ep-{self.made}", config, "ready")
        return self.live[id]

    async def get(self, id):
        if id not in self.live:
            raise NotFound(id)
        return self.live[id]

    async def delete(self, id):
        if (await self.get(id)).config.name == "stuck":
            raise Rejected("it is protected")
        del self.live[id]

    async def list(self, cursor=None):
        self.lists += 1
        await asyncio.sleep(self.list_s)
        return Page(tuple(self.live.values()), None)


async def fleet(cloud, path="state.json", size=FLEET):
    manager = ResourceManager(cloud, FileStore(path))
    for number in range(size):
        await manager.get_or_deploy(config(number))
    return manager


def names(manager):
    return {record.name for record in asyncio.run(manager.tracked())}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.json"


def test_two_managers_see_each_other_s_changes_across_rewrites(state):
    cloud = Cloud()
    managers = [asyncio.run(fleet(cloud, state)), ResourceManager(cloud, FileStore(state))]

    async def churn():
        for turn in range(60):
            first, second = managers[:: 1 if turn % 3 else -1]
            made = await first.get_or_deploy(config("busy"))
            assert (await second.undeploy("busy")).id == made.id

    asyncio.run(churn())
    assert names(managers[0]) == names(managers[1]) == {*map(str, range(FLEET))}
    assert state.read_text().count('\n{"') <= FLEET + 2
    assert 64 < json.JSONDecoder().raw_decode(state.read_text())[0]["generation"] < 75


@pytest.mark.parametrize("cut_bytes", [1, 2, 100])
def test_a_last_line_cut_short_leaves_the_earlier_state(state, cut_bytes):
    cloud = Cloud()
    manager = asyncio.run(fleet(cloud, state))
    state.write_bytes(state.read_bytes()[:-cut_bytes])
    (last,) = asyncio.run(manager.find_by_name(str(FLEET - 1)))
    assert last.pending == (None if cut_bytes == 1 else "create")
    asyncio.run(fleet(cloud, state, FLEET + 1))
    assert len(cloud.live) == len(names(manager)) == FLEET + 1


@pytest.mark.parametrize("new", [b'"name": "x"', b'"name": "renamed"'])
def test_an_edit_by_hand_is_seen_by_a_running_manager(state, new):
    manager = asyncio.run(fleet(Cloud(), state))
    assert "7" in names(manager)
    state.write_bytes(state.read_bytes().replace(b'"name": "7"', new))
    assert "7" not in names(manager)


def test_a_log_saved_on_windows_opens_whole_and_a_spoilt_line_is_refused(state):
    manager = asyncio.run(fleet(Cloud(), state))
    state.write_bytes(b"\xef\xbb\xbf" + state.read_bytes().replace(b"\n", b"\r\n"))
    assert len(names(manager)) == FLEET
    with state.open("ab") as file:
        file.write(b'{"save": {"kind"\n')
    with pytest.raises(ResourceError, match="left untouched"):
        names(manager)


def test_a_store_with_its_own_writing_gets_whole_documents(state):
    class Reversed(FileStore):
        async def read(self):
            return (document := await super().read()) and document[::-1]

        async def write(self, document):
            await super().write(document[::-1])

    async def deploy():
        manager = ResourceManager(Cloud(), Reversed(state))
        await asyncio.gather(*(manager.get_or_deploy(config(it)) for it in range(FLEET)))

    asyncio.run(deploy())
    assert len(json.loads(state.read_bytes()[::-1])["resources"]) == FLEET


def test_secrets_are_salted_and_older_ones_gain_a_salt_without_drift(state):
    shutil.copy(SAMPLES / "resources-v1.json", state)
    bare = drift.without_secrets(config("any")).env["KEY"]
    assert bare in state.read_text()
    records = asyncio.run(asyncio.run(fleet(Cloud(), state)).tracked())
    assert bare not in state.read_text()
    assert len({it.config.env["KEY"] for it in records}) == FLEET + 1
    api = replace(config("api"), gpus=("H100", "A100", "L4"))
    assert drift.edited_fields(api, records[-1].config) == ()
    assert drift.edited_fields(replace(api, env={"KEY": "x"}), records[-1].config) == ("env",)


def test_the_sample_of_format_2_opens_whole():
    manager = ResourceManager(Cloud(), FileStore(SAMPLES / "resources-v2.json"))
    found = [(it.name, it.id, it.pending) for it in asyncio.run(manager.tracked())]
    assert found == [("1", "ep-2", None), ("2", "ep-3", None)]


def test_a_listing_is_shared_only_while_it_can_be_trusted():
    async def scenario(sim):
        manager = await fleet(cloud := Cloud(list_s=1))
        cloud.lists = 0
        await asyncio.sleep(60)
        await asyncio.gather(*(manager.get_or_deploy(config(f"n{it}")) for it in range(10)))
        stuck = await manager.get_or_deploy(config("stuck"))
        assert cloud.lists == 3
        await ResourceManager(cloud, FileStore("state.json")).undeploy("stuck", force=True)
        assert (await manager.get_or_deploy(config("stuck"))).id == stuck.id
        by_hand = await cloud.create(config("by hand"))
        assert (await manager.adopt("by hand")).id == by_hand.id
        later = await cloud.create(config("later"))
        await asyncio.sleep(31)
        assert (await manager.get_or_deploy(config("later"))).id == later.id
        newest = await manager.get_or_deploy(config("newest"))
        Path("state.json").unlink()
        assert (await manager.get_or_deploy(config("newest"))).id == newest.id

    passes(scenario, runs=1, faults=[])


@pytest.mark.parametrize("suite", ["lock-safety", "drift-redeploy"])
def test_the_suites_pass_with_every_log_taken_for_large(suite, monkeypatch):
    monkeypatch.setattr(intent_log, "LARGE_FROM_RECORDS", 1)
    chosen = {"test_every_call_can_fail", "test_names_share_one_state"} & {*scenarios(suite)}
    assert chosen
    for name in chosen:
        outcome = simkit.explore(scenarios(suite)[name], subject=ManagerSubject, runs=80)
        assert outcome.verdict == "pass", outcome.failures
