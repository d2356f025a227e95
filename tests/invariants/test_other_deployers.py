"""Correct controllers that are built unlike ours must not be blamed."""

import random
import time
from dataclasses import replace

import filelock
import pytest

import simkit
from simkit.engine.suites import scenarios
from simkit.ports import NotFound
from simkit.subjects import ManagerSubject, ResourceSubject


class Stateless(ResourceSubject):
    """Synchronous, keeps no records, adds a suffix, waits at random, and locks with filelock."""

    modules = ()
    updates_in_place = True

    def lock(self, config):
        return filelock.FileLock(f"{config.name}.lock", poll_interval=20)

    def listed(self):
        found = {}
        for _ in range(3):
            cursor = None
            while True:
                page = self.blocking_cloud.list(cursor)
                found |= {endpoint.id: endpoint for endpoint in page.items}
                if (cursor := page.next_cursor) is None:
                    break
        return found

    def mine(self, name):
        time.sleep(41 + random.uniform(0, 60))
        return [key for key, seen in self.listed().items() if seen.config.name == name]

    def deploy(self, config):
        named = replace(config, name=f"{config.name}-v1alpha1")
        with self.lock(config):
            for key in self.mine(named.name):
                live = self.blocking_cloud.get(key).config
                if replace(live, options={}, region=None, gpus=sorted(live.gpus)) != named:
                    self.blocking_cloud.update(key, named)
                return key
            return self.blocking_cloud.create(named).id

    def undeploy(self, config, way):
        with self.lock(config):
            for key in self.mine(f"{config.name}-v1alpha1"):
                try:
                    self.blocking_cloud.delete(key)
                except NotFound:
                    continue
            return True

    def tracked(self):
        return list(self.listed())


ALL = {
    f"{suite}/{name}": scenario
    for suite in ("lock-safety", "drift-redeploy")
    for name, scenario in scenarios(suite).items()
}


@pytest.mark.parametrize("name", ALL)
def test_a_stateless_deployer_passes(name):
    outcome = simkit.explore(ALL[name], subject=Stateless, runs=16)
    assert outcome.failures == ()


def test_a_sync_lock_that_nothing_respects_is_caught():
    class Unheeded(ManagerSubject):
        def lock(self, config):
            return filelock.FileLock("unrelated.lock")

    outcome = simkit.explore(ALL["lock-safety/test_rivals_take_turns"], subject=Unheeded)
    assert outcome.failure.invariant == "lock-exclusive"
