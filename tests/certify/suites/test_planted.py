"""A broken adapter, or a bug in the controller, fails a scenario that can run live."""

import contextlib
from dataclasses import replace

import pytest

from simkit.certify.errors import Broken
from simkit.core import MachineLedger, ResourceManager
from simkit.core.resources.names import NameFinder
from simkit.core.runners.pod_cache import PodCache
from simkit.core.runners.specs import JOB_NOTE
from simkit.core.weights.leases import LeaseHolder
from simkit.ports import (
    EndpointPort,
    MachinePort,
    ObjectStoragePort,
    PodPort,
    TaskPort,
    WeightRegistryPort,
)
from simkit.subjects import SubmitterSubject
from tests.certify.suites.rig import Service


def sends_twice(real, *args):
    real(*args)
    return real(*args)


def does_nothing(real, *args, **kwargs):
    return None


def drops_the_env(real, config):
    return real(replace(config, env={}))


def only_echoes(real, endpoint_id, config):
    return replace(real.__self__.get(endpoint_id), config=config)


def lists_nothing(real, *args, **kwargs):
    return replace(real(*args, **kwargs), items=(), next_cursor=None)


def drops_the_job(real, pod):
    notes = {key: value for key, value in pod.annotations.items() if key != JOB_NOTE}
    return real(replace(pod, annotations=notes))


def swaps_the_account(real, pod):
    return real(replace(pod, spec=replace(pod.spec, service_account="admin")))


def cuts_short(real, uri):
    return replace(real(uri), data=real(uri).data[:-1])


def forgets_the_base(real, version_id):
    return replace(real(version_id), base_id=None, uri=None)


BROKEN = [
    (EndpointPort, "create", sends_twice, "lock-safety/concurrency", "no-orphans"),
    (EndpointPort, "list", lists_nothing, "lock-safety/lost-reply", "one-live-per-name"),
    (EndpointPort, "create", drops_the_env, "drift-redeploy/restart", "drift-converges"),
    (EndpointPort, "update", only_echoes, "drift-redeploy/concurrency", "drift-converges"),
    (EndpointPort, "delete", does_nothing, "drift-redeploy/restart", "no-orphans"),
    (MachinePort, "create", sends_twice, "deploy-pipeline/concurrency", "no-billing-leak"),
    (MachinePort, "list", lists_nothing, "deploy-pipeline/lost-reply", "no-billing-leak"),
    (MachinePort, "destroy", does_nothing, "deploy-pipeline/cancellation", "no-billing-leak"),
    (PodPort, "create", drops_the_job, "runner-pool/concurrency", "tenant-isolation"),
    (PodPort, "create", swaps_the_account, "runner-pool/concurrency", "tenant-isolation"),
    (PodPort, "list", lists_nothing, "runner-pool/restart", "one-runner-per-job"),
    (TaskPort, "add", sends_twice, "queue-threshold/restart", "at-most-once"),
    (ObjectStoragePort, "get", cuts_short, "lease-cleanup/concurrency", "serving-version-true"),
    (
        WeightRegistryPort,
        "get_version",
        forgets_the_base,
        "lease-cleanup/concurrency",
        "serving-version-true",
    ),
]


@pytest.mark.parametrize(("protocol", "method", "twist", "name", "rule"), BROKEN)
def test_a_broken_adapter(rig, protocol, method, twist, name, rule):
    with pytest.raises(Broken, match=f"^{rule}: "):
        rig(Service(protocol, {method: twist})).play(name)


async def nothing(*args, **kwargs):
    pass


def one_too_many(subject, order, real=SubmitterSubject.settings):
    return replace(real(subject, order), threshold=order.threshold + 1)


def unlocked(*args):
    return contextlib.nullcontext()


def forgets_the_pods(self, pods, version, now_s, real=PodCache.reset):
    real(self, [], version, now_s)


BUGS = [
    (ResourceManager, "lock", unlocked, EndpointPort, "lock-safety/concurrency", "one-live"),
    (NameFinder, "find", nothing, EndpointPort, "lock-safety/cancellation", "one-live"),
    (MachineLedger, "_abandon", nothing, MachinePort, "deploy-pipeline/cancellation", "no-billing"),
    (PodCache, "reset", forgets_the_pods, PodPort, "runner-pool/restart", "one-runner-per-job"),
    (SubmitterSubject, "settings", one_too_many, TaskPort, "queue-threshold/concurrency", "thresh"),
    (
        LeaseHolder,
        "_return",
        nothing,
        WeightRegistryPort,
        "lease-cleanup/concurrency",
        "no-lease-leak",
    ),
]


@pytest.mark.parametrize(("owner", "method", "bug", "protocol", "name", "rule"), BUGS)
def test_a_bug_in_the_controller(rig, monkeypatch, owner, method, bug, protocol, name, rule):
    monkeypatch.setattr(owner, method, bug)
    with pytest.raises(Broken, match=f"^{rule}") as caught:
        rig(Service(protocol)).play(name)
    assert any("is asked to" in line.text for line in caught.value.finding.events)
