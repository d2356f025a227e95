"""Pods, over the machine port. What a machine has no field for travels as its spec's details."""

import re
from collections.abc import Callable
from dataclasses import replace

from simkit.fakes.machines import FakeMachines
from simkit.fakes.machines.rental import Rental
from simkit.fakes.machines.terms import Terms, VendorSpec
from simkit.fakes.sections import GpuType
from simkit.files.durations import HOURS_PER_MONTH
from simkit.ports import InvalidRequest, NotFound, read_all
from simkit.ports.machines import Machine, MachinePort
from simkit.wire.fields import other_fields
from simkit.wire.messages import Unsupported, timestamp
from simkit.wire.runpod.catalog import CPU, CUDA_VERSION, GB_PER_VCPU, INSTANCE_ID, Catalog
from simkit.wire.runpod.endpoints import CONTAINER, over_template
from simkit.wire.runpod.errors import NoCredit
from simkit.wire.runpod.records import (
    USER_ID,
    Record,
    Records,
    Registries,
    picked,
    referred_to,
    split,
)
from simkit.wire.vendor import Vendor

PUBLIC_TEMPLATE_PREFIX = "runpod-"
_FIRST_PUBLIC_PORT = 40_000
_STATUSES = {"booting": "STARTING", "active": "RUNNING", "off": "EXITED", "failed": "ERROR"}
_NEW: Record = {"name": "my pod", "containerDiskInGb": 50, "volumeInGb": 0, "locked": False}
_DISKS = ("containerDiskInGb", "volumeInGb")
_FROM_TEMPLATE = (*CONTAINER, "startSsh")
_PROVISIONING_SHARE = 1 / 3  # Of the first boot.
_VCPUS_PER_GPU, _MEMORY_GB_PER_GPU = 8, 64


class Pods:
    def __init__(
        self,
        vendor: Vendor,
        catalog: Catalog,
        stores: tuple[Records, Records, Registries],
        public_key: Callable[[], str | None],
    ) -> None:
        self._vendor = vendor
        self._catalog = catalog
        self._templates, self._volumes, self._registries = stores
        self._public_key = public_key
        self._port = vendor.port(MachinePort)
        self._truth: FakeMachines = vendor.truth(MachinePort)

    async def create(self, given: Record) -> Record:
        other_fields(given, "a RunPod pod", not_modelled=("terminateAfter", "stopAfter"))
        pod = _NEW | self._over_template(given)
        if pod.get("networkVolumeId"):
            home = referred_to(self._volumes, pod["networkVolumeId"])["dataCenterId"]
            if home not in (pod.get("dataCenterIds") or split(pod.get("dataCenterId")) or [home]):
                raise InvalidRequest(f"the network volume is in {home}, and so must the pod be")
            pod |= {"dataCenterIds": [home], "volumeInGb": 0}
        choices = pod.pop("dataCenterIds", None) or split(pod.get("dataCenterId"))
        pod["dataCenterId"] = (choices or self._catalog.regions)[0]
        if pod.get("startSsh") and (key := self._public_key()):
            pod["env"] = {"PUBLIC_KEY": key} | pod.get("env", {})
        size = self._hardware(pod)
        terms = self._terms(pod)
        self._require_credit(terms)
        spec = VendorSpec(
            _host_name(pod["name"]),
            size.name,
            pod.get("imageName", ""),
            pod["dataCenterId"],
            terms=terms,
            details=pod,
        )
        machine = await self._port.create(spec)
        self._note_login(self._truth.rentals[machine.id])
        return self._shown(machine)

    async def get(self, key: str) -> Record:
        return self._shown(await self._port.get(key))

    async def all(self) -> list[Record]:
        return [self._shown(machine) for machine in await read_all(self._port.list)]

    async def update(self, key: str, given: Record) -> Record:
        rental, changes = self._live(key), self._over_template(given)
        for name in (*_DISKS, "networkVolumeId"):
            if name in changes and changes[name] != rental.details.get(name):
                raise Unsupported("changing the disks of a RunPod pod")
        pod = {"name": rental.spec.name, "imageName": rental.spec.image} | rental.details | changes
        spec = replace(rental.spec, name=_host_name(pod["name"]), image=pod["imageName"])
        self._truth.edit(rental, spec)
        rental.details.update(pod)
        self._note_login(rental)
        return self.current(key)

    async def delete(self, key: str) -> None:
        await self._port.destroy(key)

    async def act(self, key: str, action: str) -> Record:
        """`action` is start, stop, or a restart by any name."""
        pod = self.current(key)
        if pod.get("locked") and action != "start":
            raise InvalidRequest("the pod is locked")
        if action != "start" or pod["status"] == "ERROR":
            await self._port.power_off(key)
        if action != "stop":
            await self._port.power_on(key)
        return self._shown(self._truth.rentals[key].seen(self._vendor.now))

    def current(self, key: str) -> Record:
        """As it is, which a read need not show yet."""
        return self._shown(self._live(key).seen(self._vendor.now))

    def has_room_for(self, size: GpuType) -> bool:
        self._truth.offer(size)
        return self._truth.stock(size.name) > 0

    def _live(self, key: str) -> Rental:
        rental = self._truth.rentals.get(key)
        if rental is None or not rental.is_on_account or rental.destroyed_s <= self._vendor.now:
            raise NotFound(f"pod {key} was not found")
        return rental

    def _over_template(self, given: Record) -> Record:
        if not (key := given.get("templateId")):
            return given
        is_public = key.startswith(PUBLIC_TEMPLATE_PREFIX)
        template = {"imageName": key} if is_public else referred_to(self._templates, key)
        given = {name: value for name, value in given.items() if value != ""}
        return over_template(picked(template, _FROM_TEMPLATE), given)

    def _note_login(self, rental: Rental) -> None:
        if login := rental.details.get("containerRegistryAuthId"):
            self._registries.users[login].append(rental)

    def _hardware(self, pod: Record) -> GpuType:
        """Also enters in `pod` what it gets."""
        gpu_type = pod.get("gpuTypeId")
        count = pod["gpuCount"] = pod.get("gpuCount", 1) if gpu_type else 0
        if gpu_type and not 1 <= count <= 1024:
            raise InvalidRequest("gpuCount must be from 1 to 1,024")
        try:
            self._catalog.check_region(pod["dataCenterId"])
            size = self._catalog.size(gpu_type, count) if gpu_type else CPU
        except InvalidRequest as error:
            self._truth.lacked = str(error)
            raise
        self._truth.offer(size, pod["dataCenterId"])
        if gpu_type:
            is_community, is_spot = pod.get("cloudType") == "COMMUNITY", pod.get("interruptible")
            share = self._catalog.share(is_community=is_community, is_spot=bool(is_spot))
            price = count * pod["bidPerGpu"] if "bidPerGpu" in pod else size.usd_per_hour * share
            vcpus = max(count * pod.get("minVcpuCountPerGpu", 0), pod.get("minVcpuCount", 0))
            memory_gb = max(count * pod.get("minRamPerGpu", 0), pod.get("minMemoryInGb", 0))
            pod["vcpuCount"] = max(vcpus, count * _VCPUS_PER_GPU)
            pod["memoryInGb"] = max(memory_gb, count * _MEMORY_GB_PER_GPU)
        else:
            if named := INSTANCE_ID.fullmatch(pod.get("instanceId", "")):
                pod |= {"cpuFlavorId": named[1], "vcpuCount": int(named[2])}
            pod["cpuFlavorId"] = pod.get("cpuFlavorId") or "cpu3c"
            pod["vcpuCount"] = max(2, pod.get("vcpuCount", 0))
            pod["memoryInGb"] = pod["vcpuCount"] * GB_PER_VCPU.get(pod["cpuFlavorId"], 2)
            price = size.usd_per_hour * pod["vcpuCount"] / 2
        pod["costPerHr"] = round(price, 4)
        return size

    def _terms(self, pod: Record) -> Terms:
        rules = self._vendor.model.runpod
        if any(pod[name] < 0 for name in _DISKS):
            raise InvalidRequest("a disk's size cannot be negative")
        disks_usd = sum(pod[name] for name in _DISKS) * rules.disk_usd_per_gb_month
        return Terms(
            pod["costPerHr"] + disks_usd / HOURS_PER_MONTH,
            pod["volumeInGb"] * rules.stopped_disk_usd_per_gb_month / HOURS_PER_MONTH,
            is_preemptible=bool(pod.get("interruptible")),
        )

    def _require_credit(self, terms: Terms) -> None:
        if (balance_usd := self._vendor.model.runpod.balance_usd) is not None:
            spent_usd = self._truth.bill_usd() + self._vendor.inventory.bill_usd()
            if balance_usd - spent_usd < (terms.usd_per_hour or 0):
                raise NoCredit("Your account balance is too low to rent a pod for an hour")

    def _shown(self, machine: Machine) -> Record:
        rental, vendor = self._truth.rentals[machine.id], self._vendor
        # What stands in for the details of a machine that another vendor's routes made.
        foreign: Record = {"name": machine.name, "gpuTypeId": machine.size, "gpuCount": 1}
        pod = rental.details
        if "costPerHr" not in pod:
            pod = _NEW | foreign | {"costPerHr": rental.usd_per_hour}
        status, boot_s = _STATUSES[machine.status], rental.model.boot_s
        is_new = vendor.now < rental.created_s + boot_s * _PROVISIONING_SHARE
        is_up = machine.status == "active" and machine.public_ip is not None
        started_s = max([rental.created_s, *rental.switched_s[1::2]])
        uptime_s = max(0, int(vendor.now - started_s - boot_s)) if is_up else 0
        ports = _mapped(pod.get("ports"), machine.public_ip)
        host = {"podHostId": f"{machine.id}-host", "gpuDisplayName": pod.get("gpuTypeId")}
        host |= picked(pod, ("gpuTypeId",)) | {"dataCenterId": machine.region}
        return pod | {
            "id": machine.id,
            "imageName": rental.spec.image,
            "dataCenterId": machine.region,
            "cloudType": "COMMUNITY" if pod.get("cloudType") == "COMMUNITY" else "SECURE",
            "computeType": "GPU" if pod["gpuCount"] else "CPU",
            "cudaVersion": CUDA_VERSION if pod["gpuCount"] else None,
            "status": "PROVISIONING" if status == "STARTING" and is_new else status,
            "desiredStatus": "EXITED" if machine.status == "off" else "RUNNING",
            "interruptible": bool(pod.get("interruptible")),
            "podType": "INTERRUPTABLE" if pod.get("interruptible") else "RESERVED",
            "consumerUserId": USER_ID,
            "createdAt": timestamp(vendor.date_at(rental.created_s)),
            "lastStartedAt": timestamp(vendor.date_at(started_s)),
            "machineId": f"host-{rental.number}",
            "machine": {name: value for name, value in host.items() if value},
            "networkVolume": self._volumes.by_id.get(pod.get("networkVolumeId", "")),
            "publicIp": machine.public_ip if is_up else None,
            "uptimeSeconds": uptime_s,
            "runtime": {"uptimeInSeconds": uptime_s, "ports": ports} if is_up else None,
        }


def _host_name(name: str) -> str:
    """A machine's name is a host name, and a pod's is any text."""
    return re.sub(r"[^A-Za-z0-9.-]+", "-", name).rstrip(".-") or "pod"


def _mapped(ports: str | None, address: str | None) -> list[Record]:
    found = [re.fullmatch(r"([0-9]{1,5})/(tcp|http)", port) for port in split(ports)]
    return [
        {
            "ip": address,
            "isIpPublic": match[2] == "tcp",
            "privatePort": int(match[1]),
            "publicPort": _FIRST_PUBLIC_PORT + index,
            "type": match[2],
        }
        for index, match in enumerate(found)
        if match
    ]
