"""An order for an instance, and the instance as the API shows it."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from simkit.fakes.machines.rental import Rental
from simkit.ports import Machine
from simkit.wire.messages import Json
from simkit.wire.vast.offers import CONTRACT_S, Offer

DEFAULT_DISK_GB = 8.0
Bid = Annotated[float, Meta(ge=0.001, le=128)]
Label = Annotated[str, Meta(max_length=1024)]
SizeGb = Annotated[float, Meta(ge=0, le=1e6)]
State = Literal["running", "stopped"]
_FIRST_HOST_PORT = 40_000
_FLAG = re.compile(r"(-[ep]) +((?:\"[^\"]*\"|'[^']*'|\S)+)")
_PORT = re.compile(r"-p [0-9]+:([0-9]+)(/udp|/tcp)?")
_MEASUREMENTS = ("mem_limit", "mem_usage", "vmem_usage", "gpu_util", "gpu_temp")
_UNSET = ("template_id", "template_name", "credit_balance", "credit_discount", *_MEASUREMENTS)


class VolumeInfo(Struct):
    volume_id: int
    create_new: bool = False
    size: SizeGb | None = None
    name: str | None = None
    mount_path: str | None = None


class Order(Struct):
    """The body of an accept. Clients send null for what is unset."""

    image: str | None = None
    template_hash_id: str | None = None
    label: Label | None = None
    disk: SizeGb | None = None
    price: Bid | None = None
    target_state: State | None = None
    cancel_unavail: bool | None = None
    runtype: str | None = None
    env: dict[str, Any] | str | None = None
    onstart: Annotated[str, Meta(max_length=4048)] | None = None
    args: list[str] | None = None
    volume_info: VolumeInfo | None = None

    def variables(self) -> list[list[str]]:
        """Vast.ai keeps a port mapping as a variable whose name is Docker's flag."""
        if not isinstance(self.env, str):
            return [[name, str(value)] for name, value in (self.env or {}).items()]
        return [
            [*value.partition("=")[::2]] if flag == "-e" else [f"-p {value}", "1"]
            for flag, value in _FLAG.findall(self.env)
        ]


class Change(Struct):
    state: State | None = None
    label: Label | None = None
    ids: list[int] | None = None


@dataclass
class Contract:
    """What the machines fake does not know of an instance."""

    offer: Offer
    order: Order
    kept: Json = field(default_factory=dict)  # The order's other fields, to echo.
    volume_ids: list[int] = field(default_factory=list)
    keys: dict[int, Json] = field(default_factory=dict)

    @property
    def disk_gb(self) -> float:
        return self.order.disk or DEFAULT_DISK_GB

    @property
    def is_outbid(self) -> bool:
        return self.order.price is not None and self.order.price < self.offer.min_bid_usd_per_hour

    @property
    def usd_per_hour(self) -> float:
        total: float = self.offer.priced(self.disk_gb, self.order.price)["dph_total"]
        return total


def instance_json(
    machine: Machine, rental: Rental, contract: Contract, now_s: float, epoch_s: float
) -> Json:
    """`epoch_s` is the Unix time at which the world began."""
    order, age_s = contract.order, now_s - rental.created_s
    actual, intended = _statuses(machine, contract, age_s)
    shown = contract.kept | contract.offer.priced(contract.disk_gb, order.price)
    ports = _ports(order) if actual == "running" else {}
    return shown | {
        **dict.fromkeys(_UNSET),
        **dict.fromkeys(("intended_status", "cur_state", "next_state"), intended),
        **dict.fromkeys(("cpu_util", "disk_util", "disk_usage"), 0.0),
        **dict.fromkeys(("client_run_time", "host_run_time"), age_s / 3600),
        **({"ports": ports} if ports else {}),
        "id": rental.number,
        "label": order.label,
        "actual_status": actual,
        "status_msg": actual and f"the container is {actual}",
        "template_hash_id": order.template_hash_id,
        "image_uuid": rental.spec.image,
        "image_args": order.args or [],
        "image_runtype": order.runtype or ("args" if order.args else "ssh"),
        "extra_env": order.variables(),
        "onstart": order.onstart or "",
        "jupyter_token": "simkit-dummy-token",
        "public_ipaddr": rental.public_ip,
        "local_ipaddrs": f"{rental.private_ip} \n",
        # The real one is a proxy. This is where the fake of SSH answers.
        "ssh_host": rental.public_ip,
        "ssh_idx": "1",
        "ssh_port": 10_000 + 2 * (rental.number % 10_000),
        "machine_dir_ssh_port": _FIRST_HOST_PORT - 1,
        "direct_port_start": _FIRST_HOST_PORT,
        "direct_port_end": _FIRST_HOST_PORT + shown["direct_port_count"] - 1,
        "start_date": epoch_s + rental.created_s,
        "end_date": epoch_s + rental.created_s + CONTRACT_S,
        "uptime_mins": age_s / 60 if actual == "running" else None,
        "disk_space": contract.disk_gb,
        "country_code": contract.offer.region[-2:],
        "volume_info": [{"id": id} for id in contract.volume_ids],
    }


def _statuses(machine: Machine, contract: Contract, age_s: float) -> tuple[str | None, State]:
    """The actual one and the intended one."""
    if machine.status == "off":
        # Only a bid can be displaced. Any other instance stops unasked only with its host.
        is_stopped = contract.order.target_state == "stopped" or contract.order.price is not None
        return ("exited", "stopped") if is_stopped else ("offline", "running")
    if machine.status == "booting":
        return None if age_s < contract.offer.model.scheduling_s else "loading", "running"
    return "running" if machine.status == "active" else "exited", "running"


def _ports(order: Order) -> Json:
    mapped = [_PORT.fullmatch(name) for name, _ in order.variables()]
    names = ["22/tcp"] if "_direc" in (order.runtype or "") else []
    names += [match[1] + (match[2] or "/tcp") for match in mapped if match]
    return {
        name: [{"HostIp": "0.0.0.0", "HostPort": str(port)}]
        for port, name in enumerate(names, _FIRST_HOST_PORT)
    }
