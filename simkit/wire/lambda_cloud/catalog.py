"""Instance types, regions and images as the API shows them."""

import re

from simkit.fakes.sections import GpuType
from simkit.wire.messages import Json

SIZE = re.compile(r"(gpu|cpu)_([1-9][0-9]{0,2})x_(\w+)")
REGION = re.compile(r"[a-z]+-[a-z]+-[0-9]+")
DEFAULT_IMAGE = "lambda-stack-22-04"
_IMAGES = (DEFAULT_IMAGE, "lambda-stack-24-04", "gpu-base-24-04", "ubuntu-24-04")
_IMAGES_BUILT = "2025-01-01T00:00:00Z"
# For each GPU: its description, vCPUs and GiB of memory.
_HARDWARE = {
    "a10": ("A10 (24 GB PCIe)", 30, 200),
    "a100": ("A100 (40 GB PCIe)", 30, 225),
    "a100_sxm4": ("A100 (40 GB SXM4)", 30, 200),
    "a100_80gb_sxm4": ("A100 (80 GB SXM4)", 30, 225),
    "a6000": ("A6000 (48 GB)", 14, 100),
    "b200_sxm6": ("B200 (180 GB SXM6)", 26, 360),
    "gh200": ("GH200 (96 GB)", 64, 432),
    "h100_pcie": ("H100 (80 GB PCIe)", 26, 200),
    "h100_sxm5": ("H100 (80 GB SXM5)", 26, 225),
    "h100_sxm5gdr": ("H100 (80 GB SXM5)", 26, 225),
    "rtx6000": ("RTX 6000 (24 GB)", 14, 46),
    "v100": ("Tesla V100 (16 GB)", 11, 56),
    "v100_n": ("Tesla V100 (16 GB)", 11, 56),
}
_STORAGE_GIB_PER_GPU = 1024


def type_json(size: GpuType) -> Json:
    """Only the price and the stock are modelled. The hardware is estimated from the name."""
    parts = SIZE.fullmatch(size.name)
    kind, count, part = (parts[1], int(parts[2]), parts[3]) if parts else ("gpu", 1, size.name)
    if kind == "cpu":
        gpu, description, vcpus, memory_gib = "N/A", f"{count}x CPU ({part})", 1, 4
    else:
        gpu, vcpus, memory_gib = _HARDWARE.get(part, (f"{part.upper()} (80 GB)", 26, 200))
        description = f"{count}x {gpu}"
    gpus = count if kind == "gpu" else 0
    return {
        "name": size.name,
        "description": description,
        "gpu_description": gpu,
        "price_cents_per_hour": round(size.usd_per_hour * 100),
        "specs": {
            "vcpus": count * vcpus,
            "memory_gib": count * memory_gib,
            "storage_gib": gpus * _STORAGE_GIB_PER_GPU or 100,
            "gpus": gpus,
        },
    }


def region_json(name: str) -> Json:
    return {"name": name, "description": name}


def images_json(regions: list[str]) -> list[Json]:
    return [
        {
            "id": f"{family}-{region}",
            **dict.fromkeys(("name", "description", "family"), family),
            **dict.fromkeys(("created_time", "updated_time"), _IMAGES_BUILT),
            "version": family[-5:].replace("-", "."),
            "architecture": "x86_64",
            "region": region_json(region),
        }
        for region in regions
        for family in _IMAGES
    ]
