"""`launch-teardown` on other clouds and kinds of launcher, and what it must not object to."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import sys
import time

import pytest
from port_launcher import NAMES, Node, PortLauncher, every_page

import simkit
from simkit.engine.suites import scenarios
from simkit.fakes.inventory import Resource
from simkit.files.shipped import SCENARIOS
from simkit.invariants.launch import Audit, identity, objections
from simkit.ports import (
    EndpointConfig,
    EndpointPort,
    MachinePort,
    MachineSpec,
    NameTaken,
    Pod,
    PodPort,
    PodSpec,
)


# Each simulated command imports this file anew, so it loads nothing that a subject does not need.
def play(name):
    return scenarios("launch-teardown")[name]


def findings(subject, plays=None, **options):
    found = []
    for scenario in map(play, plays or scenarios("launch-teardown")):
        # Without faults, each variant of a play takes four runs and not eight.
        runs = {"runs": min(scenario.simkit_scenario.runs // 2, 28)}
        outcome = simkit.explore(scenario, subject=subject, **runs | options)
        assert outcome.verdict != "inconclusive", outcome.notes
        found += outcome.failures
    return found


class OnEndpoints(PortLauncher):
    model = "default"

    async def nodes(self):
        states = {"ready": "up", "booting": "booting"}
        listed = await every_page(self.sim.port(EndpointPort).list)
        return [
            Node(e.config.name, e.id, states[e.status]) for e in listed if e.config.name in NAMES
        ]

    async def create(self, name):
        await self.sim.port(EndpointPort).create(EndpointConfig(name, "image", workers_min=1))

    async def remove(self, key):
        await self.sim.port(EndpointPort).delete(key)


class OnPods(PortLauncher):
    async def nodes(self):
        states = {"Running": "up", "Pending": "booting"}
        listed = await every_page(self.sim.port(PodPort).list, "default")
        return [
            Node(
                pod.name, pod.name, "broken" if pod.terminating else states.get(pod.phase, "broken")
            )
            for pod in listed
            if pod.name in NAMES
        ]

    async def create(self, name):
        spec = PodSpec("image", limits={"nvidia.com/gpu": "1"})
        with contextlib.suppress(NameTaken):
            await self.sim.port(PodPort).create(Pod("default", name, spec))

    async def remove(self, key):
        await self.sim.port(PodPort).delete("default", key)


@pytest.mark.parametrize("subject", [OnEndpoints, OnPods])
def test_a_correct_launcher_passes_on_any_port(subject):
    assert findings(subject, runs=16) == []


@pytest.mark.parametrize("sound", [PortLauncher, OnEndpoints, OnPods])
def test_what_is_left_and_whose_it_is_are_judged_on_any_port(sound):
    class Forgetful(sound):
        async def down(self):
            await self.converge(NAMES[:1])

    class Greedy(sound):
        async def down(self):
            theirs = self.sim.inventory()[0]
            await self.remove(theirs.name if theirs.kind == "pod" else theirs.id)

    (left,), (taken,) = (findings(it, ["test_up"], runs=1) for it in (Forgetful, Greedy))
    assert left.id == "down-means-gone:no-faults:1p" and "job-0" in left.message
    assert left.usd_per_hour > 0
    assert taken.id == "foreign-untouched:no-faults:1p" and "colleague-notebook" in taken.message


class Blunt(PortLauncher):
    """It says so when there is nothing to do, or another command is at work."""

    async def up(self):
        if await self.nodes():
            sys.exit("the cluster exists")
        await self._alone(super().up)

    async def down(self):
        if not os.path.exists("job.lock"):
            sys.exit("no such cluster")
        await self._alone(super().down)

    async def _alone(self, command):
        with open("turn", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await command()


def test_a_refusal_is_no_finding():
    assert findings(Blunt, faults=()) == []


def test_a_launcher_that_gives_up_after_an_hour_does_not_wait_for_ever():
    class Patient(PortLauncher):
        async def up(self):
            try:
                await super().up()
            except TimeoutError:
                await asyncio.sleep(3600)
                raise

    class Hurried(Patient):
        timeout_s = 1800

    assert findings(Patient, ["test_bad_boot"], faults=()) == []
    (finding,) = findings(Hurried, ["test_bad_boot"], faults=())
    assert finding.invariant == "bounded-wait"
    assert "timeout_s" in finding.message and "test_launcher_rules.py:" in finding.message


def test_a_clean_exit_after_a_signal_promises_nothing():
    class Polite(PortLauncher):
        def up(self):
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: sys.exit(0))
            asyncio.run(super().up())

    assert findings(Polite, ["test_interrupted"], faults=()) == []


def test_a_wait_with_nothing_billed_is_no_finding():
    class Idle(PortLauncher):
        async def down(self):
            if not await self.nodes() and not await self.nodes():  # One listing can be wrong.
                await asyncio.Event().wait()
            await super().down()

    assert findings(Idle, ["test_down_again"], faults=()) == []


def test_removals_that_are_under_way_get_their_time():
    class Hasty(OnPods):
        async def down(self):
            for name in NAMES:
                await self.remove(name)

    assert findings(Hasty, ["test_up"], runs=1, faults=()) == []


def test_overlaps_and_neighbours_can_be_ruled_out():
    class Alone(PortLauncher):
        concurrent_processes = neighbours = False

        def start(self):
            assert not any(it.name not in NAMES for it in self.sim.inventory())
            os.mkdir("busy")

        async def converge(self, names):
            await super().converge(names)
            os.rmdir("busy")

    assert findings(Alone, ["test_two_at_once", "test_down_during_up"], faults=()) == []


def test_each_call_is_a_new_process_with_a_main_thread():
    class Program(PortLauncher):
        environment = {"CLUSTER": "job"}  # noqa: RUF012

        def set_up(self):
            (self.sim.dir / "settings").write_text("there")

        async def start(self):
            self.has_started = True

        def up(self):
            assert self.has_started and os.environ["CLUSTER"] == "job" and "USED" not in os.environ
            os.environ["USED"] = (self.sim.dir / "settings").read_text()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            asyncio.run(super().up())
            sys.exit(0)

    assert findings(Program, ["test_up_again"], faults=()) == []


def test_the_set_up_meets_no_fault():
    class Prepared(PortLauncher):
        async def set_up(self):
            await self.sim.port(EndpointPort).create(EndpointConfig("registry", "image"))

    outcome = simkit.explore(play("test_up"), subject=Prepared, runs=4, faults="error@create")
    assert outcome and outcome.faults_fired["error"]


def test_the_vendors_own_model_applies():
    class OnLambda(PortLauncher):
        model = None

        def up(self):
            import httpx

            api = httpx.Client(base_url="https://cloud.lambda.ai/api/v1", auth=("key", ""))
            assert len(api.get("/instances").json()["data"]) == 2
            order = {"region_name": "us-east-1", "instance_type_name": "gpu_1x_a10"}
            for name in NAMES:
                api.post(
                    "/instance-operations/launch",
                    json=order | {"name": name, "ssh_key_names": ["k"]},
                )
            time.sleep(200)
            assert self.sim.inventory()[-1].value.status == "booting"

    assert findings(OnLambda, ["test_up"], runs=1, faults=()) == []


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"machines": 0}, "machines must be set to a whole number"),
        ({"timeout_s": "1h"}, "timeout_s must be set to a number"),
        ({"up": lambda self, count: None}, "must take self and 0 more"),
        ({"set_up": lambda self: 1 / 0}, "set_up raised ZeroDivisionError"),
        ({"up": lambda self: os.environ["KEY"]}, "`up` raises KeyError.*makes no machine"),
        ({"model": {"machines": {"quota": 1}}}, "The model has too little room"),
        (
            {
                "create": lambda self, name: self.sim.port(MachinePort).create(
                    MachineSpec(name, "x", "i")
                )
            },
            "The model has no size 'x'",
        ),
    ],
)
def test_a_mistake_in_the_subject_is_no_finding(members, said):
    with pytest.raises(simkit.InputError, match=said):
        findings(type("Wrong", (PortLauncher,), members | {"__qualname__": "<locals>.Wrong"}))


def test_a_down_that_never_succeeds_is_no_pass():
    class Noisy(PortLauncher):
        async def down(self):
            await super().down()
            raise RuntimeError

    assert simkit.explore(play("test_up"), subject=Noisy, runs=4).verdict == "inconclusive"


def test_the_rules_need_only_snapshots():
    one, two, disk = (Resource(kind, id, id, 2) for kind, id in zip("aab", "123", strict=True))

    def broken(command, ending, own, **more):
        audit = Audit(command, ending, own, 1, "a", **more)
        return [(rule.name, list(found.resources)) for rule, found in objections(audit)]

    assert broken("up", "succeeds", [one, disk]) == broken("down", "keeps failing", []) == []
    assert broken("up", "succeeds", [disk]) == [("up-means-up", [])]
    assert broken("up", "succeeds", [disk], taken=[one]) == []
    assert broken("up", "succeeds", [one, two]) == [("no-billing-leak", [one])]
    assert broken("up", "succeeds", [one, disk], intended=[one]) == [("no-billing-leak", [disk])]
    assert broken("down", "succeeds", [disk]) == [("down-means-gone", [disk])]
    assert broken("down", "still runs", [disk]) == [("bounded-wait", [disk])]
    theirs = {"foreign": [one, two], "foreign_now": {identity(one): one}}
    assert broken("down", "succeeds", [], **theirs) == [("foreign-untouched", [])]


def test_the_subject_in_the_manual_passes(tmp_path):
    from tests.manual.reader import sample

    shutil.copy(SCENARIOS / "examples/droplet_launcher.py", tmp_path)
    (tmp_path / "subject.py").write_text(sample("docs/test-your-controller.md", "class Launcher"))
    assert findings(f"{tmp_path}/subject.py:Launcher", ["test_up"], runs=4) == []
