"""Removes what a ledger's entries made, and nothing else, until reads agree that it is gone."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from simkit.certify.config import Config
from simkit.certify.guard import Guard
from simkit.certify.keeper import Resource
from simkit.certify.ledger import Entry
from simkit.certify.pace import Pace
from simkit.ports import NotFound, Unauthorized

T = TypeVar("T")
# One listing can be wrongly empty.
_LOOKS_TO_BE_SURE = 3
# However slow this machine is, the deadline leaves room for this many attempts.
_FEWEST_ROUNDS = 5
_REQUESTS_IN_A_REMOVAL = 4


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
        self.removed: set[Resource] = set()
        self._guard = guard
        self._entries = () if guard.keeper.permanent else entries
        self._config = config
        self._pace = pace
        self._final = final
        self._found: list[Resource] = []
        self._is_sure = False  # Whether the last look must have shown all that there is.
        self._is_locked_out = False
        self._errors: dict[Resource | None, str] = {}

    async def run(self) -> list[Leftover]:
        deadlines, guard, pace = self._config.deadlines, self._guard, self._pace
        allowed_s = max(deadlines.cleanup_s, guard.late_apply_s + guard.visibility_s)
        ends_s = time.monotonic() + allowed_s / pace.scale
        rounds = clean_looks = 0
        while self._entries:
            began_s, rounds = time.monotonic(), rounds + 1
            self._is_locked_out = False
            is_quiet = began_s >= self._quiet_s()
            self._is_sure = await self._look() and is_quiet
            await asyncio.gather(*map(self._remove, self._found))
            clean_looks = clean_looks + 1 if self._is_sure and not self._found else 0
            if self._is_sure:
                self._note_absences()
            if clean_looks >= (_LOOKS_TO_BE_SURE if self._final else 1):
                await self._settle()
                return self.leftovers()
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
            elif entry.may_exist and entry.resource.place not in places and not self._is_sure:
                left[entry.resource] = self._errors.get(None, "it may exist")
        return [Leftover(self._guard.contract.name, str(r), why) for r, why in left.items()]

    def _quiet_s(self) -> float:
        """When reads will show all that the entries have made, or ever will."""
        guard, moments = self._guard, [0.0]
        for entry in self._entries:
            wait_s = guard.visibility_s + guard.late_apply_s * (entry.state == "asked")
            if entry.answered_s is None:
                return float("inf")
            is_doubted = entry.state == "refused" and guard.keeper.billed
            if self._final or entry.may_exist or is_doubted:
                moments.append(entry.answered_s + wait_s / self._pace.scale)
        return max(moments)

    async def _look(self) -> bool:
        """False if the search failed. Then it has asked after each entry alone."""
        keeper, port = self._guard.keeper, self._guard.unguarded
        # With no id, what a read has shown to be gone costs no request of its own.
        accepted = [
            replace(entry.resource, id="") if entry.seen_gone else entry.resource
            for entry in self._entries
            if entry.state != "refused"
        ]
        found = await self._try(keeper.find(port, accepted), None) if accepted else []
        succeeded, found = found is not None, found or []
        for entry in () if succeeded else self._entries:
            if entry.state != "refused" and not entry.seen_gone:
                found += await self._try(keeper.confirm(port, entry.resource), None) or []
        if self._final or keeper.billed:
            found += await self._wrongly_refused({resource.place for resource in accepted})
        places = {entry.resource.place for entry in self._entries}
        own = [r for r in dict.fromkeys(found) if r.place in places and self._guard.owns(r.name)]
        self._found = own
        return succeeded

    async def _wrongly_refused(self, accepted: set[tuple[str, str, str]]) -> list[Resource]:
        """The adapter is on trial, so its word that a create had no effect is checked too."""
        refused = {e.resource.place: e for e in self._entries if e.resource.place not in accepted}
        wanted, found = [entry.resource for entry in refused.values()], []
        # The service may well refuse to look for a name that it refused to create.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(self._config.deadlines.cleanup_s):
                if wanted:
                    found = await self._guard.keeper.find(self._guard.unguarded, wanted)
        for resource in found:
            if entry := refused.get(resource.place):
                self._guard.ledger.mark(entry, "made", resource.id)
        return found

    async def _remove(self, resource: Resource) -> None:
        async def remove() -> bool:
            await self._guard.check_id(resource)
            with contextlib.suppress(NotFound):
                await self._guard.keeper.remove(self._guard.unguarded, resource)
            return True

        if await self._try(remove(), resource):
            self.removed.add(resource)
            self._errors[resource] = "it is still there, though the service agreed to remove it"
            self._guard.mark_removed(resource)

    async def _try(self, work: Awaitable[T], about: Resource | None) -> T | None:
        limit_s = _REQUESTS_IN_A_REMOVAL * self._config.target.timeout_s
        try:
            async with asyncio.timeout(limit_s if about else self._config.deadlines.cleanup_s):
                return await work
        except Exception as error:
            self._is_locked_out |= about is None and isinstance(error, Unauthorized)
            what = "cannot remove it" if about else "cannot tell whether it exists"
            text = f"{what}: {type(error).__name__} {error}".strip()
            self._errors[about] = self._guard.redacted(text)
            return None

    def _note_absences(self) -> None:
        """Asking after each id in every look could use up a rate limit."""
        places = {resource.place for resource in self._found}
        for entry in self._entries:
            entry.seen_gone = entry.resource.place not in places

    async def _settle(self) -> None:
        places = self._guard.removed_places
        for entry in (entry for entry in self._entries if entry.may_exist):
            if entry.resource.place not in places and await self._is_misnamed(entry):
                self._guard.ledger.mark(entry, "misnamed")
            else:
                entry.removed_s = time.monotonic()
                self._guard.ledger.mark(entry, "removed")

    async def _is_misnamed(self, entry: Entry) -> bool:
        """Nothing has its name, and yet the create may have made something under another."""
        guard, was_misnamed = self._guard, entry.state == "misnamed"
        # Long after a run, an id may have been given out again.
        if not (was_misnamed or guard.ledger.is_being_written):
            return False
        name = await guard.name_of(entry.resource)
        self._errors[entry.resource] = guard.redacted(_misnamed(name or ""))
        return guard.is_anothers(name) or (was_misnamed and name is not None)


def _misnamed(name: str) -> str:
    called = f"it is called {name!r}, without" if name else "its name lacks"
    return f"{called} the run's prefix. If the run made it, remove it by hand"
