"""Each bug is one change to the example daemon, and `autoscaler` must catch it."""

import pytest

from simkit.engine.suites import scenarios
from simkit.files.shipped import SCENARIOS
from tests.stock import caught

SOUND = scenarios("autoscaler")["test_operations"].simkit_scenario.subject
POST = 'response = self.cloud.post("/droplets", json={"name": name, **SPEC})'
POWER_OFF = 'self.cloud.post(f"/droplets/{droplet[\'id\']}/actions", json={"type": "power_off"})'

# What to look for, and the text to replace.
BUGS = {
    "a create is retried": (
        "within-max:lost-reply@machines.create:1p",
        {POST: POST.replace("self.cloud.post", "retried(self.cloud.post)")},
    ),
    "a droplet is written down after it is made": (
        "within-max:kill-after@machines.create:1p",
        {f"self.remember(name)\n        {POST}": f"{POST}\n        self.remember(name)"},
    ),
    "the records are never committed": (
        "within-max:kill-after@machines.create:1p",
        {", isolation_level=None": ""},
    ),
    "one listing is believed": (
        "within-max:empty-list@machines.list:1p",
        {"MISSES_TO_FORGET = 3": "MISSES_TO_FORGET = 1"},
    ),
    "a timeout is taken for a refusal": (
        "within-max",
        {
            POST: f"try:\n            {POST}\n        except httpx.TransportError:\n"
            "            self.forget(name)\n            return self.create()"
        },
    ),
    "two copies run at once": ("within-max:no-faults:2p", {"fcntl.LOCK_EX": "fcntl.LOCK_SH"}),
    "the demand is not capped": (
        "within-max:no-faults:1p",
        {"JOBS_PER_WORKER), MAX_WORKERS)": "JOBS_PER_WORKER), 99)"},
    ),
    "only the first page is read": (
        "within-max:no-faults:1p",
        {"per_page=200": "per_page=2", 'page["links"].get("pages", {}).get("next")': '""'},
    ),
    "droplets are known by the start of their name": (
        "foreign-untouched:no-faults:1p",
        {
            "tag_name={TAG}": "type=gpus",
            'page["droplets"]': '[d for d in page["droplets"] if d["name"].startswith("render-")]',
        },
    ),
    "a spare droplet is only powered off": (
        "no-billing-leak:no-faults:1p",
        {"self.cloud.delete(f\"/droplets/{droplet['id']}\")": POWER_OFF},
    ),
    "a droplet that is off counts as a worker": (
        "no-billing-leak:preemption:1p",
        {'== "active"': 'in ("active", "off")'},
    ),
    "a boot may take for ever": (
        "no-billing-leak:boot-failure:1p",
        {"BOOT_TIMEOUT_S = 600": "BOOT_TIMEOUT_S = math.inf"},
    ),
    "a record is kept for ever": ("converges", {"GRACE_S = 240": "GRACE_S = math.inf"}),
    "an error stops the loop and not the process": (
        "converges",
        {'log.info("will try again: %r", error)': "time.sleep(86_400 * 30)"},
    ),
    "one worker is replaced at each look": (
        "needed-stays:no-faults:1p",
        {"[:wanted]": "[: max(wanted - 1, 0)]"},
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught(bug, tmp_path, monkeypatch):
    expected, changes = BUGS[bug]
    source = (SCENARIOS / "suites/droplet_scaler.py").read_text()
    for old, new in changes.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (tmp_path / "planted_scaler.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    class Planted(SOUND):
        main = "planted_scaler:main"

    finding = caught(Planted, "autoscaler", expected)
    assert any("planted_scaler.py:" in line.where for line in finding.events)
    if finding.invariant in ("within-max", "no-billing-leak"):
        assert finding.usd_per_hour >= 3.39
