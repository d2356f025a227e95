"""The marketplace: a host for each offer, and another as soon as one is taken."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address

from simkit.fakes.sections import GpuType, VastModel
from simkit.wire.messages import Json

SIZE = re.compile(r"([1-9][0-9]{0,2})x_(\w+)")
REGION = re.compile(r".*, [A-Z]{2}")
_HOURS_PER_MONTH = 30 * 24
CONTRACT_S = 90 * 86_400.0
# Far from the instances' ids, so that taking one kind for the other shows.
_FIRST_ID = 10_000_000
# Set aside for benchmarks, so no real host has one.
_ADDRESSES = int(IPv4Address("198.19.0.0"))
# For each GPU: its memory in MB, compute capability and TFLOPS.
_GPUS = {
    "RTX 3090": (24576, 860, 35.0),
    "RTX 4090": (24564, 890, 82.0),
    "RTX 5090": (32607, 1200, 108.0),
    "RTX A6000": (49140, 860, 36.0),
    "L40S": (46068, 890, 73.0),
    "A100 SXM4": (81920, 800, 15.6),
    "H100 SXM": (81559, 900, 53.0),
    "H200": (143771, 900, 53.0),
    "B200": (183359, 1000, 60.0),
}
# All hosts are alike in these: sound enough to pass the filters that clients set by default.
_HOST: Json = {
    **dict.fromkeys(("verified", "datacenter", "rentable", "static_ip", "vms_enabled"), True),
    **dict.fromkeys(("external", "rented", "is_bid", "gpu_display_active"), False),
    **dict.fromkeys(("reliability", "reliability2", "expected_reliability"), 0.998),
    **dict.fromkeys(("inet_up_cost", "inet_down_cost", "vram_costperhour", "bw_nvlink"), 0.0),
    **dict.fromkeys(("inet_up", "inet_down", "disk_bw", "gpu_mem_bw"), 2000.0),
    **dict.fromkeys(("os_version", "ubuntu_version"), "24.04"),
    **dict.fromkeys(("cpu_name", "mobo_name", "disk_name"), "simulated"),
    **dict.fromkeys(("time_remaining", "time_remaining_isbid", "logo"), ""),
    **dict.fromkeys(("webpage", "hostname", "cluster_id")),
    "verification": "verified",
    "hosting_type": 1,
    "cpu_arch": "amd64",
    "cpu_ghz": 3.0,
    "has_avx": 1,
    "gpu_arch": "nvidia",
    "gpu_frac": 1.0,
    "gpu_lanes": 16,
    "gpu_max_power": 450.0,
    "gpu_max_temp": 70.0,
    "pci_gen": 4.0,
    "pcie_bw": 24.0,
    "cuda_max_good": 13.0,
    "driver_version": "580.95.05",
    "direct_port_count": 100,
    "disk_space": 2048.0,
    "duration": CONTRACT_S,
    "credit_discount_max": 0.0,
}


@dataclass(frozen=True)
class Offer:
    id: int
    size: GpuType
    region: str
    model: VastModel

    @property
    def min_bid_usd_per_hour(self) -> float:
        return round(self.size.usd_per_hour * self.model.min_bid_share, 6)

    def storage_usd_per_hour(self, size_gb: float) -> float:
        return size_gb * self.model.storage_usd_per_gb_month / _HOURS_PER_MONTH

    @functools.cached_property
    def host(self) -> Json:
        parts = SIZE.fullmatch(self.size.name)
        count, gpu = (int(parts[1]), parts[2].replace("_", " ")) if parts else (1, self.size.name)
        gpu_mb, capability, tflops = _GPUS.get(gpu, _GPUS["H100 SXM"])
        return _HOST | {
            **dict.fromkeys(("id", "ask_contract_id", "bundle_id"), self.id),
            **dict.fromkeys(("machine_id", "host_id"), self.id % _FIRST_ID + 1),
            **dict.fromkeys(("gpu_total_ram", "gpu_totalram"), count * gpu_mb),
            **dict.fromkeys(("total_flops", "dlperf"), count * tflops),
            **dict.fromkeys(("cpu_cores", "cpu_cores_effective"), count * 32),
            "num_gpus": count,
            "gpu_name": gpu,
            "gpu_ram": gpu_mb,
            "compute_cap": capability,
            "cpu_ram": count * 131_072,
            "geolocation": self.region,
            "public_ipaddr": str(IPv4Address(_ADDRESSES + self.id % 2**16)),
            "min_bid": self.min_bid_usd_per_hour,
            "storage_cost": self.model.storage_usd_per_gb_month,
        }

    def priced(self, disk_gb: float, bid_usd_per_hour: float | None) -> Json:
        """The host, with what it costs on these terms."""
        gpu = self.size.usd_per_hour if bid_usd_per_hour is None else bid_usd_per_hour
        disk = self.storage_usd_per_hour(disk_gb)
        value = self.host["total_flops"] / max(gpu + disk, 0.001)
        costs = {"gpuCostPerHour": gpu, "diskHour": disk, "discountTotalHour": 0.0}
        costs |= dict.fromkeys(("totalHour", "discountedTotalPerHour"), gpu + disk)
        return self.host | {
            **dict.fromkeys(("dph_total", "dph_total_adj", "discounted_dph_total"), gpu + disk),
            **dict.fromkeys(("score", "dlperf_per_dphtotal", "flops_per_dphtotal"), value),
            **dict.fromkeys(("search", "instance"), costs),
            "dph_base": gpu,
            "storage_total_cost": disk,
            "is_bid": bid_usd_per_hour is not None,
        }


class Market:
    def __init__(self, sizes: list[GpuType], regions: list[str], model: VastModel) -> None:
        kinds = [(size, region) for size in sizes for region in regions] * model.offers_per_region
        self._listed = [Offer(_FIRST_ID + at, *kind, model) for at, kind in enumerate(kinds)]
        self._ever = {offer.id: offer for offer in self._listed}

    def __iter__(self) -> Iterator[Offer]:
        return iter(self._listed)

    def find(self, id: int) -> Offer | None:
        """Listed or taken."""
        return self._ever.get(id)

    def is_listed(self, offer: Offer) -> bool:
        return self._listed[self._place(offer)] is offer

    def take(self, offer: Offer) -> None:
        if self.is_listed(offer):
            new = Offer(offer.id + len(self._listed), offer.size, offer.region, offer.model)
            self._listed[self._place(offer)] = self._ever[new.id] = new

    def _place(self, offer: Offer) -> int:
        return (offer.id - _FIRST_ID) % len(self._listed)
