"""A playback reports what differs between a service and a fake, and not which of them is ahead."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest

from simkit.certify.discovery import build, find_adapter
from simkit.certify.pace import Pace
from simkit.certify.recording.command import CompareCommand
from simkit.certify.recording.file import Exchange, Header
from simkit.certify.recording.playback import Playback
from simkit.certify.recording.recorder import Recorder
from simkit.certify.tap import Tap
from simkit.certify.targets import served
from simkit.engine.loading import load_vendor
from simkit.ports import MachinePort, MachineSpec, read_all

PREFIX = "sk-1a2b3c4d-"
ROW = {"name": f"{PREFIX}a"}


@pytest.mark.parametrize("name", ["digitalocean", "ec2", "lambda", "runpod-pods", "vast"])
def test_a_fake_does_not_differ_from_itself(name, tmp_path):
    async def use(cloud, given):
        keys = given.options.get("ssh_keys", ())
        tags = [] if name in ("runpod-pods", "vast") else [f"{PREFIX}tag"]
        for number in range(6):
            spec = MachineSpec(
                f"{PREFIX}{number}", given.size, given.image, given.region, keys, tags
            )
            made = await cloud.create(spec)
            await target.pace.sleep(20)  # For limits on the rate.
        await target.pace.sleep(3600)
        assert len(await read_all(cloud.list)) == 6
        await cloud.get(made.id)

    kind, path = find_adapter(name), tmp_path / "exchanges"
    with served(load_vendor(kind.simulated_by), kind, time_scale=1) as target:
        adapter, given = build(kind, target), target.config.resource
        recorder = Recorder(path, Header(1, PREFIX, name, "a fake", "today", given), adapter, str)
        Tap(adapter).listeners.append(recorder.note)
        asyncio.run(use(adapter.port(MachinePort), given))
    differences, report = CompareCommand(path).run()
    assert differences == []
    assert report["compared"] >= 8


def differences(service, fake, times_s):
    """Each side gives its reply for a time. A write follows each read, so none is a poll."""
    clock = [0.0]

    def answer(request):
        return httpx.Response(200, json=fake(clock[0]) if request.method == "GET" else {})

    def jump(seconds):
        clock[0] += seconds

    transport = httpx.MockTransport(answer)
    adapter = SimpleNamespace(
        url="http://127.0.0.1",
        token="t",
        make_client=lambda: httpx.AsyncClient(transport=transport),
    )
    recorded = [
        Exchange("", at_s, method, "/boxes", 200, reply=service(at_s) if method == "GET" else {})
        for at_s in times_s
        for method in ("GET", "POST")
    ]
    played = Playback(adapter, Pace(jump=jump), PREFIX).run(recorded)
    return sorted(asyncio.run(played).differences)


CHANGES = {
    "count": ({"idle": 0}, {"idle": 1}),
    "state that begins as null": ({"status": None}, {"status": "up"}),
    "field that comes late": ({}, {"started": True}),
    "null": ({"port": None}, {"port": 22}),
    "inner list": (ROW | {"nets": [{"type": "a"}]}, ROW | {"nets": [{"type": "a"}, {"type": "b"}]}),
    "row that comes": ({"boxes": []}, {"boxes": [ROW]}),
    "row that goes": ({"boxes": [ROW]}, {"boxes": []}),
}


def changing(change, at_s):
    return lambda now_s: CHANGES[change][now_s >= at_s]


@pytest.mark.parametrize("fake_s", [10, 1000])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_comes_sooner_or_later_is_no_difference(change, fake_s):
    assert differences(changing(change, 50), changing(change, fake_s), [0, 20, 60]) == []


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_never_comes_is_one(change):
    assert len(differences(changing(change, 50), changing(change, 1e9), [0, 20, 60])) == 1


def test_a_fake_that_was_once_ahead_is_still_waited_for():
    def phases(first_s, second_s):
        return lambda now_s: {"boxes": [ROW] * (first_s <= now_s < second_s)}

    assert differences(phases(50, 100), phases(0, 2500), [10, 60, 110]) == []
