import functools

import pytest
from pytest import approx

BACKLOG = {"pattern": "backlog", "jobs": 40, "durations_s": [100]}
# A copy takes 10 s alone.
WEIGHTS = {"ranks": 4, "model_gb": 10, "shards": 2, "install_s": 2, "sources": ["storage"]}
LINKS = {"rank_gbps": 8, "storage_gbps": 16, "peer_gbps": 8, "trainer_gbps": 8}


@pytest.fixture
def queue(values):
    return functools.partial(values, "submit-queue", workload=BACKLOG, replications=1)


@pytest.fixture
def rollout(values):
    def run(faults=None, **keys):
        sections = {"rollout": WEIGHTS | keys, "bandwidth": LINKS, "faults": faults or {}}
        return values("weight-rollout", replications=1, **sections)

    return run


def test_the_cap_or_the_slots_set_the_drain_time(queue):
    capped = queue(submitter={"cycle_cap": 1, "interval_s": 200})
    assert (capped["drain_s"], capped["depth_max"]) == (39 * 200 + 100, 1)
    full = queue(submitter={"cycle_cap": 9, "interval_s": 50})
    assert (full["drain_s"], full["depth_max"], full["utilisation"]) == (2000, 5, 1)


def test_shared_state_survives_lag_and_errors(queue):
    faults = {"error_rate": 0.2, "lost_reply_rate": 0.3, "list_error_rate": 0.3}
    found = queue(submitter={"count": 3, "interval_s": 60}, queue={"list_lag_s": 90}, faults=faults)
    assert (found["finished"], found["overshoot"], found["duplicates"]) == (40, 0, 0)
    assert found["failed_adds"] > 10


def test_separate_state_overshoots_and_duplicates(queue):
    rivals = {"count": 2, "shared_state": False, "interval_s": 600}
    found = queue(submitter=rivals, queue={"list_lag_s": 30})
    assert (found["overshoot"], found["duplicates"]) == (1, 40)
    apart = queue(submitter=rivals | {"staggered": True}, queue={"list_lag_s": 30})
    assert (apart["overshoot"], apart["duplicates"]) == (0, 0)


def test_a_lag_longer_than_assumed_turns_lost_replies_into_duplicates(queue):
    sections = {"queue": {"list_lag_s": 90}, "faults": {"lost_reply_rate": 0.3}}
    assert queue(submitter={"interval_s": 20, "assumed_lag_s": 5}, **sections)["duplicates"] > 3


def test_tasks_that_the_platform_drops_are_losses(queue):
    found = queue(faults={"drop_rate": 0.25})
    assert found["losses"] > 3 and found["losses"] + found["finished"] == 40


def test_an_outage_holds_the_submitter_and_a_horizon_leaves_work_unfinished(queue):
    found = queue(faults={"outages": [{"start_s": 0, "duration_s": 1000}]}, horizon_s=1350)
    assert (found["finished"], found["unfinished"], found["drain_s"]) == (2, 38, None)


def test_a_key_names_each_model_once(values):
    jobs = [(0, 10, 1), (5, 10, 2), (9, 10, 1)]
    assert values("submit-queue", jobs=jobs, **{"workload.key": "gpus"})["jobs"] == 2


def test_ranks_share_the_bandwidth_of_storage(rollout):
    together = rollout()
    assert (together["converge_s"], together["capacity_min"]) == (approx(22), 0)
    assert (together["mixed_window_s"], together["storage_gb"]) == (0, 40)
    in_turn = rollout(batch=1)
    assert (in_turn["converge_s"], in_turn["capacity_min"]) == (approx(48), 0.75)
    assert in_turn["mixed_window_s"] == approx(46 - 12)


def test_peers_serve_later_ranks_and_a_failing_source_falls_back(rollout):
    keys = {"batch": 1, "sources": ["peer", "storage"]}
    assert [rollout(**keys)[name] for name in ("from_peer", "fallbacks")] == [3, 0]
    failing = rollout({"peer_failure_rate": 1}, **keys)
    assert (failing["from_storage"], failing["fallbacks"]) == (4, 3)
    direct = rollout(**keys, direct_from_peers=True)
    assert direct["downtime_mean_s"] == approx((2 + 3 * 12) / 4)


def test_trainer_replicas_share_the_load(rollout):
    assert rollout(sources=["trainer"])["converge_s"] == approx(42)
    assert rollout(sources=["trainer"], trainer_replicas=4)["converge_s"] == approx(12)


def test_a_chain_is_replayed_unless_it_is_too_long(rollout, whatif):
    assert rollout(chain_length=3, delta_gb=1)["storage_gb"] == 4 * 3
    result = whatif("weight-rollout", rollout=WEIGHTS | {"chain_length": 3, "max_chain_links": 2})
    assert result.cases[0].metrics["converge_s"].value is None
    assert "more than 2 links" in result.warnings[0]


def test_a_short_lease_is_lost_in_an_outage_and_a_long_one_outlives_a_crash(rollout):
    outage = {"outages": [{"start_s": 1, "duration_s": 15}]}
    assert rollout(outage, lease_ttl_s=6)["leases_lost"] == 4
    assert rollout(outage, lease_ttl_s=600)["leases_lost"] == 0
    crashes = rollout({"crash_rate": 0.5}, ranks=20, lease_ttl_s=6000)
    assert crashes["converge_s"] < 1000 < 6000 <= crashes["leases_clear_s"]


def test_a_failed_install_keeps_a_rank_out_until_it_tries_again(rollout):
    found = rollout({"install_failure_rate": 0.5}, ranks=20, retry_s=100)
    assert found["downtime_mean_s"] > 100 * found["failed_updates"] / 20 > 0


def test_a_horizon_after_the_end_changes_nothing(queue):
    assert queue(horizon_s=1e6) == queue()


def test_losing_work_is_no_way_to_drain_sooner(whatif):
    settings = {"workload": BACKLOG, "faults.drop_rate": [0, 0.5], "replications": 2}
    result = whatif("submit-queue", goal="overshoot at most 0", **settings)
    assert [case.goal for case in result.cases] == ["met", "missed"]
    assert '"losses at most 10"' in result.warnings[-1]


def test_a_source_that_cannot_be_fallen_back_to_is_named(whatif):
    rollout = WEIGHTS | {"sources": ["storage", "trainer"], "max_updates": 1}
    result = whatif("weight-rollout", rollout=rollout, **{"faults.storage_failure_rate": [0, 1]})
    assert "rate = 1: No rank could fall back to trainer" in result.warnings[0]
