"""The report page, in a real browser."""

import logging
import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

import simkit
from simkit.invariants import OneLivePerName
from simkit.ports import EndpointConfig, EndpointPort, OutcomeUnknown
from simkit.report.html import to_html
from simkit.report.markdown import MAX_BYTES, to_markdown
from simkit.report.results import ScenarioResult

HOSTILE = '</pre><img src=x onerror=alert(1)><script>alert(1)</script>"```|\x1b[2J\ud800'
QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


async def deploy(cloud):
    for _ in range(2):
        logging.info("%s", HOSTILE)
        try:
            return await cloud.create(EndpointConfig(name="llm", image="vllm", workers_min=1))
        except OutcomeUnknown:
            pass
    return None


async def duplicate(sim):
    sim.check(OneLivePerName(sim.truth(EndpointPort)))
    await sim.spawn(deploy, sim.port(EndpointPort), name=HOSTILE[:40])


@pytest.fixture(scope="module")
def result():
    outcome = simkit.explore(duplicate, faults="lost-reply")
    return ScenarioResult(HOSTILE, replace(outcome, notes=(HOSTILE,)))


@pytest.fixture
def show(result, tmp_path):
    if (chromium := shutil.which("chromium")) is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)

        def opened(results, **options):
            (tmp_path / "report.html").write_bytes(to_html(results))
            page = browser.new_page(offline=True, **options)
            page.set_default_timeout(180_000)
            page.fetched = []
            page.on("request", lambda request: page.fetched.append(request.url))
            page.goto((tmp_path / "report.html").as_uri())
            return page

        yield opened


def test_a_failure_is_told_on_a_timeline_and_users_text_stays_text(show, result):
    page = show([result])
    assert page.inner_text("h1") == "A rule was broken" and len(page.fetched) == 1
    assert page.locator("img, script").count() == 0
    assert "an hour" in page.inner_text(".callout")
    assert page.inner_text("pre.command") == f"simkit replay {result.outcome.failure.token}"
    story = page.locator(".timeline").first
    assert story.locator(".lanes span").all_inner_texts() == [HOSTILE[:40], "endpoints"]
    assert "never gets that reply" in story.locator(".fault").inner_text()
    source = story.locator(".breaking pre")
    assert "ep-2" in story.locator(".breaking").inner_text() and not source.is_visible()
    story.locator(".breaking summary").click()
    assert source.inner_text().startswith("return await cloud.create(")
    page.click(".whole > summary")
    assert "<script>alert(1)</script>" in page.locator(".log").first.inner_text()

    colours = "(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))"
    dark = show([result], color_scheme="dark", viewport={"width": 400, "height": 800})
    assert dark.evaluate(colours) != page.evaluate(colours)
    assert dark.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_history_of_100_000_events_opens_at_its_end(show, result):
    finding = result.outcome.failure
    long = replace(finding, history=finding.history[:1] * 100_000 + finding.history)
    page = show([replace(result, outcome=replace(result.outcome, failures=(long,)))])
    page.evaluate("document.querySelector('.whole').open = true")
    assert page.evaluate("document.querySelectorAll('.whole .event').length") == len(long.history)
    assert page.evaluate("document.querySelector('.whole .breaking').checkVisibility()")
    assert not page.evaluate("document.querySelector('.whole .event').checkVisibility()")


def test_markdown_keeps_users_text_in_code_and_fits_a_step_summary(result):
    from markdown_it import MarkdownIt

    html = MarkdownIt().enable("table").render(to_markdown([result]).decode())
    assert "<img" not in html and "<script" not in html and html.count("<td") == 4
    many = [replace(result, name=f"{number}" * 50) for number in range(10_000)]
    assert len(to_markdown(many)) <= MAX_BYTES + 100
