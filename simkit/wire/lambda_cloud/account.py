"""The routes for what an account has besides instances: keys, filesystems and firewalls."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from simkit.fakes.machines.rental import Rental
from simkit.wire.lambda_cloud import bodies
from simkit.wire.lambda_cloud.catalog import REGION, region_json
from simkit.wire.lambda_cloud.errors import CodedError
from simkit.wire.messages import HttpError, Json, Request, timestamp
from simkit.wire.vendor import Site, Vendor, route

# Far from the instances' numbers, so that taking one kind of id for another shows.
_FIRST_NUMBER = 0xF << 124
_OWNER = {"id": "0" * 32, "email": "owner@example.com", "status": "active"}
_OPEN_AT_FIRST = [
    bodies.Rule("tcp", "0.0.0.0/0", "SSH", (22, 22)),
    bodies.Rule("icmp", "0.0.0.0/0", "Ping"),
]


def id_of(number: int) -> str:
    return f"{number:032x}"


def mount_point(filesystem_name: str) -> str:
    return f"/lambda/nfs/{filesystem_name}"


class Account(Vendor):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._ids = map(id_of, itertools.count(_FIRST_NUMBER))
        self._keys: dict[str, Json] = {}
        self._key_names: set[str] = set()
        self._filesystems: dict[str, Json] = {}
        self._filesystem_ids: dict[str, str] = {}  # By name.
        self._rulesets: dict[str, Json] = {}
        self._global_rules = _OPEN_AT_FIRST
        self._users: defaultdict[str, list[Rental]] = defaultdict(list)  # By the id of either.

    def _region(self, name: str) -> Json:
        if not REGION.fullmatch(name):
            raise HttpError(400, f"{name[:100]!r} is not a region, such as us-east-1")
        return region_json(name)

    def _attachments(self, launch: bodies.Launch) -> Json:
        """An instance's fields for them. An unknown one is taken to be on the real account."""
        mounts = {
            self._filesystem_ids.get(name, name): mount_point(name)
            for name in launch.file_system_names or ()
        }
        mounts |= {it.file_system_id: it.mount_point for it in launch.file_system_mounts or ()}
        rulesets = [it.id for it in launch.firewall_rulesets or ()]
        if _any_elsewhere(self._filesystems, mounts, launch.region_name):
            code = "instance-operations/launch/file-system-in-wrong-region"
            raise CodedError(code, "a filesystem is in another region")
        if _any_elsewhere(self._rulesets, rulesets, launch.region_name):
            raise HttpError(400, "a firewall ruleset is in another region")
        entries = [{"file_system_id": id, "mount_point": path} for id, path in mounts.items()]
        return {
            "file_system_names": [self._filesystems.get(id, {}).get("name", id) for id in mounts],
            **({"file_system_mounts": entries} if entries else {}),
            "firewall_rulesets": [{"id": id} for id in rulesets],
        }

    def _attach(self, rental: Rental, attachments: Json) -> None:
        for mount in attachments.get("file_system_mounts", ()):
            self._users[mount["file_system_id"]].append(rental)
        for ruleset in attachments["firewall_rulesets"]:
            self._users[ruleset["id"]].append(rental)

    def _instance_ids(self, used_id: str) -> list[str]:
        users = self._users[used_id]
        users[:] = [rental for rental in users if self.now < rental.destroyed_s]
        return [id_of(rental.number) for rental in users]

    @route("GET", "/api/v1/ssh-keys")
    def list_keys(self, request: Request) -> Json:
        return {"data": list(self._keys.values())}

    @route("POST", "/api/v1/ssh-keys")
    def add_key(self, request: Request) -> Json:
        new, id = request.json(bodies.NewKey), next(self._ids)
        if new.name in self._key_names:
            raise HttpError(400, f"there is a key named {new.name!r} already")
        self._key_names.add(new.name)
        public_key = new.public_key or f"ssh-ed25519 {id} {new.name}"
        key = self._keys[id] = {"id": id, "name": new.name, "public_key": public_key}
        return {"data": key if new.public_key else key | {"private_key": "simkit-dummy-key"}}

    @route("DELETE", "/api/v1/ssh-keys/{id}")
    def delete_key(self, request: Request, id: str) -> Json:
        if id not in self._keys:
            raise HttpError(400, "there is no such key")
        self._key_names.remove(self._keys.pop(id)["name"])
        return {"data": {}}

    @route("GET", "/api/v1/file-systems")
    def list_filesystems(self, request: Request) -> Json:
        return {"data": [self._filesystem(id) for id in self._filesystems]}

    @route("POST", "/api/v1/filesystems")
    def create_filesystem(self, request: Request) -> Json:
        new, id = request.json(bodies.NewFilesystem), next(self._ids)
        if new.name in self._filesystem_ids:
            raise CodedError("global/duplicate", f"there is a filesystem named {new.name} already")
        self._filesystems[id] = {
            "id": id,
            "name": new.name,
            "region": self._region(new.region),
            "mount_point": mount_point(new.name),
            "created": timestamp(self.date_at(self.now)),
            "created_by": _OWNER,
        }
        self._filesystem_ids[new.name] = id
        price = self.model.lambda_cloud.filesystem_usd_per_hour
        self.inventory.put("volume", id, new.name, usd_per_hour=price, scope=self.name)
        return {"data": self._filesystem(id)}

    @route("DELETE", "/api/v1/filesystems/{id}")
    def delete_filesystem(self, request: Request, id: str) -> Json:
        if self._filesystem(id)["is_in_use"]:
            raise CodedError("filesystems/filesystem-in-use", "an instance has it mounted")
        del self._filesystem_ids[self._filesystems.pop(id)["name"]]
        self.inventory.remove("volume", id)
        return {"data": {"deleted_ids": [id]}}

    def _filesystem(self, id: str) -> Json:
        if id not in self._filesystems:
            raise HttpError(404, "there is no such filesystem")
        return self._filesystems[id] | {"is_in_use": bool(self._instance_ids(id))}

    @route("GET", "/api/v1/firewall-rules")
    @route("PUT", "/api/v1/firewall-rules")
    def global_rules(self, request: Request) -> Json:
        if request.method == "PUT":
            self._global_rules = request.json(bodies.Rules).data
        return {"data": msgspec.to_builtins(self._global_rules)}

    @route("GET", "/api/v1/firewall-rulesets/global")
    @route("PATCH", "/api/v1/firewall-rulesets/global")
    def global_ruleset(self, request: Request) -> Json:
        if request.method == "PATCH":
            rules = request.json(bodies.RulesetChange).rules
            self._global_rules = self._global_rules if rules is None else rules
        rules = msgspec.to_builtins(self._global_rules)
        return {"data": {"id": "global", "name": "Global Firewall Rules", "rules": rules}}

    @route("GET", "/api/v1/firewall-rulesets")
    def list_rulesets(self, request: Request) -> Json:
        return {"data": [self._ruleset(id) for id in self._rulesets]}

    @route("POST", "/api/v1/firewall-rulesets")
    def create_ruleset(self, request: Request) -> Json:
        new, id = request.json(bodies.NewRuleset), next(self._ids)
        self._rulesets[id] = msgspec.to_builtins(new) | {
            "id": id,
            "region": self._region(new.region),
            "created": timestamp(self.date_at(self.now)),
        }
        return {"data": self._ruleset(id)}

    @route("GET", "/api/v1/firewall-rulesets/{id}")
    def get_ruleset(self, request: Request, id: str) -> Json:
        return {"data": self._ruleset(id)}

    @route("PATCH", "/api/v1/firewall-rulesets/{id}")
    def change_ruleset(self, request: Request, id: str) -> Json:
        change = msgspec.to_builtins(request.json(bodies.RulesetChange))
        given = {field: value for field, value in change.items() if value is not None}
        self._rulesets[id] = self._ruleset(id) | given
        return {"data": self._ruleset(id)}

    @route("DELETE", "/api/v1/firewall-rulesets/{id}")
    def delete_ruleset(self, request: Request, id: str) -> Json:
        if self._ruleset(id)["instance_ids"]:
            raise CodedError("firewall-rulesets/firewall-ruleset-in-use", "an instance uses it")
        del self._rulesets[id]
        return {"data": {}}

    def _ruleset(self, id: str) -> Json:
        if id not in self._rulesets:
            raise HttpError(404, "there is no such firewall ruleset")
        return self._rulesets[id] | {"instance_ids": self._instance_ids(id)}


def _any_elsewhere(known: dict[str, Json], ids: Iterable[str], region: str) -> bool:
    return any(known[id]["region"]["name"] != region for id in ids if id in known)
