"""boto3 at AWS's real URLs, in a simulated run."""

import boto3
import botocore.config
import botocore.exceptions
import botocore.session
import pytest

from simkit.adapters.aws import NO_AWS_FILES
from simkit.invariants.inventory import OneLivePerName
from simkit.ports import MachinePort, MachineSpec
from tests.outcomes import complaint, fails, passes
from tests.wire.ec2.rig import GPU, tagged

SESSION = boto3.Session("dummy", "dummy", botocore_session=botocore.session.Session(NO_AWS_FILES))
FAILURES = (botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError)


@pytest.fixture(autouse=True, scope="module")
def ec2_is_described_once():
    """What only this file holds is put back after each run, and what a library holds is not."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(botocore, "shared_loader", SESSION._loader, raising=False)
        connect()
        yield
        SESSION._loader._cache.clear()


def connect(attempts=1):
    config = botocore.config.Config(retries={"total_max_attempts": attempts, "mode": "standard"})
    return SESSION.client("ec2", "eu-west-1", config=config)


def launcher(attempts, fault=None, **token):
    def launch():
        ec2 = connect(attempts)
        for _ in range(4):
            try:
                return ec2.run_instances(**GPU, **tagged(Name="trainer"), **token)
            except FAILURES:
                continue
        return None

    async def scenario(sim):
        sim.check(OneLivePerName(sim.inventory))
        if fault:
            sim.inject(fault, at="machines.create")
        await sim.spawn(launch)
        assert not fault or [it.kind for it in sim.inventory()] == ["machine", "volume"]

    return scenario


def test_a_retry_with_the_same_token_after_a_lost_reply_makes_no_duplicate():
    passes(launcher(1, "lost-reply", ClientToken="job-7"), runs=6)


def test_a_retry_without_a_token_after_a_lost_reply_makes_a_duplicate():
    failure = fails(launcher(1, "lost-reply"), "one-live-per-name", runs=1)
    assert "2 machines named trainer" in failure.message


def test_botocores_own_retry_keeps_the_token_that_it_made_up():
    passes(launcher(3, "lost-reply"), runs=6)


def test_a_token_holds_under_every_fault_of_the_network():
    faults = ["lost-reply", "late-request", "late-reply", "error", "refused", "no-capacity"]
    passes(launcher(2, ClientToken="job-7"), runs=40, faults=faults)


def test_a_token_holds_between_processes_that_launch_at_once():
    async def scenario(sim):
        sim.check(OneLivePerName(sim.inventory))
        ec2, order = connect(), GPU | tagged(Name="trainer") | {"ClientToken": "job-7"}
        first, second = [sim.spawn(lambda: ec2.run_instances(**order)) for _ in range(2)]
        assert (await first)["ReservationId"] == (await second)["ReservationId"]

    passes(scenario, runs=5)


def test_botocores_own_retry_leaks_an_address():
    async def scenario(sim):
        sim.inject("lost-reply", at="POST ec2/allocateAddress")
        await sim.spawn(connect(attempts=3).allocate_address)
        assert [it.kind for it in sim.inventory()] == ["address", "address"]

    passes(scenario, runs=1)


def test_a_machine_put_straight_into_the_fake_is_listed():
    async def scenario(sim):
        sim.truth(MachinePort).create(MachineSpec("theirs", "s-1vcpu-1gb", "x", tags=("team:a",)))
        ec2 = connect()
        (instance,) = ec2.describe_instances()["Reservations"][0]["Instances"]
        assert instance["Tags"] == [
            {"Key": "Name", "Value": "theirs"},
            {"Key": "team", "Value": "a"},
        ]
        ec2.terminate_instances(InstanceIds=[instance["InstanceId"]])
        assert not sim.inventory()

    passes(scenario, runs=1)


def test_a_gap_inside_a_launch_is_no_finding():
    async def scenario(sim):
        await sim.spawn(lambda: connect().run_instances(**GPU, Placement={"Tenancy": "host"}))

    told = complaint(scenario, runs=1)
    assert told.startswith("refused: ") and "does not support the Tenancy host" in told


def test_the_story_names_each_action():
    async def scenario(sim):
        await sim.spawn(lambda: connect().describe_vpcs())
        told = [it.text for it in sim.history if it.kind == "request"]
        assert told == ["POST ec2/describeVpcs: 200"]

    passes(scenario, runs=1)
