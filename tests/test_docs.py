import re
from pathlib import Path

import pytest

import simkit
from simkit.fakes.model import load_model
from simkit.faults import ALL

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("reports/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_scenario_and_the_invariant_in_the_manual_work():
    names = {"__name__": __name__}
    exec("\n".join(blocks("docs/scenarios.md", "python")), names)
    assert simkit.explore(names["test_two_deployers_make_one_endpoint"]).verdict == "pass"
    assert names["NoDeletes"].name == "no-deletes"


def test_the_http_scenarios_in_the_manual_work():
    names = {"__name__": __name__}
    exec("\n".join(blocks("docs/http-and-sqlite.md", "python")), names)
    for scenario in ("test_one_droplet_is_made", "test_an_instance_is_billed"):
        assert simkit.explore(names[scenario]).verdict == "pass"


def test_the_model_in_the_manual_loads(tmp_path):
    (tmp_path / "m.toml").write_text(blocks("docs/faults-and-models.md", "toml")[0])
    assert load_model(tmp_path / "m.toml").endpoints.gpus[0].available == 16


def test_every_fault_is_documented():
    text = (ROOT / "docs/faults-and-models.md").read_text()
    assert [fault for fault in ALL if f"`{fault}`" not in text] == []


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
