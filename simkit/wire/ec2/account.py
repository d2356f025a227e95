"""One AWS account: what each region holds, by kind."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable

from simkit.fakes.machines import FakeMachines
from simkit.ports import MachinePort
from simkit.wire.ec2.kinds import ADDRESS, FLEET, SPOT_REQUEST, VOLUME, Kind, missing
from simkit.wire.ec2.protocol import AwsError, Record, Reply, invalid
from simkit.wire.ec2.tag_lists import tags_of
from simkit.wire.messages import timestamp
from simkit.wire.vendor import Vendor

ACCOUNT_ID = "123456789012"


class Account:
    def __init__(self, vendor: Vendor) -> None:
        self.vendor = vendor
        self.model = vendor.model.ec2
        self.regions: dict[str, Region] = {}
        self.roles: dict[str, Record] = {}
        self.profiles: dict[str, Record] = {}
        self.assumed: dict[str, None] = {}  # The unconfirmed rules that have had an effect.
        self.machines_seen = 0
        self.serials: dict[str, itertools.count[int]] = defaultdict(lambda: itertools.count(1))
        self._lag_s = self._lag_until_s = 0.0

    @property
    def cloud(self) -> FakeMachines:
        cloud: FakeMachines = self.vendor.truth(MachinePort)
        return cloud

    def new_id(self, prefix: str) -> str:
        """Ids sort by age, which paging relies on."""
        return f"{prefix}-{next(self.serials[prefix]):017d}"

    def new_public_ip(self) -> str:
        """From the half of the benchmarking range that machines do not begin with."""
        high, low = divmod(next(self.serials["address"]) % 2**16, 256)
        return f"198.19.{high}.{low}"

    def date(self) -> str:
        return timestamp(self.vendor.date_at(self.vendor.now))

    def lag_s(self, *, is_write: bool) -> float:
        """How far behind this call's view is. On EC2, writes see a lagging replica too."""
        now_s, lag_s = self.vendor.now, self.cloud.lag_s
        if lag_s and now_s >= self._lag_until_s:
            self._lag_s, self._lag_until_s = lag_s, now_s + lag_s
        return self._lag_s if is_write and now_s < self._lag_until_s else lag_s


class Region:
    """Records are kept as replies show them. A reply leaves out any key that its shape lacks."""

    def __init__(self, account: Account, name: str) -> None:
        self.account = account
        self.name = name
        self.zones = [name + letter for letter in "abcdef"[: account.model.zones]]
        self.records: dict[Kind, dict[str, Record]] = defaultdict(dict)
        self.vcpus: Counter[tuple[str, bool]] = Counter()  # By quota, and whether they are spot.
        self.users: Counter[str] = Counter()  # The instances in each security or placement group.
        self.deleted: set[str] = set()  # Ids and names.
        self.associations: dict[str, Record] = {}  # Addresses, by the id of their association.
        self.tokens: dict[tuple[str, str], dict[object, tuple[object, Reply]]] = defaultdict(dict)
        self._named: dict[tuple[Kind, str], Record] = {}
        self._buckets: dict[str, tuple[float, float]] = {}  # Tokens left, and when.

    def add(
        self, kind: Kind, record: Record, tags: Iterable[Record] = (), *, takes_name: bool = True
    ) -> Record:
        if kind.id_field not in record:
            record[kind.id_field] = self.account.new_id(kind.prefix)
        if tags:
            record["Tags"] = list(tags)
        self.records[kind][record[kind.id_field]] = record
        if kind.name_field and takes_name:
            self._named[kind, record[kind.name_field]] = record
        return record

    def remove(self, kind: Kind, record: Record) -> None:
        del self.records[kind][record[kind.id_field]]
        self.deleted.add(record[kind.id_field])
        if kind.name_field and self.named(kind, record[kind.name_field]) is record:
            del self._named[kind, record[kind.name_field]]
            self.deleted.add(record[kind.name_field])
        self.account.vendor.inventory.remove(_INVENTORY_KINDS.get(kind, ""), record[kind.id_field])

    def get(self, kind: Kind, id: str) -> Record:
        if (record := self.records[kind].get(id)) is None:
            raise missing(kind, id)
        return record

    def named(self, kind: Kind, name: str) -> Record | None:
        return self._named.get((kind, name))

    def get_named(self, kind: Kind, name: str) -> Record:
        if (record := self.named(kind, name)) is None:
            code = kind.name_not_found or kind.not_found
            raise AwsError(code, f"The {kind.name} '{name}' does not exist")
        return record

    def pick(self, kind: Kind, given: Record) -> Record:
        """The one that a request gives by id or by name."""
        if kind.id_field in given:
            return self.get(kind, given[kind.id_field])
        if kind.name_field in given:
            return self.get_named(kind, given[kind.name_field])
        raise AwsError("MissingParameter", f"Give {kind.id_field} or {kind.name_field}")

    def check_is_new(self, kind: Kind, name: str, code: str) -> None:
        if self.named(kind, name):
            raise AwsError(code, f"The {kind.name} '{name}' already exists")

    def enter(self, kind: Kind, record: Record, usd_per_hour: float = 0) -> None:
        """Into the inventory. A volume that came with an instance has a name and scope from it."""
        id = record[kind.id_field]
        name = record.get("inventory_name") or tags_of(record).get("Name") or id
        scope = record.get("inventory_scope", self.name)
        self.account.vendor.inventory.put(
            _INVENTORY_KINDS[kind], id, name, usd_per_hour=usd_per_hour, scope=scope
        )
        record["on_retag"] = lambda: self.enter(kind, record, usd_per_hour)

    def withdraw(self, kind: Kind, record: Record) -> None:
        """From the inventory alone: listings still show it."""
        self.account.vendor.inventory.remove(_INVENTORY_KINDS[kind], record[kind.id_field])
        record.pop("on_retag", None)

    def zone_id(self, zone: str) -> str:
        area, *words, number = self.name.split("-")
        for short, word in zip("nsewc", ("north", "south", "east", "west", "central"), strict=True):
            words = [it.replace(word, short) for it in words]
        return f"{area}{''.join(words)}{number}-az{ord(zone[-1]) - ord('a') + 1}"

    def zone_in(self, given: Record) -> str | None:
        """Regions differ in their number of zones, so any that could be real is accepted."""
        zone = given.get("AvailabilityZone") or given.get("AvailabilityZoneId")
        possible = (self.name + letter for letter in "abcdef")
        found = next((it for it in possible if zone in (it, self.zone_id(it))), None)
        if zone and found is None:
            raise invalid(f"Invalid availability zone: [{zone}]")
        return found

    def throttle(self, bucket_name: str, count: int = 1) -> None:
        """Take from an action's token bucket, or from that of the instances launched."""
        vendor, buckets = self.account.vendor, self.account.model.buckets
        if not vendor.truth(MachinePort).model.request_limits:
            return
        usual = "reads" if bucket_name.startswith("Describe") else "writes"
        key = bucket_name if bucket_name in buckets else usual
        bucket = buckets[key]
        left, then_s = self._buckets.get(bucket_name, (bucket.size, 0.0))
        left = min(bucket.size, left + (vendor.now - then_s) * bucket.refill_per_s)
        if left < count:
            if key != "reads":
                self.account.assumed[f"EC2 throttles as ec2.buckets.{key} says"] = None
            raise AwsError("RequestLimitExceeded", "Request limit exceeded.", 503)
        self._buckets[bucket_name] = left - count, vendor.now


_INVENTORY_KINDS = {
    VOLUME: "volume",
    ADDRESS: "address",
    SPOT_REQUEST: "spot-request",
    FLEET: "fleet",
}
