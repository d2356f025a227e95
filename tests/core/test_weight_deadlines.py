import asyncio

from tests import weights_rig
from tests.outcomes import passes


def test_reading_the_live_weights_back_may_take_as_long_as_a_transfer(monkeypatch):
    async def slowly(port, worker_id):
        await asyncio.sleep(45)
        return port._fake.live_weights(worker_id)

    monkeypatch.setattr(weights_rig.Port, "live_weights", slowly, raising=False)

    async def scenario(sim):
        rig = weights_rig.Rig()
        rig.store("v1")
        rig.store("v2", "v1")
        updater = rig.updater()
        await updater.update("v1")
        assert (await updater.update("v2")).chain == ("v2",) and rig.holds("v2")

    passes(scenario, runs=1)
