"""The task, registry and storage adapters keep their contracts. tests/live adds the suites."""

import json

import pytest

from simkit.adapters import FolderAdapter, ModelExpressAdapter, S3Adapter, TaskAddAdapter
from simkit.certify.discovery import simulated_target
from simkit.certify.plan import clauses_of
from simkit.ports import ObjectStoragePort, TaskPort, WeightRegistryPort
from simkit.ports.operations import PORT_NAMES
from tests.certify.rig import ROOT, certify


@pytest.mark.parametrize("adapter", [FolderAdapter, ModelExpressAdapter, S3Adapter, TaskAddAdapter])
def test_an_adapter_passes_its_ports_own_clauses_on_its_simulated_target(adapter, tmp_path):
    own = [c.id for c in clauses_of(adapter.ports[0], suites=False) if ".http." not in c.id]
    with simulated_target(adapter, tmp_path) as target:
        certificate = certify(adapter, tmp_path, *own, target=target)
    others = {c.name: c.note for c in certificate.clauses if c.name in own and c.status != "passed"}
    unused = {"registry.version.layout", "storage.token.is-never-shown"}
    lacking = {"storage.errors.rate-limited", "tasks.errors.quota-exceeded"}
    assert set(others) <= unused | lacking, others
    assert "failed" not in certificate.counts and certificate.left == ()


@pytest.mark.parametrize("port", [ObjectStoragePort, TaskPort, WeightRegistryPort])
def test_clause_ids_are_kept_for_good(port):
    sample = json.loads((ROOT / "tests/samples/certify/weight-clause-ids-v1.json").read_text())
    assert set(sample[PORT_NAMES[port]]) <= {c.id for c in clauses_of(port, suites=False)}
