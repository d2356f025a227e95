"""`simkit certify NAME` with no set-up: the contract and every scenario that an adapter can run."""

import pytest


@pytest.mark.parametrize("name", ["task-add", "modelexpress", "s3", "folder"])
def test_it_certifies_in_full(simkit, name):
    certificate = simkit.certify(name)
    assert (certificate["standing"], certificate["mode"]) == ("full", "simulated"), certificate
