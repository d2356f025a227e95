"""Block storage."""

import re
from typing import Annotated, Literal

import msgspec

from simkit.ports import NotFound
from simkit.wire.digitalocean.actions import Action
from simkit.wire.digitalocean.catalog import BILLED_HOURS_PER_MONTH, region_json
from simkit.wire.digitalocean.parsing import Paging, Tag, read_body
from simkit.wire.digitalocean.state import Attachable, State
from simkit.wire.messages import HttpError, Json, Request, Response
from simkit.wire.vendor import route

_Size = Annotated[int, msgspec.Meta(ge=1, le=16_384)]
_NAME = re.compile(r"[a-z][a-z0-9-]{0,63}")
_MAX_PER_DROPLET = 15


class _NewVolume(msgspec.Struct):
    name: str
    region: str
    size_gigabytes: _Size
    description: str | None = None
    filesystem_type: Literal["", "ext4", "xfs"] | None = None
    filesystem_label: str | None = None
    tags: list[Tag] | None = None
    project_id: str | None = None


class _Change(msgspec.Struct):
    type: Literal["attach", "detach", "resize"]
    droplet_id: int | None = None
    size_gigabytes: _Size | None = None
    volume_name: str = ""
    region: str | None = None


class Volumes(State):
    @route("POST", "/v2/volumes")
    def create_volume(self, request: Request) -> Response:
        new, others = read_body(request, _NewVolume, not_modelled=("snapshot_id",))
        region, project = self.checked_region(new.region), self.checked_project(new.project_id)
        if not _NAME.fullmatch(new.name):
            rule = "up to 64 lower-case letters, digits and dashes, and begins with a letter"
            raise HttpError(422, f"a volume's name has {rule}")
        if (region, new.name) in self.volumes_by_name:
            raise HttpError(409, "a volume with that name already exists")
        texts = ("name", "description", "filesystem_type", "filesystem_label")
        fields = others | {name: getattr(new, name) or "" for name in texts}
        fields |= {"tags": new.tags or [], "created_at": self.today}
        volume = Attachable("volume", self.new_uuid(), region, fields)
        self.volumes[volume.id] = self.volumes_by_name[region, new.name] = volume
        self._resize(volume, new.size_gigabytes)
        self.assign(f"do:volume:{volume.id}", project)
        return Response.json({"volume": self._volume(volume)}, 201)

    @route("GET", "/v2/volumes")
    def list_volumes(self, request: Request) -> Json:
        name, region = request.query.get("name"), request.query.get("region")
        found = [
            volume
            for (its_region, its_name), volume in self.volumes_by_name.items()
            if its_name == (name or its_name) and its_region == (region or its_region)
        ]
        return Paging.of(request).cut("volumes", found, self._volume)

    @route("GET", "/v2/volumes/{key}")
    def get_volume(self, request: Request, key: str) -> Json:
        return {"volume": self._volume(self.volumes[key])}

    @route("DELETE", "/v2/volumes")
    @route("DELETE", "/v2/volumes/{key}")
    def delete_volume(self, request: Request, key: str | None = None) -> None:
        query = request.query
        volume = self.volumes[key] if key else self._named(query.get("region"), query.get("name"))
        if self.holder(volume):
            raise HttpError(409, "an attached volume cannot be deleted")
        self.release(volume)

    @route("POST", "/v2/volumes/actions")
    @route("POST", "/v2/volumes/{key}/actions")
    def change_volume(self, request: Request, key: str | None = None) -> Response:
        change = read_body(request, _Change)[0]
        if key:
            volume = self.volumes[key]
        else:
            region = change.region or self.region_of(self.rental(change.droplet_id))
            volume = self._named(region, change.volume_name)
        if change.type == "resize":
            self._resize(volume, change.size_gigabytes or 0)
        else:
            self._move(volume, change)
        action = Action(f"{change.type}_volume", "volume", volume.id, volume.region)
        return Response.json({"action": self.actions.begin(action)}, 202)

    @route("GET", "/v2/volumes/{key}/actions")
    def list_volume_actions(self, request: Request, key: str) -> Json:
        actions = self.actions.newest_first(self.volumes[key].id)
        return Paging.of(request).cut("actions", actions, self.actions.shown)

    @route("GET", "/v2/volumes/{key}/actions/{number}")
    def get_volume_action(self, request: Request, key: str, number: str) -> Json:
        return {"action": self.actions.shown(self.actions.found(number, key))}

    def _named(self, region: str | None, name: str | None) -> Attachable:
        if not (region and name):
            raise HttpError(422, "give the volume's name and its region")
        if (region, name) not in self.volumes_by_name:
            raise NotFound
        return self.volumes_by_name[region, name]

    def _move(self, volume: Attachable, change: _Change) -> None:
        rental, holder = self.rental(change.droplet_id), self.holder(volume)
        if change.type == "detach" and holder is not rental:
            raise HttpError(422, "the volume is not attached to that droplet")
        if holder not in (None, rental):
            raise HttpError(422, "the volume is already attached to another droplet")
        if holder is None and len(self.attached(rental, "volume")) == _MAX_PER_DROPLET:
            raise HttpError(422, f"a droplet can have {_MAX_PER_DROPLET} volumes at most")
        self.attach(volume, rental if change.type == "attach" else None)

    def _resize(self, volume: Attachable, size_gb: int) -> None:
        if size_gb < volume.fields.get("size_gigabytes", 0):
            raise HttpError(422, "size_gigabytes can only grow")
        volume.fields["size_gigabytes"] = size_gb
        price = size_gb * self.model.digitalocean.volume_usd_per_gb_month / BILLED_HOURS_PER_MONTH
        name, settings = volume.fields["name"], {"size": size_gb}
        self.inventory.put(
            "volume", volume.id, name, usd_per_hour=price, scope=volume.region, settings=settings
        )

    def _volume(self, volume: Attachable) -> Json:
        holder = self.holder(volume)
        return volume.fields | {
            "id": volume.id,
            "region": region_json(volume.region, self.model.machines),
            "droplet_ids": [holder.number] if holder else [],
        }
