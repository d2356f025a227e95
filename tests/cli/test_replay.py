import subprocess
import sys

import pytest

from simkit.engine import named_code
from tests.cli.running import command_in, scenarios_of

DEPLOYER = """
import asyncio, logging, simkit
from simkit.invariants import OneLivePerName
from simkit.ports import EndpointConfig, EndpointPort, OutcomeUnknown

async def deploy(cloud):
    for attempt in (41, 42):
        logging.getLogger("deploy").debug("attempt %d", attempt)
        try:
            return await cloud.create(EndpointConfig(name="llm", image="vllm"))
        except OutcomeUnknown:
            print("timed ", "out", sep="")
            await asyncio.sleep(90)

@simkit.scenario(runs=4, faults="lost-reply")
async def test_deploy(sim):
    sim.check(OneLivePerName(sim.truth(EndpointPort)))
    await sim.spawn(deploy, sim.port(EndpointPort), name="ci")

@simkit.scenario(runs=1)
async def test_sum(sim):
    total = 6 * 7
    assert total == 0
"""


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    (folder / "test_mine.py").write_text(DEPLOYER)
    found = scenarios_of(command_in(folder)("check", ".", "--json", "--jobs", "1"))
    assert not any("history" in scenario["failures"][0] for scenario in found)
    return [scenario["failures"][0]["token"] for scenario in found]


@pytest.fixture(autouse=True)
def deployer(tmp_path, monkeypatch):
    (tmp_path / "test_mine.py").write_text(DEPLOYER)
    monkeypatch.chdir(tmp_path)
    named_code.remember(["test_mine.py::test_deploy"])


def test_the_whole_history_has_log_lines_in_virtual_time(cli, tokens):
    result = cli("replay", tokens[0], "--history")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert [line for line in lines if " > " in line] == [
        "0.000s > ci debug: attempt 41 test_mine.py:8",
        "0.100s > ci print: timed out test_mine.py:12",
        "90.100s > ci debug: attempt 42 test_mine.py:8",
    ]
    assert sum("sends: create endpoint" in line for line in lines) == 2
    assert sum("gets no reply: create endpoint" in line for line in lines) == 1
    assert result.returncode == 1 and "diverged" not in result.stdout


@pytest.mark.parametrize(("which", "name", "line"), [(0, "attempt", 10), (1, "total", 23)])
def test_the_debugger_stops_in_the_users_frame_with_its_locals(cli, tokens, which, name, line):
    result = cli("replay", tokens[which], "--debug", typed=f"p {name} * 1000\ncontinue\n")
    assert f"test_mine.py({line})" in result.stderr and "42000" in result.stderr
    assert result.returncode == 1 and "BROKEN" in result.stdout


def test_quitting_the_debugger_still_reports(cli, tokens):
    result = cli("replay", tokens[0], "--debug", typed="quit\n")
    assert result.returncode == 1 and "Traceback" not in result.stderr


def test_a_pinned_failure_fails_until_it_is_fixed(cli, tmp_path, tokens, monkeypatch):
    for _ in range(2):
        result = cli("replay", "-", "--pin", "tests/test_pinned.py", typed=tokens[0])
        assert "test_pinned.py::test_one_live_per_name_lost_reply" in result.stdout

    def pinned():
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
        return subprocess.run(
            command, cwd=tmp_path / "tests", capture_output=True, text=True
        ).stdout

    # As in a fresh clone, where nothing has been checked.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "fresh"))
    assert "1 failed" in (said := pinned()) and "2 endpoints named llm are live" in said
    assert "report.html" not in said
    (tmp_path / "test_mine.py").write_text(DEPLOYER.replace("(41, 42)", "[41]"))
    assert "1 passed" in pinned()
    assert not (tmp_path / "fresh").exists()


def test_a_token_brings_its_own_hash_seed(cli, tmp_path):
    (tmp_path / "test_seed.py").write_text(
        "import simkit\n@simkit.scenario(runs=1)\n"
        "async def test_it(sim): raise KeyError(hash('word'))"
    )
    (found,) = scenarios_of(cli("check", "test_seed.py", "--json", PYTHONHASHSEED="7"))
    (failure,) = found["failures"]
    (again,) = scenarios_of(cli("replay", "-", "--json", typed=failure["token"]))
    assert [it["message"] for it in again["failures"]] == [failure["message"]]
