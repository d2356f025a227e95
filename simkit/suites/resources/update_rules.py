"""The rule for a controller that claims to change endpoints in place."""

from collections.abc import Iterable

from simkit.fakes.endpoints import FakeEndpoints
from simkit.invariants.base import SubjectRequest
from simkit.invariants.resources import CONFIG_FIELDS, CloudRule
from simkit.kernel.history import Event
from simkit.ports import EndpointConfig


class UpdatesInPlace(CloudRule):
    name = "updates-in-place"
    harm = "outage"
    meaning = "A deploy does not delete an endpoint that the vendor could update."

    def __init__(self, cloud: FakeEndpoints, names: Iterable[str] = ()) -> None:
        super().__init__(cloud, names)
        self._running: list[SubjectRequest] = []
        self._is_undisturbed = True

    def on_fault(self, event: Event) -> None:
        self._is_undisturbed = False

    def on_begin(self, event: Event) -> None:
        if event.data.action in ("deploy", "undeploy"):
            self._running = [*(it for it in self._running if it.status == "running"), event.data]

    def on_send(self, event: Event) -> None:
        if event.data.operation != "endpoints.delete" or not self._is_undisturbed:
            return
        name = self._written_name(event.data)
        asked = [it for it in self._running if it.status == "running" and it.argument.name == name]
        live = self._live(name) if name and asked else []
        # To delete one of two is to repair.
        if len(live) == 1 and all(self._is_an_update(it, live[0].value.config) for it in asked):
            self.fail(f"deploying {name} deletes {live[0]}, which an update could have changed")

    def _is_an_update(self, request: SubjectRequest, live: EndpointConfig) -> bool:
        vendor = self._cloud.capabilities
        if request.action != "deploy" or live.kind in vendor.kinds_without_update:
            return False
        fixed = vendor.immutable_fields.intersection(CONFIG_FIELDS)
        return all(getattr(request.argument, it) in (None, getattr(live, it)) for it in fixed)
