"""EBS volumes. Each is billed until it is deleted, whatever its instance does."""

from __future__ import annotations

from simkit.files.durations import HOURS_PER_MONTH
from simkit.wire.ec2.account import Region
from simkit.wire.ec2.actions import Call, action, refuse_unmodelled
from simkit.wire.ec2.catalog import ROOT_GB
from simkit.wire.ec2.kinds import VOLUME
from simkit.wire.ec2.listing import describes
from simkit.wire.ec2.protocol import AwsError, Record, invalid, required
from simkit.wire.ec2.tag_lists import tags_for

_LARGEST_GB = 65_536
_FREE_GP3_IOPS, _FREE_GP3_MB_PER_S = 3000, 125

describes(VOLUME, "Volumes")


def check_size(size_gb: int) -> None:
    if not 1 <= size_gb <= _LARGEST_GB:
        raise invalid(f"A volume has 1 to {_LARGEST_GB} GiB, not {size_gb}")


def add_volume(region: Region, zone: str, given: Record, tags: list[Record]) -> Record:
    kind, size_gb = given.get("VolumeType", "gp2"), given.get("Size", ROOT_GB)
    usual = {
        "gp3": {"Iops": _FREE_GP3_IOPS, "Throughput": _FREE_GP3_MB_PER_S},
        "gp2": {"Iops": min(max(100, 3 * size_gb), 16_000)},
    }
    record = {
        "Encrypted": False,
        "MultiAttachEnabled": False,
        "SnapshotId": "",
        **usual.get(kind, {}),
        **given,
        "VolumeType": kind,
        "Size": size_gb,
        "AvailabilityZone": zone,
        "AvailabilityZoneId": region.zone_id(zone),
        "State": "creating",
        "CreateTime": region.account.date(),
        "Attachments": [],
    }
    region.enter(VOLUME, region.add(VOLUME, record, tags), _usd_per_hour(region, record))
    return record


def _usd_per_hour(region: Region, volume: Record) -> float:
    model, kind = region.account.model, volume["VolumeType"]
    usd: float = volume["Size"] * model.volume_usd_per_gb_month.get(kind, 0)
    free_iops = _FREE_GP3_IOPS if kind == "gp3" else 0
    usd += max(0, volume.get("Iops", 0) - free_iops) * model.volume_usd_per_iops_month.get(kind, 0)
    extra_mb_per_s = max(0, volume.get("Throughput", 0) - _FREE_GP3_MB_PER_S)
    usd += extra_mb_per_s * model.volume_usd_per_mb_per_s_month
    return usd / HOURS_PER_MONTH


def attach(region: Region, volume: Record, instance: Record, device: str, deletes: bool) -> Record:
    """The volume and the instance share the attachment's record."""
    attachment = {
        "VolumeId": volume["VolumeId"],
        "InstanceId": instance["InstanceId"],
        "Device": device,
        "State": "attached",
        "Status": "attached",
        "AttachTime": region.account.date(),
        "DeleteOnTermination": deletes,
    }
    volume |= {"State": "in-use", "Attachments": [attachment], "instance": instance}
    instance["BlockDeviceMappings"].append({"DeviceName": device, "Ebs": attachment})
    return attachment


def detach(volume: Record) -> None:
    mappings = volume.pop("instance")["BlockDeviceMappings"]
    mappings[:] = [it for it in mappings if it["Ebs"]["VolumeId"] != volume["VolumeId"]]
    volume |= {"State": "available", "Attachments": []}


@action("CreateVolume")
def create_volume(call: Call) -> Record:
    region, given = call.region, call.given
    refuse_unmodelled(given, call.action, "MultiAttachEnabled", "OutpostArn")
    zone = region.zone_in(given) or required(given, "AvailabilityZone")
    if "SnapshotId" not in given or "Size" in given:
        check_size(required(given, "Size"))
    volume = add_volume(region, zone, given, tags_for(VOLUME, given))
    ready_s = region.account.model.volume_s
    region.account.vendor.after(ready_s, lambda: volume.update(State="available"))
    return volume


@action("DeleteVolume")
def delete_volume(call: Call) -> None:
    volume = call.region.get(VOLUME, call.given["VolumeId"])
    for it in volume["Attachments"]:
        message = f"Volume {it['VolumeId']} is currently attached to {it['InstanceId']}"
        raise AwsError("VolumeInUse", message)
    call.region.remove(VOLUME, volume)


@action("ModifyVolume")
def modify_volume(call: Call) -> Record:
    region, given = call.region, call.given
    volume = region.get(VOLUME, given["VolumeId"])
    refuse_unmodelled(given, call.action, "MultiAttachEnabled")
    size_gb: int = (volume | given)["Size"]
    check_size(size_gb)
    if size_gb < volume["Size"]:
        raise invalid("New size cannot be smaller than existing size")
    fields = ("Size", "VolumeType", "Iops", "Throughput")
    change = {f"Original{name}": volume.get(name) for name in fields}
    volume |= given
    change |= {f"Target{name}": volume.get(name) for name in fields}
    region.enter(VOLUME, volume, _usd_per_hour(region, volume))
    state = {"ModificationState": "completed", "Progress": 100, "StartTime": region.account.date()}
    return {"VolumeModification": {"VolumeId": volume["VolumeId"], **change, **state}}
