"""tetra-rp 0.24.0 and runpod-flash 1.21.0 against `simkit serve`: run it once in each."""

import asyncio
import importlib

import pytest


def test_an_endpoint_is_created_read_updated_listed_and_deleted(framework, served):
    async def exists(key):
        async with framework.module("core.api.runpod").RunpodGraphQLClient() as client:
            return await client.endpoint_exists(key)

    key = asyncio.run(framework.endpoint().deploy()).id
    assert asyncio.run(framework.endpoint().deploy()).id == key
    changed = framework.endpoint(imageName="image:2", workersMax=2, env={"B": "2"})
    assert asyncio.run(changed.deploy()).id == key
    (live,) = served.endpoints()
    assert (live["config"]["image"], live["config"]["workers_max"]) == ("image:2", 2)
    template = served.get(f"/runpod/v2/serverless/{key}").json()
    assert template["env"].keys() - {"RUNPOD_API_KEY"} == {"B"}
    assert asyncio.run(exists(key))
    assert asyncio.run(framework.manager.undeploy_resource(changed.get_resource_key()))["success"]
    assert not served.endpoints() and not asyncio.run(exists(key))


def test_a_volume_is_created_once_and_attached(framework, served):
    for name in ("first", "second"):
        volume = framework.resources.NetworkVolume(name="weights", size=10)
        asyncio.run(framework.endpoint(name, networkVolume=volume).deploy())
        framework.module("core.resources.resource_manager").RESOURCE_STATE_FILE.unlink()
        framework.new_process()
    endpoints = served.get("/runpod/v2/serverless").json()["endpoints"]
    assert [endpoint["networkVolumes"] for endpoint in endpoints] == [["vol-1"], ["vol-1"]]


def test_a_cpu_endpoint_is_created(framework, served):
    endpoint = framework.resources.CpuServerlessEndpoint(name="api", imageName="image:1")
    assert [asyncio.run(endpoint.deploy()).id] == served.ids()


def test_jobs_run(framework):
    async def run():
        endpoint = await framework.endpoint().deploy()
        wait = endpoint.runsync if framework.is_flash else endpoint.run_sync
        return await endpoint.run({"n": 1}), await wait({"input": {"n": 2}})

    assert [job.output for job in asyncio.run(run())] == [{"n": 1}, {"n": 2}]


def test_the_calls_that_only_one_of_them_has(framework, served):
    async def flash():
        endpoint = importlib.import_module("runpod_flash").Endpoint("api", image="image:1")
        job = await (await endpoint.run({"n": 1})).wait(timeout=60)
        assert job.output == {"n": 1} and len(served.ids()) == 1

    async def tetra():
        async with framework.module("core.api.runpod").RunpodGraphQLClient() as client:
            assert await client.get_gpu_types() and await client.get_cpu_types()

    asyncio.run(flash() if framework.is_flash else tetra())


def test_flash_apps_are_refused_by_name(framework):
    async def list_apps():
        async with framework.module("core.api.runpod").RunpodGraphQLClient() as client:
            await client.list_flash_apps()

    with pytest.raises(Exception, match=r"simkit does not support .*flashApps"):
        asyncio.run(list_apps())
