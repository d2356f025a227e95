from pathlib import Path

import pytest

from simkit.whatif import run_whatif
from simkit.whatif.workloads.spec import Workload
from simkit.whatif.workloads.trace import read_trace


@pytest.fixture
def whatif(tmp_path):
    """Runs a kind with these sections. `jobs` are rows of arrival, duration and perhaps GPUs."""

    def run(kind="runner-pool", jobs=None, **settings):
        path = tmp_path / "test.toml"
        path.write_text(f'kind = "{kind}"')
        if jobs is not None:
            header = ("arrival", "duration", "gpus")[: len(jobs[0])]
            trace = tmp_path / "jobs.csv"
            trace.write_text("\n".join(",".join(map(str, row)) for row in (header, *jobs)))
            settings = {"workload.trace": trace, **settings}
        return run_whatif(path, settings)

    return run


@pytest.fixture
def values(whatif):
    def run(*arguments, **settings):
        (case,) = whatif(*arguments, **settings).cases
        return {name: estimate.value for name, estimate in case.metrics.items()}

    return run


@pytest.fixture
def read(tmp_path):
    def run(content, **keys):
        path = content
        if not isinstance(content, Path):
            path = tmp_path / "trace.csv"
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path, Workload(trace=str(path), **keys))

    return run
