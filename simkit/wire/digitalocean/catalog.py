"""Sizes, regions and images. Only prices and stock are modelled: hardware follows from a slug."""

import re
import zlib

from simkit.fakes.model import Model
from simkit.fakes.sections import GpuType, MachinesModel
from simkit.files.numbers import whole_number
from simkit.wire.messages import Json

REGION_SLUG = re.compile(r"[a-z]{3}[0-9]")
# Vendors share the machines fake, and the others' names have dots, spaces or underscores.
_OWN_SLUG = re.compile(r"[a-z0-9]+(_5)?(-[a-z0-9]+)*")
_GPU_SLUG = re.compile(r"gpu-([a-z0-9]+)x([1-8])-([0-9]{1,4})gb(-[a-z]+)*")
_CPU_SLUG = re.compile(
    r"(?:[cgms][a-z0-9_]{0,4}-([0-9]{1,3})vcpu-([0-9]{1,4})([gm])b|c-([0-9]{1,2}))(-[a-z0-9]+)*"
)
_GPU_MODELS = {"4000ada": "rtx4000_ada", "6000ada": "rtx6000_ada"}
BILLED_HOURS_PER_MONTH = 672
_FEATURES = ("backups", "ipv6", "metadata", "install_agent", "storage", "image_transfer")
_IMAGE_REGIONS = (
    *("ams3", "blr1", "fra1", "lon1", "nyc1", "nyc2", "nyc3", "sfo2", "sfo3", "sgp1", "syd1"),
    "tor1",
)
_DISTRIBUTIONS = {"debian": "Debian", "fedora": "Fedora", "rockylinux": "Rocky Linux"}
_DISTRIBUTIONS |= {"ubuntu": "Ubuntu", "gpu": "Ubuntu"}
LISTED_IMAGES = (
    *("ubuntu-24-04-x64", "ubuntu-22-04-x64", "debian-12-x64", "rockylinux-9-x64"),
    *("gpu-h100x1-base", "gpu-h100x8-base", "gpu-amd-base"),
)


def is_gpu(slug: str) -> bool:
    return slug.startswith("gpu-")


def listed_sizes(model: MachinesModel) -> list[GpuType]:
    own = (size for size in model.sizes if _OWN_SLUG.fullmatch(size.name))
    return [size for size in own if not size.name.endswith("-devcloud")]


def listed_regions(model: MachinesModel) -> list[str]:
    return [slug for slug in model.regions if REGION_SLUG.fullmatch(slug)] or model.regions


def estimated_size(slug: str, model: Model) -> GpuType | None:
    """For a slug of DigitalOcean's form, which the model need not have."""
    if gpu := _GPU_SLUG.fullmatch(slug):
        return GpuType(slug, int(gpu[2]) * model.digitalocean.other_usd_per_gpu_hour)
    if cpu := _CPU_SLUG.fullmatch(slug):
        return GpuType(slug, int(cpu[1] or cpu[4]) * model.digitalocean.other_usd_per_vcpu_hour)
    return None


def size_json(size: GpuType, model: MachinesModel) -> Json:
    slug, vcpus, memory_mb, extra = size.name, 1, 1024, {}
    if gpu := _GPU_SLUG.fullmatch(slug):
        count, maker = int(gpu[2]), "amd" if gpu[1].startswith("mi") else "nvidia"
        name = f"{maker}_{_GPU_MODELS.get(gpu[1], gpu[1])}"
        vram = {"amount": int(gpu[3]), "unit": "gib"}
        extra = {"gpu_info": {"count": count, "model": name, "vram": vram}}
        vcpus, memory_mb = 20 * count, 240 * 1024 * count
    elif cpu := _CPU_SLUG.fullmatch(slug):
        vcpus = int(cpu[1] or cpu[4])
        memory_mb = int(cpu[2] or 2 * vcpus) * (1 if cpu[3] == "m" else 1024)
    return {
        "slug": slug,
        "memory": memory_mb,
        "vcpus": vcpus,
        "disk": vcpus * 25,
        "disk_info": [{"type": "local", "size": {"amount": vcpus * 25, "unit": "gib"}}],
        "transfer": 1.0,
        "price_monthly": round(size.usd_per_hour * BILLED_HOURS_PER_MONTH, 2),
        "price_hourly": size.usd_per_hour,
        "regions": listed_regions(model),
        "available": size.available != 0,
        "description": "GPU" if is_gpu(slug) else "Basic",
        **extra,
    }


def region_json(slug: str, model: MachinesModel) -> Json:
    sizes = [size.name for size in listed_sizes(model)]
    return {"slug": slug, "name": slug, "features": _FEATURES, "available": True, "sizes": sizes}


def image_json(id_or_slug: str) -> Json:
    """Any slug is a public image, and any id that none of the listed ones has is a snapshot."""
    name = _SLUGS_BY_ID.get(id_or_slug, id_or_slug)
    is_public = whole_number(name) is None
    return {
        "id": _image_id(name) if is_public else int(name),
        "name": name,
        "slug": name if is_public else None,
        "type": "base" if is_public else "snapshot",
        "distribution": _DISTRIBUTIONS.get(name.partition("-")[0], "Unknown"),
        "public": is_public,
        "regions": _IMAGE_REGIONS,
        "created_at": "2024-01-01T00:00:00Z",
        "min_disk_size": 7,
        "size_gigabytes": 1.0,
        "description": name,
        "tags": [],
        "status": "available",
        "error_message": "",
    }


def _image_id(slug: str) -> int:
    return 100_000_000 + zlib.crc32(slug.encode()) % 100_000_000


_SLUGS_BY_ID = {str(_image_id(slug)): slug for slug in LISTED_IMAGES}
