"""A command starts in a run as it does from a shell. The real Python is the judge."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import simkit
from tests.outcomes import complaint, fails, passes

REPORT = """
import json, os, sys
import __main__
import neighbour
neighbour.seen.append(1)
facts = [
    sys.argv, sys.path[0], __name__, globals().get("__file__"), __package__,
    __spec__ and __spec__.name, vars(__main__) is globals(), neighbour.seen, neighbour.__file__,
]
with open("facts.json", "w") as file:
    file.write(json.dumps(facts).replace(os.getcwd(), "CWD"))
sys.exit(len(sys.argv))
"""


def lay_out(folder):
    for name in ("tool.py", "pack/__main__.py", "pack/part.py", "bin/run-it", "bin/__main__.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("#!/usr/bin/env python3\n" + REPORT)
    for name in ("neighbour.py", "bin/neighbour.py", "pack/__init__.py"):
        (folder / name).write_text("seen = []")
    (folder / "bin/run-it").chmod(0o755)


def facts_in(folder):
    with contextlib.suppress(FileNotFoundError):
        return json.loads((folder / "facts.json").read_text())


@pytest.mark.parametrize(
    "command",
    [
        ["python", "tool.py", "a", "-m"],
        ["python3", "-uB", "-W", "ignore", "--", "bin/run-it"],
        ["python", "-m", "tool", "a"],
        ["python", "-umpack"],
        ["python", "-m", "pack.part", "--flag"],
        ["python", "-c", REPORT, "a"],
        ["python", "bin"],
        ["bin/run-it", "a"],
        ["python", "-P", "tool.py"],
        ["python", "absent.py"],
        ["python", "-m", "absent"],
        ["python", "-m", "absent.part"],
        ["python", "-c", "import sys; sys.exit('text')"],
    ],
    ids=lambda command: " ".join(command)[:30],
)
def test_it_starts_as_the_real_python_does(command, tmp_path):
    lay_out(tmp_path)
    real = [sys.executable, *command[command[0].startswith("python") :]]
    status = subprocess.run(real, cwd=tmp_path, capture_output=True, env={}).returncode
    expected = facts_in(tmp_path)

    async def scenario(sim):
        lay_out(sim.dir)
        before = list(sys.path), sys.modules["__main__"]
        for _ in range(2):
            with contextlib.suppress(ChildProcessError, ImportError):
                await (process := sim.spawn(command))
            assert (process.returncode, facts_in(sim.dir)) == (status, expected)
        assert (sys.path, sys.modules["__main__"]) == before

    passes(scenario, runs=2)


def test_a_console_script_gets_its_own_copy_of_its_package(tmp_path, monkeypatch):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "counting.py").write_text("calls = []\ndef main():\n calls.append(1)\n return 6")
    script = installed / "count"
    script.write_text(
        f"#!{sys.executable}\nimport sys, counting\nsys.exit(counting.main() + len(counting.calls))"
    )
    script.chmod(0o755)

    async def scenario(sim):
        for _ in range(2):
            with pytest.raises(ChildProcessError, match="exited with 7"):
                await sim.spawn(["count"], env={"PATH": str(installed)})

    passes(scenario, runs=2)


def test_a_script_of_the_project_is_found_and_its_failure_is_placed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.py").write_text("import sys\nraise ValueError(sys.argv[1:])")

    async def scenario(sim):
        await sim.spawn(["python", Path("job.py")], 3)

    assert "ValueError: ['3'] (job.py:2)" in fails(scenario, "unhandled-exception").message


def test_a_script_on_the_runs_disk_is_read_each_time():
    async def scenario(sim):
        for number in range(3):
            (sim.dir / "value.py").write_text(f"number = {number}")
            (sim.dir / "job.py").write_text(f"import value\nassert value.number == {number} < 2")
            await sim.spawn(["python", "job.py"], env={"PYTHONPATH": os.devnull})

    assert "(job.py:2)" in fails(scenario).message


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["no-such-program"], "finds no Python program 'no-such-program'"),
        (["python"], "needs a script"),
        (["python", "-O", "x.py"], "the option -O"),
        (["python", "-m", "absent"], "exited with 1: No module named absent"),
    ],
)
def test_a_command_that_cannot_start_says_why(command, said):
    async def scenario(sim: simkit.Sim):
        await sim.spawn(command)

    assert said in complaint(scenario)
