"""What a certificate says was met, and the sizes and regions of a simulated run."""

import json
from dataclasses import replace

import httpx
from typer.testing import CliRunner

from simkit.certify.config import ResourceConfig
from simkit.certify.targets import served
from simkit.cli.app import make_app
from simkit.ports import MachinePort, NoCapacity
from simkit.wire import Response
from tests.certify.rig import EXAMPLE, TinyCloud, certify, clause

STAGED = ("machines.boot.failure-is-failed", "machines.errors.no-capacity")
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
