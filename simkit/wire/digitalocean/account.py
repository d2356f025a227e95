"""The account, its SSH keys, and the look-ups that a client makes before it orders."""

import base64
import hashlib

import msgspec

from simkit.wire.digitalocean import catalog
from simkit.wire.digitalocean.parsing import Paging, read_body
from simkit.wire.digitalocean.projects import OWNER_UUID
from simkit.wire.digitalocean.state import State, Table
from simkit.wire.messages import HttpError, Json, Request, Response
from simkit.wire.vendor import Site, route

_FIRST_KEY_ID = 500_001


class _NewKey(msgspec.Struct):
    name: str
    public_key: str


class _Renaming(msgspec.Struct):
    name: str | None = None


class Account(State):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._keys: Table[Json] = Table()  # By fingerprint.
        self._fingerprints: dict[str, str] = {}  # By id, of every key that there has been.

    @route("GET", "/v2/account")
    def account(self, request: Request) -> Json:
        addresses = self.model.digitalocean.address_quota
        return {
            "account": {
                "uuid": OWNER_UUID,
                "name": "simkit",
                "email": "user@example.com",
                "email_verified": True,
                "status": "active",
                "status_message": "",
                "droplet_limit": self.cloud.model.quota,
                "floating_ip_limit": addresses,
                "reserved_ip_limit": addresses,
                "team": {"uuid": OWNER_UUID, "name": "My Team"},
            }
        }

    @route("POST", "/v2/account/keys")
    def add_key(self, request: Request) -> Response:
        new, others = read_body(request, _NewKey)
        fingerprint = _fingerprint(new.public_key)
        if fingerprint in self._keys:
            raise HttpError(422, "SSH Key is already in use on your account")
        number = _FIRST_KEY_ID + len(self._fingerprints)
        key = others | msgspec.structs.asdict(new) | {"id": number, "fingerprint": fingerprint}
        self._keys[fingerprint], self._fingerprints[str(number)] = key, fingerprint
        return Response.json({"ssh_key": key}, 201)

    @route("GET", "/v2/account/keys")
    def list_keys(self, request: Request) -> Json:
        return Paging.of(request).cut("ssh_keys", [*self._keys.values()], dict)

    @route("GET", "/v2/account/keys/{key}")
    def get_key(self, request: Request, key: str) -> Json:
        return {"ssh_key": self._key(key)}

    @route("PUT", "/v2/account/keys/{key}")
    def rename_key(self, request: Request, key: str) -> Json:
        found = self._key(key)
        found["name"] = read_body(request, _Renaming)[0].name or found["name"]
        return {"ssh_key": found}

    @route("DELETE", "/v2/account/keys/{key}")
    def delete_key(self, request: Request, key: str) -> None:
        found = self._keys.pop(self._key(key)["fingerprint"])
        self._fingerprints[str(found["id"])] = ""

    @route("GET", "/v2/sizes")
    def list_sizes(self, request: Request) -> Json:
        model = self.model.machines
        sizes = catalog.listed_sizes(model)
        return Paging.of(request).cut("sizes", sizes, lambda it: catalog.size_json(it, model))

    @route("GET", "/v2/regions")
    def list_regions(self, request: Request) -> Json:
        model = self.model.machines
        slugs = catalog.listed_regions(model)
        return Paging.of(request).cut("regions", slugs, lambda it: catalog.region_json(it, model))

    @route("GET", "/v2/images")
    def list_images(self, request: Request) -> Json:
        query = request.query
        wants_own = query.get("private", "").lower() == "true" or query.get("tag_name")
        slugs = () if wants_own or query.get("type") == "application" else catalog.LISTED_IMAGES
        return Paging.of(request).cut("images", slugs, catalog.image_json)

    @route("GET", "/v2/images/{image}")
    def get_image(self, request: Request, image: str) -> Json:
        return {"image": catalog.image_json(image)}

    @route("GET", "/v2/snapshots")
    @route("GET", "/v2/droplets/{owner}/snapshots")
    @route("GET", "/v2/volumes/{owner}/snapshots")
    def list_snapshots(self, request: Request, owner: str | None = None) -> Json:
        """None can be made."""
        if owner and owner not in self.volumes:
            self.rental(owner)
        return Paging.of(request).reply("snapshots", [], 0)

    def _key(self, id_or_fingerprint: str) -> Json:
        return self._keys[self._fingerprints.get(id_or_fingerprint, id_or_fingerprint)]


def _fingerprint(public_key: str) -> str:
    kind, material, *_ = [*public_key.split(), "", ""]
    if not (kind.startswith(("ssh-", "ecdsa-", "sk-")) and material):
        raise HttpError(422, "public_key must be in OpenSSH's format, as in 'ssh-ed25519 AAAA...'")
    try:
        data = base64.b64decode(material, validate=True)
    except ValueError:
        data = material.encode()  # A dummy key will do.
    return hashlib.md5(data, usedforsecurity=False).digest().hex(":")
