import json

import pytest

from simkit.certify.plan import clauses_of
from simkit.certify.targets import served
from simkit.ports import EndpointPort, MachinePort, NoCapacity, PodPort
from simkit.ports.operations import PORT_NAMES
from tests.certify.rig import ROOT, TinyCloud, certify, clause, ended, in_memory, target_for

PORTS = (EndpointPort, MachinePort, PodPort)


@pytest.mark.parametrize("protocol", PORTS, ids=PORT_NAMES.get)
def test_the_fake_keeps_its_own_contract(protocol, tmp_path):
    adapter = in_memory(protocol)
    certificate = certify(adapter, tmp_path)
    assert certificate.standing == "full"
    untried = {name for name in ended(certificate, "not-applicable") if "http." not in name}
    staged = {it.id.partition(".")[2] for it in clauses_of(protocol, suites=False) if it.staged}
    unused = {"tags.are-refused-if-undeclared", "create.sends-every-field", "create.repeated-key"}
    assert untried <= staged | unused
    assert adapter.service.fake.live() == ()


@pytest.mark.parametrize(
    ("protocol", "keys"),
    [
        (MachinePort, {"hidden_from_get": True, "locked_while_booting": True, "tags": False}),
        (EndpointPort, {"unique_names": True, "kinds_without_update": ["queue"]}),
        (EndpointPort, {"immutable_fields": ["env", "region"]}),
    ],
)
def test_what_no_vendor_has_confirmed_is_not_a_rule(protocol, keys, tmp_path):
    assert certify(in_memory(protocol, **keys), tmp_path).standing == "full"


@pytest.mark.parametrize("protocol", PORTS, ids=PORT_NAMES.get)
def test_clause_ids_are_kept_for_good(protocol):
    sample = json.loads((ROOT / "tests/samples/certify/clause-ids-v1.json").read_text())
    clauses = clauses_of(protocol, suites=False)
    assert set(sample[PORT_NAMES[protocol]]) <= {c.id for c in clauses}
    assert len({c.id for c in clauses}) == len(clauses) and all(c.text for c in clauses)


def test_a_read_that_lags_longer_than_declared_fails(tmp_path):
    adapter = in_memory(visibility_delay_s=86_400)
    target = target_for(adapter)
    adapter.capabilities = type(adapter.service.capabilities)(1, 1)
    certificate = certify(adapter, tmp_path, "machines.list.shows-what-was-made", target=target)
    assert ended(certificate, "failed") == {"list.shows-what-was-made"}
    assert adapter.service.fake.live() == ()


def test_a_capacity_shortage_is_inconclusive(tmp_path):
    class Full(in_memory()):
        async def create(self, spec):
            raise NoCapacity("sold out")

    certificate = certify(Full, tmp_path)
    assert (certificate.standing, certificate.verdict) == ("partial", "inconclusive")
    assert clause(certificate, "list.every-page").note == "NoCapacity: sold out"
    assert not ended(certificate, "failed")


def test_an_undeclared_feature_does_not_apply_and_a_declared_one_cannot_be_skipped(tmp_path):
    class NoLeaseRemoval(in_memory(PodPort)):
        @property
        def delete_lease(self):
            raise AttributeError

        def __getattr__(self, name):
            return getattr(object() if name == "delete_lease" else self.service, name)

    declared = certify(NoLeaseRemoval, tmp_path, "pods.lease")
    assert ended(declared, "failed") == {
        "lease.is-made-once",
        "lease.has-one-winner",
        "lease.delete-removes-only-it",
    }
    NoLeaseRemoval.features = frozenset()
    undeclared = certify(NoLeaseRemoval, tmp_path, "pods.lease")
    assert "lease.has-one-winner" in ended(undeclared, "not-applicable")


def test_a_difference_from_the_fake_is_shrunk_only_when_simulated(tmp_path):
    class NeverRelabels(in_memory(PodPort)):
        async def patch(self, namespace, name, **changes):
            return await self.service.patch(namespace, name)

    shrunk, whole = (
        clause(
            certify(NeverRelabels, tmp_path, "pods.sequences", live=live),
            "sequences.match-the-fake",
        )
        for live in (False, True)
    )
    steps = [line.strip().partition("(")[0] for line in shrunk.note.split("\n")[1:-1]]
    assert steps == ["create", "relabel"]
    assert whole.note.count("\n") > shrunk.note.count("\n")


def test_the_http_clauses_pass_on_reads_and_no_write(tmp_path):
    class LooksFirst(TinyCloud):
        async def create(self, spec):
            await self.list()
            return await super().create(spec)

    with served(TinyCloud.simulated_by, TinyCloud) as target:
        certificate = certify(LooksFirst, tmp_path, "machines.http", target=target)
        assert target.server.run(lambda world: world.services.truth(MachinePort).rentals) == {}
    assert len(ended(certificate, "passed")) == 11


def test_no_write_is_tried_on_an_adapter_that_ignores_its_url(tmp_path):
    with served(TinyCloud.simulated_by, TinyCloud) as target:

        class Stubborn(TinyCloud):
            def __init__(self, settings):
                super().__init__(settings)
                self.url = target.config.target.url

        name = "http.create-is-sent-once"
        timeout = "http.timeout-is-unknown"
        only = (f"machines.{name}", f"machines.{timeout}")
        certificate = certify(Stubborn, tmp_path, *only, target=target)
        assert target.server.run(lambda world: world.services.truth(MachinePort).rentals) == {}
    assert "does not send its requests to settings.url" in clause(certificate, name).note
