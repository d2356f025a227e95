import re
from pathlib import Path

import pytest

import simkit
from docs import generate
from simkit.fakes.model import load_model

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("reports/*.md")]


def blocks(page, language, phrase=""):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [text for text in found if phrase in text]


def test_the_scenario_and_the_invariant_in_the_manual_work():
    names = {"__name__": __name__}
    exec("\n".join(blocks("docs/scenarios.md", "python")), names)
    assert simkit.explore(names["test_two_deployers_make_one_endpoint"]).verdict == "pass"
    assert simkit.explore(names["test_deploys"]).verdict == "pass"

    async def deletes(sim):
        sim.check(names["NoDeletes"]())
        cloud = sim.port(names["EndpointPort"])
        await cloud.delete((await cloud.create(names["EndpointConfig"]("llm", "vllm:1"))).id)

    failure = simkit.explore(deletes, runs=1).failure
    assert (failure.invariant, failure.message) == ("no-deletes", "scenario deleted ep-1")


def test_the_http_and_network_scenarios_in_the_manual_work():
    names = {"__name__": __name__}
    exec("\n".join(blocks("docs/reference/simulation.md", "python")), names)
    for scenario in (
        "test_one_droplet_is_made",
        "test_a_job_is_queued_once",
        "test_the_port_goes_with_its_process",
    ):
        assert simkit.explore(names[scenario]).verdict == "pass"


def test_the_cloud_in_the_manual_works():
    names = {"__name__": __name__}
    exec(blocks("docs/reference/extending.md", "python", "class MyCloud")[0], names)
    assert simkit.explore(names["test_an_instance_is_billed"]).verdict == "pass"


def test_the_model_in_the_manual_loads(tmp_path):
    (tmp_path / "m.toml").write_text(blocks("docs/reference/faults.md", "toml")[0])
    assert load_model(tmp_path / "m.toml").endpoints.gpus[0].available == 16


def test_the_generated_tables_are_current():
    assert [page.name for page, _ in generate.stale_pages()] == [], "run: make docs"


def test_a_stale_table_is_noticed(tmp_path):
    (page := tmp_path / "page.md").write_text("Before\n<!--faults-->\nold\n<!--end-->\nAfter\n")
    ((_, text),) = generate.stale_pages([page])
    assert re.fullmatch(r"Before\n.*\|`kill`\|.*<!--end-->\nAfter\n", text, re.DOTALL)
    assert "\nold\n" not in text


def links(page):
    """Each link within the repository, as (file, heading)."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, heading) for file, heading in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in links(page):
        assert file.exists()
        assert not heading or heading in anchors(file), file


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links(PAGES[0])}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []
