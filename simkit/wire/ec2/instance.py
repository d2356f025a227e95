"""An instance: a machine of the fake, and what EC2 adds to it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from simkit.fakes.machines.rental import Rental
from simkit.fakes.sections import GpuType, InstanceType
from simkit.wire.ec2 import volumes
from simkit.wire.ec2.account import Account, Region
from simkit.wire.ec2.actions import Call
from simkit.wire.ec2.catalog import quota_of
from simkit.wire.ec2.kinds import GROUP, INSTANCE, INTERFACE, VOLUME, missing
from simkit.wire.ec2.protocol import AwsError, Record
from simkit.wire.ec2.tag_lists import tags_of

_STATE_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}
BY_THE_USER = "Client.UserInitiatedShutdown"


def state_record(name: str) -> Record:
    return {"Code": _STATE_CODES[name], "Name": name}


def room(
    region: Region,
    type_name: str,
    hardware: InstanceType,
    is_spot: bool,
    promised_vcpus: int = 0,
    promised: int = 0,
) -> tuple[int, AwsError]:
    """How many more of a type may run beside those promised, and the refusal of one beyond that."""
    account, quota = region.account, quota_of(type_name)
    limit = (account.model.spot_vcpu_quotas if is_spot else account.model.vcpu_quotas)[quota]
    by_quota = (limit - region.vcpus[quota, is_spot] - promised_vcpus) // hardware.vcpus
    size = GpuType(type_name, hardware.usd_per_hour, account.model.available.get(type_name))
    account.cloud.offer(size, region.name)
    if (in_stock := account.cloud.stock(type_name) - promised) < by_quota:
        return int(in_stock), no_capacity(type_name)
    if is_spot:
        error = AwsError("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
        return by_quota, error
    message = f"You have requested more vCPU capacity than your current vCPU limit of {limit}"
    return by_quota, AwsError("VcpuLimitExceeded", message)


def no_capacity(type_name: str) -> AwsError:
    message = f"We currently do not have sufficient {type_name} capacity in the Availability Zone"
    return AwsError("InsufficientInstanceCapacity", f"{message} you requested.", 500)


class Instance:
    """Its state follows from its machine's. `record` has what does not change with the state."""

    def __init__(
        self, region: Region, rental: Rental, hardware: InstanceType, record: Record
    ) -> None:
        self.region, self.rental, self.hardware, self.record = region, rental, hardware, record
        self.id: str = record["InstanceId"]
        self.is_spot = record.get("InstanceLifecycle") == "spot"
        self.address: Record | None = None  # Its Elastic IP.
        self.group_ids: list[str] = []  # Security groups and its placement group.
        # Told when it starts, stops or ends: its spot request, and its fleet.
        self.watchers: list[Callable[[], object]] = []
        self.reason: str | None = None  # Why it last stopped or ended.
        self._is_counted = False
        record |= {"instance": self, "on_retag": self.relabel}
        rental.on_destroy, rental.on_preemption = self._end, self._retire
        region.add(INSTANCE, record)
        self._count(is_on=rental.status(self._now_s) != "off")

    def __str__(self) -> str:
        return f"{self.rental.id} ({self.rental.spec.name}, {self.state()})"

    @property
    def _account(self) -> Account:
        return self.region.account

    @property
    def _now_s(self) -> float:
        return self._account.vendor.now

    @property
    def has_ended(self) -> bool:
        return self.rental.destroyed_s <= self._now_s

    def state(self, lag_s: float = 0) -> str:
        rental, model, at_s = self.rental, self._account.model, self._now_s - lag_s
        if at_s >= rental.destroyed_s:
            return "shutting-down" if at_s < rental.destroyed_s + model.stop_s else "terminated"
        if (status := rental.status(at_s)) != "off":
            return "running" if status == "active" else "pending"
        off_s = max(moment_s for moment_s in rental.switched_s if moment_s <= at_s)
        return "stopping" if at_s < off_s + model.stop_s else "stopped"

    def is_forgotten(self) -> bool:
        return self._now_s > self.rental.destroyed_s + self._account.model.terminated_listed_s

    def is_visible(self, lag_s: float) -> bool:
        hidden_s = max(lag_s, self._account.model.visibility_delay_s)
        return self.rental.created_s + hidden_s <= self._now_s + 1e-9 and not self.is_forgotten()

    def shown(self, lag_s: float = 0) -> Record:
        state, record = self.state(lag_s), self.record
        has_address = record["has_public_ip"] and self.rental.trouble != "no-address"
        is_public = self.address or (has_address and state in ("running", "stopping"))
        ip = self.rental.public_ip if is_public else None
        host = f"ec2-{ip.replace('.', '-')}.compute.amazonaws.com" if ip else ""
        shown = record | {
            "State": state_record(state),
            "PublicIpAddress": ip,
            "PublicDnsName": host,
        }
        if ip:
            first, *others = record["NetworkInterfaces"]
            association = {"PublicIp": ip, "PublicDnsName": host, "IpOwnerId": "amazon"}
            shown["NetworkInterfaces"] = [first | {"Association": association}, *others]
        if state not in ("pending", "running") and self.reason:
            shown["StateReason"] = {"Code": self.reason, "Message": self.reason}
            shown["StateTransitionReason"] = self.reason
        if state == "terminated":
            shown |= dict.fromkeys(("PrivateIpAddress", "SubnetId", "VpcId"))
            shown |= {"PrivateDnsName": "", "NetworkInterfaces": [], "SecurityGroups": []}
        return shown

    def relabel(self) -> None:
        """The inventory knows it by its Name tag."""
        tags = {k: v for k, v in tags_of(self.record).items() if not k.startswith("aws:")}
        name = tags.pop("Name", "") or self.id
        labels = tuple(f"{key}:{value}" if value else key for key, value in tags.items())
        self.rental.spec = replace(self.rental.spec, name=name, tags=labels)

    def join(self, groups: list[Record]) -> None:
        """These security groups replace the ones that it was in."""
        shown = [{key: it[key] for key in (GROUP.id_field, GROUP.name_field)} for it in groups]
        self.record["SecurityGroups"] = self.record["NetworkInterfaces"][0]["Groups"] = shown
        placed = self.record["Placement"].get("GroupId")
        self._use([it["GroupId"] for it in groups] + ([placed] if placed else []))

    def check_can_start(self, promised_vcpus: int = 0, promised: int = 0) -> None:
        name, promises = self.record["InstanceType"], (promised_vcpus, promised)
        fitting, refusal = room(self.region, name, self.hardware, self.is_spot, *promises)
        if fitting < 1:
            raise refusal
        if self._now_s < self.rental.taken_until_s:
            raise no_capacity(name)

    def start(self) -> None:
        self._account.cloud.power_on(self.rental.id)
        self.record["LaunchTime"], self.reason = self._account.date(), None
        if self.address is None:
            self.rental.public_ip = self._account.new_public_ip()
        self._count(is_on=True)

    def stop(self, reason: str = BY_THE_USER) -> None:
        self._account.cloud.power_off(self.rental.id)
        self.reason = reason
        self._count(is_on=False)

    def terminate(self, reason: str = BY_THE_USER) -> None:
        if not self.has_ended:
            self.reason = reason
            self._account.cloud.destroy(self.rental.id)

    def check_boot(self) -> None:
        if self.rental.trouble == "failed":
            self.terminate("Server.InternalError")

    def take_address(self, address: Record) -> None:
        self.drop_address()
        interface, id = self.record["NetworkInterfaces"][0], self._account.new_id("eipassoc")
        address |= {name: interface[name] for name in ("NetworkInterfaceId", "PrivateIpAddress")}
        address |= {"AssociationId": id, "InstanceId": self.id, "instance": self}
        self.address = self.region.associations[id] = address
        self.rental.public_ip = address["PublicIp"]

    def drop_address(self) -> None:
        if (address := self.address) is not None:
            self.region.deleted.add(id := address.pop("AssociationId"))
            del self.region.associations[id]
            for name in ("InstanceId", "NetworkInterfaceId", "PrivateIpAddress", "instance"):
                del address[name]
            self.address, self.rental.public_ip = None, self._account.new_public_ip()

    def _retire(self) -> str:
        """An on-demand instance is never reclaimed, but one on failing hardware is stopped."""
        self.stop("Server.ScheduledStop")
        return "is stopped by the cloud, which retires its hardware"

    def _end(self) -> None:
        self.reason = self.reason or BY_THE_USER
        self.drop_address()
        for volume in self._volumes():
            if volume["Attachments"][0]["DeleteOnTermination"]:
                volumes.detach(volume)
                self.region.remove(VOLUME, volume)
        self._count(is_on=False)
        self._account.vendor.after(self._account.model.stop_s, self._let_go)

    def _let_go(self) -> None:
        """Until it has shut down, its groups and the volumes that it keeps are in use."""
        for volume in self._volumes():
            volumes.detach(volume)
        for interface in self.record["NetworkInterfaces"]:
            self.region.remove(INTERFACE, interface)
        self._use([])

    def _volumes(self) -> list[Record]:
        mappings = self.record["BlockDeviceMappings"]
        return [self.region.get(VOLUME, it["Ebs"]["VolumeId"]) for it in mappings]

    def _use(self, group_ids: list[str]) -> None:
        self.region.users.subtract(self.group_ids)
        self.region.users.update(group_ids)
        self.group_ids = group_ids

    def _count(self, *, is_on: bool) -> None:
        change, name = is_on - self._is_counted, self.record["InstanceType"]
        self._is_counted = is_on
        self.region.vcpus[quota_of(name), self.is_spot] += change * self.hardware.vcpus
        for watcher in self.watchers:
            watcher()


def find(call: Call, ids: list[str], lag_s: float | None = None) -> list[Instance]:
    """All of them, or an error. Without `lag_s`, as a write sees them."""
    lag_s = call.region.account.lag_s(is_write=True) if lag_s is None else lag_s
    found: list[Instance] = []
    for id in dict.fromkeys(ids):
        if not re.fullmatch(r"i-[0-9a-f]+", id):
            raise AwsError("InvalidInstanceID.Malformed", f'Invalid id: "{id}"')
        found.append(call.region.get(INSTANCE, id)["instance"])
        if not found[-1].is_visible(lag_s):
            raise missing(INSTANCE, id)
    call.instances = found
    return found
