import json
import os
import subprocess
import sys

NAIVE = "scenarios/examples/naive_deployer.py"
ENVIRON = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
HEADER = "import simkit, pytest\nfrom simkit.subjects import *\n"
# Two ways to fail, each on one run in some dozens.
RARE = """
import asyncio, random, simkit

@simkit.scenario(runs=450)
async def test_rare(sim):
    await asyncio.gather(*(asyncio.sleep(0) for _ in range(3)))
    if (draw := random.randrange(100)) == 0:
        raise KeyError
    assert draw != 1
"""


def command_in(folder):
    def run(*arguments, typed="", **environ):
        command = [sys.executable, "-m", "simkit", *arguments]
        return subprocess.run(
            command, cwd=folder, env=ENVIRON | environ, input=typed, capture_output=True, text=True
        )

    return run


def scenarios_of(result):
    assert result.stdout, result.stderr
    return json.loads(result.stdout)["scenarios"]


def digests(result):
    return [(scenario["name"], scenario["digest"]) for scenario in scenarios_of(result)]


def without_times(result):
    return [scenario | {"seconds": 0} for scenario in scenarios_of(result)]
