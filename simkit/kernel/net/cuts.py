"""Trouble on the way to an address: refusals, resets, silence and partitions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, get_args

from simkit.kernel.clock import Clock
from simkit.kernel.net.names import is_local
from simkit.kernel.net.streams import Stream

How = Literal["partition", "refuse", "reset", "silence"]
WAYS: tuple[How, ...] = get_args(How)


@dataclass(eq=False)
class _Cut:
    address: str
    port: int | None
    how: How

    def covers(self, address: str, port: int) -> bool:
        is_same_host = address == self.address or (is_local(address) and is_local(self.address))
        return is_same_host and self.port in (None, port)


class Cuts:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lasting: list[_Cut] = []
        self._connections: dict[Stream, tuple[str, int]] = {}  # By the client's end.
        self._silenced: set[Stream] = set()
        self._prune_at = 64

    def follow(self, client: Stream, address: str, port: int) -> None:
        if len(self._connections) >= self._prune_at:
            kept = self._connections.items()
            self._connections = {end: to for end, to in kept if not end.is_closed or end.held}
            self._prune_at = 64 + 2 * len(self._connections)
        self._connections[client] = address, port

    def in_the_way(self, address: str, port: int) -> Literal["refused", "silent"] | None:
        ways = [cut.how for cut in self._lasting if cut.covers(address, port)]
        return "silent" if "partition" in ways else "refused" if ways else None

    def cut(self, address: str, port: int | None, how: How, seconds: float = math.inf) -> None:
        cut = _Cut(address, port, how)
        ends = [
            end
            for client, to in self._connections.items()
            if cut.covers(*to)
            for end in (client, client.peer)
            if end is not None
        ]
        for end in ends:
            if how in ("reset", "refuse"):
                end.break_off()
            elif end.held is None:
                end.held = []
        if how == "silence":
            self._silenced.update(ends)
        elif how != "reset":
            self._lasting.append(cut)
            self._clock.after(seconds, lambda: self._heal(cut))

    def _heal(self, cut: _Cut) -> None:
        self._lasting.remove(cut)
        for client, to in list(self._connections.items()):
            if client not in self._silenced and self.in_the_way(*to) != "silent":
                for end in (client.peer, client):
                    if end is not None:
                        end.release()
