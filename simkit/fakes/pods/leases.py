"""Lease records. The server checks versions, and knows nothing of who should lead."""

from collections.abc import Callable
from dataclasses import replace

from simkit.fakes.pods.store import Key
from simkit.ports import InvalidRequest, NotFound, Unavailable
from simkit.ports.pods import LeaderLease, NameTaken, VersionConflict, is_dns_label, is_dns_name

# Long enough for a rival that looks only now and then to notice.
_CUT_OFF_DURATIONS = 2


class Leases:
    def __init__(self, now: Callable[[], float]) -> None:
        self.current: dict[Key, LeaderLease] = {}
        self.created_s: dict[str, float] = {}  # By uid.
        self.version = 1
        self._now = now
        self._past: dict[Key, list[tuple[float, LeaderLease | None]]] = {}
        self._cut_off_until_s: dict[str, float] = {}

    def get(self, key: Key, lag_s: float) -> LeaderLease:
        past = reversed(self._past.get(key, ()))
        if lease := next((then for at_s, then in past if at_s <= self._now() - lag_s + 1e-9), None):
            return lease
        raise NotFound(f"lease {key[1]} was not found")

    def create(self, lease: LeaderLease) -> LeaderLease:
        _check(lease)
        if (lease.namespace, lease.name) in self.current:
            raise NameTaken(f"lease {lease.name} already exists")
        uid = f"lease-{len(self.created_s) + 1}"
        self.created_s[uid] = self._now()
        return self._store(replace(lease, uid=uid))

    def update(self, lease: LeaderLease) -> LeaderLease:
        if self._now() < self._cut_off_until_s.get(lease.holder, 0):
            raise Unavailable("the renewal did not reach the server")
        old = self.current.get((lease.namespace, lease.name))
        if old is None and not lease.uid:
            return self.create(lease)
        if old is None or lease.uid not in ("", old.uid):
            raise VersionConflict(f"lease {lease.name} has been deleted")
        if not lease.resource_version:
            raise InvalidRequest("metadata.resourceVersion: must be given for an update")
        if old.resource_version != lease.resource_version:
            raise VersionConflict(f"lease {lease.name} has been modified")
        _check(lease)
        return self._store(replace(lease, uid=old.uid))

    def delete(self, key: Key, uid: str | None, version: str | None) -> None:
        lease = self.get(key, lag_s=0)
        if uid not in (None, lease.uid) or version not in (None, lease.resource_version):
            raise VersionConflict(f"lease {lease.name} has been modified")
        del self.current[key]
        self._past[key].append((self._now(), None))

    def cut_off(self, lease: LeaderLease) -> float:
        """Fail the holder's renewals until a rival has had time to take over. Returns how long."""
        seconds = _CUT_OFF_DURATIONS * lease.duration_s
        self._cut_off_until_s[lease.holder] = self._now() + seconds
        return seconds

    def _store(self, lease: LeaderLease) -> LeaderLease:
        key = (lease.namespace, lease.name)
        if lease != self.current.get(key):
            self.version += 1
            lease = self.current[key] = replace(lease, resource_version=str(self.version))
            self._past.setdefault(key, []).append((self._now(), lease))
        return lease


def _check(lease: LeaderLease) -> None:
    if not is_dns_label(lease.namespace):
        raise NotFound(f"namespace {lease.namespace!r} was not found")
    if not is_dns_name(lease.name):
        raise InvalidRequest("metadata.name: must be a lower-case DNS name of at most 253")
    if lease.duration_s <= 0:
        raise InvalidRequest("spec.leaseDurationSeconds: must be above 0")
    if lease.transitions < 0:
        raise InvalidRequest("spec.leaseTransitions: must be 0 or more")
