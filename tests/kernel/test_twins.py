"""The same programs give the same results and errors in a run as on the real system."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernel.twins.real import cases, outcome
from tests.outcomes import passes

ROOT = Path(__file__).parents[2]


def start(sim, module, case):
    return sim.spawn(outcome, module, case, name=case, cwd=case, modules=[module])


@pytest.mark.parametrize("name", ["signals", "children", "workers"])
def test_a_run_agrees_with_the_real_system(name, tmp_path):
    module = f"tests.kernel.twins.{name}"
    command = [sys.executable, "-m", "tests.kernel.twins.real", module]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    real = json.loads(done.stdout)
    assert list(real) == cases(module)

    async def scenario(sim):
        sim.program("not-installed", None)
        differing = []
        for case, expected in real.items():
            if (seen := await start(sim, module, case)) != expected:
                differing.append(f"{case}\n  real: {expected}\n  run:  {seen}")
        assert not differing, "\n".join(differing)

    passes(scenario, runs=5)
