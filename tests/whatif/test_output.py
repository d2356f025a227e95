import csv
import json
import pickle
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from simkit.cli import whatif as whatif_command
from simkit.cli.app import make_app
from simkit.whatif import run_whatif
from simkit.whatif.output.advice import answer
from simkit.whatif.output.formatting import grids, with_margin
from simkit.whatif.running import Cores, simulate
from simkit.whatif.statistics import Estimate

SAMPLE = Path(__file__).parents[1] / "samples" / "whatif" / "whatif-v1.toml"
ONE_CASE = {"cycle_cap": 2, "count": 2, "shared_state": False}
RANDOM = {"workload.scale": 3, "faults.preemptions_per_hour": 2, "replications": 3}


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(make_app(), ["whatif", *map(str, arguments)])


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr(whatif_command.WhatIfResult, "to_html", lambda self: "")


def test_the_command_prints_the_answer_and_writes_its_files(cli, tmp_path):
    outage = "faults.outages=[{start_s = 100, duration_s = 50}]"
    result = cli(SAMPLE, "--set", outage, "--set", "title=<script>[red]")
    assert result.exit_code == 0, result.output
    for words in (
        "[red]",
        "3.61 GPU-hours from 5 rows",
        "no warm-up",
        "at most 120 s: pool.size = 3",
    ):
        assert words in result.stdout
    folder = tmp_path / "reports" / "latest"
    assert json.loads((folder / "whatif.json").read_text())["best"] == 2
    rows = csv.DictReader((folder / "whatif.csv").read_text().splitlines())
    assert [(row["pool.size"], row["wait_p95_s"]) for row in rows][1] == ("2", "480.0")
    page = (folder / "whatif.html").read_text()
    for words in ("Cost against p95 wait", "Distribution", "capacity outage", "var(--series-0)"):
        assert words in page
    assert re.findall(r"<script|https?:|nan,", page) == []


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("submit-queue", {"workload.jobs": 9, "submitter": ONE_CASE}),
        ("weight-rollout", {"rollout.batch": 2, "rollout.sources": "peer", "rollout.ranks": 3}),
        (SAMPLE, {"pool.size": 1, "workload.scale": 0.001, "minimise": "p95 wait"}),
    ],
)
def test_every_kind_has_a_page_even_with_nothing_to_draw(file, settings):
    assert run_whatif(file, settings | {"replications": 2}).to_html().count('role="img"') >= 2


def test_json_is_alone_on_standard_output(cli, no_page):
    report = json.loads(cli(SAMPLE, "--json", "--set", "pool.size=2,3").stdout)
    assert (report["format"], report["cases"][0]["params"]) == (1, {"pool.size": 2})
    assert report["cases"][0]["metrics"]["wait_mean_s"] == {"value": 96, "low": None, "high": None}


def test_exit_codes(cli, no_page):
    assert cli(SAMPLE, "--set", "pool.size=1").exit_code == 1
    mistake = cli(SAMPLE, "--set", "size=1")
    assert mistake.exit_code == 2 and "Did you mean 'pool.size'" in mistake.stderr
    assert "--set workload.trace=jobs.csv" in cli("jobs.csv").stderr
    assert "Did you mean 'runner-pool'" in cli("runner_pol").stderr


def test_an_interrupted_run_reports_the_cases_that_were_done(cli, no_page, monkeypatch):
    def interrupted(unit):
        if unit.spec.pool.size == 3:
            raise KeyboardInterrupt
        return simulate(unit)

    monkeypatch.setattr("simkit.whatif.running.simulate", interrupted)
    result = cli(SAMPLE, "--json", "--jobs", 1)
    assert (result.exit_code, len(json.loads(result.stdout)["cases"])) == (130, 2)


def test_the_result_does_not_depend_on_the_map():
    def backwards(work, units):
        return [work(pickle.loads(pickle.dumps(unit))) for unit in units[::-1]][::-1]

    with Cores(2) as cores:
        reports = {run_whatif(SAMPLE, RANDOM, map=m).to_json() for m in (map, backwards, cores)}
    assert len(reports) == 1
    assert run_whatif(SAMPLE, RANDOM | {"seed": 2}).cases != run_whatif(SAMPLE, RANDOM).cases


def test_text_in_a_spreadsheet_or_a_chart_stays_text():
    result = run_whatif(SAMPLE, {"pool.size": 2, "vary.workload.exclude.team": ["=1+1", "<i>$a$"]})
    assert result.to_csv().splitlines()[1].startswith("'=1+1,")
    assert "<i>" not in (page := result.to_html()) and "team &lt;i&gt;$a$</span>" in page


@pytest.mark.parametrize(
    ("estimate", "unit", "text"),
    [
        (Estimate(3499.695, 3400, 3599), "s", ("58.3 min", "±1.7")),
        (Estimate(0.30912), "share", ("30.9%", "")),
        (Estimate(-1234.5), "usd", ("-$1,234", "")),
        (Estimate(20.0001), "count", ("20", "")),
        (Estimate(None), "s", ("n/a", "")),
    ],
)
def test_figures(estimate, unit, text):
    assert with_margin(estimate, unit) == text


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("runner-pool", {"jobs": [(0, 9)] * 3, "pool.size": [1, 2]}),
        ("submit-queue", {"jobs": [(0, 9)] * 3, "queue.slots": [1, 2]}),
        ("weight-rollout", {"rollout.batch": [2, 64], "rollout.sources": ["storage"]}),
    ],
)
def test_cases_with_nothing_random_give_plain_numbers_and_their_differences(whatif, kind, settings):
    result = whatif(kind, **settings)
    figures = [*result.cases[1].metrics.values(), *result.cases[1].differences.values()]
    assert {type(figure.value) for figure in figures} == {int, float}
    assert grids(result)[-1].title.startswith("Differences from")


@pytest.mark.parametrize(
    ("sizes", "ending"),
    [([8, 16], "= 1 to 7."), ([2, 4], "pool.size = 3."), ([2, 3, 9], ")."), ([1, 9], "= 2 to 8.")],
)
def test_the_answer_names_cheaper_sizes_that_were_not_tried(whatif, sizes, ending):
    result = whatif(jobs=[(0, 9)] * 3, goal="p95 wait under 1 s", **{"pool.size": sizes})
    assert answer(result).endswith(ending)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_formula_survives_whichever_way_the_csv_is_split(whatif, separator):
    texts = ["=A1", " @A1", "x\r=A1", "x\n+A1", "x;-A1", "x\t=A1", 'x;"=A1']
    result = whatif(jobs=[(0, 9)], **{"pool.size": 1, "vary.workload.exclude.arrival": texts})
    rows = csv.reader(result.to_csv().splitlines(), delimiter=separator)
    cells = [cell.strip() for row in rows for cell in row if "A1" in cell]
    assert cells and not [cell for cell in cells if cell[0] in "=+-@"]


def test_the_page_leads_with_the_recommendation_however_many_cases(whatif):
    jobs = [(f"2026-03-0{day}T09:00", 3600) for day in range(1, 8) for _ in range(3)]
    keys = {
        "pool.size": [*range(1, 31)],
        "pool.boot_s": [*range(10)],
        "workload.until": "2026-03-07",
    }
    page = whatif(jobs=jobs, goal="p95 wait under 1 min", **keys).to_html().partition("<body>")[2]
    order = [
        '<dt title="pool.size">machines, always on</dt><dd>3</dd>',
        "from 2026-03-01 09:00 to 2026-03-08 00:00",
        "a GPU-hour",
        "Cost against capacity",
        "The closest alternatives",
        "All 300 cases",
    ]
    assert sorted(order, key=page.index) == order
    assert page.partition("<details")[0].count("<tr") == 13


def test_every_output_has_each_team_type_and_priority(cli, tmp_path):
    rows = ["0,600,=maps,l4,1", "1,600,ads,l4,2", "2,600,ads,h100,2", "9000,1,ads,h100,2"]
    Path("t.csv").write_text("\n".join(["arrival,duration,team,gpu_type,priority", *rows]))
    pools = 'pools.a = {size = 1, gpu_type = "l4"}\npools.b = {size = 1, gpu_type = "h100"}'
    Path("w.toml").write_text(f'kind = "runner-pool"\nworkload.trace = "t.csv"\n{pools}')
    printed, folder = cli("w.toml").stdout, tmp_path / "reports" / "latest"
    page = (folder / "whatif.html").read_text()
    for text in (printed, page):
        assert all(f"By {by}" in text for by in ("team", "GPU type", "priority", "pool"))
    assert "default price" in page
    table = csv.DictReader((folder / "whatif-groups.csv").read_text().splitlines())
    found = {(row["by"], row["group"]): row["wait_max_s"] for row in table}
    assert found == {
        **dict.fromkeys([("team", "ads"), ("gpu_type", "l4"), ("priority", "2")], "599.0"),
        **dict.fromkeys([("team", "'=maps"), ("gpu_type", "h100"), ("priority", "1")], "0.0"),
        **dict.fromkeys([("pool", "a"), ("pool", "b")], ""),
    }


def test_a_private_report_stays_private_while_it_is_rewritten(whatif, tmp_path, monkeypatch):
    modes, write = [], Path.write_bytes

    def noting(path, data):
        write(path, data)
        modes.append(path.stat().st_mode & 0o777)

    (tmp_path / "whatif.json").touch(0o600)
    result = whatif(jobs=[(0, 5)], **{"pool.size": 1})
    monkeypatch.setattr(Path, "write_bytes", noting)
    result.write(tmp_path)
    assert modes[0] == (tmp_path / "whatif.json").stat().st_mode & 0o777 == 0o600
