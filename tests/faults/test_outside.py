"""Faults that are defined outside simkit."""

import os
import pickle
import re
import subprocess
import sys

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simkit
from simkit.faults import ALL, Fault, define_fault
from simkit.ports import MachinePort, MachineSpec
from simkit.wire import Response
from tests.outcomes import complaint, fails, passes
from tests.test_docs import blocks

SCENARIO = """
import simkit
from simkit.ports import MachinePort, MachineSpec

@simkit.scenario(faults="sent-twice", runs=10)
async def test_one_machine(sim):
    await sim.port(MachinePort).create(MachineSpec("m", "gpu-h100x1-80gb", "image"))
    assert len(sim.truth(MachinePort).live()) == 1
"""


@define_fault("sign-in-page", "A proxy answers with a page.", at="http", when="result", bound=2)
def sign_in_page(exchange):
    exchange.record(f"gets a page, {exchange.seconds:g} s late")
    exchange.call.result, exchange.reply_delay_s = Response(200, b"<html>"), exchange.seconds


@define_fault("faulty-fault", "It has a bug.", at="create")
def faulty(exchange):
    raise KeyError("oops")


async def read_depth(sim):
    sim.stub("GET", "https://queue.test/depth", 3)
    assert httpx.get("https://queue.test/depth").text != "<html>"


def test_a_fault_in_the_scenarios_own_file_finds_a_bug():
    failure = fails(read_depth, faults=[sign_in_page])
    assert failure.id == "assertion:sign-in-page@GET queue.test/depth:1p"
    assert "2 s late" in str(failure.events)


def test_all_is_the_built_in_faults_whatever_else_is_defined():
    assert sign_in_page not in ALL
    assert tuple(Fault) == ALL
    coverage = simkit.explore(read_depth, faults="all", runs=5).coverage
    assert set(coverage["GET queue.test/depth"]) < set(ALL)


def test_an_installed_fault_finds_a_bug_and_its_token_replays(tmp_path):
    (info := tmp_path / "site/proxies-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: proxies\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[simkit.faults]\nsent-twice = proxy_faults\n")
    (source,) = blocks("docs/reference/extending.md", "python", "def sent_twice")
    (tmp_path / "site/proxy_faults.py").write_text(source)
    (tmp_path / "test_mine.py").write_text(SCENARIO)
    paths = [str(tmp_path / "site"), os.path.dirname(simkit.__path__[0])]

    def run(*words):
        return subprocess.run(
            [sys.executable, "-m", "simkit", *words],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "500"},
            capture_output=True,
            text=True,
            check=False,
        )

    found = run("check", "test_mine.py", "--jobs", "1")
    again = run("replay", re.search(r"sk1_[\w-]+", found.stdout)[0])
    for result in (found, again):
        assert result.returncode == 1, result
        assert "assertion:sent-twice@machines.create:1p" in result.stdout
    assert "Installed: proxy_faults" in run("list", "faults").stdout


def test_a_bug_in_a_fault_is_no_finding():
    async def scenario(sim):
        await sim.port(MachinePort).create(MachineSpec("m", "gpu-h100x1-80gb", "image"))

    told = complaint(scenario, faults="faulty-fault")
    assert re.match(r"refused: the fault faulty-fault raised KeyError.*test_outside.py", told)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("kill", {"at": "read"}, "a new name"),
        ("two words", {"at": "read"}, "a new name"),
        ("mine", {"at": "reads"}, "at='reads'"),
        ("mine", {"at": ()}, "at=''"),
        ("mine", {"at": "read", "when": "after"}, "when='after'"),
        ("mine", {"at": "read", "bound": "outage"}, "outage_s"),
        ("mine", {"at": "read", "simpler": "mine"}, "unknown fault 'mine'"),
    ],
)
def test_a_wrong_definition_is_refused(name, options, words):
    with pytest.raises(simkit.InputError, match=words):
        define_fault(name, "Anything.", **options)


def test_a_fault_is_one_object_by_name_through_a_pickle_and_as_an_input():
    @given(fault=st.sampled_from(ALL))
    async def scenario(sim, fault):
        assert fault is getattr(Fault, fault.upper().replace("-", "_"))

    assert pickle.loads(pickle.dumps(Fault.KILL)) is Fault("kill") is Fault.KILL
    passes(scenario, runs=5)


def test_a_fault_that_nobody_asks_for_adds_no_point_to_a_run():
    async def scenario(sim):
        def list_droplets():
            httpx.get(
                "https://api.digitalocean.com/v2/droplets", headers={"authorization": "Bearer a"}
            )

        await sim.spawn(list_droplets)
        assert [it.operation for it in sim._injector.points] == ["machines.list"]

    assert simkit.explore(scenario, runs=1)
