"""The droplet adapters, against the protocol fake."""

import asyncio
import time

import httpx
import msgspec
import pytest

from simkit.adapters import (
    AdapterError,
    AdapterSettings,
    AmdDeveloperCloudAdapter,
    DigitalOceanAdapter,
)
from simkit.fakes.model import load_model
from simkit.ports import (
    MachinePort,
    MachineSpec,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    QuotaExceeded,
    RateLimited,
)
from simkit.wire.server import Server

GPU = MachineSpec("gpu", "gpu-h100x1-80gb", "123", "atl1", ("11", "ab:cd"), ("run:1",), "#!/bin/sh")
CPU = MachineSpec("web", "s-1vcpu-1gb", "debian")


@pytest.fixture
def server():
    model = load_model("digitalocean")
    model = msgspec.structs.replace(model, latency=type(model.latency)(0, 0, 0))
    with Server(model, time_scale=100) as server:
        yield server


def adapter(server, kind=DigitalOceanAdapter, **options):
    return kind(AdapterSettings(f"{server.url}/digitalocean", "dummy", options=options))


def cloud(server, action):
    return server.run(lambda world: action(world.services.truth(MachinePort)))


def settle(server):
    server.run(lambda world: world.skip(60))


@pytest.mark.asyncio
@pytest.mark.parametrize("kind", [DigitalOceanAdapter, AmdDeveloperCloudAdapter])
async def test_a_machines_whole_life(server, kind):
    async with adapter(server, kind) as port:
        made = await port.create(GPU)
        assert vars(GPU).items() <= cloud(server, lambda f: vars(f.rentals["m-1"].spec)).items()
        settle(server)
        seen = await port.get(made.id)
        assert (seen.status, seen.public_ip, seen.private_ip) == (
            "active",
            "198.18.0.1",
            "10.0.0.1",
        )
        await port.power_off(made.id)
        assert (await port.get(made.id)).status == "off"
        await port.power_on(made.id)
        settle(server)
        assert (await port.list()).items == (seen,)
        await port.destroy(made.id)
        with pytest.raises(NotFound):
            await port.destroy(made.id)


@pytest.mark.asyncio
@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_listing_misses_nothing_when_its_pages_shift(server, is_replaced):
    async with adapter(server, page_size=2) as port:
        for spec in (GPU, CPU, GPU, GPU, GPU):
            await port.create(spec)
        settle(server)
        send = port.request

        async def destroying(method, path, params):
            if params["page"] == 2 and cloud(server, lambda fake: fake.live())[0].id == "m-1":
                cloud(server, lambda fake: fake.destroy("m-1"))
                if is_replaced:
                    async with adapter(server) as rival:
                        await rival.create(GPU)
                settle(server)
            return await send(method, path, params=params)

        port.request = destroying
        # The first was there when the call began.
        assert [it.id for it in (await port.list()).items] == [*"12345", *"6" * is_replaced]


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("fault", "error", "made"),
    [
        ("lost-reply", OutcomeUnknown, 1),
        ("error", OutcomeUnknown, 0),
        ("no-capacity", NoCapacity, 0),
        ("rate-limit", RateLimited, 0),
    ],
)
async def test_a_failed_create_is_sorted_and_never_sent_again(server, fault, error, made):
    server.inject(fault, at="machines.create", seconds=10_000)
    async with adapter(server) as port:
        with pytest.raises(error):
            await port.create(GPU)
    assert len(cloud(server, lambda fake: fake.live())) == made


@pytest.mark.asyncio
async def test_the_quota_is_told_from_other_refusals(server):
    async with adapter(server) as port:
        await asyncio.gather(*(port.create(CPU) for _ in range(16)))
        with pytest.raises(QuotaExceeded):
            await port.create(CPU)


@pytest.mark.asyncio
async def test_an_id_cannot_name_another_route(server):
    async with adapter(server) as port:
        await port.create(GPU)
        with pytest.raises(NotFound):
            await port.destroy("?tag_name=run:1")
    assert len(cloud(server, lambda fake: fake.live())) == 1


def test_the_hourly_limit_is_waited_out(server):
    reply = httpx.Response(429, headers={"ratelimit-reset": str(int(time.time()) + 900)})
    assert adapter(server).failure(reply, "").retry_after_s == pytest.approx(900, abs=60)


@pytest.mark.parametrize(
    ("name", "value"),
    [("page_size", 0), ("pagesize", 2), ("late_apply_s", -1), ("late_apply_s", float("nan"))],
)
def test_a_bad_option_is_refused(server, name, value):
    with pytest.raises(AdapterError, match=f"the digitalocean adapter.*{name}"):
        adapter(server, **{name: value})
