import pytest

from tests.runpod_rig import serving

BOOT_S, JOB_S = 100, 200


@pytest.fixture
def rig():
    with serving(time_scale=0.01, endpoints={"boot_s": BOOT_S}, runpod={"job_s": JOB_S}) as rig:
        rig.serverless(workers={"max": 1})
        yield rig


def run(rig, **body):
    return rig.post("/v2/ep-1/run", json={"input": {"n": 1}} | body).json()["id"]


def status(rig, job):
    return rig.get(f"/v2/ep-1/status/{job}").json()["status"]


def test_jobs_wait_for_a_boot_and_then_for_each_other(rig):
    jobs, seen = [run(rig), run(rig)], []
    for seconds in (0, BOOT_S + 10, JOB_S, JOB_S):
        rig.skip(seconds)
        seen.append([status(rig, job) for job in jobs])
    assert seen == [
        ["IN_QUEUE", "IN_QUEUE"],
        ["IN_PROGRESS", "IN_QUEUE"],
        ["COMPLETED", "IN_PROGRESS"],
        ["COMPLETED", "COMPLETED"],
    ]
    assert rig.get("/v2/ep-1/status/job-1").json() == {
        "id": "job-1",
        "status": "COMPLETED",
        "workerId": "worker-1",
        "delayTime": 1000 * BOOT_S,
        "executionTime": 1000 * JOB_S,
        "output": {"n": 1},
    }
    assert [len(rig.get("/v2/ep-1/stream/job-1").json()["stream"]) for _ in "12"] == [1, 0]
    rig.skip(1800)
    assert rig.get("/v2/ep-1/status/job-1").status_code == 404


def test_health_counts_jobs_and_has_all_six_kinds_of_worker(rig):
    run(rig), run(rig)
    assert rig.get("/v2/ep-1/health").json()["workers"]["initializing"] == 1
    rig.skip(BOOT_S + 10)
    assert rig.get("/v2/ep-1/health").json() == {
        "jobs": {"completed": 0, "failed": 0, "retried": 0, "inProgress": 1, "inQueue": 1},
        "workers": dict.fromkeys(("idle", "initializing", "ready", "throttled", "unhealthy"), 0)
        | {"running": 1},
    }
    assert rig.get("/v2/ep-2/health").status_code == 404


def test_a_purge_spares_running_jobs_and_is_limited(rig):
    first, _ = run(rig), run(rig)
    rig.skip(BOOT_S + 10)
    replies = [rig.post("/v2/ep-1/purge-queue") for _ in range(3)]
    assert replies[0].json() == {"removed": 1, "status": "completed"}
    assert replies[2].status_code == 429 and status(rig, first) == "IN_PROGRESS"
    assert rig.post(f"/v2/ep-1/cancel/{first}").json() == {"id": first, "status": "CANCELLED"}


def test_only_a_job_that_timed_out_is_retried(rig):
    job = run(rig, policy={"executionTimeout": 5000})
    assert rig.post(f"/v2/ep-1/retry/{job}").status_code == 400
    rig.skip(BOOT_S + 10)
    assert status(rig, job) == "TIMED_OUT"
    assert rig.post(f"/v2/ep-1/retry/{job}").json() == {"id": job, "status": "IN_QUEUE"}


def test_a_job_vanishes_at_its_ttl_even_while_it_runs(rig):
    job = run(rig, policy={"ttl": 1000 * (BOOT_S + 50)})
    rig.skip(BOOT_S + 60)
    assert rig.get(f"/v2/ep-1/status/{job}").status_code == 404


def test_with_no_workers_a_job_waits_until_there_are_some(rig):
    rig.patch("/v2/serverless/ep-1", json={"workers": {"max": 0}})
    job = run(rig)
    rig.skip(1000)
    rig.patch("/v2/serverless/ep-1", json={"workers": {"max": 1}})
    assert status(rig, job) == "IN_QUEUE"
    rig.skip(BOOT_S + 10)
    assert status(rig, job) == "IN_PROGRESS"


def test_runsync_waits_only_so_long():
    with serving(time_scale=200) as rig:
        rig.serverless()
        waits = ("?wait=1000", "")
        replies = [rig.post(f"/v2/ep-1/runsync{wait}", json={"input": 1}).json() for wait in waits]
        assert [reply["status"] for reply in replies] == ["IN_QUEUE", "COMPLETED"]
