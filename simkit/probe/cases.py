"""One attempt on a real process: its story, its faults and its name."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass

from simkit.engine.executor import Case
from simkit.errors import InputError
from simkit.faults.exchange import Exchange
from simkit.faults.kinds import CALLS, Fault, Injection, define_fault
from simkit.probe.stories import Story


@define_fault("sigint", "Someone presses Ctrl-C as a call is made.", at=CALLS, needs="signal")
def sigint(exchange: Exchange) -> None:
    exchange.record(f"gets SIGINT as it tries to {exchange.text}")
    exchange.caller.tell_to_stop(signal.SIGINT, exchange.injector.bounds.grace_s)


PREFIX = "probe/"
_ANYWHERE = frozenset({Fault.ERROR, Fault.RATE_LIMIT, Fault.SIGTERM, sigint})
AT_A_WRITE = _ANYWHERE | {Fault.LOST_REPLY, Fault.KILL_AFTER, Fault.NO_CAPACITY}
# A read has no effect, so to lose its reply is no different from refusing it.
AT_A_READ = _ANYWHERE | {Fault.REFUSED, Fault.KILL, Fault.STALE_READ}
FAULTS = AT_A_WRITE | AT_A_READ | {Fault.BOOT_FAILURE}
_FAULT = re.compile(
    rf"(next-run/)?({'|'.join(sorted(FAULTS))})@([^+]+?)(?:#([1-9]\d{{0,8}}))?(/reset|/504)?"
)
# What a name with faults starts with: their story, and how many runs come before the first.
_OPENINGS: dict[str, tuple[Story, int]] = {
    "second-run/": ("again", 1),
    "down/": ("down", 1),
    "abandoned/": ("abandoned", 0),
    "": ("again", 0),
}


@dataclass(frozen=True)
class ProbeCase(Case):
    """It has two faults at most. The `step` of each counts the runs before it."""

    story: Story = "again"
    # How a lost reply looks to the command: a connection that breaks, or a gateway's timeout.
    silence: str = "reset"

    def __hash__(self) -> int:
        return hash(self.name)

    @classmethod
    def named(cls, name: str) -> ProbeCase:
        """The inverse of `name`, which is all that a token says of an attempt."""
        rest = name.removeprefix(PREFIX)
        opening = next(it for it in _OPENINGS if rest.startswith(it))
        story, step = _OPENINGS[opening]
        faults = []
        for part in rest.removeprefix(opening).split("+")[:2]:
            if match := _FAULT.fullmatch(part):
                is_later, fault, operation, number, _ = match.groups()
                step += bool(is_later)
                faults.append(Injection(Fault(fault), step, operation, int(number or 1) - 1))
        faulted = cls(
            faults=tuple(faults), story=story, silence="504" if "/504" in rest else "reset"
        )
        for case in [faulted] if faults else WITH_NO_FAULT:
            if case.name == name:
                return case
        raise InputError(f"the token is damaged: a probe makes no attempt called {name!r}")

    @property
    def trigger(self) -> str:
        return "+".join(f"{it.fault}@{it.operation}" for it in self.faults) or self.story

    @property
    def name(self) -> str:
        if not self.faults:
            return PREFIX + self.story
        step = self.faults[0].step
        opening = next((text for text, it in _OPENINGS.items() if it == (self.story, step)), "?")
        parts = []
        for it in self.faults:
            part = f"{'next-run/' if it.step > step else ''}{it.fault}@{it.operation}"
            part += f"#{it.nth + 1}" if it.nth else ""
            parts.append(part + (f"/{self.silence}" if it.fault is Fault.LOST_REPLY else ""))
        return PREFIX + opening + "+".join(parts)


CLEAN = ProbeCase(story="clean")
TWICE_OVER = ProbeCase(story="twice-over")
TWICE_AT_ONCE = ProbeCase(story="twice-at-once")
UP_AFTER_DOWN = ProbeCase(story="up-after-down")
WITH_NO_FAULT = (CLEAN, TWICE_OVER, TWICE_AT_ONCE, UP_AFTER_DOWN)
