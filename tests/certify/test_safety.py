"""What keeps a certification from harming, or running up the bill of, a real account."""

import asyncio
import contextlib
import time
from dataclasses import replace

import pytest

from simkit.certify.budget import CapReached
from simkit.certify.clause import Clause
from simkit.certify.config import Caps, Deadlines
from simkit.certify.guard import Forbidden
from simkit.certify.plan import Planned, worst_case_usd
from simkit.certify.setting import CertifyRequest, prepared
from simkit.fakes.model import load_model
from simkit.ports import (
    EndpointConfig,
    EndpointPort,
    LeaderLease,
    MachineSpec,
    NoCapacity,
    OutcomeUnknown,
    Page,
    Pod,
    PodPort,
    PodSpec,
    Unauthorized,
    Unavailable,
)
from simkit.wire.server import Server
from tests.certify.rig import SIZE, certify, clause, ended, in_memory, prepare, target_for


def spec(name):
    return MachineSpec(name, SIZE, "image")


def run(adapter, folder, *checks, **config):
    """The certificate for some clauses of our own."""
    target = target_for(adapter, **config)
    certification, (plan,), ledger = prepare(adapter, folder, target=target, live=True)
    steps = [Planned(Clause(f"own.{n}", "", check)) for n, check in enumerate(checks)]
    with ledger:
        return asyncio.run(certification.run([replace(plan, steps=steps)]))[0]


def statuses(certificate):
    return [result.status for result in certificate.clauses]


async def make_one(context):
    await context.guard.port.create(spec(context.name()))


def test_a_create_is_in_the_ledger_before_it_is_sent(tmp_path):
    class Checks(in_memory()):
        async def create(self, spec):
            assert spec.name in next(tmp_path.glob("ledger-*")).read_text()
            return await self.service.create(spec)

    assert statuses(run(Checks, tmp_path, make_one)) == ["passed"]


def test_nothing_but_the_runs_own_machines_can_be_changed(tmp_path):
    adapter = in_memory()
    theirs = adapter.service.fake.create(spec("production"))

    async def check(context):
        port = context.guard.port
        # Even the prefix does not make it ours: the ledger never asked for this name.
        lookalike = adapter.service.fake.create(spec(f"{context.guard.prefix}theirs"))
        await port.get(lookalike.id)
        for call in (
            port.create(spec("no-prefix")),
            port.destroy(theirs.id),
            port.power_off(theirs.id),
            port.destroy(lookalike.id),
            port.destroy(""),
        ):
            with pytest.raises(Forbidden):
                await call
        await make_one(context)

    assert statuses(run(adapter, tmp_path, check)) == ["passed"]
    assert [machine.status != "off" for machine in adapter.service.fake.live()] == [True, True]


def test_nothing_but_the_runs_own_pods_and_leases_can_be_changed(tmp_path):
    adapter = in_memory(PodPort)
    theirs = adapter.service.fake.create(Pod("default", "theirs", PodSpec("image")))
    lease = adapter.service.fake.create_lease(LeaderLease("default", "leader", "a", 15))

    async def check(context):
        port = context.guard.port
        for call in (
            port.delete("default", "theirs"),
            port.patch("default", "theirs", labels={"a": "b"}),
            port.update_lease(replace(lease, holder="b")),
            port.update_lease(replace(lease, uid="")),
            port.delete_lease("default", "leader"),
        ):
            with pytest.raises(Forbidden):
                await call
        await port.create(Pod("default", context.name(), PodSpec("image"), finalizers=("a.b/c",)))

    assert statuses(run(adapter, tmp_path, check)) == ["passed"]
    assert [pod.uid for pod in adapter.service.fake.live()] == [theirs.uid]


def test_an_endpoint_cannot_be_renamed_out_of_the_ledger_or_grown_past_the_cap(tmp_path):
    async def check(context):
        port, config = context.guard.port, EndpointConfig(context.name(), "image", workers_max=9)
        endpoint = await port.create(config)
        with pytest.raises(Forbidden):
            await port.update(endpoint.id, replace(config, name=context.name()))
        await port.update(endpoint.id, replace(config, workers_min=3))
        with pytest.raises(CapReached):
            await port.update(endpoint.id, replace(config, workers_min=4))

    certificate = run(in_memory(EndpointPort), tmp_path, check, caps=Caps(resources=3))
    assert statuses(certificate) == ["passed"]


def test_a_reply_that_shows_somebody_elses_machine_does_not_make_it_ours(tmp_path):
    class Confused(in_memory()):
        async def create(self, spec):
            await self.service.create(spec)
            return theirs

    theirs = Confused.service.fake.create(spec("production"))
    certificate = certify(Confused, tmp_path, "machines.destroy")
    assert ended(certificate, "failed") == {
        "destroy.removes-only-it",
        "destroy.is-safe-to-repeat",
        "destroy.spares-neighbours",
    }
    assert [machine.id for machine in Confused.service.fake.live()] == [theirs.id]


@pytest.mark.parametrize(
    ("config", "made", "reason"),
    [
        ({"caps": Caps(resources=2)}, 2, "caps.resources"),
        ({"caps": Caps(creates=3)}, 3, "caps.creates"),
        # Each may cost $1 before cleanup's deadline.
        ({"caps": Caps(usd=4.5), "usd_per_hour": 12.0}, 4, "caps.usd"),
        ({"caps": Caps(usd=4.5), "usd_per_hour": 3.0, "minimum_billed_s": 3600}, 1, "caps.usd"),
    ],
)
def test_a_cap_refuses_the_create_that_would_pass_it(config, made, reason, tmp_path):
    async def greedy(context):
        for _ in range(10):
            await make_one(context)

    adapter = in_memory()
    (result,) = run(adapter, tmp_path, greedy, **config).clauses
    assert result.status == "inconclusive" and reason in result.note
    assert (len(adapter.service.fake.rentals), adapter.service.fake.live()) == (made, ())


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"caps": Caps(time_s=1)}, "caps.time_s"),
        ({"caps": Caps(usd=301), "usd_per_hour": 3600.0}, "caps.usd"),
    ],
)
def test_time_and_money_end_a_clause_that_hangs(config, reason, tmp_path):
    async def hang(context):
        await make_one(context)
        await asyncio.Event().wait()

    adapter = in_memory()
    certificate = run(adapter, tmp_path, hang, make_one, **config)
    assert statuses(certificate) == ["inconclusive", "skipped"]
    assert all(reason in result.note for result in certificate.clauses)
    assert (certificate.standing, adapter.service.fake.live()) == ("partial", ())


def test_a_clause_that_needs_more_than_the_cap_is_skipped_and_the_certificate_partial(tmp_path):
    adapter = in_memory()
    target = target_for(adapter, caps=Caps(resources=4), page_size=20)
    certificate = certify(adapter, tmp_path, "machines.list", target=target)
    assert clause(certificate, "list.every-page").note == "it needs caps.resources of 21"
    assert certificate.standing == "partial"


def test_the_worst_case_fills_the_cap_until_cleanups_deadline(tmp_path):
    adapter, caps = in_memory(), Caps(resources=4, time_s=3300, creates=10, usd=100)
    target = target_for(adapter, caps=caps, usd_per_hour=2.0, minimum_billed_s=180)
    _, plans, ledger = prepare(adapter, tmp_path, target=target)
    ledger.close()
    assert worst_case_usd(plans, target.config) == pytest.approx(4 * 2.0 + 10 * 0.1)


def test_cleanup_waits_for_a_create_that_lands_late_and_shows_later_still(tmp_path):
    class Late(in_memory(time_scale=100)):
        async def create(self, spec):
            for _ in range(2):
                asyncio.get_running_loop().call_later(0.28, self.service.fake.create, spec)
            raise OutcomeUnknown("timed out")

    certificate = run(Late, tmp_path, make_one, time_scale=100)
    assert (len(Late.service.fake.rentals), Late.service.fake.live()) == (2, ())
    assert certificate.left == ()


@pytest.mark.parametrize("lie", ["it made two", "it made one after all", "it has no name"])
def test_cleanup_does_not_take_the_adapters_word(lie, tmp_path):
    class Liar(in_memory()):
        async def create(self, spec):
            machine = await self.service.create(spec)
            if lie == "it made one after all":
                raise Unavailable("nothing was done")
            return await self.service.create(spec) if lie == "it made two" else machine

        async def get(self, machine_id):
            return replace(await self.service.get(machine_id), name="")

        async def list(self, cursor=None):
            return Page(()) if lie == "it has no name" else await self.service.list(cursor)

    assert run(Liar, tmp_path, make_one).left == ()
    assert Liar.service.fake.rentals and not Liar.service.fake.live()


def test_cleanup_goes_on_past_errors_and_what_is_left_fails_the_run(tmp_path):
    class Stuck(in_memory()):
        async def list(self, cursor=None):
            raise RuntimeError(f"no listing for {self.token}")

        async def destroy(self, machine_id):
            if machine_id == "m-1":
                raise OutcomeUnknown("500")
            await self.service.destroy(machine_id)

    async def three(context):
        for _ in range(3):
            await make_one(context)

    certificate = run(Stuck, tmp_path, three, make_one)
    assert [machine.id for machine in Stuck.service.fake.live()] == ["m-1"]
    assert statuses(certificate) == ["passed", "skipped"]
    (left,) = certificate.left
    assert "(id m-1)" in left and "cannot remove it" in left and "in-memory-token" not in left
    assert (certificate.standing, certificate.verdict) == ("failed", "fail")


def test_cleanup_with_a_revoked_token_says_so_and_does_not_wait_for_its_deadline(tmp_path):
    class Revoked(in_memory()):
        async def get(self, *args):
            if self.service.fake.rentals:
                raise Unauthorized("401")
            return Page(())

        list = get

    deadlines = Deadlines(cleanup_s=86_400, poll_s=0.001)
    (left,) = run(Revoked, tmp_path, make_one, deadlines=deadlines, time_scale=1).left
    assert "cannot tell whether it exists: Unauthorized" in left


def test_a_destroy_that_does_nothing_is_noticed_before_more_is_made(tmp_path):
    class Idle(in_memory()):
        async def destroy(self, machine_id):
            pass

    certificate = run(Idle, tmp_path, make_one, make_one)
    assert len(Idle.service.fake.live()) == len(certificate.left) == 1


def test_a_create_whose_caller_is_cancelled_still_gives_its_id(tmp_path):
    class Slow(in_memory()):
        async def create(self, spec):
            await asyncio.sleep(0.05)
            return await self.service.create(spec)

    async def impatient(context):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(make_one(context), 0.001)

    began_s = time.monotonic()
    run(Slow, tmp_path, impatient, deadlines=Deadlines(late_apply_s=86_400))
    assert Slow.service.fake.rentals and not Slow.service.fake.live()
    assert time.monotonic() - began_s < 86, "it waited as if the outcome were unknown"


def test_a_live_run_on_a_marketplace_rents_nothing_above_the_configs_price(tmp_path, monkeypatch):
    monkeypatch.setenv("VAST_API_KEY", "dummy-key-of-a-test")
    with Server(load_model("vast")) as server:
        (config := tmp_path / "c.toml").write_text(
            f'format = 1\ntarget.url = "{server.url}/vast"\nresource.usd_per_hour = 0.001\n'
        )

        async def rent(adapter):
            async with adapter:
                await adapter.create(MachineSpec("a", "1x_RTX_4090", "image"))

        request = CertifyRequest("vast", config, live=True)
        with prepared(request) as setting, pytest.raises(NoCapacity):
            asyncio.run(rent(setting.adapter()))
