"""The built-in sections of a model file. Their defaults are in models/."""

from dataclasses import fields
from typing import Annotated, Any, Literal

import msgspec

from simkit.faults.kinds import Seconds
from simkit.ports import EndpointConfig, InstallMode

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Few = Annotated[int, msgspec.Meta(ge=1, le=64)]
Price = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1000)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Ec2Quota = Literal["standard", "g", "p"]
Spot = Literal["burst", "all"]
Markers = list[Annotated[str, msgspec.Meta(min_length=1)]]
Names = Annotated[Markers, msgspec.Meta(min_length=1)]
ENDPOINT_FIELDS = [field.name for field in fields(EndpointConfig)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a model file."""


class GpuType(Section, frozen=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    usd_per_hour: Price
    available: Count | None = None


class EndpointsModel(Section, frozen=True):
    gpus: Annotated[list[GpuType], msgspec.Meta(min_length=1)]
    regions: Annotated[list[str], msgspec.Meta(min_length=1)]
    workers_quota: Positive
    boot_s: Seconds
    visibility_delay_s: Seconds
    page_size: Positive
    max_name_length: Positive
    unique_names: bool
    throttles: bool
    immutable_fields: list[str]
    kinds_without_update: list[str]
    default_idle_timeout_s: Positive
    echoed_options: dict[str, Any]

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.immutable_fields) - set(ENDPOINT_FIELDS)):
            known = ENDPOINT_FIELDS
            raise ValueError(f"immutable_fields has {unknown[0]!r}; the fields are {known}")
        if len({gpu.name for gpu in self.gpus}) < len(self.gpus):
            raise ValueError("two GPU types have the same name")


class RunPodModel(Section, frozen=True):
    """What only RunPod's protocol has."""

    unique_inline_template_names: bool
    delete_needs_zero_workers: bool
    job_s: Seconds
    volume_usd_per_gb_month: Price
    request_limits: dict[Literal["minute", "hour", "day"], Positive]
    enforces_request_limits: bool
    page_size: Positive
    pod_usd_per_gpu_hour: dict[str, Price]
    other_usd_per_gpu_hour: Price
    community_share: Rate
    spot_share: Rate
    disk_usd_per_gb_month: Price
    stopped_disk_usd_per_gb_month: Price
    balance_usd: Price | None = None


class DigitalOceanModel(Section, frozen=True):
    volume_usd_per_gb_month: Price
    address_usd_per_month: Price
    address_quota: Count
    backups_share: Rate
    other_usd_per_gpu_hour: Price
    other_usd_per_vcpu_hour: Price
    shutdown_s: Seconds
    refuses_actions_while_creating: bool


class MachinesModel(Section, frozen=True):
    sizes: Annotated[list[GpuType], msgspec.Meta(min_length=1)]
    regions: Annotated[list[str], msgspec.Meta(min_length=1)]
    quota: Positive
    boot_s: Seconds
    address_delay_s: Seconds
    ssh_delay_s: Seconds
    visibility_delay_s: Seconds
    page_size: Positive
    max_name_length: Positive
    max_user_data_bytes: Positive
    minimum_billed_s: Seconds
    tags: bool
    idempotency_keys: bool
    hidden_from_get: bool
    locked_while_booting: bool
    request_limits: bool

    def __post_init__(self) -> None:
        if len({size.name for size in self.sizes}) < len(self.sizes):
            raise ValueError("two sizes have the same name")


class LambdaModel(Section, frozen=True):
    request_gap_s: Seconds
    launch_gap_s: Seconds
    burst_s: Seconds
    terminating_s: Seconds
    filesystem_usd_per_hour: Price


class VastModel(Section, frozen=True):
    offers_per_region: Few
    min_bid_share: Annotated[float, msgspec.Meta(gt=0, le=1)]
    storage_usd_per_gb_month: Price
    scheduling_s: Seconds
    offers_rent_once: bool
    gaps_s: dict[Literal["create", "get", "list", "change", "destroy"], Seconds]
    burst_s: Seconds


class InstanceType(Section, frozen=True):
    usd_per_hour: Price
    vcpus: Positive
    memory_gb: Amount
    gpus: Count = 0
    gpu: str = "GPU"
    gpu_memory_gb: Amount = 16
    efa_interfaces: Count = 0


class TokenBucket(Section, frozen=True):
    size: Positive
    refill_per_s: Amount


class Ec2Model(Section, frozen=True):
    """What EC2 has beside the machines' section."""

    regions: Names
    zones: Annotated[int, msgspec.Meta(ge=1, le=6)]
    stop_s: Seconds
    volume_s: Seconds
    replace_s: Annotated[float, msgspec.Meta(ge=1, le=86_400)]
    spot_notice_s: Seconds
    terminated_listed_s: Seconds
    visibility_delay_s: Seconds
    consistent_after_s: Seconds
    zonal_client_tokens: bool
    address_quota: Count
    vcpu_quotas: dict[Ec2Quota, Count]
    spot_vcpu_quotas: dict[Ec2Quota, Count]
    spot_share: Annotated[float, msgspec.Meta(ge=0, le=1)]
    address_usd_per_hour: Price
    volume_usd_per_gb_month: dict[str, Price]
    volume_usd_per_iops_month: dict[str, Price]
    volume_usd_per_mb_per_s_month: Price
    other_usd_per_vcpu_hour: dict[Ec2Quota, Price]
    buckets: dict[str, TokenBucket]
    available: dict[str, Count]
    instance_types: dict[str, InstanceType]

    def __post_init__(self) -> None:
        families = ("standard", "g", "p")
        needed = dict.fromkeys(
            ("vcpu_quotas", "spot_vcpu_quotas", "other_usd_per_vcpu_hour"), families
        )
        for name, keys in (*needed.items(), ("buckets", ("reads", "writes", "instances"))):
            if not getattr(self, name).keys() >= set(keys):
                raise ValueError(f"{name} needs all of: {', '.join(keys)}")


class CommandsModel(Section, frozen=True):
    connect_timeout_s: Seconds
    bootstrap_s: Seconds
    training_s: Seconds
    training_lines: Annotated[int, msgspec.Meta(ge=1, le=10_000)]
    bootstrap_markers: Markers
    training_markers: Markers


class PodsModel(Section, frozen=True):
    has_nodes: bool
    has_controllers: bool
    nodes: Annotated[int, msgspec.Meta(ge=1, le=5000)]
    gpus: Count
    gpu_quota: Count
    usd_per_gpu_hour: Price
    schedule_s: Seconds
    boot_s: Seconds
    job_s: Seconds
    shutdown_s: Seconds
    silence_s: Seconds
    boot_failures: Positive
    page_size: Positive
    history_limit: Positive
    reorder_events: bool
    weak_reads: bool
    ignores_policies: bool


class SnapshotsModel(Section, frozen=True):
    fetch_s: Seconds
    hang_s: Seconds

    def __post_init__(self) -> None:
        if self.hang_s < self.fetch_s:
            raise ValueError("hang_s must be at least fetch_s")


class TasksModel(Section, frozen=True):
    gpus: Names
    frameworks: Names
    slots: Annotated[int, msgspec.Meta(ge=1, le=100_000)]
    run_s: Annotated[list[Seconds], msgspec.Meta(min_length=1)]
    visibility_delay_s: Seconds
    page_size: Positive
    max_page_size: Positive
    order: Literal["newest-first", "oldest-first", "last-updated-first"]
    queue_limit: Count
    rejects_duplicates: bool
    archives_finished: bool


class WeightsModel(Section, frozen=True):
    tensors: Annotated[int, msgspec.Meta(ge=2, le=256)]
    tensor_elements: Annotated[int, msgspec.Meta(ge=8, le=65_536)]
    shards: Few
    trainer_replicas: Few
    page_size: Few
    transfer_s: Seconds
    install_s: Seconds
    install_modes: Annotated[list[InstallMode], msgspec.Meta(min_length=1)]
    lease_ttl_s: Annotated[float, msgspec.Meta(ge=1, le=86_400)]
    cleanup_s: Seconds

    def __post_init__(self) -> None:
        if self.cleanup_s <= self.lease_ttl_s:
            raise ValueError("cleanup_s must be above lease_ttl_s, for a lease to expire within it")
        if "staged" not in self.install_modes:
            raise ValueError('install_modes needs "staged", or no rank could get a first version')


class CapacityModel(Section, frozen=True):
    """What GPUs cost in a what-if, and how often they cannot be had."""

    warm_usd_per_gpu_hour: Price
    burst_usd_per_gpu_hour: Price
    spot: Spot
    preemptions_per_hour: Rate
    outages_per_day: Rate
    outage_s: Seconds
