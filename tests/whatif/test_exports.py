"""Exports as they come."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from simkit import InputError
from simkit.whatif.workloads import tables
from tests.damage import damaged

SAMPLES = Path(__file__).parents[1] / "samples" / "whatif"
NOON = datetime(2026, 3, 2, 12)
HEADER = ("submitted", "runtime", "gpus", "team")
ROWS = [(NOON, 1234.5, 4, "maps"), (NOON + timedelta(minutes=5), 90_000, 0.5, "ads")]
CSV = "\n".join(",".join(map(str, row)) for row in (HEADER, *ROWS)).encode()
JOBS = [(0, 1234.5, 4), (300, 90_000, 0.5)]


def triples(trace):
    jobs = trace.jobs
    return [*zip(*(c.tolist() for c in (jobs.arrival_s, jobs.duration_s, jobs.gpus)), strict=True)]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def as_parquet(**columns):
    file = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), file, compression=None, write_page_checksum=True)
    return file.getvalue()


def zipped(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("jobs.csv", data)
    return file.getvalue()


TIMED = [(at, timedelta(seconds=length), *rest) for at, length, *rest in ROWS]
PARQUET = as_parquet(**dict(zip(HEADER, zip(*ROWS, strict=True), strict=True)))
CONTAINERS = {
    "gzip": gzip.compress(CSV),
    "bzip2": bz2.compress(CSV),
    "bzip2 at its quickest": bz2.compress(CSV, 1),
    "xz": lzma.compress(CSV),
    "zip": zipped(CSV),
    "xlsx": workbook(Notes=[["Exported in March"]], Jobs=[["Usage"], [], HEADER, *ROWS]),
    "xlsx with lengths of time": workbook(Jobs=[HEADER, *TIMED]),
    "parquet": PARQUET,
    "parquet with nanoseconds and structs": as_parquet(
        submitted=pyarrow.array([10**18 + 1, 10**18 + 300 * 10**9], pyarrow.timestamp("ns", "UTC")),
        runtime=pyarrow.array([row[1] for row in TIMED], pyarrow.duration("ns")),
        resources=[{"gpus": 4.0}, {"gpus": 0.5}],
        team=["maps", "ads"],
    ),
    "parquet with maps and lists": as_parquet(
        submitted=[row[0] for row in ROWS],
        runtime=[row[1] for row in ROWS],
        resources=pyarrow.array([{"gpus": 4}, {"gpus": 0.5}], pyarrow.map_("string", "double")),
        team=["maps", "ads"],
        retries=pyarrow.array([[1], []], pyarrow.list_(pyarrow.timestamp("ns"))),
        clock=pyarrow.array([1, 2], pyarrow.time64("ns")),
    ),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_each_container_reads_as_the_plain_file(read, name):
    trace = read(CONTAINERS[name])
    assert (triples(trace), trace.jobs.teams.tolist()) == (JOBS, ["maps", "ads"])


@pytest.mark.parametrize("name", ["gzip", "zip", "xlsx", "parquet"])
def test_a_damaged_container_gets_a_message(read, name):
    data = CONTAINERS[name]
    with pytest.raises(InputError, match=r"trace\.csv, top level"):
        read(data[: len(data) // 2])
    for each in damaged(data, 30):
        try:
            assert len(read(each).jobs)
        except InputError as error:
            assert "trace.csv" in str(error)


def with_xml(old, new):
    source, file = zipfile.ZipFile(io.BytesIO(workbook(Jobs=[HEADER, *ROWS]))), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(old, new))
    return file.getvalue()


ZIP = CONTAINERS["zip"]
BAD = {
    "no name": (ZIP.replace(b"jobs.csv", b"\0obs.csv"), "top level: it is damaged"),
    "offset": (ZIP[:-6] + b"\xff\0\0\0\0\0", "top level: it is damaged"),
    "long cell": (with_xml(b">1234.5<", b">" + b"x" * 9000 + b"<"), "sheet 'Jobs': .*literal"),
    "style": (with_xml(b'scheme val="minor"', b'scheme val="x"'), "top level: .*must be one of"),
    "no heading": (workbook(Jobs=[HEADER, (*ROWS[0], 1)]), "sheet 'Jobs', row 2: .*no heading"),
    "checksum": (PARQUET.replace(b"maps", b"mops"), "top level: .*checksum"),
    "date": (as_parquet(due=pyarrow.array([2**30], "date32")), "column 'due': .*days="),
}


@pytest.mark.parametrize("name", BAD)
def test_damage_gets_one_short_line_with_its_place_and_cause(read, name):
    data, words = BAD[name]
    with pytest.raises(InputError, match=rf"trace\.csv, {words}") as refusal:
        read(data)
    assert str(refusal.value).isprintable() and len(str(refusal.value)) < 400


def test_a_categorys_names_count_once_towards_the_limit(read, monkeypatch):
    teams = pyarrow.array([f"{n:020}" for n in range(8000)]).dictionary_encode()
    monkeypatch.setattr(tables, "MAX_BYTES", 600_000)
    assert len(read(as_parquet(arrival=[0] * 8000, duration=[60] * 8000, team=teams)).jobs) == 8000


REPEATED = pyarrow.array(["x" * 100] * 200)


@pytest.mark.parametrize(
    "notes", [[f"{n:100}" for n in range(200)], REPEATED, REPEATED.dictionary_encode()]
)
def test_parquet_that_unpacks_to_too_much_is_refused(read, monkeypatch, notes):
    file = io.BytesIO()
    columns = {"arrival": [0] * 200, "duration": [60] * 200, "note": notes}
    parquet.write_table(pyarrow.table(columns), file, compression="zstd")
    monkeypatch.setattr(tables, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacked, it is larger than the limit of 10,000 bytes"):
        read(file.getvalue())


def test_a_row_that_starts_with_a_hash_is_never_lost_unseen(read):
    rows = [("team", "arrival", "duration"), ("#ml", 0, 7200), ("ads", 5, 60)]
    assert read(workbook(Jobs=rows)).jobs.teams.tolist() == ["#ml", "ads"]
    trace = read('team,arrival,duration\n#ml,0,7200\n# so, a, note\n"#ads",5,60')
    assert trace.jobs.teams.tolist() == ["#ads"]
    assert (trace.rows, trace.dropped_gpu_hours) == (2, {"is commented out with #": 2})


@pytest.mark.parametrize("pack", [gzip.compress, zipped, lambda it: gzip.compress(zipped(it))])
def test_the_limit_on_size_holds_after_unpacking(read, monkeypatch, pack):
    monkeypatch.setattr(tables, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacked, it is larger"):
        read(pack(CSV + b"\n" * 10_000))


def test_one_of_several_sheets_of_jobs_must_be_named(read):
    data = workbook(March=[HEADER, *ROWS], April=[HEADER, (NOON, "soon", 1, "ads")])
    with pytest.raises(InputError, match="'March' and 'April' both hold jobs"):
        read(data)
    assert triples(read(data, sheet="march")) == JOBS
    with pytest.raises(InputError, match="sheet 'April', row 2: runtime 'soon'"):
        read(data, sheet="April")


def test_pods(read):
    trace = read(SAMPLES / "pods.json")
    assert triples(trace) == [(0, 3600, 6), (600, 3000, 1)]
    assert trace.jobs.gpu_types.tolist() == ["l4", "mig-1g.10gb"]
    assert (trace.jobs.teams.tolist(), trace.waits_s.tolist()) == (["maps", "ads"], [60, 60])
    assert trace.jobs.still_running.tolist() == [False, True]
    assert trace.dropped == {"never started": 1, "asks for no GPU": 1}
    by_label = read(SAMPLES / "pods.json", team="metadata.labels.owner")
    assert by_label.jobs.teams.tolist() == ["search", ""]


def test_sacct_json_of_old_and_new_versions(read):
    trace = read(SAMPLES / "sacct.json")
    assert triples(trace) == [(0, 7200, 16), (100, 7100, 1)]
    assert (trace.jobs.gpu_types.tolist(), trace.jobs.teams.tolist()) == (["h200", ""], ["a", "b"])
    assert (trace.waits_s.tolist(), trace.dropped) == ([0, 0], {"never started": 1})
    assert trace.jobs.still_running.tolist() == [False, True]


def test_swf(read):
    trace = read(SAMPLES / "log.swf")
    assert (triples(trace), trace.began) == ([(0, 500, 16), (60, 40, 2)], "2026-02-02 02:40")
    assert trace.dropped == {"is a part of a job": 1, "never started": 1}


def test_a_later_stage_of_gitlab_arrives_when_it_is_queued(read):
    trace = read(SAMPLES / "gitlab.json")
    assert (triples(trace), trace.waits_s.tolist()) == ([(0, 600, 1), (610, 60, 1)], [10, 5])
    assert trace.dropped == {"never started": 1}


def test_a_job_of_buildkite_arrives_when_it_can_run(read):
    trace = read(SAMPLES / "buildkite.json")
    assert (triples(trace), trace.waits_s.tolist()) == ([(0, 600, 1), (610, 60, 1)], [10, 5])
    assert trace.dropped == {"needs no agent": 2}


def test_azures_requests_have_tokens_and_no_durations(read, whatif, tmp_path):
    trace = read(
        "TIMESTAMP,ContextTokens,GeneratedTokens\n"
        "2024-05-10 00:00:00.0099300,900,12\n2024-05-10 00:00:01.5099300,40,300"
    )
    assert trace.jobs.arrival_s.tolist() == [0, 1.5]
    assert (trace.jobs.input_tokens.tolist(), trace.jobs.output_tokens[1]) == ([900, 40], 300)
    with pytest.raises(InputError, match="token counts, and no durations"):
        whatif("submit-queue", **{"workload.trace": tmp_path / "trace.csv"})


def test_nested_keys_by_name(read):
    jobs = [
        {"when": {"asked": at.replace(tzinfo=UTC).isoformat()}, "tries": [{"took": length}]}
        | {"resources": {"limits": {"nvidia.com/gpu": gpus}}, "commit": {"created_at": 0}}
        for at, length, gpus, _ in ROWS
    ]
    text = json.dumps({"start": 0, "end": 9, "data": jobs})
    assert triples(read(text, arrival="when.asked", duration="tries[0].took")) == JOBS
    assert triples(read(text, arrival="asked", duration="tries.0.took")) == JOBS
    with pytest.raises(InputError, match=r"Did you mean 'when\.asked'"):
        read(text, arrival="when.askd", duration="tries.0.took")


@pytest.mark.parametrize(
    "name", ["pods.json", "sacct.json", "log.swf", "gitlab.json", "buildkite.json"]
)
def test_any_damage_gives_jobs_or_a_message(read, name):
    outcomes = set()
    for data in damaged((SAMPLES / name).read_bytes(), 100):
        try:
            trace = read(data)
        except InputError:
            outcomes.add("refused")
        else:
            assert trace.rows == len(trace.jobs) + sum(trace.dropped.values())
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
