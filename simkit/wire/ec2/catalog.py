"""What is on offer: regions, zones, instance types, prices and images."""

from __future__ import annotations

import functools
import hashlib
import re

from simkit.fakes.sections import Ec2Model, Ec2Quota, InstanceType
from simkit.wire.ec2.account import Region
from simkit.wire.ec2.actions import Call, action
from simkit.wire.ec2.kinds import IMAGE, missing
from simkit.wire.ec2.listing import listing
from simkit.wire.ec2.protocol import AwsError, Record, service

ROOT_DEVICE = "/dev/sda1"
ROOT_GB = 8
_AMAZON = "137112412989"
_VCPUS_BY_SIZE = {"xlarge": 4, "large": 2, "medium": 2, "metal": 96}
_GB_PER_VCPU = 4


def quota_of(type_name: str) -> Ec2Quota:
    """Which of the vCPU quotas counts it."""
    family = re.split(r"\d", type_name)[0]
    if family in ("g", "gr", "vt"):
        return "g"
    return "p" if family == "p" else "standard"


def instance_type(model: Ec2Model, name: str) -> InstanceType | None:
    """The model's, or an estimate for another that botocore knows."""
    if name in model.instance_types:
        return model.instance_types[name]
    if name not in _real_types():
        return None
    size, quota = name.partition(".")[2], quota_of(name)
    multiple = re.search(r"(\d+)xl", size)
    vcpus = 4 * int(multiple[1]) if multiple else _VCPUS_BY_SIZE.get(size, 1)
    price = round(vcpus * model.other_usd_per_vcpu_hour[quota], 4)
    return InstanceType(price, vcpus, vcpus * _GB_PER_VCPU, gpus=int(quota != "standard"))


def spot_usd_per_hour(model: Ec2Model, hardware: InstanceType) -> float:
    return round(hardware.usd_per_hour * model.spot_share, 6)


def architecture(type_name: str) -> str:
    return "arm64" if re.match(r"a1|[a-z]+\d+g", type_name) else "x86_64"


@functools.cache
def _real_types() -> frozenset[str]:
    return frozenset(service("ec2").shapes["InstanceType"]["enum"])


def _types_asked(call: Call, names: list[str]) -> dict[str, InstanceType]:
    """Those named, there or in a filter. With none, the model's."""
    model = call.region.account.model
    if unknown := [name for name in names if instance_type(model, name) is None]:
        message = f"The following supplied instance types do not exist: [{', '.join(unknown)}]"
        raise AwsError("InvalidInstanceType", message)
    names = names or [*model.instance_types, *_filter_values(call, "instance-type")]
    return {name: found for name in names if (found := instance_type(model, name))}


def _filter_values(call: Call, name: str) -> list[str]:
    filters = (it for it in call.given.get("Filters", ()) if it.get("Name") == name)
    return [value for it in filters for value in it.get("Values", ())]


@action("DescribeInstanceTypes")
def describe_types(call: Call) -> Record:
    types = _types_asked(call, call.given.get("InstanceTypes", []))
    return listing(call, "InstanceTypes", map(_type_record, types, types.values()), "InstanceType")


def _type_record(name: str, hardware: InstanceType) -> Record:
    gpu_mib, cards = round(hardware.gpu_memory_gb * 1024), max(1, hardware.efa_interfaces)
    gpu = {
        "Name": hardware.gpu,
        "Manufacturer": "NVIDIA",
        "Count": hardware.gpus,
        "MemoryInfo": {"SizeInMiB": gpu_mib},
    }
    gpus = {"Gpus": [gpu], "TotalGpuMemoryInMiB": gpu_mib * hardware.gpus}
    cores, threads = cores_and_threads(hardware)
    efa = {"MaximumEfaInterfaces": hardware.efa_interfaces}
    return {
        "InstanceType": name,
        "CurrentGeneration": True,
        "FreeTierEligible": False,
        "BareMetal": "metal" in name,
        "Hypervisor": "nitro",
        "SupportedUsageClasses": ["on-demand", "spot"],
        "SupportedRootDeviceTypes": ["ebs"],
        "SupportedVirtualizationTypes": ["hvm"],
        "ProcessorInfo": {"SupportedArchitectures": [architecture(name)]},
        "VCpuInfo": {
            "DefaultVCpus": hardware.vcpus,
            "DefaultCores": cores,
            "DefaultThreadsPerCore": threads,
        },
        "MemoryInfo": {"SizeInMiB": round(hardware.memory_gb * 1024)},
        "InstanceStorageSupported": False,
        "EbsInfo": {"EbsOptimizedSupport": "default", "EncryptionSupport": "supported"},
        "GpuInfo": gpus if hardware.gpus else None,
        "PlacementGroupInfo": {"SupportedStrategies": ["cluster", "partition", "spread"]},
        "NetworkInfo": {
            "MaximumNetworkInterfaces": 2 * cards,
            "MaximumNetworkCards": cards,
            "Ipv4AddressesPerInterface": 15,
            "EnaSupport": "required",
            "EfaSupported": hardware.efa_interfaces > 0,
            "EfaInfo": efa if hardware.efa_interfaces else None,
        },
    }


def cores_and_threads(hardware: InstanceType) -> tuple[int, int]:
    threads = min(2, hardware.vcpus)
    return hardware.vcpus // threads, threads


@action("DescribeInstanceTypeOfferings")
def describe_offerings(call: Call) -> Record:
    region, kind = call.region, call.given.get("LocationType", "region")
    places = {
        "region": [region.name],
        "availability-zone": region.zones,
        "availability-zone-id": [region.zone_id(zone) for zone in region.zones],
    }
    records = (
        {"InstanceType": name, "LocationType": kind, "Location": place}
        for name in _types_asked(call, [])
        for place in places.get(kind, ())
    )
    return listing(call, "InstanceTypeOfferings", records, "InstanceType", "Location")


@action("DescribeSpotPriceHistory")
def describe_spot_prices(call: Call) -> Record:
    region, only = call.region, call.region.zone_in(call.given)
    records = (
        {
            "InstanceType": name,
            "AvailabilityZone": zone,
            "AvailabilityZoneId": region.zone_id(zone),
            "ProductDescription": "Linux/UNIX",
            "SpotPrice": f"{spot_usd_per_hour(region.account.model, hardware):.6f}",
            "Timestamp": region.account.date(),
        }
        for name, hardware in _types_asked(call, call.given.get("InstanceTypes", [])).items()
        for zone in ([only] if only else region.zones)
    )
    return listing(call, "SpotPriceHistory", records, "InstanceType", "AvailabilityZone")


@action("DescribeRegions")
def describe_regions(call: Call) -> Record:
    names = call.given.get("RegionNames") or {*call.region.account.model.regions, call.region.name}
    status = {"OptInStatus": "opt-in-not-required"}
    records = ({"RegionName": it, "Endpoint": f"ec2.{it}.amazonaws.com", **status} for it in names)
    return listing(call, "Regions", records, "RegionName")


@action("DescribeAvailabilityZones")
def describe_zones(call: Call) -> Record:
    region = call.region
    asked = [*call.given.get("ZoneNames", ()), *call.given.get("ZoneIds", ())]
    records = (
        {
            "ZoneName": zone,
            "ZoneId": region.zone_id(zone),
            "ZoneType": "availability-zone",
            "State": "available",
            "OptInStatus": "opt-in-not-required",
            "Messages": [],
            **dict.fromkeys(("RegionName", "GroupName", "NetworkBorderGroup"), region.name),
        }
        for zone in {region.zone_in({"AvailabilityZone": it}) for it in asked} or region.zones
        if zone
    )
    return listing(call, "AvailabilityZones", records, "ZoneName")


@action("DescribeImages")
def describe_images(call: Call) -> Record:
    """Any public image exists: one is made up for each id or name that is asked for."""
    region, ids = call.region, call.given.get("ImageIds", [])
    ids = ids or [id for id in _filter_values(call, "image-id") if re.fullmatch(r"ami-\w+", id)]
    if ids:
        return listing(call, "Images", [_image_of_id(region, id) for id in set(ids)], "ImageId")
    owners = call.given.get("Owners") or _filter_values(call, "owner-id")
    if owners == ["self"]:
        return {"Images": []}
    owner = next((it for it in owners if it.isdigit()), _AMAZON)
    for pattern in _filter_values(call, "name") or ["linux"]:
        name = pattern.replace("*", "20250101").replace("?", "1")
        usual = "arm64" if re.search("arm64|aarch64", name, re.IGNORECASE) else "x86_64"
        for processor in _filter_values(call, "architecture") or [usual]:
            digest = hashlib.sha256(f"{region.name} {owner} {name} {processor}".encode())
            _image(region, f"ami-{digest.hexdigest()[:17]}", name, owner, processor)
    images = (it for it in region.records[IMAGE].values() if not owners or it["OwnerId"] == owner)
    return listing(call, "Images", images, "ImageId")


def _image_of_id(region: Region, id: str) -> Record:
    if not id.startswith("ami-"):
        raise missing(IMAGE, id)
    return _image(region, id, id, _AMAZON, "x86_64")


def _image(region: Region, id: str, name: str, owner: str, processor: str) -> Record:
    disk = {
        "VolumeSize": ROOT_GB,
        "VolumeType": "gp3",
        "SnapshotId": id.replace("ami", "snap", 1),
        "DeleteOnTermination": True,
        "Encrypted": False,
    }
    record = {
        "ImageId": id,
        "Name": name,
        "Description": name,
        "ImageLocation": f"amazon/{name}",
        "OwnerId": owner,
        "ImageOwnerAlias": "amazon",
        "State": "available",
        "Public": True,
        "CreationDate": "2025-01-01T00:00:00.000Z",
        "Architecture": processor,
        "ImageType": "machine",
        "PlatformDetails": "Linux/UNIX",
        "UsageOperation": "RunInstances",
        "VirtualizationType": "hvm",
        "Hypervisor": "xen",
        "EnaSupport": True,
        "RootDeviceType": "ebs",
        "RootDeviceName": ROOT_DEVICE,
        "BlockDeviceMappings": [{"DeviceName": ROOT_DEVICE, "Ebs": disk}],
    }
    return region.records[IMAGE].get(id) or region.add(IMAGE, record)
