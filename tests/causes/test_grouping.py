"""One program with four bugs that can be switched on, written in three ways."""

import asyncio
import contextlib
import re
import sys
from pathlib import Path

import pytest

import simkit
from simkit.invariants import OneLivePerName
from simkit.invariants.inventory import NoOrphans

SOURCE = Path(__file__).with_name("fleet.txt").read_text()
BUGS = ("no-intent", "error-means-gone", "second-step-forgets", "delete-gives-up")
FAULTS = ["error", "outage", "lost-reply", "kill-after"]
STYLES = {
    "inline": lambda verb, path, body: (
        f"http.{verb.lower()}(BASE + {path}{body and ', json=SPEC'}).raise_for_status()"
    ),
    "helper": lambda verb, path, body: f'api("{verb}", {path}{body})',
    "decorator": lambda verb, path, body: f'patient_api("{verb}", {path}{body and ", json=SPEC"})',
}


class NothingLeft(NoOrphans):
    def __init__(self, sim):
        self.sim = sim

    def on_note(self, event):
        if left := self.sim.inventory():
            self.fail(f"{left[0]} is left", resources=left)


def playing(module, bugs, commands):
    async def scenario(sim):
        sim.check(OneLivePerName(sim.inventory), NothingLeft(sim))
        for command in (*commands, "calm", "down"):
            if command == "calm":
                sim.calm()
                await asyncio.sleep(600)
                continue
            with contextlib.suppress(Exception):
                await sim.spawn(f"{module}:{command}", name="cli", env={"BUGS": " ".join(bugs)})
        sim.note("all is down")

    return scenario


@pytest.fixture(scope="module", params=STYLES)
def program(request, tmp_path_factory):
    """Gives the findings for some bugs, from two scenarios."""
    module, folder = f"fleet_{request.param}", tmp_path_factory.mktemp("fleet")
    call = re.compile(r'CALL\("(\w+)", (f?"[^"]*")(, SPEC|)\)')
    source = call.sub(lambda match: STYLES[request.param](*match.groups()), SOURCE)
    (folder / f"{module}.py").write_text(source)
    sys.path.insert(0, str(folder))

    def findings(*bugs):
        scenarios = [playing(module, bugs, it) for it in (("up", "up"), ("up", "down"))]
        outcomes = [
            simkit.explore(it, runs=64, faults=FAULTS, max_failures=None) for it in scenarios
        ]
        return [finding for outcome in outcomes for finding in outcome.failures]

    yield findings
    sys.path.remove(str(folder))


def blamed_bug(finding):
    """The program names each bug in a comment, on the line that decides."""
    line = SOURCE.splitlines()[int(finding.code[0].rpartition(":")[2]) - 1]
    return line.partition("  # ")[2]


def test_each_bug_is_one_cause_at_its_own_line(program):
    findings = program(*BUGS)
    pairs = {(blamed_bug(finding), finding.cause) for finding in findings}
    assert sorted(bug for bug, _ in pairs) == sorted(BUGS)
    assert len({cause for _, cause in pairs}) == len(BUGS) < len(findings)
    helpers = range(SOURCE[: SOURCE.index("def load")].count("\n") + 1)
    calls = [it for finding in findings for it in finding.events if it.kind == "effect"]
    assert calls and all(int(it.where.rpartition(":")[2]) not in helpers for it in calls)
    assert not any("FileNotFoundError" in line for it in findings for line in it.swallowed)


def test_one_bug_is_one_cause_across_rules_faults_and_scenarios(program):
    findings = program("no-intent")
    assert {it.invariant for it in findings} == {"one-live-per-name", "no-orphans"}
    assert {"lost-reply", "kill-after"} <= {re.split("[:@]", it.id)[1] for it in findings}
    assert len({it.cause for it in findings}) == 1
    assert all("unique name" in it.remedy and it.harm == "leak" for it in findings)


def test_two_bugs_at_one_operation_stay_apart(program):
    findings = program("error-means-gone", "second-step-forgets")
    assert {blamed_bug(it) for it in findings} == {"error-means-gone", "second-step-forgets"}
    assert len({it.cause for it in findings}) == 2
