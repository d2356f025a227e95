"""The samples of task-add and the weights' adapters in docs/reference/adapters.md."""

import asyncio

import pytest

from simkit.certify.config import load_config
from simkit.fakes.tasks.queue import FakeTasks
from simkit.ports import TaskPort
from simkit.wire.modelexpress import listen
from simkit.wire.server import Server
from tests.test_docs import ROOT, blocks

PAGE = "docs/reference/adapters.md"


def sample(name):
    exec(blocks(PAGE, "python", f"def {name}(")[0], names := {})
    return names[name]


def test_the_task_is_added_once():
    add = sample("add_unless_listed")
    assert f"`{FakeTasks.token}`" in (ROOT / "docs/reference/vendors.md").read_text()
    with Server(time_scale=100) as server:
        for _ in range(2):
            asyncio.run(add(f"{server.url}/task-add", FakeTasks.token, "https://h/a/b", "a/b"))
            server.run(lambda world: world.skip(60))
        assert server.run(lambda world: len(world.services.truth(TaskPort).tasks)) == 1


def test_the_version_is_published(tmp_path):
    with Server(time_scale=100) as server, listen(server) as refit:
        version = asyncio.run(sample("publish")(refit.address, str(tmp_path), b"{}"))
    assert (version.state, (tmp_path / "weights/v1/index.json").read_bytes()) == ("ready", b"{}")


@pytest.mark.parametrize("phrase", ["task-add", "bucket"])
def test_the_config_loads(phrase, tmp_path):
    (tmp_path / "c.toml").write_text(blocks(PAGE, "toml", phrase)[0])
    assert load_config(tmp_path / "c.toml").target.url.startswith("http://127.0.0.1:")
