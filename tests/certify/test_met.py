"""What a certificate says was met, and the sizes and regions of a simulated run."""

import json
from dataclasses import replace

import httpx
import pytest
from msgspec import structs
from typer.testing import CliRunner

from simkit.certify.config import ResourceConfig
from simkit.certify.discovery import find_adapter, simulated_target
from simkit.certify.targets import served
from simkit.cli.app import make_app
from simkit.ports import MachinePort, NoCapacity
from simkit.report.html import to_html
from simkit.wire import Response
from tests.certify.rig import EXAMPLE, TinyCloud, certify, clause, in_memory

STAGED = ("machines.boot.failure-is-failed", "machines.errors.no-capacity")
PAGES = "machines.list.every-page"
MAKES = "machines.get.shows-what-was-made"


def test_each_state_error_and_field_names_the_clauses_that_met_it(tmp_path):
    with served(TinyCloud.simulated_by, TinyCloud) as target:
        certificate = certify(TinyCloud, tmp_path, *STAGED, MAKES, target=target)
    met = certificate.as_json()["met"]
    assert (met["states"]["failed"], met["errors"]["NoCapacity"]) == ([STAGED[0]], [STAGED[1]])
    assert (met["fields"]["size"], met["fields"]["image"], met["states"]["off"]) == (
        [MAKES],
        [],
        [],
    )
    assert (
        "Never met, and so not passed: states active, off; errors Quota" in certificate.summary[3]
    )


def test_what_a_live_service_cannot_stage_is_not_passed(tmp_path):
    with served(TinyCloud.simulated_by, TinyCloud) as target:
        live = replace(target, stage=None)
        certificate = certify(TinyCloud, tmp_path, *STAGED, MAKES, target=live)
    assert {it.status for it in certificate.clauses if it.name in STAGED} == {"not-applicable"}
    assert "failed" in certificate.facts["never_met"] and "NoCapacity" in certificate.summary[3]


class KnowsLambdasWords(TinyCloud):
    def failure(self, response, text):
        if "insufficient-capacity" in text:
            return NoCapacity(text)
        return super().failure(httpx.Response(400), text)


class Wordy(TinyCloud.simulated_by):
    def failure(self, request, error):
        return Response.json({"error": "sold out"}, 400)


def test_only_a_fake_with_no_words_of_its_own_borrows_a_known_vendors(tmp_path):
    for vendor, status in ((TinyCloud.simulated_by, "passed"), (Wordy, "failed")):
        with served(vendor, TinyCloud) as target:
            certificate = certify(KnowsLambdasWords, tmp_path, STAGED[1], target=target)
        assert clause(certificate, "errors.no-capacity").status == status


def test_the_configs_size_image_and_region_are_what_is_ordered(tmp_path):
    given = ResourceConfig("a10.big", "stack-22", "moon-1", options={"ssh_keys": ["ci"]})
    with served(TinyCloud.simulated_by, TinyCloud, given) as target:
        certificate = certify(TinyCloud, tmp_path, MAKES, target=target)
        (spec,) = target.stage.on(MachinePort, lambda it: [r.spec for r in it.rentals.values()])
    assert certificate.counts["passed"] == 1
    assert (spec.size, spec.image, spec.region, spec.ssh_keys) == (
        "a10.big",
        "stack-22",
        "moon-1",
        ("ci",),
    )


class OnlyOnTheMoon(TinyCloud):
    async def create(self, spec):
        return await super().create(replace(spec, region="moon-1"))


def test_a_model_gives_a_simulated_run_the_vendors_regions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.toml").write_text('format = 1\n[machines]\nregions = ["moon-1"]\n')
    command = ["certify", f"{__name__}:OnlyOnTheMoon", "--only", MAKES, "--model", "m.toml"]
    assert CliRunner().invoke(make_app(["certify"]), command).exit_code == 3
    certificate = json.loads((tmp_path / "reports/latest/certificate-machines.json").read_text())
    assert certificate["met"]["fields"]["region"] == [MAKES] and "m.toml" in certificate["command"]
    live = CliRunner().invoke(
        make_app(["certify"]), ["certify", EXAMPLE, "--live", "--model", "m.toml"]
    )
    assert live.exit_code == 2 and "--model is for a simulated run" in live.stderr


def test_no_report_says_full_of_a_run_that_never_met_something(tmp_path):
    tried = certify(in_memory(), tmp_path, MAKES)
    limited = structs.replace(tried, clauses=(clause(tried, MAKES.partition(".")[2]),))
    assert (limited.standing, limited.as_json()["level"]) == ("full", "limited")
    assert limited.summary[0].startswith("LIMITED")
    assert b"Certified for what it met" in to_html(limited.results, [limited])
    assert structs.replace(limited, met={"states": {"off": [MAKES]}}).summary[0].startswith("FULL")


@pytest.mark.parametrize(("page_size", "status"), [(2, "passed"), (3, "not-applicable")])
def test_paging_passes_only_if_there_was_a_second_page(page_size, status, tmp_path):
    certificate = certify(in_memory(page_size=page_size), tmp_path, PAGES)
    assert clause(certificate, "list.every-page").status == status
    assert ("second-page" in certificate.facts["never_met"]) == (status != "passed")


@pytest.mark.parametrize("name", ["digitalocean", "vast"])
def test_a_built_in_adapter_meets_a_second_page(name, tmp_path):
    adapter = find_adapter(name)
    with simulated_target(adapter, tmp_path) as target:
        certificate = certify(adapter, tmp_path, PAGES, target=target)
    assert certificate.met["listings"] == {"second-page": [PAGES]}
