"""The weight fakes behind async ports, for a real event loop, with scripted failures."""

import asyncio
import hashlib
import time

import numpy as np

from simkit.core import RetryPolicy, WeightSettings, WeightUpdater, pack_weights
from simkit.core.weights.files import pack_shard, split
from simkit.fakes.weights import (
    FakeEngines,
    FakeObjectStorage,
    FakeWeightRegistry,
    FakeWeightTransfer,
)
from simkit.ports import WeightShard, WeightVersion

HASTY = RetryPolicy(attempts=2, first_delay_s=0, max_delay_s=0)


def tensors(step, elements=6):
    return {
        "bias": np.arange(elements, dtype=np.float32) + step,
        "frozen": np.ones((2, 3), np.float16),
    }


def same_bits(one, other):
    def bits(of):
        return {name: (t.dtype, t.shape, t.tobytes()) for name, t in of.items()}

    return bits(one) == bits(other)


def stored(version_id, base_id=None, **changes):
    payload = "delta" if base_id else "checkpoint"
    uri = f"s3://bucket/{version_id}/index.json"
    fields = {"model": "m", "payload": payload, "base_id": base_id, "uri": uri, "state": "ready"}
    return WeightVersion(version_id, **fields | changes)


class Port:
    def __init__(self, rig, fake):
        self._rig, self._fake = rig, fake

    def __getattr__(self, name):
        async def call(*args):
            self._rig.calls.append((name, *args))
            await asyncio.sleep(0)
            if script := self._rig.scripts.get(name):
                action = script.pop(0)
                if isinstance(action, BaseException):
                    raise action
                if action is not None:
                    action()
            return getattr(self._fake, name)(*args)

        return call if callable(getattr(self._fake, name)) else getattr(self._fake, name)


class Rig:
    """`scripts[operation]` lists what precedes its next calls: an error, a function or None."""

    def __init__(self, install_modes=("staged", "direct")):
        self.registry = FakeWeightRegistry(time.monotonic, page_size=1)
        self.engines = FakeEngines(install_modes)
        self.transfer = FakeWeightTransfer(self.engines)
        self.storage = FakeObjectStorage()
        self.published, self.calls, self.scripts = {}, [], {}

    def updater(self, worker_id="a", serving=None, **settings):
        self.engines.boot(worker_id)
        return WeightUpdater(
            WeightSettings("m", retry=HASTY, late_apply_s=0, **settings),
            Port(self, self.registry),
            Port(self, self.engines),
            transfer=Port(self, self.transfer),
            storage=Port(self, self.storage),
            worker_id=worker_id,
            serving=serving,
        )

    def store(self, version_id, base_id=None, elements=6):
        version = self.registry.create_version(stored(version_id, base_id))
        new = self.published[version_id] = tensors(len(self.published), elements)
        self.storage.objects |= pack_weights(version, new, self.published.get(base_id), shards=2)

    def hold(self, version_id):
        new = self.published[version_id] = tensors(len(self.published))
        self.registry.create_version(WeightVersion(version_id, "m", "shards", slots=("0", "1")))
        for trainer in ("t1", "t2"):
            self.registry.register_worker(trainer, "trainer", "m", 600)
            for slot, data in enumerate(map(pack_shard, split(new, 2))):
                checksum = hashlib.sha256(data).hexdigest()
                shard = WeightShard(version_id, str(slot), trainer, checksum)
                self.transfer.shards[shard] = data
                self.registry.add_shard(shard)

    def holds(self, version_id, worker_id="a"):
        return same_bits(self.engines.running[worker_id].live, self.published[version_id])

    def is_clean(self):
        buffers = [b for engine in self.engines.running.values() for b in engine.buffers]
        return (self.registry.leases(), buffers) == ([], [])

    def names(self, *wanted):
        return [name for name, *_ in self.calls if name in wanted]

    def lease_trace(self):
        signs = {"lease": "+", "return_lease": "-"}
        return " ".join(signs[name] + args[0] for name, *args in self.calls if name in signs)
