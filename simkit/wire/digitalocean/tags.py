"""Tags. One exists once it has been made, or while a droplet or a volume has it."""

from dataclasses import replace

import msgspec

from simkit.ports import NotFound
from simkit.wire.digitalocean.parsing import Paging, Tag, read_body
from simkit.wire.digitalocean.state import State
from simkit.wire.messages import Json, Request, Response, Unsupported
from simkit.wire.vendor import Site, route


class _NewTag(msgspec.Struct):
    name: Tag


class _Target(msgspec.Struct):
    resource_id: str | int
    resource_type: str = "droplet"


class _Targets(msgspec.Struct):
    resources: list[_Target]


class Tags(State):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._made_tags: dict[str, None] = {}

    @route("POST", "/v2/tags")
    def create_tag(self, request: Request) -> Response:
        name = read_body(request, _NewTag)[0].name
        self._made_tags[name] = None
        return Response.json(self.get_tag(request, name), 201)

    @route("GET", "/v2/tags")
    def list_tags(self, request: Request) -> Json:
        return Paging.of(request).cut("tags", [*self._bearers().items()], lambda it: _tag(*it))

    @route("GET", "/v2/tags/{name}")
    def get_tag(self, request: Request, name: str) -> Json:
        return {"tag": _tag(name, self._bearers_of(name))}

    @route("DELETE", "/v2/tags/{name}")
    def delete_tag(self, request: Request, name: str) -> None:
        self._retag(name, self._bearers_of(name), adds=False)
        self._made_tags.pop(name, None)

    @route("POST", "/v2/tags/{name}/resources")
    @route("DELETE", "/v2/tags/{name}/resources")
    def tag_resources(self, request: Request, name: str) -> None:
        if name not in self._made_tags:
            self._bearers_of(name)
            self._made_tags[name] = None
        self._retag(name, read_body(request, _Targets)[0].resources, adds=request.method == "POST")

    def _retag(self, name: str, targets: list[_Target], *, adds: bool) -> None:
        def changed(tags: list[str]) -> list[str]:
            return [tag for tag in tags if tag != name] + [name] * adds

        for target in targets:
            if target.resource_type == "droplet":
                rental = self.rental(target.resource_id)
                tags = tuple(changed([*rental.spec.tags]))
                self.cloud.edit(rental, replace(rental.spec, tags=tags))
            elif target.resource_type == "volume":
                fields = self.volumes[str(target.resource_id)].fields
                fields["tags"] = changed(fields["tags"])
            else:
                raise Unsupported(f"tags on the resource type {target.resource_type[:100]!r}")

    def _bearers_of(self, name: str) -> list[_Target]:
        if (targets := self._bearers().get(name)) is None:
            raise NotFound
        return targets

    def _bearers(self) -> dict[str, list[_Target]]:
        tagged = [(m.tags, _Target(m.id.removeprefix("m-"))) for m in self.live_machines()]
        tagged += [(v.fields["tags"], _Target(v.id, "volume")) for v in self.volumes.values()]
        found: dict[str, list[_Target]] = {name: [] for name in self._made_tags}
        for tags, target in tagged:
            for name in tags:
                found.setdefault(name, []).append(target)
        return found


def _tag(name: str, bearers: list[_Target]) -> Json:
    counts = {
        f"{kind}s": {"count": sum(it.resource_type == kind for it in bearers)}
        for kind in ("droplet", "volume", "image", "volume_snapshot", "database")
    }
    return {"name": name, "resources": {"count": len(bearers), **counts}}
