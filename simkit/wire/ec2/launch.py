"""Checks an order for instances, and makes them. Launches, spot requests and fleets share it."""

from __future__ import annotations

import base64
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from simkit.fakes.machines.rental import Rental
from simkit.fakes.machines.terms import Terms, VendorSpec
from simkit.fakes.sections import InstanceType
from simkit.ports import QuotaExceeded
from simkit.wire.ec2 import catalog, network, volumes
from simkit.wire.ec2.account import ACCOUNT_ID, Region
from simkit.wire.ec2.actions import refuse_unmodelled
from simkit.wire.ec2.instance import Instance, no_capacity, room
from simkit.wire.ec2.kinds import GROUP, INSTANCE, INTERFACE, KEY_PAIR, PLACEMENT, SUBNET, VOLUME
from simkit.wire.ec2.protocol import AwsError, Record, invalid, required
from simkit.wire.ec2.tag_lists import tag_list, tags_for
from simkit.wire.messages import Unsupported

_MOST_USER_DATA_BYTES = 16_384
_ROOT_DEVICES = (catalog.ROOT_DEVICE, "/dev/xvda")
_UNMODELLED = (
    "ElasticGpuSpecification",
    "ElasticGpuSpecifications",
    "ElasticInferenceAccelerators",
    "SecondaryInterfaces",
    "InstanceRequirements",
)
_USUAL = {
    "EbsOptimized": False,
    "EnaSupport": True,
    "Hypervisor": "xen",
    "VirtualizationType": "hvm",
    "RootDeviceType": "ebs",
    "SourceDestCheck": True,
    "PlatformDetails": "Linux/UNIX",
    "UsageOperation": "RunInstances",
    "ProductCodes": [],
    "StateTransitionReason": "",
    "ClientToken": "",
    "OwnerId": ACCOUNT_ID,
}
_METADATA_OPTIONS = {"State": "applied", "HttpTokens": "required", "HttpEndpoint": "enabled"}


class Order:
    """`given` has the fields of RunInstances. Making an order refuses all that is wrong with it."""

    def __init__(self, region: Region, given: Record, slots: Iterator[int] | None = None) -> None:
        self.region, self.given = region, given
        # The instances of one order or fleet share their tags, and are no duplicates of each other.
        self._slots = slots or itertools.count()
        _check_is_modelled(given)
        required(given, "ImageId")
        self.type_name: str = given.get("InstanceType", "m1.small")
        if (hardware := catalog.instance_type(region.account.model, self.type_name)) is None:
            raise invalid(f"Invalid value '{self.type_name}' for InstanceType.")
        self.hardware = hardware
        market = given.get("InstanceMarketOptions", {})
        self.is_spot = market.get("MarketType") == "spot"
        self.spot_options: Record = market.get("SpotOptions", {})
        spot_price = catalog.spot_usd_per_hour(region.account.model, hardware)
        self.usd_per_hour = spot_price if self.is_spot else hardware.usd_per_hour
        try:
            self._is_outbid = float(self.spot_options.get("MaxPrice") or "inf") < spot_price
        except ValueError:
            raise invalid("The maximum price must be a number") from None
        self._user_data = _user_data(given)
        self._tags = {kind: tags_for(kind, given) for kind in (INSTANCE, VOLUME, INTERFACE)}
        self._disks = _disks(given)
        self._place(given)

    def _place(self, given: Record) -> None:
        region, placement = self.region, given.get("Placement", {})
        self._interfaces = given.get("NetworkInterfaces") or [{}]
        first = self._interfaces[0]
        if "NetworkInterfaces" in given and given.keys() & {"SubnetId", "SecurityGroupIds"}:
            message = "Network interfaces may not be given with a subnet or security groups"
            raise AwsError("InvalidParameterCombination", message)
        zone = region.zone_in(placement)
        if subnet_id := first.get("SubnetId") or given.get("SubnetId"):
            self.subnet = network.by_id(region, SUBNET, subnet_id, zone)
        else:
            self.subnet = network.default_subnet(region, zone or region.zones[0])
        self.zone: str = self.subnet["AvailabilityZone"]
        vpc_id = self.subnet["VpcId"]
        if zone not in (None, self.zone):
            raise invalid(f"The subnet '{subnet_id}' is not in the availability zone {zone}")
        ids = first.get("Groups") or given.get("SecurityGroupIds", [])
        names = given.get("SecurityGroups", [])
        self._groups = [network.by_id(region, GROUP, id) for id in ids]
        self._groups += [network.by_name(region, GROUP, name) for name in names]
        if not self._groups and (usual := network.group_named(region, vpc_id, "default")):
            self._groups = [usual]
        if given.get("KeyName"):
            network.by_name(region, KEY_PAIR, given["KeyName"])
        self._placement = {"GroupName": "", "Tenancy": "default", **placement}
        self._placement |= {
            it: self.subnet[it] for it in ("AvailabilityZone", "AvailabilityZoneId")
        }
        if name := placement.get("GroupName"):
            self._placement["GroupId"] = network.by_name(region, PLACEMENT, name)["GroupId"]
        is_public = self.subnet["MapPublicIpOnLaunch"] and len(self._interfaces) == 1
        self._has_public_ip = first.get("AssociatePublicIpAddress", is_public)

    def launch(self, least: int, most: int, has_capacity: bool = True) -> list[Instance]:
        """As many as fit, in one reservation, or none if that is fewer than `least`."""
        account = self.region.account
        if self.is_spot and self._is_outbid:
            message = f"Your Spot request price is lower than the price of {self.usd_per_hour}."
            raise AwsError("SpotMaxPriceTooLow", message)
        fitting, refusal = room(self.region, self.type_name, self.hardware, self.is_spot)
        if fitting < least or not has_capacity:
            raise refusal if fitting < least else no_capacity(self.type_name)
        terms = Terms(self.usd_per_hour, off_usd_per_hour=0, is_billed_per_start=True)
        # The fake's rules for names and tags are not EC2's, so those are set afterwards.
        spec = VendorSpec(
            "new", self.type_name, self.given["ImageId"], self.region.name, terms=terms
        )
        rentals = []
        try:
            account.cloud.check_create(spec, least)
            for _ in range(min(most, fitting)):
                rentals.append(account.cloud.rentals[account.cloud.create(spec).id])
        except QuotaExceeded as error:
            if not rentals:
                raise AwsError("InstanceLimitExceeded", str(error)) from None
        reservation_id = account.new_id("r")
        return [self._set_up(it, reservation_id, index) for index, it in enumerate(rentals)]

    def _set_up(self, rental: Rental, reservation_id: str, index: int) -> Instance:
        region = self.region
        rental.address_delay_s = 0
        key = self.given.get("KeyName")
        rental.spec = replace(
            rental.spec, ssh_keys=(key,) if key else (), user_data=self._user_data
        )
        rental.scope = f"{region.name}/{slot}" if (slot := next(self._slots)) else region.name
        instance = self.adopt(rental, reservation_id, index)
        instance.relabel()
        for device, disk in self._disks.items():
            labels = {"inventory_name": f"{rental.spec.name}:{device}"}
            labels["inventory_scope"] = rental.scope
            volume = volumes.add_volume(region, self.zone, disk | labels, self._tags[VOLUME])
            deletes = disk.get("DeleteOnTermination", True)
            volumes.attach(region, volume, instance.record, device, deletes)
        region.account.vendor.after(rental.model.boot_s, instance.check_boot)
        return instance

    def adopt(self, rental: Rental, reservation_id: str, index: int = 0) -> Instance:
        """Show a machine of the fake as an instance of this order."""
        given, id = self.given, f"i-{rental.number:017d}"
        host = f"ip-{rental.private_ip.replace('.', '-')}.ec2.internal"
        place = {key: self.subnet[key] for key in ("SubnetId", "VpcId")}
        place |= {"PrivateIpAddress": rental.private_ip, "PrivateDnsName": host}
        cores, threads = catalog.cores_and_threads(self.hardware)
        is_monitored = given.get("Monitoring", {}).get("Enabled")
        record = {
            **_USUAL,
            **given,
            **place,
            "InstanceId": id,
            "InstanceType": self.type_name,
            "InstanceLifecycle": "spot" if self.is_spot else None,
            "ReservationId": reservation_id,
            "AmiLaunchIndex": index,
            "LaunchTime": self.region.account.date(),
            "Architecture": catalog.architecture(self.type_name),
            "Placement": self._placement,
            "Monitoring": {"State": "enabled" if is_monitored else "disabled"},
            "CpuOptions": {"CoreCount": cores, "ThreadsPerCore": threads}
            | given.get("CpuOptions", {}),
            "MetadataOptions": _METADATA_OPTIONS | given.get("MetadataOptions", {}),
            "IamInstanceProfile": _profile(given.get("IamInstanceProfile")),
            "RootDeviceName": next(iter(self._disks)),
            "BlockDeviceMappings": [],
            "NetworkInterfaces": [self._interface(it, id, place) for it in self._interfaces],
            "Tags": self._tags[INSTANCE] or None,
            "has_public_ip": self._has_public_ip,
        }
        instance = Instance(self.region, rental, self.hardware, record)
        instance.join(self._groups)
        return instance

    def _interface(self, given: Record, instance_id: str, place: Record) -> Record:
        attachment = {
            "AttachmentId": self.region.account.new_id("eni-attach"),
            "InstanceId": instance_id,
            "DeviceIndex": given.get("DeviceIndex", 0),
            "NetworkCardIndex": given.get("NetworkCardIndex", 0),
            "Status": "attached",
            "DeleteOnTermination": True,
        }
        record = {
            **place,
            "AvailabilityZone": self.zone,
            "Attachment": attachment,
            "Description": given.get("Description", ""),
            "InterfaceType": given.get("InterfaceType", "interface"),
            "OwnerId": ACCOUNT_ID,
            "Status": "in-use",
            "Groups": [],
            "Ipv6Addresses": [],
            "PrivateIpAddresses": [{"Primary": True, **place}],
        }
        return self.region.add(INTERFACE, record, self._tags[INTERFACE])


def adopt_strangers(region: Region) -> None:
    """Machines that a suite or scenario put straight into the fake are on the account too."""
    account, rentals = region.account, region.account.cloud.rentals
    new = [*itertools.islice(reversed(rentals.values()), len(rentals) - account.machines_seen)]
    account.machines_seen = len(rentals)
    for rental in reversed(new):
        is_stranger = rental.created_by is None and rental.vendor is None
        if is_stranger and rental.on_destroy is None and rental.destroyed_s == math.inf:
            spec = rental.spec
            tags = {"Name": spec.name} | dict(tag.partition(":")[::2] for tag in spec.tags)
            order = Order(region, {"ImageId": spec.image})
            order.type_name, order.hardware = spec.size, InstanceType(rental.usd_per_hour, 1, 1)
            order.adopt(rental, account.new_id("r")).record["Tags"] = tag_list(tags)


def _user_data(given: Record) -> str:
    try:
        content = base64.b64decode(given.get("UserData", "") + "==")
    except ValueError:
        raise invalid("Invalid BASE64 encoding of user data") from None
    if len(content) > _MOST_USER_DATA_BYTES:
        raise invalid(f"User data is limited to {_MOST_USER_DATA_BYTES} bytes")
    return content.decode(errors="replace")


def _check_is_modelled(given: Record) -> None:
    refuse_unmodelled(given, "a launch", *_UNMODELLED)
    reservation = given.get("CapacityReservationSpecification", {})
    refuse_unmodelled(reservation, "a launch", "CapacityReservationTarget")
    for interface in given.get("NetworkInterfaces", ()):
        refuse_unmodelled(interface, "a launch", "NetworkInterfaceId")
    market = given.get("InstanceMarketOptions", {})
    refuse_unmodelled(market.get("SpotOptions", {}), "a launch", "BlockDurationMinutes")
    if market.get("MarketType", "spot") != "spot":
        raise Unsupported(f"the MarketType {market['MarketType']}")
    if (tenancy := given.get("Placement", {}).get("Tenancy", "default")) != "default":
        raise Unsupported(f"the Tenancy {tenancy}")


def _disks(given: Record) -> dict[str, Record]:
    """By device, the root first. Which device an unknown image boots from is a guess."""
    disks = {}
    for mapping in given.get("BlockDeviceMappings", ()):
        if disk := mapping.get("Ebs"):
            volumes.check_size(size_gb := disk.get("VolumeSize", catalog.ROOT_GB))
            disks[required(mapping, "DeviceName")] = disk | {"Size": size_gb}
    root = next((device for device in disks if device in _ROOT_DEVICES), catalog.ROOT_DEVICE)
    return {root: {"VolumeType": "gp3", **disks.pop(root, {})}, **disks}


def _profile(given: Record | None) -> Record | None:
    if not given:
        return None
    arn = given.get("Arn") or f"arn:aws:iam::{ACCOUNT_ID}:instance-profile/{given.get('Name')}"
    return {"Arn": arn, "Id": "AIPA" + "0" * 17}
