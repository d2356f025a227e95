"""A droplet as the API shows it."""

from datetime import datetime
from ipaddress import IPv4Address

from simkit.fakes.machines.rental import Rental
from simkit.fakes.sections import GpuType
from simkit.ports import Machine
from simkit.wire.digitalocean.catalog import image_json, region_json, size_json
from simkit.wire.messages import Json, timestamp

# No source gives the status after a failed create. "archive" is the one that is left.
_STATUSES = {"booting": "new", "active": "active", "off": "off", "failed": "archive"}
_HARDWARE = ("memory", "vcpus", "disk", "disk_info", "gpu_info")


def droplet_json(machine: Machine, rental: Rental, created: datetime, volumes: list[str]) -> Json:
    details = rental.details
    # The size may be an estimate, or another vendor's.
    known = (size for size in rental.model.sizes if size.name == machine.size)
    size = size_json(next(known, GpuType(machine.size, rental.usd_per_hour)), rental.model)
    # Only a first boot is "new": a droplet that is being powered on is "off" until it is up.
    is_restarting = machine.status == "booting" and len(rental.switched_s) > 1
    features = details.get("features", [])
    return {
        **details.get("other_fields", {}),
        "id": rental.number,
        "name": machine.name,
        **{key: size[key] for key in _HARDWARE if key in size},
        "locked": False,  # Only the vendor's staff lock a droplet.
        "status": "off" if is_restarting else _STATUSES[machine.status],
        "kernel": None,
        "created_at": timestamp(created),
        "features": ["private_networking", *features],
        "backup_ids": [],
        "next_backup_window": None,
        "snapshot_ids": [],
        "image": image_json(rental.spec.image),
        "volume_ids": volumes,
        "size": size,
        "size_slug": machine.size,
        "networks": _networks(machine, rental.number, "ipv6" in features),
        "region": region_json(machine.region, rental.model),
        "tags": list(machine.tags),
        "vpc_uuid": details.get("vpc_uuid") or "00000000-0000-4000-8000-000000000000",
    }


def _networks(machine: Machine, number: int, has_ipv6: bool) -> Json:
    def entry(kind: str, address: str, netmask: str | int, gateway: str) -> Json:
        return {"type": kind, "ip_address": address, "netmask": netmask, "gateway": gateway}

    v4, v6 = [], []
    if machine.private_ip:
        v4.append(entry("private", machine.private_ip, "255.255.0.0", "nil"))
    if machine.public_ip:
        gateway = IPv4Address(int(IPv4Address(machine.public_ip)) | 0xFFFE)
        v4.append(entry("public", machine.public_ip, "255.255.0.0", str(gateway)))
        if has_ipv6:
            prefix = f"2001:db8:{number >> 16:x}:{number & 0xFFFF:x}"
            v6.append(entry("public", f"{prefix}::2", 64, f"{prefix}::1"))
    return {"v4": v4, "v6": v6}
