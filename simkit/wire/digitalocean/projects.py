"""Projects. Whatever is made without one joins the default project."""

import re
from typing import Annotated, Literal

import msgspec

from simkit.wire.digitalocean.parsing import Paging, read_body
from simkit.wire.digitalocean.state import FIRST_PROJECT, State
from simkit.wire.messages import HttpError, Json, Request, Response, timestamp
from simkit.wire.vendor import Site, route

OWNER_UUID = "00000000-0000-4000-8000-000000000001"
_Text = Annotated[str, msgspec.Meta(max_length=255)]
_ROUTES = {"droplet": "droplets", "volume": "volumes", "floatingip": "reserved_ips"}


class _Settings(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=175)] | None = None
    purpose: _Text | None = None
    description: _Text | None = None
    environment: Literal["", "Development", "Staging", "Production"] | None = None
    is_default: bool | None = None


class _Assignment(msgspec.Struct):
    resources: list[str] = []


class Projects(State):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.projects[FIRST_PROJECT] = _new(FIRST_PROJECT, timestamp(self.date_at(0)))
        self._project_names = {"first-project"}

    @route("POST", "/v2/projects")
    def create_project(self, request: Request) -> Response:
        if not (request.json().get("name") and request.json().get("purpose")):
            raise HttpError(422, "a project needs a name and a purpose")
        blank = _new(self.new_uuid(), self.today) | {"name": None}
        return Response.json(self._save(request, blank), 201)

    @route("GET", "/v2/projects")
    def list_projects(self, request: Request) -> Json:
        return Paging.of(request).cut("projects", [*self.projects.values()], self._project)

    @route("GET", "/v2/projects/{key}")
    def get_project(self, request: Request, key: str) -> Json:
        return {"project": self._project(self._found(key))}

    @route("PUT", "/v2/projects/{key}")
    @route("PATCH", "/v2/projects/{key}")
    def update_project(self, request: Request, key: str) -> Json:
        return self._save(request, self._found(key))

    @route("DELETE", "/v2/projects/{key}")
    def delete_project(self, request: Request, key: str) -> None:
        key = self._found(key)["id"]
        if key == self.default_project or any(map(self._exists, self.members[key])):
            raise HttpError(412, "cannot delete the default project, or one that has resources")
        self._project_names.remove(self.projects.pop(key)["name"])

    @route("GET", "/v2/projects/{key}/resources")
    def list_members(self, request: Request, key: str) -> Json:
        urns = [*filter(self._exists, self.members[self._found(key)["id"]])]
        return Paging.of(request).cut("resources", urns, lambda it: self._member(request, it, "ok"))

    @route("POST", "/v2/projects/{key}/resources")
    def add_members(self, request: Request, key: str) -> Json:
        project, shown = self._found(key)["id"], []
        urns = read_body(request, _Assignment)[0].resources
        if not all(re.fullmatch(r"do:[a-z]+:.+", urn) for urn in urns):
            raise HttpError(422, "a resource is named as in do:droplet:7")
        for urn in (it.replace("do:reservedip:", "do:floatingip:") for it in urns):
            if self._exists(urn):
                self.assign(urn, project)
                shown.append(self._member(request, urn, "assigned"))
            else:
                shown.append({"urn": urn, "status": "not_found"})
        return {"resources": shown}

    def _found(self, key: str) -> Json:
        return self.projects[self.default_project if key == "default" else key]

    def _save(self, request: Request, old: Json) -> Json:
        settings, others = read_body(request, _Settings)
        given = {name: value for name, value in msgspec.structs.asdict(settings).items() if value}
        new = others | old | given | {"updated_at": self.today}
        if new["name"] != old["name"] and new["name"] in self._project_names:
            raise HttpError(409, "name is already in use")
        self._project_names.discard(old["name"])
        self._project_names.add(new["name"])
        self.projects[new["id"]] = new
        if settings.is_default:
            self.default_project = new["id"]
        return {"project": self._project(new)}

    def _exists(self, urn: str) -> bool:
        _, kind, key = urn.split(":", 2)
        if kind == "droplet":
            return self.live_rental(key) is not None
        return key in {"volume": self.volumes, "floatingip": self.addresses}.get(kind, ())

    def _member(self, request: Request, urn: str, status: str) -> Json:
        _, kind, key = urn.split(":", 2)
        link = f"{request.url.removesuffix(request.path)}/v2/{_ROUTES[kind]}/{key}"
        joined = self.members[self.project_of[urn]][urn]
        return {"urn": urn, "assigned_at": joined, "links": {"self": link}, "status": status}

    def _project(self, project: Json) -> Json:
        return project | {"is_default": project["id"] == self.default_project}


def _new(key: str, created: str) -> Json:
    return {
        "id": key,
        "owner_uuid": OWNER_UUID,
        "owner_id": 1,
        "name": "first-project",
        "description": "",
        "purpose": "",
        "environment": "Development",
        "created_at": created,
        "updated_at": created,
    }
