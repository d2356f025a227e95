import json
import re
from pathlib import Path

import pytest

from simkit import InputError
from tests.damage import damaged

SAMPLES = Path(__file__).parents[1] / "samples" / "whatif"
CLEAN = [(0, 1200.5), (90_000, 30)]


def pairs(trace):
    return list(zip(trace.jobs.arrival_s.tolist(), trace.jobs.duration_s.tolist(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "arrival,duration\n0,1200.5\n90000,30",
        "\ufeffArrival;DURATION\r\n0;1200,5\r\n\r\n;\r\n90000;30\r\n",
        "arrival\tduration\n0\t1200.5\n90000\t30\n".encode("utf-16"),
        "Jobs, by arrival\nsep=;\n\narrival;duration\n90.000;30\n0;1.200,50\n",
        '"arrival","duration",\n"0","1,200.5",\n"90,000","30",\n',
        "arrival;duration\n0;1 200,5\narrival;duration\n90\xa0000;30\n",
        "| arrival | duration |\n|---|--:|\n| 0 | 1200.5 |\n| 90000 | 30 |\n",
        "# exported today\narrival   duration\n0   1200.5\n# a lull\n90000   30\n",
        'note,arrival,duration\n"two\nlines",0,1200.5\n,90000,30\nTotal,,1230.5',
        "job,arrival,duration\nsum,0,1200.5\nmean,90000,30\nTOTAL,90000,1230.5",
        "arrival,duration\n\uff12\uff10\uff12\uff16-01-05 09:00,1200.5\n2026-01-06 10:00,\uff130",
        '[{"arrival": 0, "duration": 1200.5, "loss": NaN}, {"arrival": 90000, "duration": 30}]',
        "Submit time (h),runtime_ms\n1,1200500\n26,30000",
        "created_at,elapsed\n1768294800000,0:20:00.5\n1768384800000,30s",
        "queued,duration\n2026-01-13T09:00:00Z,PT20M0.5S\n2026-01-14T12:00:00+02:00,0h 0m 30s",
        "arrival,duration\n13/01/2026 09:00,1200.5\n14/01/2026 10:00,30",
        "arrival,duration\n1/12/26 9:00 PM,1200.5\n1/13/26 10:00 PM,30",
        "arrival;duration\n01.02.2026 09:00;1200,5\n02.02.2026 10:00;30",
        'arrival,duration\n"Jan 5, 2026 9:00",1200.5\n6 January 2026 10:00,30',
        "arrival,duration\n2026/01/05 09:00:00 +0000 UTC,1200.5\n2026/01/06 10:00:00 UTC,30",
        "arrival,duration\n20260105090000,1200.5\n20260106100000,30",
        "arrival,start,end\n10,20,1220.5\n90010,90010,90040",
        '[{"arrival": 0, "duration": 1200.5}, {"arrival": "90000", "duration": 30}]',
        '{"arrival": 0, "duration": 1200.5}\n\n{"duration": 30, "arrival": 9e4, "tags": []}\n',
        '{"exported": "today", "data": [{"arrival": 0, "duration": 1200.5},'
        '{"arrival": 90000, "duration": 30}]}',
        '{"arrival": {"0": 0, "1": 90000}, "duration": {"0": 1200.5, "1": 30}}',
        "Date,Time,Duration\n2026-01-05,09:00:00,1200.5\n2026-01-06,10:00:00,30",
        "Date;Submit time;Duration\n13.01.2026;9:00;1200,5\n14.01.2026;10:00;30",
        "submit_date,submit_time,duration\n1/12/26,9:00 PM,1200.5\n1/13/26,10:00 PM,30",
        "arrival,duration\n202601050900,1200.5\n202601061000,30",
        "job_id,submit,duration_ms\n1.1,0,1200500\n1.2,90000,30000",
        "timestamp,duration,arrival_day,start_hour\n0,1200.5,1,9\n90000,30,2,10",
        "run_date,arrival,end\n2026-01-05,0,1200.5\n2026-01-06,90000,90030",
        "created,queued_seconds,duration\n0,4,1200.5\n90000,2,30",
        "arrival,duration,gpu,completed\n0,1200.5,A100,true\n90000,30,H100,false",
        "arrival,start,end\n1767600000,1767600000,1767601200.5\n1767600001,0,1767600009\n"
        "1767690000,1767690000,1767690030",
    ],
)
def test_a_trace_as_people_save_it_reads_as_the_clean_one(read, content):
    assert pairs(read(content)) == CLEAN


@pytest.mark.parametrize(
    ("content", "cause", "keys", "expected"),
    [
        ("arrival;duration\n0;1,234", "decimals or thousands", {"decimal": ","}, (0, 1.234)),
        ("arrival;duration\n0;1.234", "line 2: duration '1.234'", {"decimal": ","}, (0, 1234)),
        (
            "arrival,duration\n01/02/2026,5\n02/02/2026,5",
            "day or the month first",
            {"date_order": "dmy"},
            (86_400, 5),
        ),
        (
            "arrival,duration\n46027.25,5\n46027.5,5",
            "spreadsheet's date",
            {"time_unit": "days"},
            (21_600, 5),
        ),
        ("created,queued,duration\n1,2,3", "could both be", {"arrival": "Queued"}, (0, 3)),
        ("time,queued_s,duration\n1,2,3", "could both be", {"arrival": "time"}, (0, 3)),
        (
            "arrival,start,end,duration\n0,0,1800,30",
            "line 2: duration '30' does not fit the 1,800 s",
            {"duration_unit": "min"},
            (0, 1800),
        ),
        ("arrival,duration,end\n0,3,v2", "end 'v2' is not a time", {"end": "none"}, (0, 3)),
        ("arrival,hours\n0,2", "no column gives", {"duration": "hours"}, (0, 7200)),
        ("arrival,minutes_used\n0,2", "no column gives", {"duration": "minutes_used"}, (0, 120)),
        ("at,took\n1,2", "no column gives", {"arrival": "at", "duration": "took"}, (0, 2)),
    ],
)
def test_what_is_ambiguous_is_named_and_a_key_settles_it(read, content, cause, keys, expected):
    with pytest.raises(InputError, match=cause):
        read(content)
    assert pairs(read(content, **keys))[-1] == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("arrival,duration\n", "no job is left"),
        ("arrival,duration\n0,1,5", "line 2: it has more cells"),
        ("arrival,completion_time\n0,5\n9,5\n20,7", "line 3: completion_time '5' is before"),
        ("arrival,duration\n0,5\nduration,arrival\n5,9", "line 3: this header has other columns"),
        (f"arrival,duration,gpus\n0,5,{'9' * 400}x(8)", "line 2: gpus .* is not a number of GPUs"),
        ("arrival,duration\n0,12:30", "hours and minutes"),
        ("arrival,duration\n0,soon\n1,-4\n2,3", "line 2: duration 'soon' is not a length"),
        ("arrival,duration\n2026-01-05 10:00,1\n2026-01-05 10:00Z,1", "time zone"),
        ("arrival,duration\n2026-01-05 10:00 CST,1", "zone CST"),
        ("arrival,duration\n13/01/2026,1\n01/13/2026,1", "day first"),
        ('arrival,duration,note\n0,1,"oops\n2,3,x\n4,5,y', "line 2: a quotation mark"),
        ('[{"arrival": 0, "duration": }]', "line 1, column 29"),
        ("[" * 100_000, "nested too deeply"),
        ("JobID|JobName|AllocCPUS|State\n1|a|2|COMPLETED", "Run sacct with"),
        (b"PK\x03\x04\x00\x00", "damaged"),
        (b"\x01\x00\x00\x00", "not text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_trace_is_refused_with_its_place_and_cause(read, content, cause):
    with pytest.raises(InputError, match=f"trace.csv.*{cause}"):
        read(content)


def test_an_unreadable_row_among_good_ones_is_dropped_aloud(read):
    trace = read("arrival,duration\n0,1\n1,oops\n2,\n3,4", max_dropped=0.7)
    assert trace.dropped == {"cannot be read": 1, "has no duration": 1}
    assert "line 3: duration 'oops'" in trace.warnings[0]


def test_ties_keep_their_order_however_the_rows_are_sorted(read):
    rows = ["j9,0,1", "j10,0,2", "j11,5,3", "j12,5,4"]
    for order in (rows, rows[::-1], [rows[i] for i in (3, 1, 2, 0)]):
        assert read("\n".join(["job,arrival,duration", *order])).jobs.duration_s.tolist() == [
            1,
            2,
            3,
            4,
        ]


def test_slurm_accounting(read):
    trace = read(SAMPLES / "sacct.txt")
    assert pairs(trace) == [(0, 90_000), (300, 172_800), (600, 600)]
    assert (trace.jobs.gpus.tolist(), trace.waits_s.tolist()) == ([2, 1, 1], [120, 0, 30])
    assert trace.dropped == {
        "is a step of a job": 1,
        "never started": 2,
        "asks for no GPU": 1,
    }
    assert len(read(SAMPLES / "sacct.txt", where={"state": "cancelled"}).jobs) == 1
    assert len(read(SAMPLES / "sacct.txt", gpu_jobs_only=False).jobs) == 4


def test_pages_of_github_jobs(read):
    trace = read(SAMPLES / "github-jobs.json")
    assert (pairs(trace), trace.waits_s.tolist()) == ([(0, 300), (60, 120)], [10, 30])
    assert (trace.rows, sum(trace.dropped.values())) == (6, 4)
    assert pairs(read(SAMPLES / "github-jobs.json", where={"labels": "GPU"})) == [(0, 300)]


def test_exports_of_the_github_command_line_come_with_their_caveats(read):
    done = {"status": " Completed.", "conclusion": "success", "startedAt": "2026-01-05T10:00:00Z"}
    waiting = done | {"status": "queued", "conclusion": "", "completedAt": "0001-01-01T00:00:00Z"}
    jobs = read(json.dumps({"jobs": [done | {"completedAt": "2026-01-05T10:01:00Z"}, waiting]}))
    assert pairs(jobs) == [(0, 60)] and "no arrival times" in jobs.warnings[0]
    runs = read(json.dumps([done | {"updatedAt": "2026-01-05T10:02:00Z"}]))
    assert pairs(runs) == [(0, 120)] and "runs, not jobs" in runs.warnings[0]


def test_the_two_alibaba_layouts(read):
    pods = read(
        "name,num_gpu,gpu_milli,pod_phase,creation_time,deletion_time,scheduled_time\n"
        "a,1,500,Running,10,100,30\nb,0,0,Failed,11,20,11\nc,8,1000,Pending,12,50,\n"
    )
    assert (pairs(pods), pods.waits_s.tolist()) == ([(0, 70)], [20])
    assert pods.dropped == {"never started": 1, "asks for no GPU": 1}
    requests = read(
        "gmt_create,predict_status,exec_time_seconds,prompt_length\n"
        "2025-03-01 08:00:00,FAILED,4.0,\n2025-03-01 08:00:09,PENDING,0.0,7.0\n"
    )
    assert (pairs(requests), requests.dropped) == ([(0, 4)], {"never started": 1})


@pytest.mark.parametrize(
    ("keys", "gpus"),
    [
        ({"where": {"Num GPUs": ">= 2"}}, [2, 8]),
        ({"where": {"num_gpus": [1, 8]}, "exclude": {"submitted_at": "*-13 *"}}, [1, 8]),
        ({"since": "2026-01-13"}, [1, 8]),
        ({"until": "2026-01-13"}, [1, 2, 1]),
        ({"since": "2026-01-12 09:10", "until": "2d"}, [2, 1]),
    ],
)
def test_filters_and_windows(read, keys, gpus):
    trace = read(SAMPLES / "dated.csv", **keys)
    assert trace.jobs.gpus.tolist() == gpus
    assert sum(trace.dropped.values()) == 4 - len(gpus)


@pytest.mark.parametrize("name", ["jobs.csv", "dated.csv", "sacct.txt", "github-jobs.json"])
def test_any_damage_gives_jobs_or_a_clear_error(read, name):
    outcomes = set()
    for data in damaged((SAMPLES / name).read_bytes(), 150):
        try:
            trace = read(data)
        except InputError as error:
            assert re.search("line|record|header|top|rows|is not text", str(error))
            outcomes.add("refused")
        else:
            assert trace.rows == len(trace.jobs) + sum(trace.dropped.values())
            assert (trace.jobs.duration_s >= 0).all() and (trace.jobs.arrival_s >= 0).all()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("content", "gpus"),
    [
        ("arrival,duration,gpu_hours\n0,9,16\n1,9,0", [1, 1]),
        ("arrival,duration,gpu_time,gpu_num\n0,9,72,8\n1,9,36,4", [8, 4]),
        ("arrival,duration,gpu,gpus_requested\n0,9,A100,8\n1,9,T4,4", [8, 4]),
        ("job_id,submit,start,end,num_gpus\n1,0,5,9,8\ntrain.2,3,5,9,4", [8, 4]),
    ],
)
def test_only_a_count_of_gpus_is_taken_for_one(read, content, gpus):
    assert read(content).jobs.gpus.tolist() == gpus


@pytest.mark.parametrize(
    ("content", "keys", "warning"),
    [
        ("arrival,duration\n20260131,5\n20260201,5", {}, "no time of day"),
        ("arrival,start,end\n0,0,5\n60,1,70", {}, "not waiting: 1, first at line 3"),
        ("arrival,duration,gpu\n0,5,yes", {}, "'gpu' holds words"),
        ("arrival,duration,team\n0,5,a", {"where": {"team": ["a", "b"]}}, "'b' for where.team"),
        ("arrival,duration,team\n0,5,a", {"exclude": {"team": "b"}}, "'b' for exclude.team"),
    ],
)
def test_what_may_be_misread_gets_one_warning(read, content, keys, warning):
    (given,) = read(content, **keys).warnings
    assert warning in given


@pytest.mark.parametrize("wanted", [">= 2026-01-05", "!= 5", "== 5"])
def test_a_comparison_that_could_match_nothing_is_refused(read, wanted):
    with pytest.raises(InputError, match=r"exclude\.duration.*plain number"):
        read("arrival,duration\n0,5000", exclude={"duration": wanted})


def test_a_slurm_job_cancelled_in_the_queue_never_started(read):
    trace = read("JobID|Submit|Start|End|AllocTRES\n1|0|5|9|gres/gpu=2\n2|1|700|700|")
    assert (trace.waits_s.tolist(), trace.dropped) == ([5], {"never started": 1})


def test_a_unit_for_durations_leaves_a_wait_its_own(read):
    trace = read("arrival,duration,wait_s\n0,5,30", duration_unit="min")
    assert (pairs(trace), trace.waits_s.tolist()) == ([(0, 300)], [30])


def test_rows_with_no_key_are_not_one_candidate(read):
    trace = read("arrival,duration,model\n0,5,\n1,5,\n2,5,a\n3,5,a", key="model")
    assert len(set(trace.jobs.keys)) == 3
