"""Each cause in reports/runpod-flash.md, on a real event loop, disk and socket, with no kernel."""

import asyncio
import contextlib
from pathlib import Path

import pytest

STATE = Path(".flash/resources.pkl")


def deploy(framework, name="api", **fields):
    return asyncio.run(framework.endpoint(name, **fields).deploy()).id


def undeploy(framework):
    return framework.manager.undeploy_resource(framework.endpoint().get_resource_key())


def tracked_after_restart(framework):
    return sorted(each.id for each in framework.new_process().list_all_resources().values())


def test_nothing_is_written_before_a_create(framework, served):
    served.inject("lost-reply", "endpoints.create")
    with pytest.raises(framework.module("core.api.runpod")._GraphQLNetworkError):
        deploy(framework)
    assert (served.ids(), STATE.exists()) == (["ep-1"], False)
    assert deploy(framework) == "ep-2"


@pytest.mark.parametrize(("fault", "seconds"), [("error", 0), ("stale-read", 3600)])
def test_a_failed_health_check_means_gone(framework, served, fault, seconds):
    deploy(framework)
    served.inject(fault, "endpoints.get", seconds=seconds)
    deploy(framework)
    assert (served.ids(), tracked_after_restart(framework)) == (["ep-1", "ep-2"], ["ep-2"])


def test_state_is_overwritten_in_place(framework, monkeypatch):
    deploy(framework)
    pickler, sizes = framework.module("core.resources.resource_manager").cloudpickle, []
    dump = pickler.dump
    monkeypatch.setattr(pickler, "dump", lambda *a: sizes.append(STATE.stat().st_size) or dump(*a))
    deploy(framework, "other")
    assert sizes == [0]


def test_a_failed_load_is_passed_over(framework, served):
    deploy(framework)
    STATE.write_bytes(STATE.read_bytes()[:-1])
    framework.new_process()
    deploy(framework)
    assert (served.ids(), tracked_after_restart(framework)) == (["ep-1", "ep-2"], ["ep-2"])


def test_a_failed_save_is_not_made_later(framework, served):
    STATE.mkdir(parents=True)
    with pytest.raises(OSError):
        deploy(framework)
    STATE.rmdir()
    assert (deploy(framework), tracked_after_restart(framework)) == ("ep-1", [])


@contextlib.contextmanager
def another_process(framework):
    """The first process keeps its memory, and shares only the disk."""
    first, kind = framework.manager, framework.resources.ResourceManager
    first._resources, first._resource_configs = first._resources, first._resource_configs
    framework.new_process()
    yield
    framework.manager = kind._instances[kind] = first


def test_state_is_read_once_and_never_merged(framework, served):
    with another_process(framework):
        deploy(framework), deploy(framework, "other")
    deploy(framework)
    assert (len(served.ids()), tracked_after_restart(framework)) == (3, ["ep-3"])


def test_so_a_change_that_another_process_made_is_sent_again(framework, served):
    deploy(framework)
    with another_process(framework):
        deploy(framework, workersMax=2)
    before = served.writes()
    deploy(framework, workersMax=2)
    assert len(served.writes()) > len(before)


def test_a_restart_after_a_change_sends_nothing(framework, served):
    deploy(framework), deploy(framework, workersMax=2)
    before = served.writes()
    framework.new_process()
    deploy(framework, workersMax=2)
    assert len(before) == 3 and served.writes() == before


def test_changes_on_the_server_are_not_looked_for(framework, served):
    served.patch(f"/runpod/v2/serverless/{deploy(framework)}", json={"image": "other:1"})
    deploy(framework)
    assert served.endpoints()[0]["config"]["image"] == "other:1"


def test_undeploy_on_the_object_uses_the_wrong_key(framework, served):
    endpoint = asyncio.run(framework.endpoint().deploy())
    assert not asyncio.run(endpoint.undeploy())["success"] and served.ids() == ["ep-1"]


def test_a_failed_existence_check_means_gone(framework, served):
    deploy(framework)
    served.inject("rate-limit", "endpoints.delete", seconds=3600)
    assert asyncio.run(undeploy(framework))["success"] and served.ids() == ["ep-1"]


def test_undeploy_and_other_processes_ignore_the_lock(framework, served):
    async def under_the_lock():
        key = framework.endpoint().get_resource_key()
        async with framework.manager.resource_lock(key), asyncio.timeout(60):
            assert type(framework.manager._deployment_locks[key]) is asyncio.Lock
            return await asyncio.create_task(undeploy(framework))

    deploy(framework)
    assert asyncio.run(under_the_lock())["success"] and not served.ids()
