"""Removes what a ledger's entries made, and nothing else, until reads agree that it is gone."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from simkit.certify.config import Config
from simkit.certify.guard import Guard
from simkit.certify.ledger import Entry
from simkit.certify.pace import Pace
from simkit.certify.retrying_port import TRANSIENT, RetryingPort
from simkit.certify.tracker import TrackedResource
from simkit.ports import NotFound, Unauthorized
from simkit.redaction import redact

T = TypeVar("T")
# One listing can be wrongly empty.
_LOOKS_TO_BE_SURE = 3
# However slow this machine is, the deadline leaves room for this many attempts.
_FEWEST_ROUNDS = 5


@dataclass(frozen=True)
class Leftover:
    port: str
    resource: str
    why: str

    def __str__(self) -> str:
        return f"{self.port}: {self.resource}: {self.why}"


class Cleanup:
    """A `final` one also waits until whatever was asked for must show, if it exists at all."""

    def __init__(
        self, guard: Guard, entries: Sequence[Entry], config: Config, pace: Pace, *, final: bool
    ) -> None:
        self.removed: set[TrackedResource] = set()
        self._guard = guard
        self._entries = () if guard.tracker.permanent else entries
        self._config = config
        self._pace = pace
        self._final = final
        self._port = RetryingPort(guard.unguarded, config, pace)
        self._looks_needed = _LOOKS_TO_BE_SURE if final else 1
        self._found: list[TrackedResource] = []
        self._absences: Counter[Entry] = Counter()  # Sure looks since each was last found.
        self._gone_by_id: set[Entry] = set()  # While no search would work.
        self._unchecked: set[Entry] = set()  # Refused or absent, but a read to make sure failed.
        self._is_locked_out = False
        self._errors: dict[TrackedResource | None, str] = {}

    async def run(self) -> list[Leftover]:
        deadlines, guard, pace = self._config.deadlines, self._guard, self._pace
        allowed_s = max(deadlines.cleanup_s, guard.late_apply_s + guard.visibility_s)
        ends_s = pace.now_s() + allowed_s
        rounds = clean_looks = 0
        while self._entries:
            began_s, rounds = pace.now_s(), rounds + 1
            self._is_locked_out = False
            is_quiet = began_s >= self._quiet_s()
            # Whether this look must have shown all that there is.
            is_sure = await self._look(is_quiet) and is_quiet
            self._note_absences(is_sure)
            await asyncio.gather(*map(self._remove, self._found))
            clean_looks = clean_looks + 1 if is_sure and not self._found else 0
            if clean_looks >= self._looks_needed:
                if await self._settle():
                    return self.leftovers()
                clean_looks = 0
            is_hopeless = began_s >= ends_s or self._is_locked_out
            if not clean_looks and is_hopeless and rounds >= _FEWEST_ROUNDS:
                return self.leftovers()
            if not clean_looks and (rounds > 1 or not self._found):
                await pace.sleep(deadlines.poll_s)
        return []

    def leftovers(self) -> list[Leftover]:
        """What is known to be left, and what could not be shown to be gone."""
        left = {r: self._errors.get(r, "it is still there") for r in self._found}
        places = {resource.place for resource in self._found}
        for entry in self._entries:
            if entry.state == "misnamed":
                left[entry.resource] = self._errors.get(entry.resource, _misnamed(""))
            elif entry.resource.place not in places and not self._is_ruled_out(entry):
                left[entry.resource] = self._errors.get(None, "it may exist")
        return [Leftover(self._guard.port_name, str(r), why) for r, why in left.items()]

    def _is_ruled_out(self, entry: Entry) -> bool:
        """That the service agreed to remove something does not show that it is gone."""
        if entry in self._unchecked:
            return False
        if entry.may_exist:
            return self._absences[entry] >= self._looks_needed
        return entry.state == "refused" or entry.seen_gone or entry in self._gone_by_id

    def _quiet_s(self) -> float:
        """When reads will show all that the entries have made, or ever will."""
        guard, moments = self._guard, [0.0]
        for entry in self._entries:
            wait_s = guard.visibility_s + guard.late_apply_s * (entry.state == "asked")
            if entry.answered_s is None:
                return float("inf")
            is_doubted = entry.state == "refused" and guard.tracker.billed
            if self._final or entry.may_exist or is_doubted:
                moments.append(entry.answered_s + wait_s)
        return max(moments)

    async def _look(self, is_quiet: bool) -> bool:
        """False if the search failed. Then it has asked after each entry alone."""
        tracker, port = self._guard.tracker, self._port
        # With no id, what a read has shown to be gone costs no request of its own.
        accepted = [
            replace(entry.resource, id="") if entry.seen_gone else entry.resource
            for entry in self._entries
            if entry.state != "refused"
        ]
        found = await self._try(tracker.find(port, accepted), None) if accepted else []
        succeeded, found = found is not None, found or []
        for entry in () if succeeded else self._entries:
            if entry.state != "refused" and not entry.seen_gone:
                seen = await self._try(tracker.confirm(port, entry.resource), None)
                found += seen or []
                if seen == [] and is_quiet and (entry.resource.id or tracker.unique_names):
                    self._gone_by_id.add(entry)
        if self._final or tracker.billed:
            places = {resource.place for resource in accepted}
            refused = [entry for entry in self._entries if entry.resource.place not in places]
            made = await self._try(self._wrongly_refused(refused), None)
            if made is None:
                self._unchecked.update(entry for entry in refused if not entry.seen_gone)
            else:
                self._unchecked.difference_update(refused)
            succeeded, found = succeeded and made is not None, found + (made or [])
        places = {entry.resource.place for entry in self._entries}
        own = [r for r in dict.fromkeys(found) if r.place in places and self._guard.owns(r.name)]
        self._found = own
        return succeeded

    async def _wrongly_refused(self, entries: Sequence[Entry]) -> list[TrackedResource]:
        """The adapter is on trial, so its word that a create had no effect is checked too."""
        refused = {entry.resource.place: entry for entry in entries}
        wanted = [entry.resource for entry in refused.values()]
        try:
            found = await self._guard.tracker.find(self._port, wanted) if wanted else []
        except TRANSIENT:
            raise
        except Exception:
            return []  # The service may well refuse to look for a name that it refused to create.
        for resource in found:
            if entry := refused.get(resource.place):
                self._guard.ledger.mark(entry, "made", resource.id)
        return found

    async def _remove(self, resource: TrackedResource) -> None:
        async def remove() -> bool:
            await self._guard.check_id(self._port, resource)
            with contextlib.suppress(NotFound):
                await self._guard.tracker.remove(self._port, resource)
            return True

        if await self._try(remove(), resource):
            self.removed.add(resource)
            self._errors[resource] = "it is still there, though the service agreed to remove it"
            self._guard.mark_removed(resource)

    async def _try(self, work: Awaitable[T], about: TrackedResource | None) -> T | None:
        # Each call has a deadline of its own, but a listing may never end.
        limit_s = self._config.deadlines.cleanup_s
        try:
            async with contextlib.nullcontext() if about else self._port.deadline(limit_s):
                return await work
        except Exception as error:
            self._is_locked_out |= about is None and isinstance(error, Unauthorized)
            what = "cannot remove it" if about else "cannot tell whether it exists"
            text = f"{what}: {type(error).__name__} {error}".strip()
            self._errors[about] = redact(self._guard.redacted(text))
            return None

    def _note_absences(self, is_sure: bool) -> None:
        """Asking after each id in every look could use up a rate limit."""
        places = {resource.place for resource in self._found}
        checks_refusals = self._final or self._guard.tracker.billed
        for entry in self._entries:
            if entry.resource.place in places:
                entry.seen_gone, self._absences[entry] = False, 0
                self._gone_by_id.discard(entry)
            elif is_sure and (checks_refusals or entry.state != "refused"):
                entry.seen_gone = True
                self._absences[entry] += 1

    async def _settle(self) -> bool:
        """False if it could not ask whether something lives on under another name."""
        places = self._guard.removed_places
        for entry in (entry for entry in self._entries if entry.may_exist):
            self._unchecked.add(entry)
            is_misnamed = entry.resource.place not in places and await self._try(
                self._is_misnamed(entry), None
            )
            if is_misnamed is None:
                return False
            self._unchecked.discard(entry)
            if is_misnamed:
                self._guard.ledger.mark(entry, "misnamed")
            else:
                entry.removed_s = time.monotonic()
                self._guard.ledger.mark(entry, "removed")
        return True

    async def _is_misnamed(self, entry: Entry) -> bool:
        """Nothing has its name, and yet the create may have made something under another."""
        guard, was_misnamed = self._guard, entry.state == "misnamed"
        # Long after a run, an id may have been given out again.
        if not (was_misnamed or guard.ledger.is_being_written):
            return False
        name = await guard.name_of(self._port, entry.resource)
        self._errors[entry.resource] = guard.redacted(_misnamed(name or ""))
        return guard.is_anothers(name) or (was_misnamed and name is not None)


def _misnamed(name: str) -> str:
    called = f"it is called {name!r}, without" if name else "its name lacks"
    return f"{called} the run's prefix. If the run made it, remove it by hand"
