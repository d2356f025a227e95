"""The pages on certification, and the published certificates, say what the code does."""

import json
import re

import msgspec
import pytest

from simkit.certify.config import Config, load_config
from simkit.certify.contracts import contract_of
from simkit.certify.plan import clauses_of
from simkit.certify.suites import stagings
from simkit.ports.operations import PORT_NAMES
from tests.certify.rig import ROOT
from tests.test_docs import blocks

GUIDE = "docs/certify.md"
PUBLISHED = sorted(path.stem for path in ROOT.glob("reports/certificates/*.json"))


def test_the_guide_shows_the_example_that_is_certified():
    example = (ROOT / "scenarios/examples/tiny_cloud.py").read_text()
    adapter, tests = blocks(GUIDE, "python")
    assert example.endswith(adapter) and "class TinyCloud" in adapter
    exec(tests, names := {})
    assert hasattr(names["TestTinyCloud"], "test_clause")


def test_the_guides_config_loads_and_every_key_is_documented(tmp_path):
    (tmp_path / "c.toml").write_text(blocks(GUIDE, "toml")[0])
    assert load_config(tmp_path / "c.toml").caps.usd == 5
    sections = msgspec.to_builtins(Config())
    keys = {f"{name}.{key}" for name in sections.keys() - {"format"} for key in sections[name]}
    page = (ROOT / "docs/reference/certification.md").read_text()
    first_cells = "".join(re.findall(r"^\|[^|]*", page, re.MULTILINE))
    assert set(re.findall(r"`(\w+\.\w+)`", first_cells)) == keys


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_certificate_is_full_current_and_free_of_local_paths(name):
    path = ROOT / f"reports/certificates/{name}.json"
    certificate = json.loads(path.read_text())
    protocol = next(p for p in stagings() if PORT_NAMES[p] == certificate["port"])
    mode = "live" if "-real-" in name else "simulated"
    assert (certificate["standing"], certificate["mode"]) == ("full", mode)
    assert certificate["contract_version"] == contract_of(protocol).version
    stated = {clause["id"] for clause in certificate["clauses"]}
    assert {c.id for c in clauses_of(protocol, suites=False)} <= stated, "run: make certificates"
    text = path.read_text() + path.with_suffix(".html").read_text()
    assert not re.search(r"/(tmp|home|root|Users|work|private|var)/", text)
