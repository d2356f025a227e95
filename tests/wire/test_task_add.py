"""The task-add protocol, over a real socket and inside a run."""

import random

import httpx
import msgspec
import pytest
import requests

import simkit
from simkit.fakes.model import load_model
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import TaskPort
from simkit.wire.server import Server

ADD, PAGE = "/api/adapt/task/add", "/api/adapt/task/page"
LOG, SEARCH = "/api/adapt/task/log", "/api/computility/models/search-by-model-id"
HEADERS = {"Xc-Token": FakeTasks.token}


def body(name="tiny", **changes):
    return {
        "modelAddress": f"https://models.example/acme/{name}",
        "taskType": "text-generation",
        "targetGpu": "MetaX_c-500",
        "framework": "vllm",
        "strategyId": "s",
        "configParams": "framework: vllm\n",
    } | changes


class Api(httpx.Client):
    """The world's clock all but stands still, and moves by `skip`."""

    def __init__(self, server):
        super().__init__(base_url=f"{server.url}/task-add", headers=HEADERS, trust_env=False)
        self.server = server

    def add(self, *names, **changes):
        replies = [self.post(ADD, json=body(name, **changes)) for name in names]
        self.skip(3)
        return replies[-1]

    def skip(self, seconds):
        self.server.run(lambda world: world.skip(seconds))

    def data(self, path, **params):
        reply = self.get(path, params=params).json()
        assert reply["code"] == 0, reply
        return reply["data"]

    def ids(self, **params):
        return [record["taskId"] for record in self.data(PAGE, **params)["records"]]

    def tasks(self):
        return self.server.run(lambda world: list(world.services.truth(TaskPort).tasks))


@pytest.fixture(scope="module")
def shared():
    model = load_model()
    model = msgspec.structs.replace(model, latency=type(model.latency)(0, 0, 0))
    with Server(model, time_scale=0.001) as server, Api(server) as api:
        yield api


@pytest.fixture
def api(shared):
    shared.server.reset()
    return shared


def test_an_added_task_is_listed_late_and_under_other_names(api):
    reply = api.post(ADD, json=body()).json()
    assert (reply["code"], reply["data"]["id"], reply["data"]["status"]) == (0, 1, "waiting")
    assert api.ids() == []
    api.skip(3)
    (record,) = api.data(PAGE, onlyMine="true")["records"]
    assert (record["modelId"], record["gpuType"]) == ("acme/tiny", "MetaX_c-500")


def test_pages_have_the_size_asked_for_up_to_a_limit(api):
    api.add(*"abcde")
    assert (api.ids(), api.ids(pageSize=50)) == ([5, 4], [5, 4, 3, 2, 1])
    page = api.data(PAGE, current=2, pageSize=3)
    assert [page[key] for key in ("current", "size", "pages", "total")] == [2, 3, 2, 5]
    assert (api.ids(current=2, pageSize=3), api.ids(current=9)) == ([2, 1], [])
    assert api.data(PAGE, pageSize=5000)["size"] == 100


def test_filters_come_before_paging(api):
    api.add("a", "b", "c")
    api.add("d", "e", targetGpu="Vastai_va16")
    assert api.ids(gpuType="MetaX_c-500", current=2) == [1]
    assert api.data(PAGE, gpuType="MetaX_c-500")["total"] == 3
    assert (api.ids(taskId=2), api.ids(modelId="acme/c")) == ([2], [3])
    assert api.ids(status="running") == [2, 1]


def test_a_task_has_a_log_and_its_model_can_be_looked_up(api):
    assert api.data(SEARCH, modelId="acme/a")["isInDB"] is False
    api.add("a")
    assert api.data(SEARCH, modelId="acme/a")["modelInfo"]["authorName"] == "acme"
    assert "acme/a" in api.data(LOG, taskId=1)
    assert api.get(LOG, params={"taskId": 2}).json()["code"] == 40400


def test_a_model_has_results_only_for_tasks_that_ran_to_the_end(api):
    api.add(*"abcdef")
    assert api.data(SEARCH, modelId="acme/a")["verifyResult"] == {}
    api.skip(86_400)
    for task in api.tasks():
        results = api.data(SEARCH, modelId=task.model_id)["verifyResult"]
        assert list(results) == ["MetaX_c-500"] * (task.ending[0] == "success")


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "said"),
    [
        ("POST", ADD, {"json": body(targetGpu="H100")}, 400, "H100"),
        ("POST", ADD, {"json": body(configParams={"a": 1})}, 400, "configParams"),
        ("POST", ADD, {"json": {"modelAddress": "x"}}, 400, "taskType"),
        ("POST", ADD, {"json": body(priority=1)}, 400, "does not support the field 'priority'"),
        ("POST", ADD, {"content": b"[" * 5000}, 400, "body"),
        ("POST", ADD, {"json": body(), "headers": {"Xc-Token": "x"}}, 401, "Unauthorized"),
        ("GET", f"{PAGE}?stage=1", {}, 400, "does not support the parameter 'stage'"),
        ("GET", f"{PAGE}?current=0", {}, 400, "current"),
        ("GET", LOG, {}, 400, "taskId"),
        ("PUT", "/api/async/task/stop-create-contest-task", {}, 400, "not support the route PUT"),
    ],
)
def test_a_refusal_is_an_envelope_that_names_the_cause(api, method, path, content, status, said):
    reply = api.request(method, path, **content)
    assert (reply.status_code, reply.json()["code"] // 100) == (status, status)
    assert said in reply.json()["message"]
    assert api.tasks() == []


@pytest.mark.parametrize(
    ("kind", "said", "tasks"),
    [
        ("system-error", '"code":50000', 0),
        ("operation-error", '"code":50001', 1),
        ("signed-out", '"code":40100', 0),
        ("not-json", "<html>", 1),
        ("bad-data", '"data":"unexpected"', 1),
    ],
)
def test_bad_replies_come_with_status_200(api, kind, said, tasks):
    api.server.inject("bad-reply", target=kind)
    reply = api.add("a")
    assert (reply.status_code, said in reply.text, len(api.tasks())) == (200, True, tasks)


def test_any_input_gets_an_envelope_and_never_a_5xx(api):
    generator = random.Random(1)
    values = ["", " ", "0", "-1", "1e9", "9" * 30, "é\0", None, 7, [], {}, "vllm", "1"]
    for _ in range(100):
        changed = body() | {generator.choice(list(body())): generator.choice(values)}
        name = generator.choice(["current", "pageSize", "taskId", "modelId", "verifyResult"])
        path = generator.choice([PAGE, LOG, SEARCH])
        params = {name: str(generator.choice(values))}
        for reply in (api.post(ADD, json=changed), api.get(path, params=params)):
            assert reply.status_code < 500 and isinstance(reply.json()["code"], int)


def test_inside_a_run_a_blind_retry_adds_the_task_twice():
    def submit():
        for _ in range(2):
            try:
                url = f"https://task-add.example{ADD}"
                requests.post(url, json=body(), headers=HEADERS, timeout=10).raise_for_status()
                return
            except requests.RequestException:
                continue

    async def scenario(sim):
        sim.inject("lost-reply", at="tasks.add")
        await sim.spawn(submit)
        assert len(sim.truth(TaskPort).tasks) == 2

    assert simkit.explore(scenario, runs=5, seed=1).verdict == "pass"
