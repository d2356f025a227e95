"""Each rule and long fault of `autoscaler` finds a bug that needs it, and spares the fixed form.

Each search has only that fault, to be quick. benchmarks/incidents.py runs the whole suite.
"""

from dataclasses import replace

import pytest

import simkit
from simkit.engine.suites import scenarios
from tests.incidents.reports import INCIDENTS, Incident
from tests.incidents.subjects import QUEUE, Droplets

CORNERS, EVERY_CALL, _, TWO_DAYS = scenarios("autoscaler").values()


class Dated(Droplets):
    def set_stale_demand(self, machines, age_s):
        self.sim.stub("GET", f"{QUEUE}/demand", {"machines": machines, "age_s": age_s})


class Renewing(Droplets):
    max_age_s = 500


BATCH = """def create_all(self, count):
        names = [f"ci-{uuid.uuid4().hex[:8]}" for _ in range(count)]
        for name in names:
            self.records[name] = dict(id=None, asked_at=time.time(), misses=0, works=0, fate="keep")
        self.save()
        if names and self.cloud("POST", "droplets", json=ORDER | {"names": names}).is_client_error:
            for name in names:
                self.forget(name)

    def look(self):"""
ROOM = "min(wanted - len(self.kept()), MOST - len(self.records))"
LISTED = '{droplet["name"]: droplet for droplet in page["droplets"]}'
LOOK = "wanted, listed = self.wanted(), self.droplets()"
GIVE_UP = "pool.failures = getattr(pool, 'failures', 0) + 1; time.sleep(1e7 * (pool.failures > 8))"

PLANTED = INCIDENTS | {
    "a-failed-batch-is-forgotten": Incident(
        "",
        Droplets,
        "within-max no-billing-leak",
        {"names}).is_client_error": "names}).is_error"},
        feature={
            "def look(self):": BATCH,
            f"for _ in range({ROOM}):\n            self.create()": f"self.create_all({ROOM})",
        },
    ),
    "one-large-page-is-believed": Incident(
        "", Droplets, "within-max no-billing-leak", {"600, 240, 3": "600, 60, 1"}
    ),
    "rows-are-counted": Incident(
        "",
        Droplets,
        "needed-stays",
        {
            f"return {LISTED}": f'self.rows = len(page["droplets"])\n        return {LISTED}',
            "spare := len(self.kept())": "spare := self.rows",
        },
    ),
    "failures-add-up": Incident(
        "",
        Droplets,
        "converges no-billing-leak",
        {'logging.info("will': f'{GIVE_UP}; logging.info("'},
    ),
    "an-old-demand-is-believed": Incident(
        "",
        Dated,
        "needed-stays",
        {'if "age_s" in': "if 0 in"},
        feature={
            LOOK: 'if "age_s" in self.http.get(f"{QUEUE}/demand").raise_for_status().json():\n'
            f"            return\n        {LOOK}"
        },
    ),
}


@pytest.fixture
def search(tmp_path, monkeypatch):
    def explore(incident, scenario, faults, is_fixed=False, runs=None):
        folder = tmp_path / str(len([*tmp_path.iterdir()]))
        folder.mkdir()
        monkeypatch.syspath_prepend(folder)
        subject = incident.rebuilt(folder, is_fixed)
        return simkit.explore(scenario, subject=subject, faults=faults, runs=runs, shrink=False)

    return explore


@pytest.mark.parametrize(
    ("name", "scenario", "fault", "runs"),
    [
        ("an-idle-machine-takes-a-job-as-it-goes", EVERY_CALL, "", 2),
        ("a-sweep-takes-another-pool", EVERY_CALL, "", 2),
        ("a-volume-is-left", TWO_DAYS, "", 1),
        ("a-key-is-fetched-once", TWO_DAYS, "", 1),
        ("health-is-checked-by-address", CORNERS, "", None),
        ("a-machine-never-joins", CORNERS, "", None),
        ("a-failed-metric-reads-as-zero", EVERY_CALL, "error@ci.example.com/", 8),
        ("a-refused-create-is-repeated-at-once", EVERY_CALL, "no-capacity", 4),
        ("a-delete-is-given-up", EVERY_CALL, "operation-outage@machines.destroy", 3),
        ("a-request-has-no-timeout", EVERY_CALL, "no-answer", 4),
        ("a-view-is-used-before-it-is-synced", EVERY_CALL, "stale-demand", 8),
        ("an-old-demand-is-believed", EVERY_CALL, "stale-demand", 8),
        ("a-failed-batch-is-forgotten", EVERY_CALL, "partial-batch", 8),
        ("one-large-page-is-believed", EVERY_CALL, "shifted-page", 8),
        ("rows-are-counted", EVERY_CALL, "repeated-row", 8),
        ("failures-add-up", TWO_DAYS, "error", None),
        ("an-evicted-pod-counts-as-a-runner", EVERY_CALL, "boot-failure", 8),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_bug_is_caught_and_its_fix_passes(search, name, scenario, fault, runs):
    incident, faults = PLANTED[name], fault or ()
    finding = search(incident, scenario, faults, runs=runs).failure
    assert finding.invariant in incident.rules.split()
    assert fault.partition("@")[0] in finding.id
    fixed = search(incident, scenario, faults, is_fixed=True, runs=runs)
    assert fixed.verdict == "pass", (fixed.failure, fixed.notes)


def test_machines_may_be_replaced_at_the_age_that_the_subject_gives(search):
    renewal = {"if is_down or": "if is_down or (age_s > 7000 and droplet['id'] < 6) or"}
    renewing = Incident("", Renewing, "", renewal)
    assert search(renewing, TWO_DAYS, (), runs=1).verdict == "pass"
    undeclared = search(replace(renewing, subject=Droplets), TWO_DAYS, (), runs=1)
    assert undeclared.failure.invariant == "needed-stays"


@pytest.mark.parametrize("name", INCIDENTS)
def test_each_report_can_be_rebuilt(name, tmp_path):
    sources = set()
    for is_fixed in (False, True):
        INCIDENTS[name].rebuilt(tmp_path, is_fixed)
        sources.add(source := (tmp_path / "rebuilt.py").read_text())
        compile(source, name, "exec")
    assert len(sources) == 2
