"""Stands between a certification and an account. Every call to an adapter goes through it."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from simkit.adapters import Adapter
from simkit.adapters.base import SHORTEST_SECRET, SHOWN_CHARACTERS
from simkit.certify.budget import CapReached, CapTracker
from simkit.certify.config import Deadlines
from simkit.certify.errors import Skipped
from simkit.certify.ledger import Entry, RunLedger
from simkit.certify.limits import RateLimits
from simkit.certify.met import names_in
from simkit.certify.pace import Pace
from simkit.certify.tracker import ResourceTracker, TrackedResource
from simkit.faults.link import operations_of
from simkit.ports import NotFound, RateLimited, Rejected, Unavailable
from simkit.ports.operations import PORT_NAMES
from simkit.redaction import redact

_KEPT_CALLS = 30


class Forbidden(Exception):
    """The call could touch something that is not the run's own. It was not sent."""


class Guard:
    """`port` is the adapter's port, less whatever is not this run's to do. It never retries."""

    def __init__(
        self,
        adapter: Adapter,
        protocol: Any,
        tracker: ResourceTracker,
        ledger: RunLedger,
        budget: CapTracker,
        deadlines: Deadlines,
        *,
        limits: RateLimits,
        pace: Pace,
        allow_permanent: bool = False,
    ) -> None:
        self.protocol = protocol
        self.port_name = PORT_NAMES[protocol]
        self.tracker = tracker
        self.ledger = ledger
        self.prefix = ledger.header.prefix
        self.port: Any = GuardedPort(self, self.call)
        self.unguarded = limits.port(adapter, protocol)
        self.limits = limits
        self.met: set[str] = set()  # The states, errors and fields that the clause has come across.
        self.operations = operations_of(protocol)
        self.calls: deque[str] = deque(maxlen=_KEPT_CALLS)  # The latest, redacted.
        # The first cap that refused a call, even if the caller swallowed the refusal.
        self.cap_reached: CapReached | None = None
        self.leaks: list[str] = []  # Replies and errors that showed the token, redacted.
        self.closed = False
        self.removed_places: set[tuple[str, str, str]] = set()
        self._creating: set[asyncio.Task[Any]] = set()
        self.redacted = adapter.redacted
        self._adapter = adapter
        self._budget = budget
        self._pace = pace
        self._allow_permanent = allow_permanent
        self._numbers = itertools.count(1)
        self._own_ids: dict[str, TrackedResource] = {}
        self._checked_ids: set[str] = set()
        declared = getattr(self.unguarded, "capabilities", None)
        self.visibility_s: float = _given(
            deadlines.visibility_delay_s,
            max(adapter.visibility_delay_s, getattr(declared, "visibility_delay_s", 0.0)),
        )
        self.late_apply_s: float = _given(
            deadlines.late_apply_s, getattr(declared, "late_apply_s", adapter.settings.timeout_s)
        )
        self.capabilities = declared and dataclasses.replace(
            declared, visibility_delay_s=self.visibility_s, late_apply_s=self.late_apply_s
        )

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry in self.ledger.entries if entry.port == self.port_name]

    def name(self, stem: str = "r") -> str:
        """One that nothing has had before."""
        return f"{self.prefix}{stem}{next(self._numbers)}"

    def owns(self, name: str) -> bool:
        return self.prefix in name

    def is_anothers(self, name: str | None) -> bool:
        return bool(name) and not self.owns(str(name).lower())

    async def name_of(self, port: Any, resource: TrackedResource) -> str | None:
        """What its id is called at the service: None if it is gone, and "" if nothing can say."""
        try:
            return await self.tracker.name_of(port, resource.id) if resource.id else ""
        except NotFound:
            return None

    async def check_id(
        self, port: Any, resource: TrackedResource, timeout_s: float | None = None
    ) -> None:
        """An id comes from the adapter, which may have read it from the wrong field."""
        if resource.id in self._checked_ids:
            return
        name = None
        with contextlib.suppress(Exception):
            async with asyncio.timeout(timeout_s):
                name = await self.name_of(port, resource)
        if self.is_anothers(name):
            raise Forbidden(f"the id {resource.id} is that of {name!r}, which is not this run's")
        if name:
            self._checked_ids.add(resource.id)

    async def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if self.closed:
            raise Forbidden("the run is over")
        operation, signature = self.operations[method]
        bound = signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
        said = operation.phrase.format(**arguments)
        request = functools.partial(getattr(self.unguarded, method), *args, **kwargs)
        try:
            made = self.tracker.made_by(method, arguments) if operation.writes else None
            entry = self._enter(made) if made else None
            changed = self._own(method, arguments) if operation.writes and not made else None
        except CapReached as error:
            self.cap_reached = self.cap_reached or error
            raise
        if entry is not None:
            # A create outlives a caller who is cancelled, so that cleanup learns its id.
            task = asyncio.create_task(self._send(request, said, entry))
            self._creating.add(task)
            task.add_done_callback(self._forget)
            return await asyncio.shield(task)
        if changed is not None:
            await self.check_id(self.unguarded, changed, self._adapter.settings.timeout_s)
        result = await self._send(request, said, None)
        if changed is not None and method in self.tracker.removals:
            self.mark_removed(changed)
        return result

    async def _send(self, request: Callable[[], Any], said: str, entry: Entry | None) -> Any:
        try:
            result = await request()
        except BaseException as error:
            self._note(f"{said}: {type(error).__name__} {error}")
            self.met.update(names_in(error))
            if entry is not None and self._is_believed(error):
                self.ledger.mark(entry, "refused")
            raise
        finally:
            if entry is not None:
                entry.answered_s = self._pace.now_s()
        self._note(f"{said}: {'done' if result is None else result}")
        self.met.update(names_in(result))
        self._learn(result, entry)
        return result

    def _is_believed(self, error: BaseException) -> bool:
        """Adapters often call a timeout Unavailable, and each retry would then add to the bill."""
        is_doubtful = isinstance(error, Unavailable) and not isinstance(error, RateLimited)
        return isinstance(error, Rejected) and not (is_doubtful and self.tracker.billed)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._creating.discard(task)
        if not task.cancelled():
            task.exception()

    def mark_removed(self, gone: TrackedResource) -> None:
        self.removed_places.add((gone if gone.name else self._own_ids[gone.id]).place)
        for entry in self.entries:
            known = entry.resource
            is_it = known.id == gone.id if gone.id else known.place == gone.place
            if is_it and entry.state == "made":
                entry.removed_s = time.monotonic()
                self.ledger.mark(entry, "removed")

    def _enter(self, resource: TrackedResource) -> Entry:
        if not self.owns(resource.name):
            raise Forbidden(f"the name {resource.name!r} lacks the run's prefix, {self.prefix}")
        if self.tracker.permanent and not self._allow_permanent:
            raise Skipped("it makes what cannot be deleted; --allow-permanent opts in")
        if not (self.tracker.permanent or self.tracker.can_remove(self.unguarded, resource)):
            raise Skipped(f"the adapter has no way to remove {resource}")
        is_repeat = self.tracker.unique_names and any(
            entry.may_exist and entry.resource.place == resource.place for entry in self.entries
        )
        self._budget.admit(resource, is_repeat=is_repeat)
        if is_repeat:
            resource = dataclasses.replace(resource, counted=False, units=0)
        return self.ledger.add(self.port_name, resource, time.monotonic())

    def _own(self, method: str, arguments: Mapping[str, Any]) -> TrackedResource:
        resource = self.tracker.changed_by(method, arguments)
        if resource is None or not (resource.id or resource.name):
            raise Forbidden(f"nothing says what {self.port_name}.{method} would change")
        known = self._own_ids.get(resource.id) if resource.id else None
        if (resource.id and not known) or (resource.name and not self.owns(resource.name)):
            raise Forbidden(f"{resource} was not made by this run")
        if known and resource.name:
            if resource.name != known.name:
                raise Forbidden(f"{known} may not be renamed: cleanup looks for it by name")
            self._grow(resource)
        return resource

    def _grow(self, resource: TrackedResource) -> None:
        for entry in self.entries:
            if entry.resource.id == resource.id and resource.units > entry.resource.units:
                self._budget.admit_more(resource, resource.units - entry.resource.units)
                entry.resource = dataclasses.replace(entry.resource, units=resource.units)

    def _learn(self, result: Any, entry: Entry | None) -> None:
        shown = list(self.tracker.shown_in(result))
        if entry is not None:
            # A reply that shows somebody else's resource does not make that ours.
            if shown and self.is_anothers(shown[0].name):
                self.ledger.mark(entry, "misnamed", shown[0].id)
                return
            self.ledger.mark(entry, "made", shown[0].id if shown else "")
            self._own_ids[entry.resource.id] = entry.resource
        if new := [r for r in shown if r.id and r.id not in self._own_ids and self.owns(r.name)]:
            asked = {known.resource.place: known.resource for known in self.entries}
            self._own_ids.update((r.id, asked[r.place]) for r in new if r.place in asked)

    def _note(self, text: str) -> None:
        self.calls.append(redact(self._adapter.redacted(text))[:SHOWN_CHARACTERS])
        if len(self._adapter.token) >= SHORTEST_SECRET and self._adapter.token in text:
            self.leaks.append(self.calls[-1])


class GuardedPort:
    """It looks like the port, and turns each method into `call(method, ...)`."""

    def __init__(self, guard: Guard, call: Callable[..., Any]) -> None:
        self._guard = guard
        self._call = call

    @property
    def capabilities(self) -> Any:
        return self._guard.capabilities

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._guard.operations:
            raise AttributeError(f"the port has no operation {name!r}")
        return functools.partial(self._call, name)


def _given(override_s: float | None, declared_s: float) -> float:
    return declared_s if override_s is None else override_s
