import pytest

import simkit
from simkit.fakes.model import load_model
from simkit.ports import Snapshot, SnapshotPort
from simkit.subjects import SnapshotCacheSubject
from tests.outcomes import in_one_process
from tests.stock import scenarios

NO_LATENCY = {"latency": {"typical_s": 0, "fastest_s": 0, "slowest_s": 0}}


@in_one_process
def test_each_fetch_sees_a_later_state_and_only_the_next_one_hangs():
    seen = []

    async def scenario(sim):
        source = sim.port(SnapshotPort)
        seen.append((await source.fetch("acme"), sim.now))
        sim.inject("bad-reply")
        seen.append((await source.fetch(), sim.now))
        seen.append((await source.fetch("acme"), sim.now))

    model = NO_LATENCY | {"snapshots": {"fetch_s": 2, "hang_s": 100}}
    assert simkit.explore(scenario, runs=1, model=model).verdict == "pass"
    assert seen == [(Snapshot("acme", 1), 2), (Snapshot(None, 2), 102), (Snapshot("acme", 3), 104)]


def test_every_fault_that_can_reach_a_fetch_fires():
    traffic = scenarios("snapshot-cache")["test_traffic"]
    assert set(simkit.explore(traffic, subject=SnapshotCacheSubject).faults_fired) == {
        *("error", "refused", "outage", "rate-limit", "late-reply", "bad-reply"),
        *("clock-step", "pause", "cancel", "kill", "power-failure", "operation-outage"),
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [("fetch_s = -1", "snapshots.fetch_s"), ("hang_s = 0.5", "hang_s must be at least fetch_s")],
)
def test_a_bad_model_names_the_file_and_the_key(tmp_path, line, words):
    path = tmp_path / "slow.toml"
    path.write_text(f"[snapshots]\n{line}\n")
    with pytest.raises(simkit.InputError, match=rf"slow\.toml.*{words}"):
        load_model(path)
