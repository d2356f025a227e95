"""The provision pipeline and its ledger, against the fake cloud in virtual time."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

import simkit
from simkit.core import (
    FileStore,
    MachineLedger,
    MachineWorkload,
    ProvisionPipeline,
    RunRegistry,
    SyncPipeline,
)
from simkit.fakes.commands import CommandScript
from simkit.ports import (
    CommandPort,
    MachinePort,
    MachineSpec,
    OutcomeUnknown,
    Unauthorized,
    Unavailable,
)
from tests.outcomes import passes

SPEC = MachineSpec("gpu", "gpu-h100x1-80gb", "image", tags=("team:a",))
WORKLOAD = MachineWorkload("example/trainer:1", train=("train",))
SAMPLE = (Path(__file__).parents[1] / "samples" / "machines-v1.json").read_bytes()


class Rig:
    def __init__(self, sim, **options):
        self.cloud = sim.truth(MachinePort)
        self.commands = sim.truth(CommandPort)
        self.ledger = MachineLedger(sim.port(MachinePort), FileStore("machines.json"), **options)
        self.runs = RunRegistry(sim.port(CommandPort))

    def start(self, spec=SPEC, **options):
        return self.runs.start(ProvisionPipeline(self.ledger, spec, WORKLOAD, **options))

    async def provision(self, spec=SPEC, **options):
        return await self.runs.wait(self.start(spec, **options))

    async def states(self):
        return [(record.id, record.state) for record in await self.ledger.tracked()]


async def crash(sim, at, **options):
    async def main():
        await Rig(sim).provision(**options)

    sim.inject("kill-after", at=at)
    with pytest.raises(simkit.ProcessKilled):
        await sim.spawn(main)


def check(scenario, **machines):
    passes(scenario, runs=3, model={"machines": machines})


@pytest.mark.parametrize(
    ("until", "labels"),
    [
        ("up", []),
        ("bootstrapped", ["probe-ssh", "bootstrap", "fetch-plan"]),
        ("trained", ["probe-ssh", "bootstrap", "fetch-plan", "train"]),
    ],
)
def test_it_goes_as_far_as_asked_and_delivers_the_machine(until, labels):
    async def scenario(sim):
        rig = Rig(sim)
        report = await rig.provision(until=until, plan_to="plan.json")
        assert (report.status, list(report.exit_codes)) == ("succeeded", labels)
        assert report.outputs == {"machine_id": "m-1", "public_ip": "198.18.0.1"}
        assert await rig.ledger.recover() == []
        assert await rig.states() == [("m-1", "delivered")]
        assert "already a machine named gpu" in (await rig.provision()).message
        assert len(rig.cloud.live()) == 1
        assert [await rig.ledger.destroy("gpu"), await rig.ledger.destroy("gpu")] == [True, False]
        assert rig.cloud.live() == ()

    check(scenario)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    ("trouble", "exit_code", "words"),
    [
        ("failed", 1, "failed to boot"),
        ("no-address", 2, "no public address after 1200 s"),
        ("no-ssh", 3, "does not answer SSH after 600 s"),
        ("bootstrap-hangs", 124, "bootstrap has not ended after 3600 s"),
        ("training-fails", 1, "train exited with 1"),
    ],
)
def test_a_bad_machine_is_destroyed_unless_kept(trouble, exit_code, words, keep):
    async def scenario(sim):
        rig = Rig(sim)
        sim.inject("boot-failure", target=trouble)
        report = await rig.provision(until="trained", keep_on_failure=keep)
        assert (report.status, report.exit_code) == ("failed", exit_code)
        assert words in report.message
        assert ("m-1 was kept, and is still billing" in report.message) is keep
        await rig.ledger.recover()
        assert (len(rig.cloud.live()), await rig.states()) == (keep, [("m-1", "kept")] * keep)

    check(scenario)


@pytest.mark.parametrize(
    ("fault", "at"),
    [
        *((fault, "machines.create") for fault in ("lost-reply", "late-request", "late-reply")),
        *((fault, "machines.get") for fault in ("error", "outage", "rate-limit", "stale-read")),
    ],
)
def test_one_fault_costs_neither_the_run_nor_a_second_machine(fault, at):
    async def scenario(sim):
        rig = Rig(sim)
        sim.inject(fault, at=at)
        assert (await rig.provision(until="up")).status == "succeeded"
        assert (len(rig.cloud.rentals), rig.cloud.live()[0].tags) == (1, ())

    check(scenario, tags=False, hidden_from_get=True)


def test_a_definite_refusal_leaves_no_record():
    async def scenario(sim):
        rig = Rig(sim)
        report = await rig.provision(replace(SPEC, size="huge"))
        assert "cannot create machine gpu: no size 'huge'" in report.message
        assert "1 to 54 characters" in (await rig.provision(replace(SPEC, name="x" * 55))).message
        assert await rig.states() == []

    check(scenario)


def test_a_dropped_connection_loses_neither_the_machine_nor_a_metric():
    async def scenario(sim):
        rig = Rig(sim)
        run_id = rig.start(until="trained")
        await asyncio.sleep(4500)
        (following,) = rig.commands.running()
        following.stopped_s = sim.now
        steps = [event.data["step"] async for event in rig.runs.subscribe(run_id, ["step"])]
        assert (steps, rig.runs.get(run_id).status) == ([1, 2, 3, 4], "succeeded")

    check(scenario)


def test_a_machine_that_is_powered_off_in_training_is_destroyed():
    async def scenario(sim):
        rig = Rig(sim)
        run_id = rig.start(until="trained")
        await asyncio.sleep(1000)
        sim.inject("preemption")
        assert "m-1 is powered off" in (await rig.runs.wait(run_id)).message
        assert rig.cloud.live() == ()

    check(scenario)


def test_a_plan_that_cannot_be_fetched_is_only_mentioned():
    async def scenario(sim):
        rig = Rig(sim)
        rig.commands.script("scp", CommandScript(exit_code=1))
        report = await rig.provision(plan_to="plan.json")
        assert (report.status, report.message) == ("succeeded", "plan.json could not be fetched")

    check(scenario)


@pytest.mark.parametrize("after_s", [0.005, 1, 50, 200])
def test_cancel_waits_until_the_machine_is_gone(after_s):
    async def scenario(sim):
        rig = Rig(sim)
        run_id = rig.start()
        await asyncio.sleep(after_s)
        assert await rig.runs.cancel(run_id)
        assert (rig.cloud.live(), rig.commands.running(), await rig.states()) == ((), [], [])
        assert len(rig.cloud.rentals) == 1

    check(scenario, hidden_from_get=True, locked_while_booting=True)


def test_the_first_error_wins_and_an_undestroyed_machine_stays_tracked():
    async def scenario(sim):
        rig = Rig(sim, cleanup_within_s=100)
        sim.inject("boot-failure", target="failed")
        sim.inject("outage", at="machines.destroy", seconds=1000)
        run_id = rig.start()
        await asyncio.sleep(65)
        assert not await rig.runs.cancel(run_id)
        message = rig.runs.get(run_id).message
        assert message.startswith("machine m-1 failed to boot; ")
        assert "may still be billing" in message
        with pytest.raises(Unavailable):
            await rig.ledger.destroy("gpu")
        assert [found.outcome for found in await rig.ledger.recover()] == ["unresolved"]
        assert await rig.states() == [("m-1", "destroying")]
        await asyncio.sleep(1000)
        assert [found.outcome for found in await rig.ledger.recover()] == ["destroyed"]

    check(scenario)


@pytest.mark.parametrize("keep", [False, True])
def test_the_next_start_finds_the_machine_and_spares_a_namesake(keep):
    async def scenario(sim):
        rig = Rig(sim)
        rig.cloud.create(SPEC)
        await crash(sim, "machines.create", keep_on_failure=keep)
        (found,) = await rig.ledger.recover()
        assert (found.id, found.outcome) == ("m-2", "kept" if keep else "destroyed")
        assert [machine.id for machine in rig.cloud.live()] == ["m-1", "m-2"][: 1 + keep]

    check(scenario)


@pytest.mark.parametrize("at", ["machines.create", "commands.start"])
@pytest.mark.parametrize(("image", "machine_id"), [("image", "m-1"), ("other", "m-2")])
def test_a_rerun_takes_over_a_dead_runs_machine_only_if_it_is_the_same(at, image, machine_id):
    async def scenario(sim):
        await crash(sim, at)
        rig = Rig(sim)
        assert (await rig.provision(replace(SPEC, image=image))).status == "succeeded"
        assert [machine.id for machine in rig.cloud.live()] == [machine_id]

    check(scenario)


def test_a_name_whose_machine_was_destroyed_elsewhere_is_free_again():
    async def scenario(sim):
        rig = Rig(sim)
        await rig.provision(until="up")
        sim.inject("server-delete")
        await asyncio.sleep(60)
        assert (await rig.provision(until="up")).outputs["machine_id"] == "m-2"

    check(scenario)


def test_sync_stops_at_a_machine_that_does_not_answer():
    async def scenario(sim):
        rig = Rig(sim)
        sync = SyncPipeline(".", (await rig.provision()).outputs["public_ip"], WORKLOAD)
        assert (await rig.runs.wait(rig.runs.start(sync))).exit_codes == {"prepare": 0, "rsync": 0}
        rig.cloud.power_off("m-1")
        assert (await rig.runs.wait(rig.runs.start(sync))).exit_codes == {"prepare": 255}

    check(scenario)


def test_unreadable_state_stops_the_run_and_is_left_alone():
    async def scenario(sim):
        rig = Rig(sim)
        (sim.dir / "machines.json").write_bytes(SAMPLE[:99])
        assert "left untouched" in (await rig.provision()).message
        assert ((sim.dir / "machines.json").read_bytes(), rig.cloud.rentals) == (SAMPLE[:99], {})

    check(scenario)


def test_format_1_is_read_and_written():
    async def scenario(sim):
        rig = Rig(sim)
        (sim.dir / "machines.json").write_bytes(SAMPLE)
        assert await rig.states() == [("m-1", "delivered"), (None, "provisioning")]
        await rig.provision(replace(SPEC, name="other", size="huge"))
        assert (sim.dir / "machines.json").read_bytes() == SAMPLE
        assert [found.outcome for found in await rig.ledger.recover()] == ["never-created"]

    check(scenario)


def test_past_the_late_apply_bound_a_machine_is_lost():
    async def scenario(sim):
        rig = Rig(sim)
        sim.inject("late-request", at="machines.create", seconds=10 * sim.model.bounds.late_apply_s)
        await rig.provision(until="up")
        await asyncio.sleep(600)
        assert (len(rig.cloud.live()), len(await rig.states())) == (2, 1)

    check(scenario)


def test_a_plan_with_nowhere_to_go_does_not_cost_the_machine():
    async def scenario(sim):
        rig = Rig(sim)
        rig.commands.script("scp", CommandScript(exit_code=1))
        Path("taken").write_text("a file")
        report = await rig.provision(plan_to="taken/plan.json")
        assert (report.status, len(rig.cloud.live())) == ("succeeded", 1)
        assert "plan.json could not be fetched" in report.message

    check(scenario)


@pytest.mark.parametrize("fault", ["lost-reply", "late-request"])
def test_with_idempotency_keys_a_create_is_repeated_and_nothing_is_listed(fault):
    async def scenario(sim):
        rig = Rig(sim)
        rig.ledger.reader.find_created = None
        sim.inject(fault, at="machines.create")
        report = await rig.provision(until="up")
        await asyncio.sleep(600)
        assert (report.status, len(rig.cloud.rentals)) == ("succeeded", 1)

    check(scenario, idempotency_keys=True)


def test_a_refused_repeat_does_not_forget_the_first_create():
    async def scenario(sim):
        rig, port = Rig(sim), sim.port(MachinePort)

        class Flaky:
            capabilities, get, list, destroy = port.capabilities, port.get, port.list, port.destroy

            async def create(self, spec):
                if rig.cloud.rentals:
                    raise Unauthorized("the key has just expired")
                await port.create(spec)
                raise OutcomeUnknown("no reply")

        rig.ledger = MachineLedger(Flaky(), FileStore("machines.json"))
        assert (await rig.provision(until="up")).status == "failed"
        assert len(rig.cloud.rentals) == 1 and rig.cloud.live() == ()

    check(scenario, idempotency_keys=True)
