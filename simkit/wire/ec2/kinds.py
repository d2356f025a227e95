"""The kinds of resource, with the prefixes of their ids and the codes for their absence."""

from __future__ import annotations

from dataclasses import dataclass

from simkit.wire.ec2.protocol import AwsError


@dataclass(frozen=True)
class Kind:
    name: str  # As a tag specification has it.
    prefix: str  # Of its ids.
    id_field: str
    not_found: str
    name_field: str = ""  # Set if names are unique.
    name_not_found: str = ""


INSTANCE = Kind("instance", "i", "InstanceId", "InvalidInstanceID.NotFound")
INTERFACE = Kind(
    "network-interface", "eni", "NetworkInterfaceId", "InvalidNetworkInterfaceID.NotFound"
)
VOLUME = Kind("volume", "vol", "VolumeId", "InvalidVolume.NotFound")
ADDRESS = Kind(
    "elastic-ip",
    "eipalloc",
    "AllocationId",
    "InvalidAllocationID.NotFound",
    "PublicIp",
    "InvalidAddress.NotFound",
)
KEY_PAIR = Kind("key-pair", "key", "KeyPairId", "InvalidKeyPair.NotFound", "KeyName")
VPC = Kind("vpc", "vpc", "VpcId", "InvalidVpcID.NotFound")
SUBNET = Kind("subnet", "subnet", "SubnetId", "InvalidSubnetID.NotFound")
ROUTE_TABLE = Kind("route-table", "rtb", "RouteTableId", "InvalidRouteTableID.NotFound")
GATEWAY = Kind("internet-gateway", "igw", "InternetGatewayId", "InvalidInternetGatewayID.NotFound")
GROUP = Kind("security-group", "sg", "GroupId", "InvalidGroup.NotFound", "GroupName")
PLACEMENT = Kind("placement-group", "pg", "GroupId", "InvalidPlacementGroup.Unknown", "GroupName")
IMAGE = Kind("image", "ami", "ImageId", "InvalidAMIID.NotFound")
TEMPLATE = Kind(
    "launch-template",
    "lt",
    "LaunchTemplateId",
    "InvalidLaunchTemplateId.NotFound",
    "LaunchTemplateName",
    "InvalidLaunchTemplateName.NotFoundException",
)
SPOT_REQUEST = Kind(
    "spot-instances-request",
    "sir",
    "SpotInstanceRequestId",
    "InvalidSpotInstanceRequestID.NotFound",
)
FLEET = Kind("fleet", "fleet", "FleetId", "InvalidFleetId.NotFound")
KINDS_BY_PREFIX = {it.prefix: it for it in list(globals().values()) if isinstance(it, Kind)}


def missing(kind: Kind, id: str) -> AwsError:
    if not id.startswith(f"{kind.prefix}-"):
        code = kind.not_found.rpartition(".")[0] + ".Malformed"
        return AwsError(code, f'Invalid id: "{id}" (expecting "{kind.prefix}-...")')
    return AwsError(kind.not_found, f"The {kind.name} ID '{id}' does not exist")
