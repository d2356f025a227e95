"""GPU machines, rented whole and billed from creation to destruction, even while powered off."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from simkit.ports.operations import Page, operation, port

__all__ = ["Machine", "MachineCapabilities", "MachinePort", "MachineSpec"]

MachineStatus = Literal["booting", "active", "off", "failed"]


@dataclass(frozen=True)
class MachineSpec:
    name: str
    size: str
    image: str
    region: str | None = None  # None leaves it to the cloud.
    ssh_keys: tuple[str, ...] = ()  # Ids or fingerprints of keys that the cloud already has.
    tags: tuple[str, ...] = ()
    user_data: str = field(default="", repr=False)  # May hold secrets.
    # Up to 64 ASCII characters. A cloud that does not declare `idempotency_keys` ignores it.
    idempotency_key: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        for name in ("ssh_keys", "tags"):
            given: Any = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))


@dataclass(frozen=True)
class Machine:
    """An active machine is powered on. The public address may come later, and SSH later still."""

    id: str
    name: str
    size: str
    region: str
    status: MachineStatus
    public_ip: str | None = None
    private_ip: str | None = None
    tags: tuple[str, ...] = ()

    def __str__(self) -> str:
        address = f" at {self.public_ip}" if self.public_ip else ""
        return f"{self.id} ({self.name}, {self.status}{address})"


@dataclass(frozen=True)
class MachineCapabilities:
    """What an adapter declares about its vendor."""

    visibility_delay_s: float  # Reads show every write that is older than this.
    late_apply_s: float  # A request that has not taken effect after this long never will.
    max_name_length: int = 63
    tags: bool = True  # A cloud without tags refuses a spec that has any.
    # A create that repeats an earlier one, key and all, returns that machine and makes no other.
    idempotency_keys: bool = False


@port("machines")
class MachinePort(Protocol):
    """Names need not be unique: without an idempotency key, each create makes a machine."""

    @property
    def capabilities(self) -> MachineCapabilities: ...

    @operation("create", "create machine {spec.name}")
    async def create(self, spec: MachineSpec) -> Machine:
        """Accepted, and billing. Whether it boots shows only in later reads."""

    @operation("read", "get {machine_id}")
    async def get(self, machine_id: str) -> Machine: ...

    @operation("list", "list machines")
    async def list(self, cursor: str | None = None) -> Page[Machine]:
        """Every machine on the account, whatever its status."""

    @operation("write", "power off {machine_id}")
    async def power_off(self, machine_id: str) -> None:
        """The bill keeps running."""

    @operation("write", "power on {machine_id}")
    async def power_on(self, machine_id: str) -> None: ...

    @operation("write", "destroy {machine_id}")
    async def destroy(self, machine_id: str) -> None:
        """The only way to end the bill."""
