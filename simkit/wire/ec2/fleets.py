"""EC2 Fleet: capacity from several pools, launched once or maintained."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from simkit.wire.ec2 import spot
from simkit.wire.ec2.actions import Call, action, refuse_unmodelled
from simkit.wire.ec2.instance import Instance
from simkit.wire.ec2.kinds import FLEET
from simkit.wire.ec2.launch import Order
from simkit.wire.ec2.listing import describes, listing
from simkit.wire.ec2.protocol import AwsError, Record, invalid, required
from simkit.wire.ec2.tag_lists import tags_for
from simkit.wire.ec2.templates import over_template
from simkit.wire.messages import Unsupported

_OPTIONS = {"on-demand": "OnDemandOptions", "spot": "SpotOptions"}
_UNMODELLED_OPTIONS = ("MinTargetCapacity", "MaxTotalPrice", "CapacityReservationOptions")
_MOST_UNITS = 100_000

describes(FLEET, "Fleets")


@dataclass
class _Pool:
    order: Order
    weight: float
    source: Record  # Its template and overrides.


class Fleet:
    """One that maintains its capacity is in the inventory until it is deleted."""

    def __init__(self, call: Call) -> None:
        self._region, given = call.region, call.given
        refuse_unmodelled(given, call.action, "ValidFrom", "ValidUntil", "ReservedCapacityOptions")
        self.record: Record = {
            "Type": "maintain",
            "ExcessCapacityTerminationPolicy": "termination",
            **given,
            "FleetState": "active",
            "CreateTime": self._region.account.date(),
            "fleet": self,
        }
        self._targets = _targets(given["TargetCapacitySpecification"])
        self._slots = itertools.count()
        self._pools = {lifecycle: self._pools_for(lifecycle) for lifecycle in _OPTIONS}
        # The instances that count, with their weights.
        self.members: dict[str, dict[Instance, float]] = {lifecycle: {} for lifecycle in _OPTIONS}
        self._units = dict.fromkeys(_OPTIONS, 0.0)
        self._is_due = False
        self._region.add(FLEET, self.record, tags_for(FLEET, given))
        if self._is_maintained:
            self._region.enter(FLEET, self.record)

    @property
    def _is_maintained(self) -> bool:
        return bool(self.record["Type"] == "maintain" and self.record["FleetState"] == "active")

    @property
    def instances(self) -> list[Instance]:
        return [instance for members in self.members.values() for instance in members]

    def _pools_for(self, lifecycle: str) -> list[_Pool]:
        """In the order in which they are tried: by priority, or else the cheapest first."""
        options, pools = self.record.get(_OPTIONS[lifecycle], {}), []
        refuse_unmodelled(options, "a fleet", *_UNMODELLED_OPTIONS)
        if options.get("InstanceInterruptionBehavior", "terminate") != "terminate":
            raise Unsupported("a fleet whose interrupted instances stop")
        for config in self.record["LaunchTemplateConfigs"]:
            template = required(config, "LaunchTemplateSpecification")
            for overrides in config.get("Overrides") or [{}]:
                fields = over_template(self._region, template, self._fields(overrides, lifecycle))
                if not 0 < (weight := overrides.get("WeightedCapacity", 1)) < math.inf:
                    raise invalid("WeightedCapacity must be above 0")
                source = {"LaunchTemplateSpecification": template, "Overrides": overrides}
                pools.append(_Pool(Order(self._region, fields, self._slots), weight, source))
        if "prioritized" in options.get("AllocationStrategy", ""):
            return sorted(pools, key=lambda it: it.source["Overrides"].get("Priority", math.inf))
        return sorted(pools, key=lambda pool: pool.order.usd_per_hour / pool.weight)

    def _fields(self, overrides: Record, lifecycle: str) -> Record:
        zone = {name: overrides[name] for name in overrides if name.startswith("AvailabilityZone")}
        market = {"MarketType": "spot", "SpotOptions": {"MaxPrice": overrides.get("MaxPrice")}}
        is_instant = self.record["Type"] == "instant"
        return overrides | {
            "Placement": overrides.get("Placement", {}) | zone,
            "InstanceMarketOptions": market if lifecycle == "spot" else {},
            "TagSpecifications": self.record.get("TagSpecifications", []) if is_instant else [],
        }

    def fill(self, has_capacity: bool = True) -> Record:
        """Launch what is missing. Returns what was launched, and each pool that fell short."""
        outcome: Record = {"Instances": [], "Errors": []}
        for lifecycle, pools in self._pools.items():
            for pool in pools:
                entry = {"LaunchTemplateAndOverrides": pool.source, "Lifecycle": lifecycle}
                try:
                    while (short := self._targets[lifecycle] - self._units[lifecycle]) > 1e-9:
                        most = math.ceil(min(short / pool.weight, _MOST_UNITS))
                        made = spot.launch(pool.order, 1, most, has_capacity)
                        for instance in made:
                            self._enrol(instance, lifecycle, pool.weight)
                        ids, name = [it.id for it in made], pool.order.type_name
                        outcome["Instances"] += [entry | {"InstanceIds": ids, "InstanceType": name}]
                except AwsError as error:
                    why = {"ErrorCode": error.code, "ErrorMessage": error.message}
                    outcome["Errors"].append(entry | why)
        self._take_stock()
        return outcome

    def retarget(self, given: Record) -> None:
        wanted = self.record["TargetCapacitySpecification"] | given["TargetCapacitySpecification"]
        self._targets = _targets(wanted)
        self.record |= given | {"TargetCapacitySpecification": wanted}
        if self.record["ExcessCapacityTerminationPolicy"] == "termination":
            for lifecycle, members in self.members.items():
                for instance, weight in reversed([*members.items()]):
                    if self._units[lifecycle] - weight >= self._targets[lifecycle]:
                        instance.terminate()
        self.fill()

    def delete(self, *, terminates: bool) -> None:
        self.record["FleetState"] = "deleted_terminating" if terminates else "deleted_running"
        self._region.withdraw(FLEET, self.record)
        for instance in self.instances if terminates else ():
            instance.terminate()

    def _enrol(self, instance: Instance, lifecycle: str, weight: float) -> None:
        def follow() -> None:
            if instance.has_ended:
                self._units[lifecycle] -= self.members[lifecycle].pop(instance)
                self._take_stock()

        tag = {"Key": "aws:ec2:fleet-id", "Value": self.record["FleetId"]}
        instance.record["Tags"] = [*(instance.record["Tags"] or ()), tag]
        instance.watchers.append(follow)
        self.members[lifecycle][instance] = weight
        self._units[lifecycle] += weight

    def _take_stock(self) -> None:
        is_short = any(self._units[it] + 1e-9 < target for it, target in self._targets.items())
        self.record |= {
            "ActivityStatus": "pending_fulfillment" if is_short else "fulfilled",
            "FulfilledCapacity": sum(self._units.values()),
            "FulfilledOnDemandCapacity": self._units["on-demand"],
        }
        if is_short and self._is_maintained and not self._is_due:
            self._is_due = True
            account = self._region.account
            account.vendor.after(account.model.replace_s, self._replace)

    def _replace(self) -> None:
        self._is_due = False
        if self._is_maintained:
            self.fill()


def _targets(given: Record) -> dict[str, int]:
    if given.get("TargetCapacityUnitType", "units") != "units":
        raise Unsupported("a fleet whose capacity is in vCPUs or memory")
    usual = given.get("DefaultTargetCapacityType", "on-demand")
    if usual not in _OPTIONS:
        raise Unsupported(f"a fleet of {usual} capacity")
    targets = {
        "on-demand": given.get("OnDemandTargetCapacity", 0),
        "spot": given.get("SpotTargetCapacity", 0),
    }
    rest = given["TotalTargetCapacity"] - sum(targets.values())
    if min(rest, *targets.values()) < 0:
        message = "The total target capacity must be at least the sum of its parts"
        raise AwsError("InvalidTargetCapacitySpecification", message)
    return targets | {usual: targets[usual] + rest}


@action("CreateFleet", as_call="create")
def create_fleet(call: Call) -> Record:
    fleet = Fleet(call)
    outcome, call.instances = fleet.fill(call.has_capacity), fleet.instances
    if fleet.record["Type"] == "instant":
        fleet.record |= outcome
    return fleet.record


@action("ModifyFleet")
def modify_fleet(call: Call) -> Record:
    record = call.region.get(FLEET, call.given["FleetId"])
    refuse_unmodelled(call.given, call.action, "LaunchTemplateConfigs")
    if record["Type"] != "maintain" or record["FleetState"] != "active":
        raise AwsError("FleetNotInModifiableState", "Only an active maintained fleet can change")
    record["fleet"].retarget({"TargetCapacitySpecification": {}, **call.given})
    return {"Return": True}


@action("DescribeFleetInstances")
def describe_members(call: Call) -> Record:
    record = call.region.get(FLEET, call.given["FleetId"])
    if record["Type"] == "instant":
        raise AwsError("Unsupported", "Describe fleet instances is not supported by this type")
    members = (it.record | {"InstanceHealth": "healthy"} for it in record["fleet"].instances)
    return listing(call, "ActiveInstances", members, "InstanceId") | {"FleetId": record["FleetId"]}


@action("DeleteFleets")
def delete_fleets(call: Call) -> Record:
    terminates, deleted, kept = call.given["TerminateInstances"], [], []
    for id in call.given["FleetIds"]:
        if (record := call.region.records[FLEET].get(id)) is None:
            error = {"Code": "fleetIdDoesNotExist", "Message": "The fleet does not exist"}
            kept.append({"FleetId": id, "Error": error})
        elif record["Type"] == "instant" and not terminates:
            message = "NoTerminateInstances option is not supported for instant fleet"
            kept.append({"FleetId": id, "Error": {"Code": "unexpectedError", "Message": message}})
        else:
            before = {"FleetId": id, "PreviousFleetState": record["FleetState"]}
            record["fleet"].delete(terminates=terminates)
            deleted.append(before | {"CurrentFleetState": record["FleetState"]})
    return {"SuccessfulFleetDeletions": deleted, "UnsuccessfulFleetDeletions": kept}
