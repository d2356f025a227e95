"""No work goes missing or changes size between a trace and its jobs."""

import json
import random

import pytest
from pytest import approx

from simkit import InputError
from simkit.whatif.streams import Streams
from simkit.whatif.workloads.reshape import reshape
from simkit.whatif.workloads.spec import Workload

HOUR_S, DAY_S = 3600, 86_400
STEADY = "".join(f"{hour * HOUR_S},{HOUR_S},2\n" for hour in range(200))


def test_work_that_began_before_the_window_counts_for_what_is_left(read):
    rows = ["arrival,start,end,gpus", "0,0,50,1", "10,200,300,4", "20,20,500,8", "150,150,900,2"]
    trace = read("\n".join([*rows, "400,400,410,1"]), since=100, until=400)
    jobs = trace.jobs
    assert (jobs.gpus.tolist(), jobs.was_running.tolist()) == ([8, 4, 2], [True, False, False])
    assert (jobs.arrival_s.tolist(), jobs.duration_s.tolist()) == ([0, 0, 50], [400, 100, 750])
    assert jobs.stops_s == 300
    assert sum(trace.dropped_gpu_hours.values()) == approx((50 + 80 * 8 + 10) / HOUR_S, abs=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        "arrival,start,end,gpus\n0,0,,16\n100,100,7200,1",
        "arrival,duration,status,gpus\n0,,Running,16\n100,7100,done,1",
        "JobID|Submit|Start|End|Elapsed|State|AllocTRES\n1|0|0|Unknown|02:00:00|RUNNING|gres/gpu=16\n"
        "2|100|100|200|00:01:40|COMPLETED|gres/gpu=1",
    ],
)
def test_a_job_that_had_not_ended_runs_until_the_trace_does(read, content):
    jobs = read(content).jobs
    assert (jobs.duration_s[0], jobs.gpus[0]) == (7200, 16)
    assert jobs.still_running.tolist() == [True, False]
    assert read(content, since=150).jobs.duration_s[0] == 7050


def test_a_running_job_of_github_is_kept_and_a_queued_one_is_not(read):
    times = {"created_at": "2026-03-02T09:00:00Z", "started_at": "2026-03-02T09:00:00Z"}
    job = times | {"completed_at": None, "conclusion": None, "runner_id": 4}
    done = job | {"id": 3, "status": "completed", "completed_at": "2026-03-02T09:10:00Z"}
    jobs = [job | {"id": 1, "status": "in_progress"}, job | {"id": 2, "status": "queued"}, done]
    trace = read(json.dumps({"jobs": jobs}))
    assert (trace.jobs.duration_s.tolist(), trace.dropped) == ([600, 600], {"never started": 1})


def test_of_two_exports_the_later_one_says_how_a_job_ended(read):
    header = "JobID|Submit|Start|End|ElapsedRaw|State|AllocTRES\n"
    trace = read(
        f"{header}1|0|0|Unknown|50|RUNNING|gres/gpu=2\n{header}1|0|0|90|90|COMPLETED|gres/gpu=2"
    )
    assert (trace.jobs.duration_s.tolist(), trace.jobs.still_running) == ([90], None)


@pytest.mark.parametrize(
    "keys", [{"scale": 3}, {"resample": "day"}, {"resample": "day", "days": 9}]
)
def test_carried_work_stays_at_the_start_of_a_reshaped_trace(read, keys):
    trace = read(f"arrival,duration,gpus\n0,{30 * DAY_S},64\n{STEADY}", since="1d")
    for replication in range(5):
        jobs = reshape(trace.jobs, Workload(trace="t", **keys), Streams(0, replication))
        count = keys.get("scale", 1)
        assert (jobs.gpus == 64).sum() == jobs.was_running[:count].sum() == count
        assert not jobs.arrival_s[:count].any()


def test_gpu_hours_in_the_file_are_simulated_or_reported(read):
    rng = random.Random(3)
    for _ in range(30):
        rows = [
            (rng.randrange(9000), rng.randrange(3000), rng.choice([0, 0.5, 1, 8]), rng.choice("ab"))
            for _ in range(60)
        ]
        text = "arrival,duration,gpus,team\n" + "\n".join(",".join(map(str, r)) for r in rows)
        trace = read(text, since=rng.randrange(4000), until=7000, where={"team": "a"})
        total = sum(row[1] * row[2] for row in rows) / HOUR_S
        assert trace.gpu_hours + sum(trace.dropped_gpu_hours.values()) == approx(total)
        assert len(trace.jobs) + sum(trace.dropped.values()) == 60


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"soon,{DAY_S},2", "arrival 'soon'.*48.0 GPU-hours"),
        (f",{DAY_S},2", "has no arrival time"),
        ("5,1,lots\n6,90000,many", "gpus 'lots'"),
        ("5,,64", "has no duration"),
        ("x,1,16", "the largest job"),
        (f"5,{9 * DAY_S},", "no number of GPUs"),
    ],
)
def test_a_drop_that_could_change_the_answer_stops_it(read, row, cause):
    text = f"arrival,duration,gpus\n{STEADY}{row}"
    with pytest.raises(InputError, match=f"line 202.*{cause}.*could change the answer"):
        read(text)
    assert "GPU-hours" in read(text, max_dropped=1).warnings[0]


def test_a_drop_that_cannot_matter_does_not(read):
    assert len(read(f"arrival,duration,gpus\n{STEADY}5,oops,1").jobs) == 200
    late = f"arrival,duration,gpus\n{STEADY}{90 * DAY_S},oops,64"
    assert read(late, until="5d").warnings == []
    with pytest.raises(InputError, match="could change"):
        read(f"arrival,duration,gpus\n0,oops,64\n{STEADY}", since="1d")


@pytest.mark.parametrize(
    ("columns", "cells", "gpus", "kind"),
    [
        ("nvidia.com/gpu", "4", 4, None),
        ("GPU count", "4 GPUs", 4, None),
        ("gpu", "500m", 0.5, None),
        ("gpu", "L40S:4", 4, "l40s"),
        ("gpu", "4 x NVIDIA L40S", 4, "l40s"),
        ("gpu", "4xMI300X", 4, "mi300x"),
        ("gpu", "MI300X x4", 4, "mi300x"),
        ("gpu", "RTX4090", 1, "rtx4090"),
        ("gpu", "A100-80GB (2)", 2, "a100-80gb"),
        ("gpu;gpu_count", "Tesla T4;4", 4, "t4"),
        ("accelerators", "{'L4': 4}", 4, "l4"),
        ("accelerators", "3x[L4:4]", 12, "l4"),
        ("gpus;gpu_model", "2;V100|T4", 2, "t4|v100"),
        ("gpus", "2:ncpus=8:ngpus=4", 8, None),
        ("gpus", "nvidia.com/gpu=4", 4, None),
        ("tres;nodes", "cpu=8,gres/gpu:l4=6,gres/gpu=6,gres/gpumem=9G,node=3;3", 6, "l4"),
        ("tres", "gres/gpu:a100_3g.20gb=2", 2, "a100_3g.20gb"),
        ("tres", "gres/gpu:l4=1,gres/gpu:t4=2", 3, "l4+t4"),
        ("gres;nnodes", "gpu:v100:4(IDX:0-3);3", 12, "v100"),
        ("TresPerNode;nodes", "gres:gpu:4;3", 12, None),
        ("gres;nodes", "gpu;3", 3, None),
        ("GPUs/node;Nodes", "4;3", 12, None),
        ("gpu;gpus_per_node;num_nodes", "H200;4;3", 12, "h200"),
        ("gpus_per_worker;workers", "2;5", 10, None),
        ("gpus;gpus_per_node;nodes", "8;4;2", 8, None),
        ("gpu;nodes", "H200:4;3", 12, "h200"),
        ("gpus;nodes", "24;3", 24, None),
        ("gpus;nodes", "2;4", 8, None),
        ("gpus;nodes", "2;host-7", 2, None),
    ],
)
def test_gpus_in_every_spelling(read, columns, cells, gpus, kind):
    jobs = read(f"arrival;duration;{columns}\n0;60;{cells}").jobs
    assert (jobs.gpus[0], jobs.gpu_types and jobs.gpu_types.tolist()[0]) == (gpus, kind)


@pytest.mark.parametrize(
    ("columns", "cells", "cause", "keys", "gpus"),
    [
        ("gpus,nodes", "8,2", "each of its 2 nodes", {"gpus_per_node": "gpus"}, 16),
        ("gpus,nodes", "8,2", "each of its 2 nodes", {"gpus": "gpus"}, 8),
        ("gpus_per_node,hosts", "8,2", "no column counts", {"nodes": "hosts"}, 16),
        ("plan_gpu", "4", "may count each job's GPUs", {"gpus": "plan_gpu"}, 4),
        ("gres,nodes", "gpu:a:b:c,1", "not a number of GPUs", {"gpus_per_node": "none"}, 1),
    ],
)
def test_a_count_in_doubt_is_not_guessed(read, columns, cells, cause, keys, gpus):
    text = f"arrival,duration,{columns}\n0,60,{cells}"
    with pytest.raises(InputError, match=cause):
        read(text)
    assert read(text, **keys).jobs.gpus[0] == gpus


def test_one_type_can_be_chosen_or_all_merged(read):
    text = "arrival;duration;tres\n0;3600;gres/gpu:l4=2\n9;3600;gres/gpu:h200=8"
    trace = read(text, where={"gpu_type": "H200"})
    assert (trace.gpu_hours, sum(trace.dropped_gpu_hours.values())) == (8, 2)
    assert read(text, gpu_type="none").jobs.gpu_types is None
    with pytest.raises(InputError, match="Did you mean 'h200'"):
        read(text, where={"gpu_type": "h20"})


@pytest.mark.parametrize(("unit", "per_s"), [("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_a_column_of_times_has_one_unit(read, unit, per_s):
    def text(first_s):
        return "arrival,duration\n" + "".join(
            f"{(first_s + day * DAY_S) * per_s},60\n" for day in range(20)
        )

    days_s = [day * DAY_S for day in range(20)]
    assert read(text(1_770_000_000)).jobs.arrival_s.tolist() == days_s
    with pytest.raises(InputError, match=r"line 21.*workload\.time_unit"):
        read(text(0))
    assert read(text(0), time_unit=unit).jobs.arrival_s.tolist() == days_s


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1770000000,5\n1770000900000,5", "must keep to one unit"),
        ("0,45\n9,2h", "line 2: duration '45' has no unit"),
        ("0,600000000\n9,900000000", "workload.duration_unit"),
        ("1770000000000,600000", "workload.duration_unit"),
    ],
)
def test_a_unit_is_never_guessed_cell_by_cell(read, rows, cause):
    with pytest.raises(InputError, match=cause):
        read(f"arrival,duration\n{rows}")


def test_a_filter_takes_a_length_of_time_whatever_the_columns_unit(read):
    trace = read("arrival,runtime_min\n0,59\n1,61", exclude={"runtime_min": "> 1 h"})
    assert trace.jobs.duration_s.tolist() == [59 * 60]


def test_a_long_file_is_read_as_a_short_one_is(read, monkeypatch):
    rows = [f"{n % 47}|{n * 7 % 20}|{n % 47 + 1}|t{n % 3}|gres/gpu=2" for n in range(60)]
    text = "\n".join(["JobID|Submit|ElapsedRaw|Account|AllocTRES", *rows, *rows[:9]])
    short = read(text, exclude={"Account": "t1"})
    monkeypatch.setattr("simkit.whatif.workloads.packed._BLOCK", 3)
    monkeypatch.setattr("simkit.whatif.workloads.packed._CHARACTERS_AT_ONCE", 50)
    long = read(text, exclude={"Account": "t1"})
    assert repr(long) == repr(short) and long.dropped["is listed twice"] == 6
    with pytest.raises(InputError, match="line 31: ElapsedRaw 'soon'"):
        read(text.replace("|30|", "|soon|"))


def test_a_damaged_row_is_not_taken_for_a_comment_or_a_job_that_never_ran(read):
    assert read("job,arrival,duration\n#DIV/0!,0,3600\n#N/A,1,3600\n# a note").gpu_hours == 2
    head = "JobID|JobName|Submit|ElapsedRaw|AllocTRES|ReqTRES\n1|a|0|3600|gres/gpu=1|\n"
    assert read(f"{head}2|b|5|3600||gres/gpu=8\n3|c|6|0||gres/gpu=8").gpu_hours == 9
    with pytest.raises(InputError, match="line 3: it has no number of GPUs"):
        read(f"{head}2|b|5|3600||")
    with pytest.raises(InputError, match="line 3: it has 2 of the header's 6 cells"):
        read(f"{head}2|two\nlines|5|3600|gres/gpu=8|")
    assert "default_gpus" in read("arrival,duration,nodes\n0,60,4").warnings[0]
