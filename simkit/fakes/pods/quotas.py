"""ResourceQuota: what each object uses, the creates that are refused, and the running totals."""

from fractions import Fraction
from typing import TypedDict

from simkit.fakes.pods.agenda import Agenda
from simkit.fakes.pods.kinds import LIMIT_RANGE, POD, QUOTA, SERVICE, VOLUME_CLAIM, Kind
from simkit.fakes.pods.pod_specs import Quantities, requested
from simkit.fakes.pods.quantities import canonical, value_of
from simkit.fakes.pods.rules import NotModelled, check_shape
from simkit.fakes.pods.store import Store, Stored
from simkit.ports import QuotaExceeded, Rejected
from simkit.ports.pod_documents import Document


class _Amounts(TypedDict, total=False):
    hard: Quantities
    used: Quantities


class _Claim(TypedDict, total=False):
    resources: dict[str, Quantities]


class _Service(TypedDict, total=False):
    ports: list[Document]


def prepare_service(service: Document, old: Document | None) -> None:
    check_shape(service.get("spec", {}), _Service, "spec")


def prepare_claim(claim: Document, old: Document | None) -> None:
    check_shape(claim.get("spec", {}), _Claim, "spec")
    _storage(claim)


def prepare_quota(quota: Document, old: Document | None) -> None:
    for part in ("spec", "status"):
        check_shape(amounts := quota.setdefault(part, {}), _Amounts, part)
        for key in amounts.keys() & {"hard", "used"}:
            amounts[key] = {name: canonical(str(it)) for name, it in amounts[key].items()}
    for name in ("scopes", "scopeSelector"):
        if quota["spec"].get(name):
            raise NotModelled(f"a ResourceQuota with {name}")


def check_quotas(store: Store, new: Stored) -> None:
    """As on a real server, the limits that count are those in a quota's status."""
    for quota in _beside(store, new, QUOTA):
        for name, most in quota.status.get("hard", {}).items():
            asked = _usage(new, name)
            if asked and (used := _total(store, quota, name)) + asked > value_of(most):
                more, so_far = _text(asked, most), _text(used, most)
                amounts = f"requested: {name}={more}, used: {name}={so_far}"
                raise QuotaExceeded(
                    f"exceeded quota: {quota.name}, {amounts}, limited: {name}={most}"
                )
            # A LimitRange may give it a default.
            if new.kind is POD and _leaves_out(new, name) and not _beside(store, new, LIMIT_RANGE):
                raise Rejected(f"failed quota: {quota.name}: must specify {name}")


class QuotaController:
    def __init__(self, store: Store, agenda: Agenda) -> None:
        self._store = store
        self._agenda = agenda
        store.observers.append(self._on_change)

    def _on_change(self, before: Stored | None, after: Stored | None) -> None:
        stored = after or before
        assert stored is not None
        for quota in _beside(self._store, stored, QUOTA):
            self._agenda.plan(self._sync, quota)

    def _sync(self, quota: Stored) -> None:
        hard = quota.spec.get("hard", {})
        used = {name: _text(_total(self._store, quota, name), hard[name]) for name in hard}
        if (status := {"hard": hard, "used": used}) != quota.status:
            self._store.put(quota.changed(status=status), self._agenda.now_s)


def _beside(store: Store, stored: Stored, kind: Kind) -> list[Stored]:
    return [it for it in store.all(kind) if it.namespace == stored.namespace]


def _total(store: Store, quota: Stored, name: str) -> Fraction:
    return Fraction(sum(_usage(it, name) for it in store.everything_in(quota.namespace)))


def _usage(stored: Stored, name: str) -> Fraction:
    if name == f"count/{stored.kind.resource}":
        return Fraction(1)
    if stored.kind is POD and (stored.finished or stored.has_stopped):
        return Fraction(0)
    if stored.kind is VOLUME_CLAIM:
        own_class = f"{stored.spec.get('storageClassName')}.storageclass.storage.k8s.io/"
        if (name := name.removeprefix(own_class)) == "requests.storage":
            return _storage(stored.document)
    if stored.kind is SERVICE and name == "services.loadbalancers":
        return Fraction(stored.spec.get("type") == "LoadBalancer")
    if stored.kind is SERVICE and name == "services.nodeports":
        return Fraction(_node_ports(stored.spec))
    if stored.kind is POD and name != "pods":
        kind, resource = _of_a_container(name)
        # Of an extended resource, such as a GPU, only the name with "requests." counts.
        is_counted = "/" not in name or name.startswith("requests.")
        return requested(stored.spec, kind, resource) * is_counted
    return Fraction(name == stored.kind.plural and not stored.kind.group)


def _node_ports(spec: Document) -> int:
    ports = spec.get("ports", ()) if spec.get("type") in ("NodePort", "LoadBalancer") else ()
    are_allotted = spec.get("allocateLoadBalancerNodePorts", True)
    return sum(bool(are_allotted or port.get("nodePort")) for port in ports)


def _storage(claim: Document) -> Fraction:
    requests = claim.get("spec", {}).get("resources", {}).get("requests", {})
    return value_of(str(requests.get("storage", 0)))


def _of_a_container(name: str) -> tuple[str, str]:
    kind = "limits" if name.startswith("limits.") else "requests"
    return kind, name.removeprefix(f"{kind}.")


def _leaves_out(pod: Stored, name: str) -> bool:
    kind, resource = _of_a_container(name)
    if pod.spec.get("resources"):
        return False
    containers = [*pod.spec["containers"], *pod.spec.get("initContainers", ())]
    given = (it["resources"].get(kind, ()) for it in containers)
    return resource in ("cpu", "memory") and not all(resource in it for it in given)


def _text(amount: Fraction, limit: str) -> str:
    """In powers of two if the limit is, as memory usually is."""
    if limit.endswith("i") and amount % 1024 == 0 and amount < 2**63:
        return canonical(f"{amount / 1024}Ki")
    return str(amount) if amount.denominator == 1 else f"{amount * 1000}m"
