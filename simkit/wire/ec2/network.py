"""What an instance is launched into: VPCs, subnets, security groups, placement groups and keys.

A real account has some from before the run. So an id or a name that a launch gives is taken to be
one of those, unless the run has deleted it.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator

from simkit.wire.ec2.account import ACCOUNT_ID, Region
from simkit.wire.ec2.actions import Call, action
from simkit.wire.ec2.kinds import (
    GATEWAY,
    GROUP,
    INTERFACE,
    KEY_PAIR,
    PLACEMENT,
    ROUTE_TABLE,
    SUBNET,
    VPC,
    Kind,
)
from simkit.wire.ec2.listing import describes
from simkit.wire.ec2.protocol import AwsError, Record, required
from simkit.wire.ec2.tag_lists import tags_for

_EVERYWHERE = "0.0.0.0/0"
# The lists of a rule's sources, and the field that tells one source from another.
_SOURCES = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "PrefixListIds": "PrefixListId",
    "UserIdGroupPairs": "GroupId",
}
_RULE_FIELDS = ("IpProtocol", "FromPort", "ToPort")


def add_default_vpc(region: Region) -> None:
    _add_old_vpc(region, {"IsDefault": True})
    for zone in region.zones:
        default_subnet(region, zone)


def _default_vpc_id(region: Region) -> str:
    return next(iter(region.records[VPC]))


def add_vpc(region: Region, given: Record, routes: Iterable[Record] = ()) -> Record:
    """With the main route table and the security group that each one has."""
    usual = {"State": "available", "CidrBlock": "10.0.0.0/16", "InstanceTenancy": "default"}
    vpc = region.add(VPC, {"OwnerId": ACCOUNT_ID, **usual, "IsDefault": False, **given})
    table = add_route_table(region, vpc, [])
    table["Routes"] += routes
    associate(region, table, None)
    _add_group(region, {"GroupName": "default", "VpcId": vpc["VpcId"]})
    return vpc


def _add_old_vpc(region: Region, given: Record) -> Record:
    """One from before the run, which has a way to the internet."""
    gateway = region.add(GATEWAY, {"OwnerId": ACCOUNT_ID, "Tags": []})
    vpc = add_vpc(region, given, [_route(_EVERYWHERE, gateway["InternetGatewayId"])])
    gateway["Attachments"] = [{"VpcId": vpc["VpcId"], "State": "available"}]
    return vpc


def _route(destination: str, gateway_id: str) -> Record:
    return {"DestinationCidrBlock": destination, "GatewayId": gateway_id, "State": "active"}


def add_route_table(region: Region, vpc: Record, tags: list[Record]) -> Record:
    record = {"OwnerId": ACCOUNT_ID, "VpcId": vpc["VpcId"], "Associations": [], "Tags": tags}
    return region.add(ROUTE_TABLE, record | {"Routes": [_route(vpc["CidrBlock"], "local")]})


def associate(region: Region, table: Record, subnet_id: str | None) -> Record:
    """With no subnet, the table becomes its VPC's main one."""
    association = {
        "Main": subnet_id is None,
        "SubnetId": subnet_id,
        "RouteTableId": table["RouteTableId"],
        "RouteTableAssociationId": region.account.new_id("rtbassoc"),
        "AssociationState": {"State": "associated"},
    }
    table["Associations"].append(association)
    return association


def group_named(region: Region, vpc_id: str, name: str) -> Record | None:
    groups = region.records[GROUP].values()
    return next((it for it in groups if (it["VpcId"], it["GroupName"]) == (vpc_id, name)), None)


def default_subnet(region: Region, zone: str) -> Record:
    subnets = region.records[SUBNET].values()
    found = (it for it in subnets if it["DefaultForAz"] and it["AvailabilityZone"] == zone)
    return next(found, None) or add_subnet(region, zone, {"DefaultForAz": True})


def add_subnet(region: Region, zone: str, given: Record) -> Record:
    record = {
        "VpcId": _default_vpc_id(region),
        "OwnerId": ACCOUNT_ID,
        "State": "available",
        "AvailabilityZone": zone,
        "AvailabilityZoneId": region.zone_id(zone),
        "CidrBlock": f"10.0.{len(region.records[SUBNET]) % 16 * 16}.0/20",
        "AvailableIpAddressCount": 4091,
        "MapPublicIpOnLaunch": True,
        "AssignIpv6AddressOnCreation": False,
        "Ipv6CidrBlockAssociationSet": [],
        "DefaultForAz": False,
    }
    return region.add(SUBNET, record | given)


def _add_group(region: Region, given: Record, tags: list[Record] | None = None) -> Record:
    record = {
        "OwnerId": ACCOUNT_ID,
        "VpcId": _default_vpc_id(region),
        "Description": "",
        "IpPermissions": [],
        "IpPermissionsEgress": [_rule({"IpProtocol": "-1"}, "IpRanges", {"CidrIp": _EVERYWHERE})],
    }
    record |= given
    # A bare name means the default VPC's group, if that has one.
    is_shadowed = group_named(region, _default_vpc_id(region), given["GroupName"]) is not None
    return region.add(GROUP, record, tags or (), takes_name=not is_shadowed)


def by_id(region: Region, kind: Kind, id: str, zone: str | None = None) -> Record:
    """A VPC, subnet or security group. `zone` is where a subnet from before the run is."""
    if id in region.records[kind] or id in region.deleted or not id.startswith(f"{kind.prefix}-"):
        return region.get(kind, id)
    if kind is VPC:
        return _add_old_vpc(region, {"VpcId": id})
    if kind is SUBNET:
        turn = len(region.records[SUBNET]) % len(region.zones)
        return add_subnet(region, zone or region.zones[turn], {"SubnetId": id})
    return _add_group(region, {"GroupId": id, "GroupName": id})


def by_name(region: Region, kind: Kind, name: str) -> Record:
    """A security group, placement group or key pair."""
    if region.named(kind, name) or name in region.deleted:
        return region.get_named(kind, name)
    if kind is GROUP:
        return _add_group(region, {"GroupName": name})
    return region.add(kind, {kind.name_field: name, "State": "available", "Tags": []})


describes(VPC, "Vpcs", lambda call, id: by_id(call.region, VPC, id))
describes(SUBNET, "Subnets", lambda call, id: by_id(call.region, SUBNET, id))
describes(GROUP, "SecurityGroups", lambda call, id: by_id(call.region, GROUP, id))
describes(ROUTE_TABLE, "RouteTables")
describes(GATEWAY, "InternetGateways")
describes(INTERFACE, "NetworkInterfaces")
describes(PLACEMENT, "PlacementGroups")
describes(KEY_PAIR, "KeyPairs")


@action("CreateSecurityGroup")
def create_group(call: Call) -> Record:
    region, given, tags = call.region, call.given, tags_for(GROUP, call.given)
    vpc_id = by_id(region, VPC, given.get("VpcId") or _default_vpc_id(region))["VpcId"]
    if group_named(region, vpc_id, name := given["GroupName"]):
        raise AwsError("InvalidGroup.Duplicate", f"The {GROUP.name} '{name}' already exists")
    return _add_group(region, given | {"VpcId": vpc_id}, tags)


@action("DeleteSecurityGroup")
def delete_group(call: Call) -> Record:
    group = call.region.pick(GROUP, call.given)
    if group["GroupName"] == "default":
        raise AwsError("CannotDelete", "The default security group cannot be deleted by a user")
    if call.region.users[group["GroupId"]]:
        raise AwsError("DependencyViolation", f"resource {group['GroupId']} has a dependent object")
    call.region.remove(GROUP, group)
    return {"Return": True, "GroupId": group["GroupId"]}


@action("AuthorizeSecurityGroupIngress", "AuthorizeSecurityGroupEgress")
@action("RevokeSecurityGroupIngress", "RevokeSecurityGroupEgress")
def change_rules(call: Call) -> Record:
    region, given, is_egress = call.region, call.given, call.action.endswith("Egress")
    group = by_id(region, GROUP, given["GroupId"]) if "GroupId" in given else None
    group = group or region.pick(GROUP, given)
    field = "IpPermissionsEgress" if is_egress else "IpPermissions"
    ranges = [{"CidrIp": given["CidrIp"]}] if "CidrIp" in given else []
    asked = dict(_by_source(given.get("IpPermissions") or [given | {"IpRanges": ranges}]))
    rules = dict(_by_source(group[field]))
    if call.action.startswith("Revoke"):
        if not asked.keys() <= rules.keys():
            raise AwsError("InvalidPermission.NotFound", "The specified rule does not exist")
        rules = {key: rule for key, rule in rules.items() if key not in asked}
    elif asked.keys() & rules.keys():
        raise AwsError("InvalidPermission.Duplicate", "The specified rule already exists")
    else:
        rules |= asked
    # Rules for the same ports are shown as one.
    joined: dict[object, Record] = {}
    for (ports, sources, _), rule in rules.items():
        joined.setdefault(ports, rule | {it: [] for it in _SOURCES})[sources] += rule[sources]
    group[field] = list(joined.values())
    common = {"GroupId": group["GroupId"], "GroupOwnerId": ACCOUNT_ID, "IsEgress": is_egress}
    made = [
        {**common, **rule, "SecurityGroupRuleId": region.account.new_id("sgr")}
        for rule in asked.values()
    ]
    return {"Return": True, "SecurityGroupRules": made}


def _by_source(permissions: list[Record]) -> Iterator[tuple[tuple[object, str, object], Record]]:
    for permission in permissions:
        required(permission, "IpProtocol")
        for sources, key in _SOURCES.items():
            for source in permission.get(sources, ()):
                rule = _rule(permission, sources, source)
                yield (tuple(map(rule.get, _RULE_FIELDS)), sources, source.get(key)), rule


def _rule(permission: Record, sources: str, source: Record) -> Record:
    # A rule for every protocol has no ports.
    fields = _RULE_FIELDS[:1] if permission["IpProtocol"] == "-1" else _RULE_FIELDS
    rule = {name: permission.get(name) for name in fields}
    return rule | {it: [source] if it == sources else [] for it in _SOURCES}


@action("CreatePlacementGroup")
def create_placement_group(call: Call) -> Record:
    name = required(call.given, "GroupName")
    call.region.check_is_new(PLACEMENT, name, "InvalidPlacementGroup.Duplicate")
    record = {"Strategy": "cluster", **call.given, "State": "available"}
    return {"PlacementGroup": call.region.add(PLACEMENT, record, tags_for(PLACEMENT, call.given))}


@action("DeletePlacementGroup")
def delete_placement_group(call: Call) -> None:
    group = call.region.pick(PLACEMENT, call.given)
    if call.region.users[group["GroupId"]]:
        raise AwsError("InvalidPlacementGroup.InUse", "The placement group is in use")
    call.region.remove(PLACEMENT, group)


@action("CreateKeyPair", "ImportKeyPair")
def create_key_pair(call: Call) -> Record:
    region, given, name = call.region, call.given, call.given["KeyName"]
    region.check_is_new(KEY_PAIR, name, "InvalidKeyPair.Duplicate")
    try:
        public = base64.b64decode(given.get("PublicKeyMaterial", "")).decode()
        if not " ".join(public.split()).isprintable():
            raise ValueError
    except ValueError:
        raise AwsError("InvalidKey.Format", "Key is not in valid OpenSSH format") from None
    record = {
        "KeyName": name,
        "KeyType": "ed25519" if "ed25519" in public else given.get("KeyType", "rsa"),
        "KeyFingerprint": hashlib.sha256((public or name).encode()).digest()[:16].hex(":"),
        "PublicKey": " ".join(public.split()) or None,
        "CreateTime": region.account.date(),
        "Tags": tags_for(KEY_PAIR, given),
    }
    return region.add(KEY_PAIR, record) | {"KeyMaterial": "simkit-dummy-private-key"}


@action("DeleteKeyPair")
def delete_key_pair(call: Call) -> Record:
    region, name = call.region, call.given.get("KeyName")
    # Deleting a name that is not there succeeds.
    if key := region.named(KEY_PAIR, name) if name else region.pick(KEY_PAIR, call.given):
        region.remove(KEY_PAIR, key)
    return {"Return": True, "KeyPairId": key and key["KeyPairId"]}
