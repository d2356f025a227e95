"""Calls that reach no port and no HTTP route: a run of a program, and a command to Redis."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection, Mapping

from simkit.faults.caller import Call, SimulatedCaller
from simkit.faults.exchange import Exchange
from simkit.faults.injector import Injector
from simkit.faults.kinds import Fault, Injection, possible_faults
from simkit.kernel.children.child import meets_faults
from simkit.kernel.objects import SimThread
from simkit.kernel.process import cancel_scope
from simkit.ports import OutcomeUnknown, PortError

# By the first part of an operation's name: what can strike, beside the faults of the caller.
FAMILIES = {
    "program": ("command-failure", "error", "lost-reply", "late-reply", "refused", "outage"),
    "redis": ("lost-reply", "late-reply", "refused", "outage", "redis-restart"),
}
_OF_THE_CALLER = ("kill", "process", "signal", "task")


def possible_among(names: Collection[str], kind: str, offers: frozenset[str]) -> frozenset[Fault]:
    named = frozenset(map(Fault, names))
    able = possible_faults((kind,), offers, named)
    return frozenset(it for it in able if it in named or it.needs in _OF_THE_CALLER)


class LocalExchange(Exchange):
    """`wording` replaces the words of faults that speak of statuses and timeouts."""

    wording: Mapping[str, str] = {}

    def __init__(
        self,
        injector: Injector,
        thread: SimThread,
        call: Call,
        service: str,
        text: str,
        faults: Collection[str],
    ) -> None:
        caller = SimulatedCaller(
            thread, cancel_scope.get() if asyncio._get_running_loop() else None
        )
        caller.exempt = not meets_faults(thread.process)
        super().__init__(injector, caller, service, call, text)
        self.kinds = ("write" if call.writes else "read",)
        self._faults = faults
        call.possible = possible_among(faults, self.kinds[0], caller.offers)

    @property
    def link(self) -> LocalExchange:
        """A fault of the server asks this to carry it out."""
        return self

    def apply_server_fault(self, injection: Injection) -> None:
        raise NotImplementedError

    def send(self) -> None:
        self.kernel.touched = True
        if self.call.possible and not self.caller.exempt:
            self.injection = self.injector.reach(self.call.operation, self.call.possible)
            self.act("send")

    def window_error(self) -> PortError | None:
        return super().window_error() if "outage" in self._faults else None

    def record(self, text: str, *, actor: str | None = None, where: str | None = None) -> None:
        assert self.injection is not None
        if wording := self.wording.get(self.injection.fault):
            text = wording.format(self.text)
        super().record(text, actor=actor, where=where)

    def note(self, text: str) -> None:
        self.kernel.record(self.call.actor, "command", text, None, self.caller.where)


class CommandExchange(LocalExchange):
    wording = {  # noqa: RUF012
        "error": "tries to {}, which fails; nothing was done",
        "lost-reply": "gets a failure as it tries to {}, though the work was done",
    }
    is_killed = False

    def __init__(
        self,
        injector: Injector,
        thread: SimThread,
        argv: list[str],
        shown: str,
        faults: Collection[str],
    ) -> None:
        self.name = os.path.basename(argv[0])
        # A version in the name, as in python3.12, would make ids differ between machines.
        operation = f"program.{'python' if self.name.startswith('python') else self.name}"
        call = Call(operation, {"argv": argv}, thread.process.name, writes=True)
        super().__init__(injector, thread, call, self.name, f"run `{shown}`", faults)
        self.reply_name = f"the result of {self.name}"
        self._shown = shown

    def send(self) -> None:
        super().send()
        self.note(f"runs `{self._shown}`")

    def apply_server_fault(self, injection: Injection) -> None:
        self.is_killed = bool(self.kernel.choices.choose(2))
        if not self.is_killed:
            self.call.error = OutcomeUnknown("the command failed")
        self.record(f"tries to {self.text}, which {'is killed' if self.is_killed else 'fails'}")
