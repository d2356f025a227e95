"""The stock suites on the published tetra-rp. `make public` runs this once for each version.

Every finding must belong to a cause that the second half of this file reproduces with no simulator.
"""

import asyncio
import json
import re
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from simkit.engine.loading import load
from simkit.fakes.endpoints import FakeEndpoints
from simkit.fakes.model import load_model
from simkit.files.shipped import SCENARIOS
from simkit.ports import EndpointConfig, OutcomeUnknown

SUBJECT = f"{SCENARIOS}/public/tetra_rp_subject.py:TetraSubject"
IS_OLD = version("tetra-rp") == "0.6.0"
only_new = pytest.mark.skipif(IS_OLD, reason="0.6.0 has no update, undeploy or lock")

CONCURRENT_DUPLICATE = "one-live-per-name:no-faults:1p"
EXPECTED_IN_NEW = {
    "a failed health check makes a duplicate": r"one-live-per-name:error@endpoints.get:1p",
    "a lost reply makes a duplicate": r"one-live-per-name:lost-reply@endpoints.create:1p",
    "a kill after the create makes one": r"one-live-per-name:kill-after@endpoints.create:1p",
    "a kill in a save wipes the state": r"state-survives-crash:kill@disk.(lock|write):1p",
    "two processes lose a record": r"no-orphans:no-faults:2p",
    "two processes make a duplicate": r"one-live-per-name:no-faults:2p",
    "undeploy on the object does nothing": r"gone-means-gone:no-faults:1p",
    "an update is sent again on each run": r"no-false-drift:no-faults:1p",
    "undeploy succeeds in an outage": r"gone-means-gone:outage@endpoints.delete:1p",
}
LOST = "(one-live-per-name|no-orphans|state-survives-crash)"
CONFIRMED_CAUSES = {
    "nothing is written before a create": rf"{LOST}:.*(lost-reply|kill-after|cancel)@\w+.create",
    "a failed health check means gone": rf"{LOST}:.*(error|outage|stale-read)@\w+.(get|update)",
    "state is overwritten in place": r"state-survives-crash:.*(kill@disk|power-failure)",
    "a failed load or save is passed over": rf"({LOST}|gone-means-gone):.*disk-(error|full)@",
    "state is read once and never merged": rf"({LOST}|gone-means-gone):.*:2p",
    "changes on the server are not looked for": r"drift-converges:.*server-change",
    # A kill before anything is read only leaves the race to the callers that come next.
    **(
        {"callers do not share a deploy": r"one-live-per-name:(no-faults|kill@disk.stat):1p"}
        if IS_OLD
        else {
            "undeploy on the object uses the wrong key": r"gone-means-gone:no-faults:1p",
            "a failed existence check means gone": r"gone-means-gone:.*@endpoints.delete",
            "the stored copy is hashed, not the config": r"no-false-drift:",
            "undeploy and other processes ignore the lock": r"lock-exclusive:",
        }
    ),
}


# Read from the source of 0.24.0, with the function that is at fault. The first match counts.
# A fault in an id may only set the scene: a kill that forces a new load, or an error that delays.
ROOT_CAUSES_IN_NEW = {
    r"no-false-drift:": ("the stored copy is hashed", ""),
    r"drift-converges:.*server-change": ("the server's config is never read", ""),
    r"lock-exclusive:.*:2p": ("the lock is for one process", ""),
    r"lock-exclusive:": ("undeploy takes no lock", ""),
    r"gone-means-gone:no-faults:1p": ("undeploy uses the wrong key", ""),
    r"gone-means-gone:.*@endpoints.(delete|list)": ("a failed check means gone", "endpoint_exists"),
    r".*disk-error@disk.(open|read)": ("a failed load means empty", "_load_resources"),
    r".*(error|outage|stale-read)@endpoints.(get|update)": (
        "a failed get means gone",
        "is_deployed",
    ),
    r".*disk-(error|full)@": ("a failed save is not made again", "_save_resources"),
    r".*(kill@disk|power-failure)": ("state is overwritten in place", "_save_resources"),
    r".*:2p": ("state is read once and never merged", ""),
    r".*@endpoints.create": ("nothing is written before a create", ""),
}


def simkit(*arguments, cwd):
    """The terminal's lines, and each scenario's findings."""
    command = [sys.executable, "-m", "simkit", *arguments, "--out", "out"]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    report = json.loads((cwd / "out" / "report.json").read_text())
    return result.stdout.splitlines(), {s["name"]: s["failures"] for s in report["scenarios"]}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    return simkit("check", "--subject", SUBJECT, cwd=tmp_path_factory.mktemp("check"))


@pytest.fixture(scope="module")
def by_scenario(checked):
    return checked[1]


@pytest.fixture(scope="module")
def findings(by_scenario):
    return [finding for found in by_scenario.values() for finding in found]


@only_new
@pytest.mark.parametrize("defect", EXPECTED_IN_NEW)
def test_each_known_defect_has_its_own_short_finding_that_replays(findings, defect, tmp_path):
    finding = next(f for f in findings if re.fullmatch(EXPECTED_IN_NEW[defect], f["id"]))
    assert len(finding["events"]) <= 15 and finding["events_omitted"] == 0
    assert any(event["where"].startswith("tetra_rp/") for event in finding["events"])
    assert list(simkit("replay", finding["token"], cwd=tmp_path)[1].values()) == [[finding]]


def test_concurrent_callers_make_duplicates_in_the_old_version_only(by_scenario, findings):
    racing = [found["id"] for found in by_scenario["lock-safety/callers-share-one-deploy"]]
    assert (CONCURRENT_DUPLICATE in racing) == IS_OLD
    assert (CONCURRENT_DUPLICATE in [found["id"] for found in findings]) == IS_OLD


def test_every_finding_has_a_confirmed_cause(findings):
    pattern = "|".join(CONFIRMED_CAUSES.values())
    assert findings and [f["id"] for f in findings if not re.match(pattern, f["id"])] == []


@only_new
def test_each_cause_is_told_about_once_and_no_two_are_merged(checked, findings):
    roots = {}
    for finding in findings:
        pattern = next(it for it in ROOT_CAUSES_IN_NEW if re.match(it, finding["id"]))
        root, function = ROOT_CAUSES_IN_NEW[pattern]
        assert function in finding["cause"], finding["id"]
        # After an update there is no new record to lose, only those that the file held.
        story = " / ".join(event["text"] for event in finding["events"])
        if re.search(r"/ update [^/]*/ empties [^ ]* / finds the disk full", story):
            root = "state is overwritten in place"
        roots.setdefault(finding["cause"], set()).add(root)
    assert {cause: merged for cause, merged in roots.items() if len(merged) > 1} == {}
    assert 9 <= len(roots) <= 14
    lines, _ = checked
    overview = lines[lines.index("") + 1 :][: len(roots)]
    assert len(lines) <= 150
    assert all(any(cause.partition(" #")[0] in line for line in overview) for cause in roots)


API = EndpointConfig("api", "image:1", ("ADA_24",), idle_timeout_s=30, env={"A": "1"})
OTHER = EndpointConfig("other", "image:1", ("ADA_24",), idle_timeout_s=30, env={"A": "1"})


class Plain:
    """The package on a real loop and a real disk. A call fails if it is named in `failing`."""

    def __init__(self):
        self.fake = FakeEndpoints(load_model("runpod").endpoints, lambda: 0.0)
        self.failing, self.losing, self.calls = set(), set(), []
        self.subject_class = load(SUBJECT, "subject")
        self.manager_module = sys.modules["tetra_rp.core.resources.resource_manager"]

    def call(self, name, *args):
        self.calls.append(name)
        result = None if name in self.failing else getattr(self.fake, name)(*args)
        if name in self.failing | self.losing:
            raise OutcomeUnknown(name)
        return result

    def __getattr__(self, name):
        async def call(*args):
            await asyncio.sleep(0)
            return self.call(name, *args)

        return call

    def new_process(self):
        manager = self.manager_module.ResourceManager
        manager._instances.clear()
        manager._resources, manager._resource_configs, manager._deployment_locks = {}, {}, {}
        manager._lock_initialized = manager._resources_initialized = False
        blocking = SimpleNamespace(get=lambda key: self.call("get", key))
        sim = SimpleNamespace(port=lambda _: self, blocking_port=lambda _: blocking)
        self.subject = self.subject_class(sim)
        asyncio.run(self.subject.start())

    def deploy(self, config=API):
        return asyncio.run(self.subject.deploy(config))

    def live(self):
        return [endpoint.id for endpoint in self.fake.live()]

    def tracked_after_restart(self):
        self.new_process()
        return sorted(asyncio.run(self.subject.tracked()))

    @property
    def state(self):
        return self.manager_module.RESOURCE_STATE_FILE


@pytest.fixture
def plain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = Plain()
    world.new_process()
    return world


def test_nothing_is_written_before_a_create(plain):
    plain.losing = {"create"}
    with pytest.raises(OutcomeUnknown):
        plain.deploy()
    assert (plain.live(), plain.tracked_after_restart()) == (["ep-1"], [])


def test_a_failed_health_check_means_gone(plain):
    plain.deploy()
    plain.failing = {"get"}
    plain.deploy()
    assert (plain.live(), plain.tracked_after_restart()) == (["ep-1", "ep-2"], ["ep-2"])


def test_state_is_overwritten_in_place(plain, monkeypatch):
    plain.deploy()
    sizes = []
    dump = plain.manager_module.cloudpickle.dump
    monkeypatch.setattr(
        plain.manager_module.cloudpickle,
        "dump",
        lambda *args: sizes.append(plain.state.stat().st_size) or dump(*args),
    )
    plain.deploy(OTHER)
    assert sizes == [0]


def test_a_failed_load_or_save_is_passed_over(plain, monkeypatch):
    def no_open(*args):
        raise OSError("Input/output error")

    plain.deploy()
    with monkeypatch.context() as patch:
        patch.setattr(plain.manager_module, "open", no_open, raising=False)
        plain.new_process()
        with pytest.raises(OSError):
            plain.deploy()
    assert plain.deploy() == "ep-2"
    assert (plain.live(), plain.tracked_after_restart()) == (["ep-1", "ep-2"], ["ep-1"])


def test_state_is_read_once_and_never_merged(plain):
    plain.deploy()
    saved_by_another_process = plain.state.read_bytes()
    plain.state.unlink()
    plain.new_process()
    plain.deploy(OTHER)
    plain.state.write_bytes(saved_by_another_process)
    plain.deploy()
    assert (len(plain.live()), plain.tracked_after_restart()) == (3, ["ep-2", "ep-3"])


def test_changes_on_the_server_are_not_looked_for(plain):
    plain.fake.update(plain.deploy(), OTHER)
    plain.deploy()
    assert plain.fake.live()[0].config.name == "other"


def test_whether_callers_share_a_deploy(plain):
    async def five():
        await asyncio.gather(*(plain.subject.deploy(API) for _ in range(5)))

    asyncio.run(five())
    assert len(plain.live()) == (5 if IS_OLD else 1)


@only_new
def test_undeploy_on_the_object_uses_the_wrong_key(plain):
    plain.deploy()
    assert not asyncio.run(plain.subject.undeploy(API, "on the object")) and plain.live()


@only_new
def test_a_failed_existence_check_means_gone(plain):
    plain.deploy()
    plain.failing = {"delete", "list"}
    assert asyncio.run(plain.subject.undeploy(API, "by key")) and plain.live()


@only_new
@pytest.mark.parametrize("after", ["an update", "an echoed default"])
def test_the_stored_copy_is_hashed_not_the_config(plain, after):
    if after == "an update":
        plain.deploy(EndpointConfig(**vars(API) | {"workers_max": 2}))
    else:
        plain.fake._echoes_defaults = True
    plain.deploy()
    plain.calls.clear()
    plain.deploy()
    assert plain.calls == ["get", "update"]


@only_new
def test_undeploy_and_other_processes_ignore_the_lock(plain):
    async def undeploy_under_the_lock():
        async with plain.subject.lock(API), asyncio.timeout(5):
            return await asyncio.create_task(plain.subject.undeploy(API, "by key"))

    plain.deploy()
    assert asyncio.run(undeploy_under_the_lock())
    assert all(
        type(lock) is asyncio.Lock
        for lock in plain.manager_module.ResourceManager._deployment_locks.values()
    )
