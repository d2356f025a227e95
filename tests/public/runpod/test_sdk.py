"""The runpod SDK against `simkit serve`. It has no call that deletes an endpoint or a template."""

import asyncio
import importlib

import pytest


@pytest.fixture
def runpod(served, monkeypatch):
    sdk = importlib.import_module("runpod")
    monkeypatch.setattr(sdk, "api_key", "any key")
    return sdk


@pytest.fixture
def endpoint_id(runpod):
    template = runpod.create_template("first", "image:1", env={"A": "1"}, is_serverless=True)
    return runpod.create_endpoint("api", template["id"], flashboot=True, gpu_count=2)["id"]


def test_endpoints_are_created_updated_and_listed(runpod, served, endpoint_id):
    second = runpod.create_template("second", "image:2", 'sh -c "serve"', is_serverless=True)
    runpod.update_endpoint_template(endpoint_id, second["id"])
    (listed,) = runpod.get_endpoints()
    assert (listed["id"], listed["templateId"], listed["gpuCount"]) == (
        endpoint_id,
        second["id"],
        2,
    )
    assert served.endpoints()[0]["config"]["image"] == "image:2"
    with pytest.raises(runpod.error.QueryError, match="workers quota"):
        runpod.create_endpoint("big", second["id"], workers_max=30)


def test_jobs_run(runpod, endpoint_id):
    endpoint = runpod.Endpoint(endpoint_id)
    assert endpoint.run_sync({"n": 1}) == {"n": 1}
    assert endpoint.run({"n": 2}).output(timeout=60) == {"n": 2}
    assert list(endpoint.run({"n": 3}).stream()) == [{"n": 3}]
    assert endpoint.health()["jobs"]["completed"] == 3


def test_queued_jobs_are_cancelled_and_purged(runpod, served, endpoint_id):
    served.patch(f"/runpod/v2/serverless/{endpoint_id}", json={"workers": {"max": 0}})
    endpoint = runpod.Endpoint(endpoint_id)
    job, _ = endpoint.run({"n": 1}), endpoint.run({"n": 2})
    job.cancel()
    assert (job.status(), endpoint.purge_queue()["removed"]) == ("CANCELLED", 1)


def test_jobs_run_with_the_async_client(runpod, endpoint_id):
    async def run():
        async with runpod.http_client.AsyncClientSession() as session:
            job = await runpod.AsyncioEndpoint(endpoint_id, session).run({"n": 1})
            return await job.output(timeout=60)

    assert asyncio.run(run()) == {"n": 1}


@pytest.mark.parametrize("gpu", ["NVIDIA GeForce RTX 4090", None])
def test_a_pods_whole_life(runpod, served, gpu):
    key = runpod.create_pod("my pod", "image:1", gpu, ports="22/tcp", env={"A": "1"})["id"]
    assert (runpod.get_pod(key)["name"], runpod.get_pod(key)["env"]) == ("my pod", ["A=1"])
    assert runpod.stop_pod(key)["desiredStatus"] == "EXITED"
    assert runpod.resume_pod(key, 1 if gpu else 0)["desiredStatus"] == "RUNNING"
    assert [pod["id"] for pod in runpod.get_pods()] == [key]
    runpod.terminate_pod(key)
    assert (runpod.get_pods(), runpod.get_pod(key)) == ([], None)


def test_the_account_and_the_catalog(runpod, served):
    runpod.update_user_settings("ssh-ed25519 AAAA")
    assert runpod.get_user()["pubKey"] == "ssh-ed25519 AAAA"
    assert runpod.get_gpu(runpod.get_gpus()[0]["id"])["securePrice"] > 0
    login = runpod.create_container_registry_auth("hub", "user", "one")
    assert runpod.update_container_registry_auth(login["id"], "user", "two") == login
    runpod.delete_container_registry_auth(login["id"])
    assert served.get("/runpod/v1/containerregistryauth").json() == []
