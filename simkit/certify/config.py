"""The file given as --config: where the service is, what to make there, and the limits."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from simkit.errors import InputError
from simkit.fakes.sections import Price
from simkit.faults.kinds import Seconds
from simkit.files.toml import convert, normalize_keys, read_toml, require_format

FORMAT = 1
_Span = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
_Rate = Annotated[float, msgspec.Meta(ge=0.001, le=10_000)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=100_000)]
_Text = Annotated[str, msgspec.Meta(min_length=1, max_length=2000)]


class TargetConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: _Text | None = None  # None means the vendor's own address.
    name: _Text | None = None  # What the certificate calls it.
    token_variable: _Text | None = None  # None means the adapter's own.
    timeout_s: _Span = 30.0
    requests_per_s: _Rate | None = None  # None means as fast as the service allows.
    creates_per_s: _Rate | None = None
    options: dict[str, Any] = {}  # For the adapter.


class ResourceConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    size: _Text | None = None
    image: _Text | None = None
    region: _Text | None = None
    namespace: _Text = "default"
    usd_per_hour: Price | None = None
    minimum_billed_s: Seconds = 0.0
    page_size: _Count = 2  # The clause on paging makes one more than this.
    options: dict[str, Any] = {}  # For the contract.


class _ContractOptions(msgspec.Struct, forbid_unknown_fields=True):
    """What resource.options may hold. A mistake here would otherwise be blamed on the adapter."""

    ssh_keys: list[str | int] | str | int = []
    endpoint: dict[str, Any] = {}
    service_account: _Text = "default"
    gpus: _Count = 0
    bucket: Annotated[str, msgspec.Meta(pattern=r"^[^/\s]+$")] = ""
    lease_ttl_s: Annotated[float, msgspec.Meta(ge=2, le=86_400)] = 4.0
    task_type: _Text = ""
    framework: _Text = ""
    strategy_id: _Text | int = ""
    config_params: str = ""


class Deadlines(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ready_s: _Span = 600.0
    gone_s: _Span = 120.0
    cleanup_s: _Span = 300.0
    poll_s: _Span = 2.0
    # These two take the place of what the adapter declares.
    visibility_delay_s: Seconds | None = None
    late_apply_s: Seconds | None = None


class Caps(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    resources: _Count = 6  # Alive at once.
    creates: _Count = 200  # In all.
    time_s: _Span = 1800.0  # Cleanup comes on top.
    usd: Price = 10.0


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Annotated[int, msgspec.Meta(ge=FORMAT, le=FORMAT)] = FORMAT
    target: TargetConfig = TargetConfig()
    resource: ResourceConfig = ResourceConfig()
    deadlines: Deadlines = Deadlines()
    caps: Caps = Caps()


def load_config(path: Path) -> Config:
    content = read_toml(path)
    if not content:
        raise InputError(f"{path} sets nothing")
    require_format(content, FORMAT, str(path))
    if isinstance(target := content.get("target"), dict) and "token" in map(str.lower, target):
        raise InputError(
            f"{path}: target.token: keep the token in an environment variable, "
            "and name that as target.token_variable"
        )
    config = convert(normalize_keys(content, Config, str(path)), Config, str(path))
    options = _contract_options(config.resource.options, f"{path}: resource.options")
    return replace(config, resource=replace(config.resource, options=options))


def _contract_options(given: dict[str, Any], origin: str) -> dict[str, Any]:
    options: dict[str, Any] = normalize_keys(given, _ContractOptions, origin)
    # A vendor's console shows a key's id as a number, and the port takes text.
    if keys := convert(options, _ContractOptions, origin).ssh_keys:
        options["ssh_keys"] = [str(key) for key in (keys if isinstance(keys, list) else [keys])]
    return options
