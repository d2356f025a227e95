import inspect
import re

import pytest

import simkit
from simkit.search.loading import load
from simkit.subjects import AutoscalerSubject
from simkit.suites import scenarios

SCENARIO = scenarios("autoscaler")["test_every_call_can_fail"]
SOUND = SCENARIO.simkit_scenario.subject
ELSEWHERE = load("scenarios/examples/other_cloud.py:Scaler", "subject")

ASYNC_DAEMON = """
import asyncio, pathlib, aiohttp

async def main():
    url, options = "https://api.digitalocean.com/v2/droplets", {"size": "s-1vcpu-1gb", "image": "i"}
    async with aiohttp.ClientSession(headers={"authorization": "Bearer t"}) as http:
        while True:
            wanted = min(max(int(pathlib.Path("wanted").read_text()), 1), 4)
            listing = await (await http.get(url, params={"tag_name": "w"})).json()
            for _ in range(wanted - len(listing["droplets"])):
                await http.post(url, json={"name": "w", "tags": ["w"], **options})
            await asyncio.sleep(COOL_DOWN_S)
            for droplet in listing["droplets"][wanted:]:
                await http.delete(f"{url}/{droplet['id']}")
            await asyncio.sleep(60)
"""


def explore(subject, runs=2, faults=(), **options):
    return simkit.explore(SCENARIO, subject=subject, runs=runs, faults=faults, **options)


def test_another_cloud_takes_under_forty_lines():
    module = inspect.getmodule(ELSEWHERE)
    mapping = re.search(r"STATES = .*(?=\n\n\nclass Scaler)", inspect.getsource(module), re.DOTALL)
    assert len(mapping[0].splitlines()) < 40


def test_another_cloud_gets_the_same_faults_bill_and_rules():
    assert explore(ELSEWHERE).verdict == "pass"
    finding = explore(ELSEWHERE, runs=24, faults=["kill-after"]).failure
    assert finding.id == "within-max:kill-after@machines.create:1p"
    assert finding.usd_per_hour == 3.39
    assert "other_cloud_cron.py:" in finding.events[-1].where


def test_an_async_daemon_with_a_minimum_is_given_the_time_that_it_asks_for(tmp_path, monkeypatch):
    (tmp_path / "async_scaler.py").write_text(ASYNC_DAEMON.replace("COOL_DOWN_S", "4000"))
    monkeypatch.syspath_prepend(tmp_path)

    class Slow(AutoscalerSubject):
        main = "async_scaler:main"
        min_machines, max_machines, period_s = 1, 4, 60

        async def set_demand(self, machines):
            (self.sim.dir / "wanted").write_text(str(machines))

    class Patient(Slow):
        settle_s = 9000

    assert explore(Slow, shrink=False).failure.invariant == "no-billing-leak"
    assert explore(Patient).verdict == "pass"


def test_a_daemon_that_gets_nowhere_is_reported_with_its_crash():
    class Confused(SOUND):
        def set_demand(self, machines):
            self.sim.stub("GET", self.environment["QUEUE_URL"], {"length": machines})

    finding = explore(Confused, shrink=False).failure
    assert finding.invariant == "converges"
    assert re.search(r"last crashed with KeyError: 'depth' \(.*droplet_scaler.py", finding.message)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"main": None}, "main must be set"),
        ({"main": "no_such_module:main"}, "cannot load module 'no_such_module'"),
        ({"main": "no_such_module"}, "No module named no_such_module"),
        ({"main": "droplet_scaler:run"}, "cannot find 'droplet_scaler:run'"),
        ({"environment": {}}, "before its first request, with KeyError: 'DIGITALOCEAN_TOKEN'"),
        ({"period_s": 0}, "period_s must be set to a number of seconds"),
        ({"max_machines": "3"}, "max_machines must be set to a whole number"),
        ({"min_machines": 4}, "above its max_machines"),
        ({"max_machines": 40}, "machines.quota is 16"),
        ({"set_demand": lambda self, machines: None}, "nothing is simulated there"),
        ({"set_demand": lambda self, machines: 1 / 0}, "raised ZeroDivisionError"),
    ],
)
def test_a_mistake_in_the_subject_is_no_finding(settings, words):
    with pytest.raises(simkit.InputError, match=words):
        explore(type("Mistaken", (SOUND,), settings))
