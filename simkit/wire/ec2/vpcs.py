"""Making and removing a VPC of one's own, with its subnets, gateways and route tables.

They are kept and depend on each other as on EC2. No route decides what a machine can reach.
"""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import IPv4Network

from simkit.wire.ec2 import network
from simkit.wire.ec2.account import ACCOUNT_ID, Region
from simkit.wire.ec2.actions import Call, action, refuse_unmodelled
from simkit.wire.ec2.kinds import GATEWAY, GROUP, INTERFACE, ROUTE_TABLE, SUBNET, VPC, Kind
from simkit.wire.ec2.protocol import AwsError, Record, invalid, required
from simkit.wire.ec2.tag_lists import tags_for
from simkit.wire.messages import Unsupported

_PREFIX_LENGTHS = range(16, 29)
_DESTINATIONS = ("DestinationCidrBlock", "DestinationIpv6CidrBlock", "DestinationPrefixListId")


def _named_in(call: Call, kind: Kind) -> Record:
    id = required(call.given, kind.id_field)
    if kind in (VPC, SUBNET):
        return network.by_id(call.region, kind, id)
    return call.region.get(kind, id)


def _within(region: Region, kind: Kind, vpc_id: str) -> list[Record]:
    """A gateway names its VPC in an attachment."""
    return [
        record
        for record in region.records[kind].values()
        if any(it.get("VpcId") == vpc_id for it in (record, *record.get("Attachments", ())))
    ]


def _check_unused(kind: Kind, record: Record, users: Iterable[object]) -> None:
    if any(users):
        what = f"The {kind.name} '{record[kind.id_field]}'"
        raise AwsError("DependencyViolation", f"{what} has dependencies and cannot be deleted.")


def _block(call: Call, code: str) -> IPv4Network:
    refuse_unmodelled(call.given, call.action, "Ipv4IpamPoolId", "Ipv6Native")
    text = required(call.given, "CidrBlock")
    try:
        block = IPv4Network(text, strict=False)
    except ValueError:
        raise invalid(f"Value ({text}) for parameter cidrBlock is invalid") from None
    if block.prefixlen not in _PREFIX_LENGTHS:
        raise AwsError(code, f"The CIDR '{text}' is invalid.")
    return block


def _is_main(table: Record) -> bool:
    return any(it["Main"] for it in table["Associations"])


@action("CreateVpc")
def create_vpc(call: Call) -> Record:
    refuse_unmodelled(call.given, call.action, "AmazonProvidedIpv6CidrBlock", "Ipv6CidrBlock")
    if call.given.get("InstanceTenancy", "default") != "default":
        raise Unsupported("InstanceTenancy in CreateVpc")
    given = {"CidrBlock": str(_block(call, "InvalidVpc.Range")), "Tags": tags_for(VPC, call.given)}
    return {"Vpc": network.add_vpc(call.region, given | {"EnableDnsHostnames": {"Value": False}})}


@action("DeleteVpc")
def delete_vpc(call: Call) -> None:
    region, vpc = call.region, _named_in(call, VPC)
    if vpc["IsDefault"]:
        raise Unsupported("deleting the default VPC")
    subnets, gateways, tables, groups = (
        _within(region, kind, vpc["VpcId"]) for kind in (SUBNET, GATEWAY, ROUTE_TABLE, GROUP)
    )
    added = [not _is_main(it) for it in tables] + [it["GroupName"] != "default" for it in groups]
    _check_unused(VPC, vpc, [*subnets, *gateways, *added])
    for kind, records in ((ROUTE_TABLE, tables), (GROUP, groups), (VPC, [vpc])):
        for record in records:
            region.remove(kind, record)


@action("ModifyVpcAttribute")
def modify_vpc(call: Call) -> None:
    _named_in(call, VPC).update(call.given)


@action("DescribeVpcAttribute")
def describe_vpc_attribute(call: Call) -> Record:
    vpc, name = _named_in(call, VPC), call.given["Attribute"]
    name = name[:1].upper() + name[1:]
    return {"VpcId": vpc["VpcId"], name: vpc.get(name, {"Value": name.startswith("EnableDns")})}


@action("CreateSubnet")
def create_subnet(call: Call) -> Record:
    region, vpc, block = call.region, _named_in(call, VPC), _block(call, "InvalidSubnet.Range")
    if not block.subnet_of(IPv4Network(vpc["CidrBlock"])):
        raise AwsError("InvalidSubnet.Range", f"The CIDR '{block}' is invalid.")
    others = _within(region, SUBNET, vpc["VpcId"])
    if any(block.overlaps(IPv4Network(it["CidrBlock"])) for it in others):
        raise AwsError("InvalidSubnet.Conflict", f"The CIDR '{block}' conflicts with another")
    given = {
        "VpcId": vpc["VpcId"],
        "CidrBlock": str(block),
        "AvailableIpAddressCount": block.num_addresses - 5,  # AWS keeps five for itself.
        "MapPublicIpOnLaunch": False,
        "Tags": tags_for(SUBNET, call.given),
    }
    zone = region.zone_in(call.given) or region.zones[0]
    return {"Subnet": network.add_subnet(region, zone, given)}


@action("ModifySubnetAttribute")
def modify_subnet(call: Call) -> None:
    subnet = _named_in(call, SUBNET)
    subnet |= {k: v.get("Value") if isinstance(v, dict) else v for k, v in call.given.items()}


@action("DeleteSubnet")
def delete_subnet(call: Call) -> None:
    region, subnet = call.region, _named_in(call, SUBNET)
    if subnet["DefaultForAz"]:
        raise Unsupported("deleting a default subnet")
    interfaces = region.records[INTERFACE].values()
    _check_unused(SUBNET, subnet, (it["SubnetId"] == subnet["SubnetId"] for it in interfaces))
    for table, association in _associations(region, "SubnetId", subnet["SubnetId"]):
        table["Associations"].remove(association)
    region.remove(SUBNET, subnet)


@action("CreateInternetGateway")
def create_gateway(call: Call) -> Record:
    record = {"OwnerId": ACCOUNT_ID, "Attachments": [], "Tags": tags_for(GATEWAY, call.given)}
    return {"InternetGateway": call.region.add(GATEWAY, record)}


@action("AttachInternetGateway")
def attach_gateway(call: Call) -> None:
    gateway, vpc_id = _named_in(call, GATEWAY), _named_in(call, VPC)["VpcId"]
    if gateway["Attachments"]:
        raise AwsError("Resource.AlreadyAssociated", "The gateway is already attached")
    if _within(call.region, GATEWAY, vpc_id):
        raise invalid(f"Network {vpc_id} already has an internet gateway attached")
    gateway["Attachments"] = [{"VpcId": vpc_id, "State": "available"}]


@action("DetachInternetGateway")
def detach_gateway(call: Call) -> None:
    gateway, vpc_id = _named_in(call, GATEWAY), _named_in(call, VPC)["VpcId"]
    if gateway not in _within(call.region, GATEWAY, vpc_id):
        raise AwsError("Gateway.NotAttached", f"The gateway is not attached to network {vpc_id}")
    gateway["Attachments"] = []


@action("DeleteInternetGateway")
def delete_gateway(call: Call) -> None:
    gateway = _named_in(call, GATEWAY)
    _check_unused(GATEWAY, gateway, gateway["Attachments"])
    call.region.remove(GATEWAY, gateway)


@action("CreateRouteTable")
def create_route_table(call: Call) -> Record:
    vpc, tags = _named_in(call, VPC), tags_for(ROUTE_TABLE, call.given)
    return {"RouteTable": network.add_route_table(call.region, vpc, tags)}


@action("DeleteRouteTable")
def delete_route_table(call: Call) -> None:
    table = _named_in(call, ROUTE_TABLE)
    _check_unused(ROUTE_TABLE, table, table["Associations"])
    call.region.remove(ROUTE_TABLE, table)


@action("CreateRoute", "DeleteRoute")
def change_route(call: Call) -> Record:
    table, given = _named_in(call, ROUTE_TABLE), call.given
    key = next((it for it in _DESTINATIONS if it in given), _DESTINATIONS[0])
    destination = required(given, key)
    old = next((it for it in table["Routes"] if it.get(key) == destination), None)
    if call.action == "DeleteRoute":
        if old is None:
            raise AwsError("InvalidRoute.NotFound", f"There is no route to {destination}")
        if old.get("GatewayId") == "local":
            raise invalid(f"cannot remove local route {destination}")
        table["Routes"].remove(old)
    elif old:
        raise AwsError("RouteAlreadyExists", f"The route to {destination} already exists.")
    else:
        if given.get("GatewayId", "").startswith(f"{GATEWAY.prefix}-"):
            gateway = call.region.get(GATEWAY, given["GatewayId"])
            if gateway not in _within(call.region, GATEWAY, table["VpcId"]):
                raise invalid("The route table and the gateway belong to different networks")
        table["Routes"].append(given | {"State": "active", "Origin": "CreateRoute"})
    return {"Return": True}


def _associations(region: Region, key: str, id: str) -> list[tuple[Record, Record]]:
    tables = region.records[ROUTE_TABLE].values()
    return [(table, it) for table in tables for it in table["Associations"] if it.get(key) == id]


@action("AssociateRouteTable")
def associate(call: Call) -> Record:
    refuse_unmodelled(call.given, call.action, "GatewayId", "PublicIpv4Pool")
    table, subnet = _named_in(call, ROUTE_TABLE), _named_in(call, SUBNET)
    if subnet["VpcId"] != table["VpcId"]:
        raise invalid("The route table and the subnet belong to different networks")
    found = _associations(call.region, "SubnetId", subnet["SubnetId"])
    if found and found[0][0] is not table:
        raise AwsError("Resource.AlreadyAssociated", "The subnet has another route table")
    made = found[0][1] if found else network.associate(call.region, table, subnet["SubnetId"])
    return made | {"AssociationId": made["RouteTableAssociationId"]}


@action("DisassociateRouteTable")
def disassociate(call: Call) -> None:
    id = call.given["AssociationId"]
    if not (found := _associations(call.region, "RouteTableAssociationId", id)):
        raise AwsError("InvalidAssociationID.NotFound", f"The association '{id}' does not exist")
    table, association = found[0]
    if association["Main"]:
        raise invalid(f"cannot disassociate the main route table association {id}")
    table["Associations"].remove(association)
